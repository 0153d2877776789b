"""Whether a network fits its device, told before anything is allocated."""

import bisect
import math

from darknet_py.arrays import Shape
from darknet_py.errors import DarknetError, ShapeError
from darknet_py.network import Network
from darknet_py.network.resize import declared_memory


def total_stride(net: Network) -> int:
    return max((round(net.shape.w / l.out_shape.w) for l in net.layers if l.out_shape.w > 1), default=1)


def random_shape(shape: Shape, random: float, stride: int, draw: float, sign: int) -> Shape:
    """Darknet's `random`: the size times or over a factor of up to 1.4, or up to that number, plus one stride."""
    factor = (1 + draw * (0.4 if random == 1 else random - 1)) ** sign
    h, w = (round(side * factor / stride + 1) * stride for side in (shape.h, shape.w))
    return shape._replace(h=h, w=w)


def largest_shape(net: Network, shape: Shape) -> Shape:
    random = net.heads[-1].random if net.train and net.heads else 0
    return max(random_shape(shape, random, total_stride(net), 1, sign) for sign in (-1, 1)) if random else shape


def weight_bytes(net: Network) -> int:
    """With what training keeps beside them."""
    copies = 1 + net.solver.moments
    return sum(p.values.nbytes + copies * p.updates.nbytes for l in net.layers for p in l.params)


def fitting_rows(net: Network, shape: Shape, most_bytes: float, buffer: float = math.inf) -> int:
    """How many of the shape's sequences a pass has room for within `most_bytes` of activations, none over `buffer`."""

    def too_many(rows: int) -> bool:
        try:
            memory = declared_memory(net, shape._replace(n=rows * net.time_steps))
        except DarknetError:  # past the limit of an array
            return True
        return memory.largest_bytes > buffer or memory.declared_bytes > most_bytes

    rows = shape.n // net.time_steps
    return bisect.bisect(range(1, rows), False, key=too_many) if too_many(rows) else rows


def fewest_subdivisions(batch: int, rows: int) -> int:
    return batch // next(size for size in range(min(max(rows, 1), batch), 0, -1) if batch % size == 0)


def check_memory(net: Network) -> None:
    """At the network's present size, or in training its largest random one."""
    total, buffer, _ = net.dev.memory_limits()
    name = net.dev.describe()
    for l in net.layers:
        largest = max((p.values.nbytes for p in l.params), default=0)
        if largest > buffer:
            raise l.section.error(
                "", f"has {largest >> 20} MB of weights, and {name} allows {buffer >> 20} in a buffer"
            )
    shape = largest_shape(net, net.shape)
    try:
        memory = declared_memory(net, shape)
    except ShapeError as error:
        raise ShapeError(f"random sizes go up to {shape.w}x{shape.h}: {error}") from None
    need = memory.declared_bytes + weight_bytes(net)
    if need > total:
        problem = f"{need >> 20} MB, and {name} has room for {total >> 20}"
    elif memory.largest_bytes > buffer:
        problem = f"a buffer of {memory.largest_bytes >> 20} MB, and {name} allows {buffer >> 20}"
    else:
        return
    rows = fitting_rows(net, shape, total - weight_bytes(net), buffer)
    if not rows:
        advice = "Lower the size"
    elif net.train:
        advice = f"Set subdivisions={fewest_subdivisions(net.solver.batch, rows)}"
    else:
        advice = "Lower the batch"
    where = net.section.where("subdivisions" if net.train else "width")
    raise DarknetError(f"{where}: {shape.n} x {shape} at a time needs {problem}. {advice}")
