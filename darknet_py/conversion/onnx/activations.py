"""Activations as ONNX nodes."""

from collections.abc import Callable
from typing import Any

from darknet_py.conversion.onnx.graph import Graph
from darknet_py.device import Formula, Function
from darknet_py.layers.functions import FunctionLayer, PreluLayer

OPERATORS = {Formula.EXP: "Exp", Formula.LOG: "Log", Formula.ABS: "Abs", Formula.SOFTPLUS: "Softplus"}


def _three_slopes(g: Graph, x: str, low: float, high: float, inside: float, outside: float) -> str:
    """A line through 0, with one slope between `low` and `high` and another beyond them."""
    return g.Add(g.affine(g.Clip(x, low, high), inside - outside), g.Mul(x, outside))


def _stair(g: Graph, x: str) -> str:
    """Flat from each even number to the next odd one, and rising from there."""
    steps = g.Floor(g.Mul(x, 0.5))
    return g.Add(steps, g.Relu(g.Sub(x, g.affine(steps, 2, 1))))


ACTIVATIONS: dict[str, Callable[[Graph, str], str]] = {
    "LINEAR": lambda g, x: x,
    "RELU": lambda g, x: g.Relu(x),
    "LEAKY": lambda g, x: g.LeakyRelu(x, alpha=0.1),
    "RELIE": lambda g, x: g.LeakyRelu(x, alpha=0.01),
    "RAMP": lambda g, x: g.Add(g.Relu(x), g.Mul(x, 0.1)),
    "LOGISTIC": lambda g, x: g.Sigmoid(x),
    "LOGGY": lambda g, x: g.affine(g.Sigmoid(x), 2, -1),
    "TANH": lambda g, x: g.Tanh(x),
    "SWISH": lambda g, x: g.Mul(x, g.Sigmoid(x)),
    "MISH": lambda g, x: g.Mul(x, g.Tanh(g.Softplus(x))),
    "HARD_MISH": lambda g, x: g.Mul(x, g.affine(g.Clip(x, -2.0, 0.0), 0.5, 1)),
    "GELU": lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, g.affine(g.Mul(x, x), 2 * 0.035677, 2 * 0.797885)))),
    "ELU": lambda g, x: g.Elu(x),
    "SELU": lambda g, x: g.Selu(x, alpha=1.6732, gamma=1.0507),
    "RELU6": lambda g, x: g.Clip(x, 0.0, 6.0),
    "HARDTAN": lambda g, x: g.Clip(x, -1.0, 1.0),
    "LHTAN": lambda g, x: _three_slopes(g, x, 0.0, 1.0, inside=1.0, outside=0.001),
    "PLSE": lambda g, x: g.affine(_three_slopes(g, x, -4.0, 4.0, inside=0.125, outside=0.01), 1, 0.5),
    "STAIR": _stair,
    "HARD_SWISH": lambda g, x: g.HardSwish(x),
    "HARD_SIGMOID": lambda g, x: g.HardSigmoid(x, alpha=1 / 6, beta=0.5),
    "GELU_ERF": lambda g, x: g.Mul(x, g.affine(g.Erf(g.Mul(x, 0.5**0.5)), 0.5, 0.5)),
}


def activate(g: Graph, l: Any, x: str) -> str:
    """With the layer's own activation."""
    return ACTIVATIONS[l.activation.name](g, x)


def _function(g: Graph, f: Function, x: str) -> str:
    z = g.affine(x, f.scale, f.shift)
    if f.formula == Formula.POWER:
        y = g.Pow(z, float(f.power))
    elif f.formula == Formula.STEP:
        y = g.Relu(g.Sign(z))
    else:
        y = getattr(g, OPERATORS[Formula(f.formula)])(z)
    return g.affine(y, f.factor)


def activation(g: Graph, l: Any, x: str) -> str:
    """Any kind of [activation]."""
    if isinstance(l, PreluLayer):
        slopes = l.params[0].values[:, None, None] if l.params else [l.slope]
        return g.PRelu(x, slopes)
    if isinstance(l, FunctionLayer):
        return _function(g, l.function, x)
    return activate(g, l, x)
