"""The passes over a plan change no result, do what they are for, and leave only what the plan uses allocated."""

import gc
import itertools
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import darknet_py as dn
from darknet_py.device.tensor import Memory
from darknet_py.plan.memory import Lifetime, share_blocks, survivors
from tests.support.checks import close, open_both

CONV = "[convolutional] activation=leaky pad=1"
SHAPE = (2, 4, 8, 8)
KINDS = ["conv", "conv", "conv", "depthwise", "route", "route", "slice", "shortcut", "pool", "dropout"]


@st.composite
def graphs(draw):
    """Layers that branch and join, such that their shapes fit."""
    sections = [f"{CONV} filters=8 size=3"]
    shapes = [(8, SHAPE[2])]  # the channels and the side of each output
    for _ in range(draw(st.integers(2, 9))):
        channels, side = shapes[-1]
        same_side = [i for i, shape in enumerate(shapes) if shape[1] == side]
        kind = draw(st.sampled_from(KINDS))
        if kind == "conv":
            channels = draw(st.sampled_from([4, 8, 8, 16]))
            size = draw(st.sampled_from([1, 3]))
            section = f"{CONV} filters={channels} size={size} batch_normalize={draw(st.integers(0, 1))}"
        elif kind == "depthwise":
            section = f"{CONV} filters={channels} groups={channels} size=3"
        elif kind == "route":
            sources = draw(st.lists(st.sampled_from(same_side), min_size=1, max_size=3))
            channels = sum(shapes[i][0] for i in sources)
            section = f"[route] layers={','.join(map(str, sources))}"
        elif kind == "slice":
            source = draw(st.sampled_from(same_side))
            channels = draw(st.integers(1, shapes[source][0]))
            first = draw(st.integers(0, shapes[source][0] - channels))
            section = f"[route] layers={source} first_channel={first} channels={channels}"
        elif kind == "shortcut":
            source = draw(st.sampled_from([i for i, shape in enumerate(shapes) if shape == shapes[-1]]))
            section = f"[shortcut] from={source} activation={draw(st.sampled_from(['linear', 'relu']))}"
        elif kind == "pool" and side > 2:
            side //= 2
            section = "[maxpool] size=2 stride=2"
        else:
            section = "[dropout]"
        sections.append(section)
        shapes.append((channels, side))
    return sections


def check_graph(write, gpu, sections, also_wanted):
    model, net, x = open_both(write, " ".join(sections), SHAPE, gpu)
    expected = model.forward(x)
    last = len(sections) - 1
    for wanted in ([last], [also_wanted % len(sections), last]):
        for index, output in zip(wanted, dn.network_predict(net, x, wanted), strict=True):
            close(output, expected[index])
        for l in net.layers:
            if l.output.kept:
                close(np.asarray(l.output).transpose(0, 3, 1, 2), expected[l.index])
            else:
                with pytest.raises(dn.DarknetError, match="not kept"):
                    l.output[0]


@pytest.mark.slow
def test_rewritten_plans_compute_what_the_layers_say(write, gpu):
    @settings(max_examples=12 if gpu else 150)  # OpenCL builds kernels for each new kind of convolution
    @given(graphs(), st.integers(0, 9))
    def check(sections, also_wanted):
        check_graph(write, gpu, sections, also_wanted)

    check()


def planned(write, gpu, layers):
    _, net, x = open_both(write, layers, SHAPE, gpu)
    dn.network_predict(net, x)
    (plan,) = net.executor.plans.values()
    return net, plan


@pytest.mark.parametrize(
    ("layers", "convolutions"),
    [
        (f"{CONV} filters=8 size=3 batch_normalize=1", 1),
        (f"[dropout] {CONV} filters=8 size=3 [dropout] [route] layers=-1 {CONV} filters=8 size=3", 2),
        (f"{CONV} filters=8 size=3 {CONV} filters=8 size=3 [shortcut] from=0", 2),
        (f"{CONV} filters=8 size=3 [maxpool] size=2 stride=2", 1),
        (f"{CONV} filters=8 size=3 {CONV} filters=8 size=3 [route] layers=0 {CONV} filters=8 size=3", 2),
    ],
    ids=["activation_and_constants", "copies", "residual", "maxpool", "dead_branch"],
)
def test_only_convolutions_are_left(layers, convolutions, write, gpu):
    _, plan = planned(write, gpu, layers)
    assert [op.kernel for op in plan.stages["forward"]] == ["convolve"] * convolutions


def test_routes_and_slices_copy_nothing(write, gpu):
    conv = f"{CONV} filters=16 size=3"
    net, plan = planned(write, gpu, f"{conv} [route] layers=0 groups=2 group_id=1 {conv} [route] layers=0,2 {conv}")
    if "slices" not in net.dev.fusions():
        pytest.skip("this device's convolutions take no slices")
    assert [op.kernel for op in plan.stages["forward"]] == ["convolve"] * 3


def test_a_resize_frees_the_old_plan_without_a_garbage_collection(write, gpu):
    gc.disable()
    try:
        net, plan = planned(write, gpu, f"{CONV} filters=8 size=3")
        old_plan = weakref.ref(plan)
        del plan
        dn.resize_network(net, 12, 12)
        assert old_plan() is None
    finally:
        gc.enable()


def test_inference_allocates_only_what_its_plan_uses(write, gpu, monkeypatch):
    """A chain needs two outputs at a time and the last one, however long it is, and nothing for training."""
    _, net, x = open_both(write, f"{CONV} filters=8 " + "[maxpool] size=3 stride=1 " * 20, (1, 4, 64, 64), gpu)
    allocated = []
    allocate = net.dev.allocate

    def counting(shape, dtype=np.float32):
        allocated.append(np.prod(shape) * np.dtype(dtype).itemsize)
        return allocate(shape, dtype)

    monkeypatch.setattr(net.dev, "allocate", counting)
    dn.network_predict(net, x)
    output_bytes = net.layers[0].output.nbytes
    assert 3 * output_bytes <= sum(allocated) - x.nbytes < 4 * output_bytes
    allocated.clear()
    dn.network_predict(net, x)
    assert not allocated


@given(st.lists(st.tuples(st.integers(1, 99), st.integers(0, 20), st.integers(0, 6)), min_size=1), st.floats(0, 1))
def test_tensors_that_share_a_block_are_never_alive_together(specs, similar_size):
    lives = {Memory().tensor((size,)): Lifetime(first, first + span) for size, first, span in specs}
    blocks = share_blocks(lives, similar_size)
    assert sum(len(block.tensors) for block in blocks) == len(lives)
    for block in blocks:
        assert block.nbytes == max(tensor.nbytes for tensor in block.tensors)
        for before, after in itertools.pairwise(sorted(lives[tensor] for tensor in block.tensors)):
            assert before.last < after.first
    in_use = {tensor for tensor, life in lives.items() if life.first < 10 <= life.last}
    assert in_use <= set(survivors(blocks, lives, end=10))
