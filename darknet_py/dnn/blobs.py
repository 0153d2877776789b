"""From images to a network's input, which OpenCV calls a blob."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host
from darknet_py.data.settings import blue_first
from darknet_py.dnn.resize import Taps, resize, taps
from darknet_py.errors import DarknetError

CV_8U, CV_32F = 0, 5


def scalar(values: ArrayLike | None, channels: int) -> Host:
    """As OpenCV's Scalar: a number for each channel, and 0 for those left out. So `mean=127.5` is the first's only."""
    padded = np.zeros(channels, np.float32)
    given = np.ravel(0 if values is None else values)[:channels]
    padded[: len(given)] = given
    return padded


def _checked(image: ArrayLike) -> Host:
    if image is None:
        raise DarknetError("the image is None, which is what cv2.imread gives for a file that it cannot read")
    pixels = np.asarray(image)
    if pixels.ndim not in (2, 3) or not pixels.size or not (pixels.dtype == np.uint8 or pixels.dtype.kind == "f"):
        raise DarknetError(
            f"an image must be (H, W) or (H, W, C) of uint8 or floats, not {pixels.dtype} {pixels.shape}"
        )
    return np.atleast_3d(pixels)


def _axes(image: Host, width: int, height: int, crop: bool) -> tuple[Taps, Taps]:
    """Stretch the image; or with `crop`, make it cover the blob and take its centre."""
    h, w, _ = image.shape
    if not crop:
        return taps(w, width / w, 0, width, True), taps(h, height / h, 0, height, False)
    zoom = float(np.float32(max(width / w, height / h)))
    zoomed_width, zoomed_height = round(w * zoom), round(h * zoom)
    if (zoomed_width, zoomed_height) == (w, h):  # OpenCV then copies the image
        zoom = 1.0
    left = (zoomed_width - width) // 2
    top = (zoomed_height - height) // 2
    return taps(w, zoom, left, width, True), taps(h, zoom, top, height, False)


def blobFromImages(
    images: Sequence[ArrayLike], scalefactor: ArrayLike = 1.0, size: Sequence[int] | None = None,
    mean: ArrayLike | None = None, swapRB: bool = False, crop: bool = False, ddepth: int = CV_32F,
) -> Host:  # fmt: skip
    """(N, C, height, width) of (pixel - mean) * scalefactor. `size` is (width, height), or else the first image's.

    `mean` is in the blob's order of channels, after `swapRB`.
    """
    arrays = [_checked(image) for image in images]
    if len({image.shape[2] for image in arrays}) != 1:
        raise DarknetError("a blob needs one or more images, all with the same number of channels")
    height, width, channels = arrays[0].shape
    if size is not None and any(size):
        if len(size) != 2 or min(size) < 1:
            raise DarknetError(f"size must be a width and a height above 0, not {size}")
        width, height = map(int, size)
    shift = scalar(mean, channels)
    scale = scalar(scalefactor, channels) if np.size(scalefactor) > 1 else np.full(channels, scalefactor, np.float32)
    if ddepth != CV_32F and (ddepth != CV_8U or shift.any() or (scale != 1).any()):
        raise DarknetError("ddepth must be CV_32F, or CV_8U without a scalefactor and a mean")
    blob = np.empty((len(arrays), channels, height, width), np.float32)
    for image, out in zip(arrays, blob, strict=True):
        if swapRB and channels >= 3:
            image = image[:, :, ::-1] if channels == 3 else image[:, :, blue_first(channels)]  # a view costs no copy
        resize(image, *_axes(image, width, height, crop), shift, scale, out)
    return blob if ddepth == CV_32F else blob.astype(np.uint8)


def blobFromImage(
    image: ArrayLike, scalefactor: ArrayLike = 1.0, size: Sequence[int] | None = None,
    mean: ArrayLike | None = None, swapRB: bool = False, crop: bool = False, ddepth: int = CV_32F,
) -> Host:  # fmt: skip
    """`blobFromImages` for one."""
    return blobFromImages([image], scalefactor, size, mean, swapRB, crop, ddepth)
