"""`ema_alpha`: a moving average of the weights over the second half of a run, which takes their place near its end.

The last updates then let batch norm's statistics fit the average. Darknet leaves 1,000 for that, and a short run here
leaves a tenth.
"""

from collections.abc import Iterator

from darknet_py.arrays import Shape
from darknet_py.device import View
from darknet_py.device.tensor import Tensor
from darknet_py.layer import Param
from darknet_py.network import Network

SETTLE = 1000  # updates


def _span(net: Network) -> range:
    """The updates whose weights are averaged."""
    last = net.solver.max_batches
    if not net.solver.ema_alpha:
        return range(0)
    return range(max(1, last // 2), last - min(SETTLE, last // 10) + 1)


def _averages(net: Network) -> dict[Param, Tensor]:
    """Of each array that learns, while they are being kept. One that is not there yet starts as its array."""
    if not is_averaging(net):
        return {}
    for p in (p for l in net.layers for p in l.params if p.updates.size and p not in net.averages):
        average = net.memory.tensor(p.values.shape)
        average.write(p.values.read())
        net.averages[p] = average
    return net.averages


def named_averages(net: Network) -> Iterator[tuple[str, Tensor]]:
    """For a checkpoint."""
    averages = _averages(net)
    for l in net.layers:
        yield from ((f"{l.index}.{i}.average", averages[p]) for i, p in enumerate(l.params) if p in averages)


def is_averaging(net: Network) -> bool:
    """Whether the latest update that was counted is among those that are averaged."""
    return net.updates in _span(net)


def average_weights(net: Network) -> None:
    """After an update for which `is_averaging`."""
    span = _span(net)
    # Until there are enough weights for ema_alpha, they count alike. Otherwise the first would outweigh a short run.
    count = net.updates - span.start + 1
    share = max(1 - net.solver.ema_alpha, 1 / count)
    for p, average in _averages(net).items():
        block = Shape(1, 1, 1, average.size)
        net.dev.copy(p.values.storage, average.storage, View(), View(), block, share, 1 - share)
    if net.updates == span[-1]:
        for p, average in net.averages.items():
            p.values.write(average.read())
        net.averages.clear()
