"""The leaf kernels: all that layers know of hardware. `cpu` and `gpu` each implement this table.

Arguments run inputs, outputs, sizes. Arrays are float32 and channels-last unless said otherwise.
A delta is minus the gradient of the loss, summed over the batch. With `add`, a result is added
to what the output holds; without it the output's old contents are never read.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, Generic, NamedTuple, Protocol

from numpy.typing import DTypeLike

from darknet_py.arrays import A, Gpu, Host, Shape

BATCHNORM_EPSILON = 1e-5
MASKED_TRUTH = -1234.0  # Darknet's mark for a truth that counts neither in a masked cost nor in cross-entropy
BLEND_EPSILON = 1e-4

Activation = IntEnum(
    "Activation",
    "LINEAR RELU LEAKY RELIE RAMP LOGISTIC LOGGY TANH SWISH MISH HARD_MISH GELU ELU SELU "
    "RELU6 HARDTAN LHTAN PLSE STAIR",
)


class Loss(IntEnum):
    CROSS_ENTROPY = 0
    SSE = 1
    MASKED = 2
    SMOOTH = 3
    LOGISTIC = 4  # cross-entropy of the logistic function of x
    HINGE = 5  # a truth above 0.5 wants x above 1, and any other wants it below -1
    SQUARED_HINGE = 6


class Blend(IntEnum):
    """How a weighted shortcut normalises its weights."""

    NONE = 0
    RELU = 1
    SOFTMAX = 2


class Window(NamedTuple):
    """Cell (ky, kx) of output (y, x) is input (y * stride_y - pad + ky * dilation, likewise for x).

    Only a convolution's may be oblong: its width and its padding across then differ by these extras.
    """

    size: int
    stride_y: int
    stride_x: int
    pad: int
    dilation: int = 1
    extra_width: int = 0
    extra_pad: int = 0

    @property
    def square(self) -> bool:
        return not (self.extra_width or self.extra_pad)


POINT = Window(1, 1, 1, 0)
POOL_2X2 = Window(2, 2, 2, 0)


class Conv(NamedTuple):
    """A convolution. Its weights are [height][width][input.c / groups][output.c]."""

    input: Shape
    output: Shape
    window: Window
    groups: int

    @property
    def depthwise(self) -> bool:
        return 1 < self.groups == self.input.c == self.output.c


class BiasActivation(NamedTuple, Generic[A]):
    """The function activation((x - mean) * gain + bias), with one number of each array per channel."""

    mean: A
    gain: A
    bias: A
    activation: int


class Residual(NamedTuple, Generic[A]):
    """After the neurons: add x, which has the output's shape, and apply an activation that comes before RAMP."""

    x: A
    activation: int


class View(NamedTuple):
    """Element (n, y, x, c) of a block is at start + n * image + y * row + x * pixel + c."""

    start: int = 0
    image: int = 0
    row: int = 0
    pixel: int = 0


def view(shape: Shape, start: int = 0, step: int = 1) -> View:
    """Every `step`-th pixel of a whole array, in both directions."""
    return View(start, shape.h * shape.w * shape.c, step * shape.w * shape.c, step * shape.c)


class Lrn(NamedTuple):
    size: int
    alpha: float
    beta: float
    kappa: float


Formula = IntEnum("Formula", "POWER EXP LOG ABS SOFTPLUS STEP")


class Function(NamedTuple):
    """factor * formula(scale * x + shift)."""

    formula: int
    scale: float = 1.0
    shift: float = 0.0
    power: float = 1.0
    factor: float = 1.0


Method = IntEnum("Method", "SGD NESTEROV ADAGRAD RMSPROP ADADELTA ADAM")


class Hyperparameters(NamedTuple):
    """The numbers of one update. They lie on the device, so that its launches are the same every time.

    With g = (updates - decay * values) * scale, the values move by `rate` times:

        SGD        g, and `momentum` of that sum stays in updates. The other methods clear updates
        NESTEROV   g + momentum * m, after m = momentum * m + g
        ADAGRAD    g / (sqrt(v) + epsilon), after v += g * g
        RMSPROP    the same, after v += forget2 * (g * g - v)
        ADADELTA   g * sqrt((m + epsilon) / (v + epsilon)), with v as for RMSPROP. m then follows the move's square
        ADAM       m * unbias1 / (sqrt(v * unbias2) + epsilon), with that v, after m += forget1 * (g - m)
    """

    rate: float
    decay: float
    scale: float
    momentum: float
    forget1: float
    forget2: float
    epsilon: float
    unbias1: float = 1.0
    unbias2: float = 1.0


