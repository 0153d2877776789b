"""The input that `classify` or `detect` would make, for callers who run the network themselves."""

from collections.abc import Iterable
from typing import cast

from darknet_py.arrays import Host
from darknet_py.data.images import Picture, is_one_picture
from darknet_py.errors import DarknetError
from darknet_py.inference.batches import input_for
from darknet_py.inference.classifier import classifier_fit
from darknet_py.inference.detector import detector_fit
from darknet_py.network import Network


def prepare(net: Network, images: Picture | Iterable[Picture]) -> Host:
    """(N, C, H, W) floats for `network_predict`: one image or several, resized and preprocessed as the cfg says."""
    if is_one_picture(images) or not isinstance(images, Iterable):
        images = [cast(Picture, images)]
    with net.lock:
        x = input_for(net, cast(Iterable[Picture], images), detector_fit(net) if net.heads else classifier_fit(net))
    if not len(x):
        raise DarknetError("there are no images to prepare")
    return x
