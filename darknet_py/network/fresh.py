"""Telling a network whose weights were forgotten from one that was trained, or whose weights were set."""

from darknet_py.errors import DarknetError
from darknet_py.network import Network


def _versions(net: Network) -> int:
    """Any edit or update raises this sum."""
    return sum(p.values.live.version for l in net.layers for p in l.params)


def note_fresh_weights(net: Network) -> None:
    if any(p.random for l in net.layers for p in l.params):
        net.fresh_versions = _versions(net)


def has_fresh_weights(net: Network) -> bool:
    return net.fresh_versions is not None and not net.updates and _versions(net) == net.fresh_versions


def require_weights(net: Network) -> None:
    """For calls that name what is in an image. From random weights, their answers would look real and mean nothing."""
    if has_fresh_weights(net):
        raise DarknetError(
            f"the network of {net.section.path} has no weights but the random ones that training starts from. "
            "Load it with a weights file after the cfg"
        )
    net.fresh_versions = None
