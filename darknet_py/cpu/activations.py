"""Darknet's activation functions and their slopes, and the passes that apply them."""

from darknet_py.arrays import Host, Shape
from darknet_py.cpu.blas import clear_floats, sum_parts
from darknet_py.cpu.jit import Floats, inline, routine
from darknet_py.cpu.parallel import Kernel, Task, parts_for, span, workspace
from darknet_py.cpu.simd import LANES, Vec, clip, exp, floor, load, splat, store, where
from darknet_py.device import Activation as Act
from darknet_py.device import Neurons

NO_NEURONS = Neurons(None, None, None, 0)


@inline
def logistic(x: Vec) -> Vec:
    return 1 / (1 + exp(0 - x))


@inline
def _tanh_softplus(x: Vec) -> Vec:
    e = exp(where(x > 20, 20, x))
    return e * (e + 2) / (e * (e + 2) + 2)


@inline
def _ramp(kind: int) -> tuple[float, float]:
    """The slopes below and above zero, for the kinds up to RAMP."""
    below = 1.0 if kind == Act.LINEAR else 0.0 if kind == Act.RELU else 0.01 if kind == Act.RELIE else 0.1
    return below, 1.1 if kind == Act.RAMP else 1.0


@inline
def _curve(x: Vec, kind: int) -> tuple[Vec, Vec]:
    """The value and the slope at x, for the other kinds. The compiler drops the one that is not used."""
    if kind == Act.MISH:
        t = _tanh_softplus(x)
        return x * t, t + x * (1 - t * t) * logistic(x)
    if kind == Act.SWISH:
        s = logistic(x)
        return x * s, s * (1 + x * (1 - s))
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
    if kind == Act.HARD_MISH:
        inner = clip(x, -2, 0) / 2 + 1
        return x * inner, where(x > 0, 1, where(x > -2, x + 1, 0))
    if kind == Act.STAIR:
        half = floor(x / 2)
        rise = x - 2 * half - 1
        return half + where(rise > 0, rise, 0), where(rise > 0, 1, 0)
    # The rest are a line from `low` to `high`, with another slope outside.
    low, high, inside, outside, middle = -1.0, 1.0, 1.0, 0.0, 0.0  # HARDTAN
    if kind == Act.RELU6:
        low, high = 0.0, 6.0
    elif kind == Act.LHTAN:
        low, outside = 0.0, 0.001
    elif kind == Act.PLSE:
        low, high, inside, outside, middle = -4.0, 4.0, 0.125, 0.01, 0.5
    held = clip(x, low, high)
    return middle + inside * held + outside * (x - held), where(x > low, where(x < high, inside, outside), outside)


@routine()
def activate_rows(x: Floats, f: Neurons[Floats], y: Floats, rows: int, down: int, first: int, count: int) -> None:
    """Channels `first` to `first + count` of rows that are `down` apart. Convolutions call it on fresh results."""
    below, above = _ramp(f.activation)
    negative, positive = splat(below), splat(above)
    for row in range(rows if f.activation else 0):
        for c in range(first, first + count, LANES):
            z = (load(x + row * down + c) - load(f.mean + c)) * load(f.gain + c) + load(f.bias + c)
            z = z * where(z > 0, positive, negative) if f.activation <= Act.RAMP else _curve(z, f.activation)[0]
            store(y + row * down + c, z, first + count - c)


@Kernel
def _activate(task: Task, x: Floats, f: Neurons[Floats], y: Floats, rows: int, channels: int) -> None:
    first, last = span(rows, task.part, task.parts)
    activate_rows(x + first * channels, f, y + first * channels, last - first, channels, 0, channels)


def activate(x: Host, neurons: Neurons[Host], y: Host, shape: Shape) -> None:
    _activate(parts_for(shape.size, shape.pixels), x, neurons, y, shape.pixels, shape.c)


@Kernel
def _activate_backward(
    task: Task, x: Floats, f: Neurons[Floats], delta: Floats, partial: Floats, rows: int, channels: int
) -> None:
    below, above = _ramp(f.activation)
    negative, positive = splat(below), splat(above)
    sums, products = task.scratch, task.scratch + channels + LANES
    clear_floats(sums, 2 * (channels + LANES))
    first, last = span(rows, task.part, task.parts)
    for row in range(first, last):
        for c in range(0, channels, LANES):
            centred = load(x + row * channels + c) - load(f.mean + c)
            z = centred * load(f.gain + c) + load(f.bias + c)
            slope = where(z > 0, positive, negative) if f.activation <= Act.RAMP else _curve(z, f.activation)[1]
            d = load(delta + row * channels + c) * slope
            store(delta + row * channels + c, d, channels - c)
            store(sums + c, load(sums + c) + d, LANES)
            store(products + c, load(products + c) + d * centred, LANES)
    for c in range(0, channels, LANES):
        store(partial + 2 * task.part * channels + c, load(sums + c), channels - c)
        store(partial + (2 * task.part + 1) * channels + c, load(products + c), channels - c)


def activate_backward(x: Host, neurons: Neurons[Host], delta: Host, sums: Host, shape: Shape) -> None:
    parts = parts_for(shape.size, shape.pixels)
    partial = workspace("partial", parts * 2 * shape.c)
    _activate_backward(parts, x, neurons, delta, partial, shape.pixels, shape.c, scratch=2 * (shape.c + LANES))
    sum_parts(partial, sums, parts, 2 * shape.c, add=False)
