"""Arrays in, arrays out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host, ceil_div
from darknet_py.errors import DarknetError
from darknet_py.inference.fusion import make_plan
from darknet_py.layer import Layer
from darknet_py.layers.recurrent import clear_state
from darknet_py.network import Network, output_layers
from darknet_py.network.passes import Observer, begin_pass, get_output, infer, set_input
from darknet_py.network.resize import resize_network

MAX_PLANS = 8  # sets of wanted layers that are remembered
BATCH_BYTES = 512 << 20  # of activations, before they share buffers. A CPU gains little from a larger batch


def check_input(net: Network, x: ArrayLike) -> Host:
    """As (N, C, H, W). A network whose input is flat also takes (N, inputs)."""
    x, (_, h, w, c) = np.asarray(x), net.shape
    if x.dtype.kind != "f":
        raise DarknetError(f"the input must be floats, such as pixels / 255, not {x.dtype}")
    if x.shape[1:] == (c,) and h == w == 1:
        x = x[:, :, None, None]
    if x.shape[1:] != (c, h, w) or not len(x):
        hint = ". resize_network changes the size" if x.ndim == 4 and x.shape[1] == c and len(x) else ""
        raise DarknetError(f"the input must have the shape (N, {c}, {h}, {w}), not {x.shape}{hint}")
    return x


def check_lengths(net: Network, rows: int, lengths: ArrayLike | None) -> Host | None:
    """The rows must make whole sequences, and `lengths` say how many steps of each are not padding."""
    sequences, rest = divmod(rows, net.time_steps)
    if rest:
        raise DarknetError(
            f"{rows} rows are not whole sequences of time_steps={net.time_steps}. resize_network changes time_steps"
        )
    if lengths is None:
        return None
    steps = np.asarray(lengths)
    if (
        steps.dtype.kind not in "iu"
        or steps.shape != (sequences,)
        or not 1 <= steps.min() <= steps.max() <= net.time_steps
    ):
        raise DarknetError(f"lengths must be {sequences} whole numbers from 1 to time_steps={net.time_steps}")
    return steps.astype(int) if net.time_steps > 1 else None


def batch_for(net: Network, rows: int) -> int:
    """How many of so many rows to take through at a time. A network in training keeps its buffers if it can."""
    if rows == 1 or (net.train and rows >= net.shape.n):
        return min(rows, net.shape.n)
    sizes = [l.output.nbytes // net.shape.n for l in net.layers] + [4 * net.shape.flat.c] * 2
    (total, buffer), wanted = net.dev.memory_limits(), BATCH_BYTES if net.input_gpu is None else 4 * BATCH_BYTES
    return ceil_div(rows, ceil_div(rows, max(1, min(min(wanted, total // 3) // sum(sizes), buffer // max(sizes)))))


def run_network(
    net: Network,
    x: Host,
    batch: int,
    layers: Sequence[Layer],
    lengths: Host | None = None,
    after: Observer | None = None,
    images: bool = False,
) -> list[Layer]:
    """One pass at this batch, which x need not fill. Returns stand-ins for these layers, with their outputs."""
    resize_network(net, batch=batch)
    set_input(net, x, images)
    context, wanted = begin_pass(net, lengths=lengths), tuple(l.index for l in layers)
    if wanted not in net.plans:
        if len(net.plans) >= MAX_PLANS:
            net.plans.clear()
        net.plans[wanted] = make_plan(net, wanted), {}
    plan, tapes = net.plans[wanted]
    infer(net, plan.layers, tapes, context, after)
    return list(plan.outputs)


def network_predict(
    net: Network, x: ArrayLike, layers: Sequence[int] | None = None, *, lengths: ArrayLike | None = None
) -> list[Host]:
    """The network's outputs for x, or those of the given layers, as new (N, C, H, W) arrays."""
    with net.lock:
        x, count = check_input(net, x), len(net.layers)
        steps = check_lengths(net, len(x), lengths)
        if layers is not None and not (len(layers) and all(-count <= i < count for i in layers)):
            raise DarknetError(f"layers must be a list of numbers from 0 to {count - 1}, not {layers}")
        wanted = output_layers(net) if layers is None else [net.layers[i] for i in layers]
        if net.time_steps > 1 or net.stateful or any(l.steps > 1 for l in wanted):  # the rows belong together
            return [get_output(net, l) for l in run_network(net, x, len(x), wanted, steps)]
        batch, chunks = batch_for(net, len(x)), []
        for start in range(0, len(x), batch):
            outputs = run_network(net, x[start : start + batch], batch, wanted)
            chunks.append([get_output(net, l)[: len(x) - start] for l in outputs])
        return chunks[0] if len(chunks) == 1 else [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


def reset_state(net: Network) -> None:
    """Forget what the recurrent layers carry from one `network_predict` to the next."""
    with net.lock:
        for l in net.stateful:
            clear_state(l, net.dev)
