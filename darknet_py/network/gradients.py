"""What Caffe's solvers do to the gradients before an update: clipping by their norm, and L1 regularisation.

A parameter's `updates` hold minus its gradient, summed over the update's rows.
"""

from typing import Any

from darknet_py.arrays import Shape
from darknet_py.device import Formula, Function, Hyperparameters, View
from darknet_py.device.tensor import Tensor
from darknet_py.layer import Param, axpby
from darknet_py.network import Network


def _scratch(net: Network, size: int) -> Tensor:
    return net.memory.mirror((size,), transient=True)[0].live


def _add_squares(net: Network, dev: Any, x: Tensor, total: Tensor) -> None:
    """total[0] += the sum of x's squares. The mean square along each last axis is a variance plus a squared mean."""
    columns = x.shape[-1]
    mean = _scratch(net, columns)
    mean_square = _scratch(net, columns)
    overall = _scratch(net, 1)
    dev.moments(x, mean, mean_square, Shape(1, 1, x.size // columns, columns))
    dev.function(mean, mean, mean_square, columns, Function(Formula.POWER), False, True)
    dev.avgpool(mean_square, overall, Shape(1, 1, columns, 1))
    axpby(dev, overall, total, 1, float(x.size), 1.0)


def clip_gradients(net: Network, dev: Any, params: list[Param]) -> None:
    """Scale all the gradients alike, so that the L2 norm of their mean over the rows is at most the solver's limit."""
    ratio = _scratch(net, 1)  # the norm over the limit
    factor = _scratch(net, 1)
    dev.fill(ratio, 1, 0.0)
    for p in params:
        _add_squares(net, dev, p.updates.live, ratio)
    root = Function(Formula.POWER, power=0.5, factor=1 / net.solver.clip_gradients)
    dev.function(ratio, net.pass_inputs.inverse_rows, ratio, 1, root, False, False)
    # The factor is 1 / max(ratio, 1), and that maximum is (|ratio - 1| + ratio + 1) / 2.
    dev.function(ratio, None, factor, 1, Function(Formula.ABS, shift=-1.0), False, False)
    axpby(dev, ratio, factor, 1, keep=1.0)
    dev.function(factor, None, factor, 1, Function(Formula.POWER, scale=0.5, shift=0.5, power=-1.0), False, False)
    for p in params:
        updates = p.updates.live
        dev.multiply(updates, factor, updates, Shape(1, 1, 1, updates.size), View(), True, False)


def add_l1_gradient(net: Network, dev: Any, p: Param, decay: float) -> None:
    """updates -= decay * the solver's decay for these rows * sign(values). The sign is the slope of abs."""
    size = p.values.size
    signs = _scratch(net, size)
    dev.function(p.values.live, None, signs, size, Function(Formula.ABS, factor=-decay), True, False)
    at = View(Hyperparameters._fields.index("decay"))
    dev.multiply(signs, net.pass_inputs.hyperparameters, p.updates.live, Shape(1, 1, 1, size), at, True, True)
