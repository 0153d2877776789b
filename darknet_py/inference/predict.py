"""Arrays in, arrays out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from darknet_py.arrays import Host, ceil_div
from darknet_py.errors import DarknetError
from darknet_py.layer import Layer
from darknet_py.layers.recurrent import carried_state
from darknet_py.network import Network, output_layers
from darknet_py.network.layer_weights import find_layer
from darknet_py.network.passes import FORWARD, check_finite_input, inference_plan, run, set_input
from darknet_py.network.resize import Snapshot, preserving, resize_network, set_size
from darknet_py.plan.execution import Observer
from darknet_py.plan.packed import link_alone
from darknet_py.scalars import plain_numbers

BATCH_BYTES = 512 << 20  # of activations, before they share buffers. A CPU gains little from a larger batch


def as_array(values: ArrayLike, subject: str) -> Host:
    try:
        return np.asarray(values)
    except ValueError:
        raise DarknetError(f"{subject} must be an array, whose rows all have the same shape") from None


def check_input(net: Network, x: ArrayLike) -> Host:
    """As (N, C, H, W). A network whose input is flat also takes (N, inputs)."""
    x = as_array(x, "the input")
    _, h, w, c = net.shape
    if x.dtype.kind != "f":
        raise DarknetError(f"the input must be floats, not {x.dtype}. prepare(net, images) makes it from images")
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
    steps = as_array(lengths, "lengths")
    is_one_each = steps.dtype.kind in "iu" and steps.shape == (sequences,)
    if not is_one_each or not 1 <= steps.min() <= steps.max() <= net.time_steps:
        raise DarknetError(f"lengths must be {sequences} whole numbers from 1 to time_steps={net.time_steps}")
    return steps.astype(int) if net.time_steps > 1 else None


def check_finite(l: Layer, output: Host) -> None:
    if not np.isfinite(output).all():
        problem = "The weights have diverged or do not suit this cfg, or the input is far too large"
        raise DarknetError(
            f"{l.section.where()}: layer {l.index}, [{l.section.name}], put out NaN or infinity. {problem}"
        )


def batch_for(net: Network, rows: int) -> int:
    """How many of so many rows to take through at a time. It does not depend on earlier calls, since results can differ
    in their last bits from one batch to another."""
    if rows == 1:
        return 1
    if net.train:  # the batch of its training passes spares it two resizes
        training_rows = min(net.solver.rows, ceil_div(net.solver.batch, net.ranks.count)) * net.time_steps
        if 1 < training_rows <= rows:
            return training_rows
    row_bytes = [l.output.nbytes // net.shape.n for l in net.layers]
    row_bytes += [4 * net.shape.flat.c] * 2  # the input, before and after its preprocessing
    limits = net.dev.memory_limits()
    budget = min(4 * BATCH_BYTES if net.gpu else BATCH_BYTES, limits.total // 3)
    most = max(1, min(budget // sum(row_bytes), limits.buffer // max(row_bytes)))
    batches = ceil_div(rows, most)
    return ceil_div(rows, batches)  # so that the last is about as full as the others


def run_network(
    net: Network, x: Host, batch: int, layers: Sequence[Layer], lengths: Host | None = None,
    after: Observer | None = None, images: bool = False,
) -> None:  # fmt: skip
    """One pass at this batch, which x need not fill. Afterwards these layers hold their outputs."""
    if batch != net.shape.n or net.memory.fields_edited:  # spares a small network the cost of resize's own checks
        resize_network(net, batch=batch)
    mode = set_input(net, x, lengths, train=False, images=images)
    run(net, inference_plan(net, tuple(l.index for l in layers), mode), FORWARD, after=after)


def _check_outputs(net: Network, x: Host, layers: Sequence[Layer], outputs: Sequence[Host], images: bool) -> None:
    """If one is not finite, run x again with all outputs kept, to name the first layer at fault."""
    if all(np.isfinite(output).all() for output in outputs):
        return
    if not net.stateful and net.time_steps == 1:
        earlier = net.layers[: max(l.index for l in layers) + 1]
        run_network(net, x, len(x), earlier, images=images)
        for l in earlier:
            check_finite(l, l.output.read())
    for l, output in zip(layers, outputs, strict=True):
        check_finite(l, output)


class FrameState:
    """What the recurrent layers carry from one frame of a video to the next. It is apart from the network's own."""

    snapshot: Snapshot | None = None