class MemoryLimits(NamedTuple):
    """Bytes that a network's own arrays may take: in all, and in one."""

    total: int
    buffer: int


class Memory(Protocol):
    """The part of a device that making and resizing a layer needs."""

    def mirror(self, shape: tuple[int, ...], dtype: DTypeLike = ...) -> tuple[Host, "Gpu | None"]:
        """A pair of zeroed arrays, such as output and output_gpu."""

    def constant(self, values: Host) -> tuple[Host, "Gpu | None"]:
        """A pair that holds a copy of the values."""


class Device(Memory, Protocol[A]):
    def describe(self) -> str: ...

    def memory_limits(self) -> MemoryLimits: ...

    def push(self, host: Host, gpu: "Gpu | None") -> None:
        """Bring the device's half of a pair up to date."""

    def pick(self, host: Host, gpu: "Gpu | None") -> A:
        """The half of a pair that this device computes on."""

    def pull(self, host: Host, gpu: "Gpu | None") -> Host:
        """Bring the host's half of a pair up to date, and return it."""

    def fetch(self, host: Host, gpu: "Gpu | None") -> Callable[[], Host]:
        """Start a `pull`. The function waits for it, and not for any work that was launched later."""

    def finish(self) -> None:
        """Wait for all work so far."""

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """Do the work. Returns a function that launches the same kernels again, on the same arrays and numbers."""

    def set_nchw(self, x: Host, y: A) -> None:
        """The first rows of y = x, which is (N, C, H, W) in any memory order. OpenCL also takes bytes, over 255."""

    def get_nchw(self, x: A, shape: Shape) -> Host:
        """A new (N, C, H, W) array."""

    def spin(self, x: A) -> int:
        """Multiply as fast as the device can, and say how often. x is at least 16 zeros."""

    def fill(self, y: A, count: int, value: float) -> None: ...

    def copy(
        self, x: A, y: A, source: View, target: View, block: Shape,
        scale: float = 1.0, keep: float = 0.0, shift: float = 0.0,
    ) -> None:  # fmt: skip
        """y = scale * x + keep * y + shift over a block. With keep = 0, y is not read."""

    def multiply(self, x: A, factors: A, y: A, shape: Shape, at: View, spread: bool, add: bool) -> None:
        """y = x * the factors that lie `at`. With `spread`, one factor serves all the channels of a pixel."""

    def transpose(self, x: A, y: A, count: int, rows: int, columns: int, add: bool = False) -> None:
        """[count][rows][columns] to [count][columns][rows]."""

    def convolve(
        self, x: A, weights: A, y: A, conv: Conv, f: BiasActivation[A] | None, prepared: dict[str, Any] | None,
        shortcut: Residual[A] | None = None, halved: bool = False,
    ) -> None:  # fmt: skip
        """The device may keep rearranged weights in `prepared`, which is emptied when they change.

        If `halved`, y gets the maximum of each 2x2 square of the output, whose sides are even.
        On the host, x and y may be views of some channels of a wider array.
        """

    def convolve_backward(
        self, delta: A, weights: A, x_delta: A, conv: Conv, add: bool, prepared: dict[str, Any] | None = None
    ) -> None: ...

    def convolve_updates(self, x: A, delta: A, weight_updates: A, conv: Conv) -> None:
        """Add the weights' delta to weight_updates."""

    def activate(self, x: A, f: BiasActivation[A], y: A, shape: Shape) -> None: ...

    def activate_backward(self, x: A, f: BiasActivation[A], delta: A, sums: A, shape: Shape) -> None:
        """delta *= the activation's slope; then sums[2][c] = the sums of delta and of delta * (x - mean)."""

    def moments(self, x: A, mean: A, variance: A, shape: Shape) -> None:
        """Per channel, dividing by the number of pixels."""

    def batchnorm_gain(self, scales: A, variance: A, gain: A, channels: int) -> None:
        """gain = scales / sqrt(variance + BATCHNORM_EPSILON)."""

    def batchnorm_roll(self, new: A, rate: A, rolling: A, channels: int, scale: float) -> None:
        """rolling += rate[0] * (scale * new - rolling)."""

    def batchnorm_backward(
        self,
        x: A,
        f: BiasActivation[A],
        variance: A,
        sums: A,
        delta: A,
        scale_updates: A | None,
        shape: Shape,
    ) -> None:
        """After activate_backward: turn delta into that of x, and add to scale_updates."""

    def maxpool(self, x: A, y: A, indexes: A | None, input: Shape, output: Shape, window: Window) -> None:
        """indexes (int32) gets ky * size + kx of each window's first maximum. NaN never wins."""

    def maxpool_backward(
        self, delta: A, indexes: A, x_delta: A, input: Shape, output: Shape, window: Window, add: bool
    ) -> None: ...

    def avgpool(self, x: A, y: A, shape: Shape) -> None:
        """The mean of each image, per channel."""

    def dropout(self, x: A, y: A, seed: A, shape: Shape, probability: float, salt: int, add: bool) -> None:
        """Zero some elements and scale up the rest. Both devices choose by a hash of seed[0] ^ salt (int32), and of the
        place in a batch in which x starts at row seed[1]."""

    def lrn(self, x: A, values: A, y: A, shape: Shape, lrn: Lrn, add: bool) -> None:
        """y = values * (kappa + alpha * Darknet's sum of x * x over nearby channels) ** -beta."""

    def function(self, x: A, values: A | None, y: A, count: int, f: Function, slope: bool, add: bool) -> None:
        """y = values * f(x), or with `slope`, values * its derivative. Without values they are 1."""

    def prelu(self, x: A, slopes: A, values: A, y: A, shape: Shape, add: bool) -> None:
        """y = values, times their channel's slope where x is not above 0."""

    def lstm(self, gates: A, old_c: A, c: A, h: A, rows: int, size: int) -> None:
        """One step. gates is [rows][f, i, g, o][size], before their activations."""

    def lstm_backward(
        self, gates: A, old_c: A, c: A, h_delta: A, c_delta: A, gates_delta: A, rows: int, size: int
    ) -> None:
        """c_delta, the delta of c, becomes that of old_c."""

    def gru_reset(self, gates: A, old_h: A, reset: A, rows: int, size: int) -> None:
        """reset = r * old_h. gates is [rows][z, r][size], before their activations."""

    def gru_reset_backward(
        self, gates: A, old_h: A, delta: A, gates_delta: A, h_delta: A, rows: int, size: int
    ) -> None:
        """Write the half of gates_delta that is r's, and add to h_delta."""

    def gru(self, gates: A, candidate: A, old_h: A, h: A, rows: int, size: int, tanh: bool) -> None:
        """h = z * old_h + (1 - z) * the logistic, or the tanh, of the candidate."""

    def gru_backward(
        self, gates: A, candidate: A, old_h: A, h_delta: A, gates_delta: A, candidate_delta: A,
        rows: int, size: int, tanh: bool,
    ) -> None:  # fmt: skip
        """Write the half of gates_delta that is z's. h_delta, the delta of h, becomes that of old_h."""

    def softmax(self, x: A, starts: A, rows: int, size: int, groups: int, temperature: float) -> None:
        """In place. Group g of each row runs from starts[g] to starts[g + 1] (int32)."""

    def loss(self, x: A, truth: A, delta: A, cost: A, rows: int, size: int, kind: Loss) -> None:
        """cost has one number per row."""

    def blend(self, weights: A, shares: A, sources: int, width: int, kind: Blend) -> None:
        """Normalise weights[sources][width] over the sources."""

    def blend_backward(
        self, weights: A, shares: A, share_deltas: A, updates: A, sources: int, width: int, kind: Blend
    ) -> None:
        """Add the weights' delta to updates."""

    def update(
        self, values: A, updates: A, m: A, v: A, step: A, count: int, rate: float, decay: float, method: Method
    ) -> None:
        """`step` holds Hyperparameters, whose rate and decay are multiplied by these."""
