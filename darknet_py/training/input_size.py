"""An input size that fits the shape of a data set's images, so that a detector's pixels go to neither stretching nor
padding."""

import math

import numpy as np

from darknet_py.data.dataset import Split
from darknet_py.data.images import read_pixels
from darknet_py.network import Network

SAMPLE = 24  # images
TOLERANCE = 0.1  # by which an image's aspect ratio may differ from the median and still count as alike
LEAST_ALIKE = 0.8  # of the sample
MAX_ASPECT = 4.0  # of the input, so that the coarsest head keeps several rows and columns


def _common_aspect(split: Split) -> float | None:
    """Width over height, if most images agree on it."""
    chosen = np.random.default_rng(0).permutation(split.size)[:SAMPLE]
    shapes = np.array([read_pixels(split.picture(i), 1).shape[:2] for i in chosen])
    aspects = shapes[:, 1] / shapes[:, 0]
    median = float(np.median(aspects))
    alike = abs(aspects / median - 1) <= TOLERANCE
    return median if alike.mean() >= LEAST_ALIKE else None


def fit_input_size(net: Network, split: Split) -> tuple[int, int] | None:
    """About as many pixels as the detector has now, in whole cells of its coarsest head. None for mixed shapes."""
    aspect = _common_aspect(split)
    if aspect is None:
        return None
    stretch = math.sqrt(np.clip(aspect, 1 / MAX_ASPECT, MAX_ASPECT))
    stride = max(net.shape.w // head.grid.w for head in net.heads)
    cells = math.sqrt(net.shape.w * net.shape.h) / stride
    return stride * round(cells * stretch), stride * round(cells / stretch)
