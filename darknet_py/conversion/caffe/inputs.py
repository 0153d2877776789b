"""What a Caffe network says about its input: its size, and how images are prepared for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.conversion.caffe.graph import DATA, kind_of
from darknet_py.conversion.draft import Draft
from darknet_py.data.caffe_proto import new_message, read_mean
from darknet_py.errors import DarknetError
from darknet_py.files import resolve
from darknet_py.layer import MAX_FLOATS

IMAGENET_SIDE = 256  # of ImageNet's images in Caffe's databases
IMAGENET_CROPS = 224, 227
DATA_OPTIONS = {"hdf5data": "hdf5_data_param", "imagedata": "image_data_param", "memorydata": "memory_data_param"}


@dataclass
class Transform:
    """The input is (values from 0 to 255 - mean) * scale, of the centre of the image."""

    mean: Sequence[float] = ()  # for each channel
    mean_file: Path | None = None  # a mean image, in the place of that
    scale: float = 1.0
    rgb: bool = False
    crop_fraction: float = 1.0
    stretch: bool = True  # as Caffe's tools and classifiers resize an image

    def write(self, draft: Draft) -> None:
        """As the keys of [net]."""
        channels = draft.input.c
        mean = list(self.mean)
        if self.mean_file:
            image = read_mean(self.mean_file)
            if len(image) != channels and image.size > 1:
                raise DarknetError(f"{self.mean_file} must be ({channels}, height, width), not {image.shape}")
            mean = image[:, 0, 0].tolist()
            if np.ptp(image, axis=(1, 2)).any():
                mean = []
                draft.mean_file = self.mean_file.absolute()
        if len(mean) not in (0, 1, channels) or not self.scale > 0:
            raise DarknetError(
                f"the scale must be above 0, and the mean have 1 or {channels} values: {self.scale}, {mean}"
            )
        draft.net |= {
            "pixel_scale": 255,
            "mean": mean or None,
            "deviation": 1 / self.scale,
            "bgr": 1 if channels >= 3 and not self.rgb else None,
            "interpolation": "opencv",
            "stretch": self.stretch or None,
            "crop_fraction": self.crop_fraction if self.crop_fraction != 1 else None,
        }


def data_layer(layers: list[Any]) -> Any:
    """The first, or an empty layer."""
    return next((layer for layer in layers if kind_of(layer) in DATA), new_message("Layer"))


def data_options(layer: Any) -> Any:
    return getattr(layer, DATA_OPTIONS.get(kind_of(layer), "data_param"))


def transform_options(layer: Any) -> Any:
    """Older files have these among the data's options."""
    keys = "scale", "mean_file", "crop_size", "mirror"
    old = {key.name: value for key, value in data_options(layer).ListFields() if key.name in keys}
    options = new_message("transform", **old)
    options.MergeFrom(layer.transform_param)
    return options


def declared_shape(net: Any, layer: Any) -> list[int]:
    """With the batch. A side that is not known is 0."""
    p = data_options(layer)
    if kind_of(layer) == "memorydata":
        return [p.batch_size, p.channels, p.height, p.width]
    if kind_of(layer) == "imagedata":
        return [p.batch_size, 3 if p.is_color else 1, p.new_height, p.new_width]
    shapes = [*layer.input_param.shape, *net.input_shape]
    return list(shapes[0].dim if shapes else net.input_dim[:4]) or [p.batch_size, 0, 0, 0]


def _fill_unknown(sides: Sequence[int], known: Sequence[int]) -> list[int]:
    return [side or other for side, other in zip(sides, known, strict=True)]


def check_sides(path: Path, sides: Sequence[int]) -> None:
    if len(sides) > 3 or min(sides, default=1) < 1 or math.prod(sides) > MAX_FLOATS:
        raise DarknetError(f"{path} does not give a usable size for its input: {list(sides)}. For images, give --size")


def read_input(
    path: Path, net: Any, layer: Any, example: Sequence[int], size: tuple[int, int] | None
) -> tuple[list[int], Transform]:
    """The input's sides, without the batch, and its preprocessing.

    What the data layer leaves unsaid comes from its mean image, and then from `example`: the (C, H, W) of some data,
    with 0 where that is not known either.
    """
    options = transform_options(layer)
    transform = Transform(mean=list(options.mean_value), scale=options.scale)
    if options.mean_file and resolve(options.mean_file, path).is_file():
        transform.mean_file = resolve(options.mean_file, path)
    sides = declared_shape(net, layer)[1:]
    if len(sides) == 3:
        if transform.mean_file:
            sides = _fill_unknown(sides, read_mean(transform.mean_file).shape)
        if options.force_color or options.force_gray:
            sides[0] = sides[0] or (3 if options.force_color else 1)
        if len(transform.mean) > 1:
            sides[0] = sides[0] or len(transform.mean)
        channels, height, width = _fill_unknown(_fill_unknown(sides, example), (3, 0, 0))
        crop = options.crop_size
        if crop:
            if min(height, width) < crop:  # the size of the stored images is not known
                height = width = IMAGENET_SIDE if crop in IMAGENET_CROPS else crop
            transform.crop_fraction = max(crop / min(height, width), 0.1)
            transform.stretch = height == width  # a square crop of oblong images keeps their aspect
            height = width = crop
        if size:
            width, height = size
        sides = [channels, height, width]
    check_sides(path, sides)
    return sides, transform
