"""Augmentation of images that are already at the network's size: mixup, cutmix, a classifier's mosaic, and blur.

The chances and sizes are those of AlexeyAB's Darknet. Images are [h][w][c] floats.
"""

from collections.abc import Callable

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import corners
from darknet_py.data.settings import Augmentation
from darknet_py.device import MASKED_TRUTH

Mixture = list[tuple[int, float]]  # the images that an input shows, by their rows in the data set, and their shares
CLASSIFIER_KERNEL = 15  # pixels a side, for blur=1
BACKGROUND_KERNEL = 17


def gaussian_blur(image: Host, size: int) -> Host:
    """With an odd kernel whose deviation follows from its size, as in OpenCV. The edges are mirrored."""
    radius = size // 2
    deviation = 0.3 * (radius - 1) + 0.8
    kernel = np.exp(-((np.arange(-radius, radius + 1) / deviation) ** 2) / 2)
    kernel = (kernel / kernel.sum()).astype(np.float32)
    for _ in range(2):  # down the columns; and after the transpose, along the rows
        padded = np.pad(image, ((radius, radius), (0, 0), (0, 0)), "reflect")
        blurred = np.zeros(image.shape, np.float32)
        for offset, weight in enumerate(kernel):
            blurred += weight * padded[offset : offset + len(image)]
        image = blurred.transpose(1, 0, 2)
    return image


def mosaic_crossing(w: int, h: int, rng: np.random.Generator) -> tuple[int, int]:
    """The x and y where a mosaic's four images meet."""
    return int(w * rng.uniform(0.2, 0.8)), int(h * rng.uniform(0.2, 0.8))


def _patches(h: int, w: int, a: Augmentation, rng: np.random.Generator) -> list[tuple[slice, slice]]:
    """The rows and columns that other images cover."""
    if a.mosaic and not (a.cutmix and rng.random() < 0.5):
        x, y = mosaic_crossing(w, h, rng)
        return [(slice(y), slice(x, w)), (slice(y, h), slice(x)), (slice(y, h), slice(x, w))]
    height = int(h * rng.uniform(0.3, 0.8))
    width = int(w * rng.uniform(0.3, 0.8))
    top = rng.integers(h - height + 1)
    left = rng.integers(w - width + 1)
    return [(slice(top, top + height), slice(left, left + width))]


def mixes(a: Augmentation) -> bool:
    """Whether `mix_images` has anything to do."""
    return a.mixup or a.cutmix or a.mosaic or a.blur > 0


def mix_images(
    out: Host, first: int, draw_another: Callable[[Host], int], a: Augmentation, rng: np.random.Generator
) -> Mixture:
    """For a classifier. `out` shows image `first`; half of the time, mix others in, and a quarter of the time blur it.

    `draw_another` fills an array with a random image, and returns its row.
    """
    others: Mixture = []
    if (a.mixup or a.cutmix or a.mosaic) and rng.random() < 0.5:
        other = np.empty_like(out)
        if a.mixup:
            others.append((draw_another(other), 0.5))
            out[...] = (out + other) / 2
        else:
            for patch in _patches(out.shape[0], out.shape[1], a, rng):
                others.append((draw_another(other), out[patch].size / out.size))
                out[patch] = other[patch]
    if a.blur and rng.random() < 0.25:
        out[...] = gaussian_blur(out, CLASSIFIER_KERNEL if a.blur == 1 else a.blur)
    return [(first, 1 - sum(share for _, share in others)), *others]


def mix_truths(truths: Host, mixtures: list[Mixture]) -> Host:
    """From a truth for each image of each mixture in turn, to their weighted mean for each mixture.

    A hierarchy masks the classes that an image says nothing about. There, only the other images count.
    """
    if len(truths) == len(mixtures):
        return truths
    shares = np.array([[share] for mixture in mixtures for _, share in mixture], np.float32)
    weights = np.where(truths == MASKED_TRUTH, np.float32(0), shares)
    starts = np.cumsum([0] + [len(mixture) for mixture in mixtures[:-1]])
    totals = np.add.reduceat(weights, starts)
    mixed = np.full_like(totals, MASKED_TRUTH)
    np.divide(np.add.reduceat(weights * truths, starts), totals, out=mixed, where=totals > 0)
    return mixed


def blur_scene(out: Host, boxes: Host, size: int, rng: np.random.Generator) -> None:
    """For a detector. With equal chances: do nothing, blur what is outside the boxes, or blur everything by `size`.

    That kernel is at most an eighth of the smallest box. A size of 1 means the background again.
    """
    h, w, _ = out.shape
    smallest_side = (boxes[:, 2:4] * (w, h)).min(initial=max(w, h))
    size = int(rng.choice([0, 1, size if size == 1 else min(size, smallest_side // 8)]))
    if size > 1:
        out[...] = gaussian_blur(out, size)
    elif size == 1:
        blurred = gaussian_blur(out, BACKGROUND_KERNEL)
        low, high = (np.rint(corner * (w, h)).astype(int) for corner in corners(boxes))
        for (left, top), (right, bottom) in zip(low, high, strict=True):
            blurred[top:bottom, left:right] = out[top:bottom, left:right]
        out[...] = blurred