def predict_images(net: Network, x: Host, batch: int, state: FrameState | None = None) -> list[Host]:
    """The outputs for images x, which get the network's preprocessing, as (N, H, W, C) arrays. Each image is a
    sequence of its own. The arrays last until the next pass."""

    def predict() -> list[Host]:
        layers = output_layers(net)
        resize_network(net, x.shape[3], x.shape[2], batch)
        run_network(net, x, batch, layers, images=True)
        outputs = [l.output.read()[: len(x)] for l in layers]
        _check_outputs(net, x, layers, outputs, images=True)
        return outputs

    def predict_single_steps() -> list[Host]:
        if state and state.snapshot:
            state.snapshot.restore()
        else:
            set_size(net, net.shape._replace(n=batch), time_steps=1)
        outputs = predict()
        if state:
            state.snapshot = Snapshot(net)
        return outputs

    return preserving(net, predict_single_steps) if net.stateful or net.time_steps > 1 else predict()


def _predict(net: Network, x: Host, batch: int, layers: Sequence[Layer], lengths: Host | None) -> list[Host]:
    run_network(net, x, batch, layers, lengths)
    fetched = [net.dev.get_nchw(l.output.storage, l.out_shape) for l in layers]
    outputs = [output if len(x) == batch else output[: len(x)] for output, _ in fetched]
    if not all(finite for _, finite in fetched):  # which may be only in the rows past x
        _check_outputs(net, x, layers, outputs, images=False)
    return outputs


@plain_numbers
def network_predict(
    net: Network, x: ArrayLike, layers: Sequence[int | str] | None = None, *, lengths: ArrayLike | None = None
) -> list[Host]:
    """The network's outputs for x, or those of the given layers, as new (N, C, H, W) arrays."""
    with net.lock:
        x = check_input(net, x)
        steps = check_lengths(net, len(x), lengths)
        if layers is not None and (isinstance(layers, str) or not hasattr(layers, "__len__") or not len(layers)):
            raise DarknetError(f"layers must be a list of numbers from 0 to {len(net.layers) - 1}, not {layers!r}")
        wanted = output_layers(net) if layers is None else [find_layer(net, layer) for layer in layers]
        if net.time_steps > 1 or net.stateful or any(l.steps > 1 for l in wanted):  # the rows belong together
            return _predict_sequences(net, x, wanted, steps)
        return _predict_in_batches(net, x, wanted)


def _predict_in_batches(net: Network, x: Host, layers: Sequence[Layer]) -> list[Host]:
    batch = batch_for(net, len(x))
    if batch >= len(x):
        return _predict(net, x, batch, layers, None)
    try:
        chunks = [_predict(net, x[start : start + batch], batch, layers, None) for start in range(0, len(x), batch)]
    except DarknetError:
        check_finite_input(x)  # to name the row in all of x, and not in its batch
        raise
    return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


def _predict_sequences(net: Network, x: Host, layers: Sequence[Layer], lengths: Host | None) -> list[Host]:
    """If it fails, the recurrent layers keep the state that they had."""
    before = Snapshot(net)
    states = {state: state.read().copy() for l in net.stateful for state in carried_state(l)}
    try:
        return _predict(net, x, len(x), layers, lengths)
    except BaseException:
        before.restore()
        for state, values in states.items():
            state.write(values)
        raise


def reset_state(net: Network) -> None:
    """Forget what the recurrent layers carry from one `network_predict` to the next."""
    with net.lock:
        states = [state for l in net.stateful for state in carried_state(l)]

        def clear() -> None:
            for state in states:
                net.dev.fill(state, state.size, 0.0)

        link_alone(net.memory, net.dev.record(clear))()  # as one program, which Ctrl-C cannot split
