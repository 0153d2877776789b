"""The enums and structs that kernels take. Both devices share them."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, Generic, NamedTuple, Protocol

from darknet_py.arrays import A, Shape

BATCHNORM_EPSILON = 1e-5
MASKED_TRUTH = -1234.0  # Darknet's mark for a truth that counts neither in a masked cost nor in cross-entropy
BLEND_EPSILON = 1e-4

Activation = IntEnum(
    "Activation",
    "LINEAR RELU LEAKY RELIE RAMP LOGISTIC LOGGY TANH SWISH MISH HARD_MISH GELU ELU SELU "
    "RELU6 HARDTAN LHTAN PLSE STAIR HARD_SWISH HARD_SIGMOID GELU_ERF",
)
# The activations max(x, slope * x), with their slopes. Kernels apply these in registers.
RAMPS = {Activation.LINEAR: 1.0, Activation.RELU: 0.0, Activation.LEAKY: 0.1, Activation.RELIE: 0.01}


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

    @property
    def width(self) -> int:
        return self.size + self.extra_width

    @property
    def pad_x(self) -> int:
        return self.pad + self.extra_pad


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

    @property
    def weights(self) -> Shape:
        return Shape(self.window.size, self.window.width, self.input.c // self.groups, self.output.c)


class BiasActivation(NamedTuple, Generic[A]):
    """The function activation((x - mean) * gain + bias), with one number of each array per channel."""

    mean: A
    gain: A
    bias: A
    activation: int


class Epilogue(NamedTuple, Generic[A]):
    """What a convolution does with its sums before it stores them, in this order."""

    f: BiasActivation[A] | None = None
    residual: A | None = None  # is added. It has the output's shape, and comes only after an `f`
    residual_activation: int = 0  # one of the RAMPS
    maxpool: bool = False  # store the maximum of each 2x2 square. The output's sides are even


class Slices(NamedTuple):
    """A convolution's input and output as some of the channels of wider arrays."""

    x_start: int  # the first channel
    x_pitch: int  # floats from one pixel to the next
    y_start: int
    y_pitch: int


class WeightCache(Protocol):
    def __call__(self, key: tuple[Any, ...], floats: int, pack: Callable[[Any], None], /) -> Any:
        """An array of so many floats that `pack` fills from the weights, and fills again whenever they change.

        key[0] names the kind of packing, and the rest its variant. None if the cache is full.
        """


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
