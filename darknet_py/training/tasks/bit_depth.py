"""Training on 16-bit images: finding the band of values that they use."""

import contextlib
from collections.abc import Iterator

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.dataset import Split
from darknet_py.data.images import read_pixels
from darknet_py.data.pixels import measure_range
from darknet_py.errors import DarknetError, log
from darknet_py.network import Network

PROBED = 8  # images that tell whether a data set has 16 bits
MEASURED = 256  # images that give its range


def _sixteen_bit_sample(split: Split, count: int) -> Iterator[Host]:
    """The 16-bit images among so many, spread evenly through the split."""
    for i in np.unique(np.linspace(0, split.size - 1, count).astype(int)).tolist():
        with contextlib.suppress(DarknetError):  # training names an image that it cannot read
            pixels = read_pixels(split.picture(i))
            if pixels.dtype == np.uint16:
                yield pixels


def has_sixteen_bits(split: Split) -> bool:
    return any(True for _ in _sixteen_bit_sample(split, PROBED))


def fit_pixel_range(net: Network, split: Split) -> None:
    """A new run measures the range, unless its cfg states one. Its weights files carry it from then on."""
    decoding = net.ranks.broadcast(net.preprocessing.decoding)  # only rank 0 has read the weights
    if not net.updates and not net.section.raw("pixel_range"):
        decoding = decoding._replace(pixel_range=measure_range(_sixteen_bit_sample(split, MEASURED)))
    if decoding.pixel_range:
        log.info("The 16-bit values from %d to %d become black to white (pixel_range).", *decoding.pixel_range)
    net.preprocessing.decoding = decoding
