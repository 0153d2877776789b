"""An input size that fits the shape of a data set's images, so that a detector's pixels go to neither stretching nor
padding."""

import math

import numpy as np

from darknet_py.data.dataset import Split
from darknet_py.network import Network
from darknet_py.network.budget import total_stride
from darknet_py.training.anchors import sample_shapes

SAMPLE = 24  # images
TOLERANCE = 0.1  # by which an image's aspect ratio may differ from the median and still count as alike
LEAST_ALIKE = 0.8  # of the sample
MAX_ASPECT = 4.0  # of the input, so that the coarsest head keeps several rows and columns


def _common_aspect(split: Split) -> float | None:
    """Width over height, if most images agree on it."""
    aspects = np.array([width / height for width, height in sample_shapes(split, SAMPLE).values()])
    if not len(aspects):
        return None
    median = float(np.median(aspects))
    alike = abs(aspects / median - 1) <= TOLERANCE
    return median if alike.mean() >= LEAST_ALIKE else None


def fit_input_size(net: Network, split: Split) -> tuple[int, int] | None:
    """About as many pixels as the detector has now, in whole cells of its coarsest head. None for mixed shapes."""
    aspect = _common_aspect(split)
    if aspect is None:
        return None
    stretch = math.sqrt(np.clip(aspect, 1 / MAX_ASPECT, MAX_ASPECT))
    stride = total_stride(net)
    cells = math.sqrt(net.shape.w * net.shape.h) / stride
    return stride * round(cells * stretch), stride * round(cells / stretch)
