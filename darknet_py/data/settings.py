"""What [net] says about images: their augmentation and preprocessing."""

from dataclasses import dataclass

import numpy as np

from darknet_py.arrays import Host
from darknet_py.cfg import Section
from darknet_py.data.caffe_proto import read_mean
from darknet_py.data.pixels import Decoding

PREPROCESSING_KEYS = (
    "pixel_scale", "mean", "mean_image", "deviation", "bgr", "crop_fraction", "interpolation", "stretch", "letter_box",
)  # fmt: skip


@dataclass
class Augmentation:
    """How training varies its images. With everything off, they are prepared exactly as for inference."""

    zoom: tuple[float, float]  # min_crop and max_crop over the cfg's width, so that they follow a resize
    aspect: float
    angle: float
    flip: bool
    hue: float
    saturation: float
    exposure: float
    label_smooth_eps: float
    mosaic: bool  # four images, side by side
    cutmix: bool = False  # a rectangle of one image in another
    mixup: bool = False  # the mean of two images
    blur: int = 0  # the side of a Gaussian kernel, or 1 for Darknet's usual one
    jitter_until: float = 1.0  # the share of a detector's run after which its images are neither moved nor mixed


def _read_zoom(net: Section, width: int, end: str, default: float) -> float:
    """One end of the range, "min" or "max". The cfg gives it in pixels, or as a ratio to its width."""
    if net.word(f"{end}_crop"):
        return net.integer(f"{end}_crop", 0, minimum=1) / width
    return net.number(f"{end}_ratio", default, 0.01, 100)


def read_augmentation(net: Section, width: int) -> Augmentation:
    """For `aspect`, `saturation` and `exposure`, some cfgs write 0 to mean no change."""
    low = _read_zoom(net, width, "min", 1)
    high = _read_zoom(net, width, "max", 2)
    mode = net.integer("mixup", 0, 0, 4)  # Darknet's number for: none, mixup, cutmix, mosaic, both of those
    mosaic = net.flag("mosaic") or mode in (3, 4)
    cutmix = net.flag("cutmix") or mode in (2, 4)
    return Augmentation(
        zoom=(min(low, high), max(low, high)),
        aspect=net.number("aspect", 1, 0, 100) or 1,
        angle=net.number("angle", 0, -360, 360),
        flip=net.flag("flip", True),
        hue=net.number("hue", 0, -1, 1),
        saturation=net.number("saturation", 1, 0, 100) or 1,
        exposure=net.number("exposure", 1, 0, 100) or 1,
        label_smooth_eps=net.number("label_smooth_eps", 0, 0, 1),
        mosaic=mosaic,
        cutmix=cutmix,
        mixup=mode == 1 and not (mosaic or cutmix),
        blur=net.integer("blur", 0, 0, 255),
        jitter_until=net.number("jitter_until", 1, 0, 1),
    )


@dataclass
class Preprocessing:
    """How a model from another framework wants its images."""

    interpolation: str  # one of Pillow's filters, "OPENCV" for its INTER_LINEAR, or "" for Darknet's resize
    crop_fraction: float  # of the resized image's side that a classifier sees
    mixing: Host | None  # [channels + 1][channels]: the input is (the pixel's values from 0 to 1, and 1) times this
    decoding: Decoding
    stretch: bool = False  # a classifier's image loses its aspect, where it would lose its edges
    mean_image: Host | None = None  # (H, W, C) uint16, red first. It is placed as each image is, and subtracted

    def apply(self, pixels: Host) -> Host:
        return pixels if self.mixing is None else pixels @ self.mixing[:-1] + self.mixing[-1]


def blue_first(channels: int) -> list[int]:
    """The order of channels that turns RGB into BGR, and back. Grey and alpha stay."""
    return [2, 1, 0, 3][:channels] if channels >= 3 else list(range(channels))


def _read_decoding(net: Section) -> Decoding:
    drop_alpha = net.choice("alpha", "grey", {"grey": False, "drop": True})
    ends = net.integers("pixel_range", 0, 65535)
    if ends and (len(ends) != 2 or ends[0] >= ends[1]):
        raise net.error("pixel_range", "needs two numbers, the lower first")
    return Decoding(drop_alpha, (ends[0], ends[1]) if ends else None)


def _read_mixing(net: Section, channels: int) -> Host | None:
    mean = net.numbers("mean") or [0.0]
    deviation = net.numbers("deviation", minimum=1e-30) or [1.0]
    for key, values in (("mean", mean), ("deviation", deviation)):
        if len(values) not in (1, channels):
            raise net.error(key, f"needs one number, or one for each of the {channels} channels")
    scale = net.number("pixel_scale", 1)
    swaps = net.flag("bgr") and channels >= 3
    if channels > 4 or not (any(mean) or set(deviation) != {scale} or swaps):
        return None
    order = blue_first(channels) if swaps else range(channels)
    rows = np.vstack([scale * np.eye(channels)[order], -np.resize(mean, channels)])
    mixing: Host = (rows / deviation).astype(np.float32)
    return mixing


def _read_mean_image(net: Section, channels: int) -> Host | None:
    """The file has the network's order of channels, and values up to pixel_scale. It lies beside the cfg."""
    if not net.raw("mean_image"):
        return None
    mean = read_mean(net.path.parent / net.raw("mean_image"))
    white = net.number("pixel_scale", 1)
    if len(mean) != channels or channels > 4 or not 0 <= mean.min() <= mean.max() <= white or not white:
        raise net.error("mean_image", f"must be an image of {channels} channels, with values from 0 to {white:g}")
    if net.flag("bgr"):
        mean = mean[blue_first(channels)]
    return np.ascontiguousarray(np.rint(mean.transpose(1, 2, 0).astype(float) * (65535 / white)), np.uint16)


def read_preprocessing(net: Section, channels: int) -> Preprocessing:
    fraction = net.number("crop_fraction", 1, 0.1, 1)
    filters = {name: name.upper() for name in ("bilinear", "bicubic", "opencv")}
    filters["darknet"] = "" if fraction == 1 else "BILINEAR"
    return Preprocessing(
        interpolation=net.choice("interpolation", "darknet", filters),
        crop_fraction=fraction,
        mixing=_read_mixing(net, channels),
        decoding=_read_decoding(net),
        stretch=net.flag("stretch"),
        mean_image=_read_mean_image(net, channels),
    )
