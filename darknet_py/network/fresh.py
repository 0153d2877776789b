"""Telling a network whose weights were forgotten from one that was trained, or whose weights were set."""

import zlib

from darknet_py.errors import DarknetError
from darknet_py.network import Network


def _checksum(net: Network) -> int:
    checksum = 0
    for l in net.layers:
        for p in l.params:
            checksum = zlib.crc32(p.values.data, checksum)
    return checksum


def note_fresh_weights(net: Network) -> None:
    if any(p.random for l in net.layers for p in l.params):
        net.fresh_checksum = _checksum(net)


def require_weights(net: Network) -> None:
    """For calls that name what is in an image. From random weights, their answers would look real and mean nothing."""
    if net.fresh_checksum is None:
        return
    if not net.updates and _checksum(net) == net.fresh_checksum:
        raise DarknetError(
            f"the network of {net.section.path} has no weights but the random ones that training starts from. "
            "Load it with a weights file after the cfg"
        )
    net.fresh_checksum = None
