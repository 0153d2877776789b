"""Whether a network fits its device, told before anything is allocated."""

import bisect
import math

from darknet_py.arrays import Shape
from darknet_py.device.arena import padded_size
from darknet_py.errors import DarknetError, ShapeError
from darknet_py.network import Network, output_layers
from darknet_py.network.passes import Mode, inference_plan, training_plan
from darknet_py.network.resize import declared_memory, preserving, set_size
from darknet_py.plan.packed import PackedWeights

# A network whose arrays, unshared, take under this share of the memory has room for any workspaces and packed weights.
# Only a larger one is planned to find out, which takes as long as a first pass.
SURELY_FITS = 0.5
PLANNED_SIZES = 6  # of the random ones. A smaller size can need more, if it suits an algorithm with more workspace
MARGIN = 1.03  # for the old input during a resize, and for each buffer's padding


def total_stride(net: Network) -> int:
    """Pixels of the input to one cell of the coarsest map."""
    return max((round(net.shape.w / l.out_shape.w) for l in net.layers if l.out_shape.w > 1), default=1)


def random_shape(shape: Shape, random: float, stride: int, draw: float, sign: int) -> Shape:
    """Darknet's `random`: the size times or over a factor of up to 1.4, or up to that number, plus one stride."""
    factor = (1 + draw * (0.4 if random == 1 else random - 1)) ** sign
    h, w = (round(side * factor / stride + 1) * stride for side in (shape.h, shape.w))
    return shape._replace(h=h, w=w)


def largest_shapes(net: Network, shape: Shape) -> list[Shape]:
    """The few largest that training reaches from this one, the very largest first."""
    random = net.heads[-1].random if net.train and net.heads else 0
    if not random:
        return [shape]
    stride = total_stride(net)
    draws = [i / 64 for i in range(65)]
    shapes = {random_shape(shape, random, stride, draw, sign) for draw in draws for sign in (-1, 1)}
    return sorted(shapes, reverse=True)[:PLANNED_SIZES]


def largest_shape(net: Network, shape: Shape) -> Shape:
    return largest_shapes(net, shape)[0]


def weight_bytes(net: Network) -> int:
    """With what training keeps beside them."""
    copies = 1 + net.solver.moments
    return sum(p.values.nbytes + copies * p.updates.nbytes for l in net.layers for p in l.params)


def fitting_rows(net: Network, shape: Shape, most_bytes: float) -> int:
    """How many of the shape's sequences a pass has room for within `most_bytes` of activations."""

    def too_many(rows: int) -> bool:
        try:
            memory = declared_memory(net, shape._replace(n=rows * net.time_steps))
        except DarknetError:  # past the limit of an array
            return True
        return memory.declared_bytes > most_bytes

    rows = shape.n // net.time_steps
    return bisect.bisect(range(1, rows), False, key=too_many) if too_many(rows) else rows


def fewest_subdivisions(batch: int, rows: int) -> int:
    """That divide the batch into passes of at most so many rows."""
    most = min(max(rows, 1), batch)
    return batch // next(size for size in range(most, 0, -1) if batch % size == 0)


def _needed_bytes(net: Network) -> tuple[int, int]:
    """At the present size, outside the pool and in it. It makes the plan, and allocates none of it."""
    mode = Mode(net.train, preprocess=net.preprocessing.mixing is not None)
    if net.train:
        plan = training_plan(net, mode)
    else:
        plan = inference_plan(net, tuple(l.index for l in output_layers(net)), mode)
    tensors = {tensor for stage in plan.stages.values() for op in stage for tensor in op.tensors}
    tensors |= {tensor.live for l in net.layers for p in l.params for tensor in (p.values, p.updates)}
    tensors |= {entry.packed for entry in plan.packed}
    lasting = sum(4 * padded_size(t.size) if t.slot else t.nbytes for t in tensors if not t.transient)
    staging = net.input.nbytes if net.gpu else 0  # the next batch, on its way in
    return lasting + staging, sum(block.nbytes for block in plan.blocks)


def predicted_bytes(net: Network, shape: Shape) -> int:
    """The most that the network takes on its device in passes of this shape, or of the random sizes around it."""

    def measure() -> int:
        needs = []
        for size in largest_shapes(net, shape):
            set_size(net, size, net.time_steps)
            needs.append(_needed_bytes(net))
        return sum(map(max, zip(*needs, strict=True)))  # the pool may stay as large as another size made it

    cache = net.executor.cache
    net.executor.cache = PackedWeights(net.memory)  # so that these plans' packed weights are forgotten with them
    try:
        return math.ceil(preserving(net, measure) * MARGIN)
    finally:
        net.executor.cache = cache


def _problem(net: Network, shape: Shape) -> str:
    """Why passes of this shape, or of its random sizes, do not fit, if they do not."""
    total, buffer, _ = net.dev.memory_limits()
    declared = declared_memory(net, largest_shape(net, shape))
    need = declared.declared_bytes + weight_bytes(net)
    hopeless = declared.largest_bytes + weight_bytes(net) > total
    if not hopeless and declared.largest_bytes > buffer:
        return f"a buffer of {declared.largest_bytes >> 20} MB, and {net.dev.describe()} allows {buffer >> 20}"
    if not hopeless and need > total * SURELY_FITS:
        need = predicted_bytes(net, shape)
    return f"{need >> 20} MB, and {net.dev.describe()} has room for {total >> 20}" if need > total else ""


def _advice(net: Network, shape: Shape) -> str:
    def fits(rows: int) -> bool:
        return not _problem(net, shape._replace(n=rows * net.time_steps))

    if not fits(1):
        return "Lower the size"
    if not net.train:
        return "Lower the batch"
    batch = net.solver.batch
    divisors = [rows for rows in range(min(batch, shape.n // net.time_steps), 0, -1) if batch % rows == 0]
    return f"Set subdivisions={batch // divisors[bisect.bisect(divisors, False, key=fits)]}"


def check_memory(net: Network) -> None:
    """At the network's present size, or in training its largest random one."""
    buffer = net.dev.memory_limits().buffer
    for l in net.layers:
        largest = max((p.values.nbytes for p in l.params), default=0)
        if largest > buffer:
            allowed = f"{net.dev.describe()} allows {buffer >> 20} in a buffer"
            raise l.section.error("", f"has {largest >> 20} MB of weights, and {allowed}")
    shape = largest_shape(net, net.shape)
    try:
        problem = _problem(net, net.shape)
    except ShapeError as error:
        raise ShapeError(f"random sizes go up to {shape.w}x{shape.h}: {error}") from None
    if problem:
        where = net.section.where("subdivisions" if net.train else "width")
        raise DarknetError(f"{where}: {shape.n} x {shape} at a time needs {problem}. {_advice(net, net.shape)}")
