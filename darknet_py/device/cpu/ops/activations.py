"""Darknet's activation functions and their slopes."""

from darknet_py.device import RAMPS
from darknet_py.device import Activation as Act
from darknet_py.device.cpu.codegen.jit import inline
from darknet_py.device.cpu.codegen.simd import Vec, clip, exp, floor, rough_exp, where

NO_RAMP = -1.0
_RAMP_SLOPES = tuple(RAMPS.get(kind, NO_RAMP) for kind in Act)


@inline
def logistic(x: Vec) -> Vec:
    return 1 / (1 + rough_exp(x, -1.0))


@inline
def _tanh_softplus(x: Vec) -> Vec:
    e = rough_exp(where(x > 20, 20, x), 1.0)
    return e * (e + 2) / (e * (e + 2) + 2)


@inline
def _normal(x: Vec) -> tuple[Vec, Vec]:
    """The normal distribution's integral up to x, within 1e-7 (Abramowitz and Stegun, 26.2.17), and its density."""
    t = 1 / (1 + 0.2316419 * where(x < 0, 0 - x, x))
    density = 0.3989422804 * rough_exp(x * x, -0.5)
    tail = density * t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    return where(x < 0, tail, 1 - tail), density


@inline
def _three_lines(x: Vec, low: float, high: float, inside: float, outside: float, at_zero: float) -> tuple[Vec, Vec]:
    """The value and the slope of a function whose slope is `inside` from `low` to `high`, and `outside` elsewhere."""
    held = clip(x, low, high)
    value = at_zero + inside * held + outside * (x - held)
    return value, where(x > low, where(x < high, inside, outside), outside)


@inline
def ramp_slope(kind: int) -> float:
    """Below zero, for one of the RAMPS. Otherwise NO_RAMP."""
    return _RAMP_SLOPES[kind - 1]  # the enum counts from 1


@inline
def value_and_slope(x: Vec, kind: int) -> tuple[Vec, Vec]:
    """At x, for any activation but the RAMPS. The compiler drops the one that is not used."""
    if kind == Act.MISH:
        t = _tanh_softplus(x)
        return x * t, t + x * (1 - t * t) * logistic(x)
    if kind == Act.SWISH:
        s = logistic(x)
        return x / (1 + rough_exp(x, -1.0)), s * (1 + x * (1 - s))
    if kind == Act.LOGISTIC:
        s = logistic(x)
        return s, s * (1 - s)
    if kind == Act.LOGGY or kind == Act.TANH:
        steep = 2.0 if kind == Act.TANH else 1.0
        s = logistic(x * steep)
        return 2 * s - 1, 2 * steep * s * (1 - s)
    if kind == Act.GELU:
        s = logistic(2 * x * (0.797885 + 0.035677 * x * x))
        return x * s, s * (1 + 2 * x * (1 - s) * (0.797885 + 3 * 0.035677 * x * x))
    if kind == Act.ELU or kind == Act.SELU:
        above, below = (1.0507, 1.0507 * 1.6732) if kind == Act.SELU else (1.0, 1.0)
        e = exp(x)
        return where(x < 0, below * (e - 1), above * x), where(x < 0, below * e, above)
    if kind == Act.RAMP:
        slope = where(x > 0, 1.1, 0.1)
        return x * slope, slope
    if kind == Act.HARD_MISH:
        inner = clip(x, -2, 0) / 2 + 1
        return x * inner, where(x > 0, 1, where(x > -2, x + 1, 0))
    if kind == Act.HARD_SWISH:
        gate = clip(x * (1 / 6) + 0.5, 0, 1)
        return x * gate, where(x > -3, where(x < 3, x * (1 / 3) + 0.5, 1), 0)
    if kind == Act.RELU6:
        return clip(x, 0, 6), where(x > 0, where(x < 6, 1, 0), 0)
    if kind == Act.GELU_ERF:
        integral, density = _normal(x)
        return x * integral, integral + x * density
    if kind == Act.STAIR:
        half = floor(x / 2)
        rise = x - 2 * half - 1
        return half + where(rise > 0, rise, 0), where(rise > 0, 1, 0)
    if kind == Act.LHTAN:
        return _three_lines(x, 0.0, 1.0, 1.0, 0.001, 0.0)
    if kind == Act.HARD_SIGMOID:
        return _three_lines(x, -3.0, 3.0, 1 / 6, 0.0, 0.5)
    if kind == Act.PLSE:
        return _three_lines(x, -4.0, 4.0, 0.125, 0.01, 0.5)
    return _three_lines(x, -1.0, 1.0, 1.0, 0.0, 0.0)  # HARDTAN
