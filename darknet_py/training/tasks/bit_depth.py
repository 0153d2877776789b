"""Training on 16-bit images: finding them, and the band of values that they use."""

import contextlib
from collections.abc import Iterator

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.dataset import Split
from darknet_py.data.decode import has_sixteen_bits
from darknet_py.data.images import EIGHT_BIT_SUFFIXES, read_pixels, suffix_of
from darknet_py.data.lmdb import Records
from darknet_py.data.pixels import measure_range
from darknet_py.errors import DarknetError, log
from darknet_py.network import Network

MEASURED = 256  # images that give the band, besides one of each class


def sixteen_bit_images(split: Split) -> Split:
    """Those of the split's images whose headers say so. IDX files hold bytes."""
    files = split.files()
    if files is not None:
        found = [suffix_of(file) not in EIGHT_BIT_SUFFIXES and has_sixteen_bits(file) for file in files]
        return split.subset(np.array(found, bool))
    if isinstance(split.source, Records):
        return split.subset(split.source.sixteen_bits[split.rows])
    return split.subset(np.zeros(split.size, bool))


def _sample(split: Split) -> Iterator[Host]:
    """Images spread evenly through the split. A rare class may be the hottest or the nearest, so each has one."""
    chosen = np.linspace(0, split.size - 1, MEASURED).astype(int)
    if not split.has_boxes:
        _, first_of_class = np.unique(split.labels, return_index=True)
        chosen = np.concatenate([chosen, first_of_class])
    for i in np.unique(chosen).tolist():
        with contextlib.suppress(DarknetError):  # training names an image that it cannot read
            pixels = read_pixels(split.picture(i))
            if pixels.dtype == np.uint16:
                yield pixels


def fit_pixel_range(net: Network, split: Split) -> None:
    """A new run measures the range on these 16-bit images, unless its cfg states one. Its weights files carry it."""
    decoding = net.ranks.broadcast(net.preprocessing.decoding)  # only rank 0 has read the weights
    if not net.updates and not net.section.raw("pixel_range"):
        decoding = decoding._replace(pixel_range=measure_range(_sample(split)))
    if decoding.pixel_range:
        log.info("The 16-bit values from %d to %d become black to white (pixel_range).", *decoding.pixel_range)
    net.preprocessing.decoding = decoding
