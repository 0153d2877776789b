"""Every algorithm and tile, at sizes large enough to choose it, with each number of all three passes compared."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import darknet_py as dn
from darknet_py import set_threads
from darknet_py.device import Conv, cpu, threads
from darknet_py.device.cpu.conv import depthwise, implicit_gemm, space_to_depth, stem, winograd, winograd_updates
from darknet_py.device.cpu.conv.dispatch import algorithm_for
from darknet_py.device.cpu.conv.problem import Forward, dense
from darknet_py.device.cpu.conv.transforms import VARIANTS
from darknet_py.device.cpu.conv.winograd_choice import ON_THE_FLY, Choice
from darknet_py.device.cpu.runtime.launch import Kernel
from tests.support.checks import check_resize, close
from tests.support.convolutions import check, make_conv

# n, h, w, channels, filters, size, stride, pad, groups
CASES = [
    (1, 7, 6, 130, 70, 3, 1, 1, 1),
    (3, 16, 15, 40, 150, 3, 1, 1, 1),
    (9, 13, 14, 150, 66, 3, 1, 1, 1),
    (3, 36, 47, 33, 34, 3, 1, 2, 1),
    (4, 36, 47, 70, 66, 3, 1, 1, 1),
    (2, 20, 21, 96, 64, 3, 1, 0, 2),
    (1, 6, 5, 70, 70, 5, 1, 2, 1),
    (4, 19, 16, 35, 50, 5, 1, 2, 1),
    (3, 67, 71, 3, 96, 11, 4, 0, 1),
    (2, 61, 50, 16, 80, 5, 2, 2, 1),
    (5, 31, 30, 3, 20, 3, 2, 1, 1),
    (1, 1, 1, 700, 300, 1, 1, 0, 1),
    (70, 1, 1, 600, 530, 1, 1, 0, 1),
    (3, 40, 41, 24, 24, 3, 1, 1, 24),
    (2, 9, 15, 21, 21, 5, 1, 2, 21),
    (2, 14, 23, 12, 12, 3, 2, 1, 12),
    (2, 6, 15, 9, 9, 4, 3, 3, 9),
    (2, 10, 210, 3, 21, 3, 1, 1, 1),
    (12, 14, 14, 70, 90, 3, 1, 1, 1),
    (12, 16, 16, 70, 90, 3, 1, 1, 1),
    (6, 18, 18, 40, 50, 5, 1, 2, 1),
    (2, 80, 60, 3, 64, 7, 2, 3, 1),
    (3, 45, 40, 70, 90, 3, 2, 1, 1),
    (2, 20, 18, 48, 48, 3, 1, 1, 12),
    (2, 11, 9, 18, 30, 3, 2, 1, 6),
    (2, 30, 30, 130, 30, 1, 1, 0, 1),
    (2, 14, 29, 40, 40, 7, 1, 3, 40),
    (4, 48, 50, 8, 48, 1, 1, 0, 1),
    (4, 48, 50, 96, 8, 1, 1, 0, 1),
]


def test_the_cases_reach_every_algorithm():
    convs = [make_conv(*case) for case in CASES]
    chosen = [algorithm_for(Forward(None, None, None, conv, None, dense(conv))) for conv in convs]
    for algorithm in (depthwise, implicit_gemm, space_to_depth, stem, winograd):
        assert chosen.count(algorithm) >= 2, algorithm


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: str(tuple(variant)))
def test_cpu_winograd(variant, count, monkeypatch):
    """Whatever the model of costs would choose on this CPU. One thread prefetches, and many share their input."""
    monkeypatch.setattr(threads, "_count", count)
    monkeypatch.setattr(winograd, "CACHED_FLOATS", 0)
    monkeypatch.setattr(winograd, "choose", lambda *_, **__: Choice(0, variant))
    monkeypatch.setattr(winograd_updates, "choose_for_updates", lambda _: Choice(0, variant))
    for channels, filters, groups in ((70, 128, 1), (38, 150, 2)):
        check(cpu, make_conv(2, 17, 15, channels, filters, variant.r, variant.stride, 1, groups))


@pytest.mark.parametrize("case", [(1, 5, 6, 270, 150), (3, 23, 25, 131, 290)], ids=str)
def test_cpu_winograd_wide(case, monkeypatch):
    """A task of the weights' delta takes several panels of filters, and the last takes fewer."""
    monkeypatch.setattr(threads, "_count", 1)
    monkeypatch.setattr(winograd_updates, "choose_for_updates", lambda _: Choice(0, VARIANTS[0]))
    check(cpu, make_conv(*case, 3, 1, 1, 1))


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize(
    "case", [(1, 4, 2, 1, 1), (1, 8, 8, 64, 96), (1, 9, 14, 37, 45), (2, 14, 10, 33, 16), (5, 17, 15, 70, 128)], ids=str
)
def test_cpu_winograd_on_the_fly(case, count, monkeypatch):
    """One, an odd and an even number of bundles, and more than a task takes; with and without packed weights."""
    monkeypatch.setattr(threads, "_count", count)
    monkeypatch.setattr(winograd, "choose", lambda *_, **__: Choice(0, ON_THE_FLY, on_the_fly=True))
    check(cpu, make_conv(*case, 3, 1, 1, 1))


@pytest.mark.parametrize("count", [1, 3, 64])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_cpu(case, count, monkeypatch):
    monkeypatch.setattr(threads, "_count", 0)  # restored afterwards
    set_threads(count)
    check(cpu, make_conv(*case))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_opencl(case, opencl):
    from darknet_py.device.opencl import open_gpu

    check(open_gpu(None), make_conv(*case))


@given(st.data())
def test_random_shapes(gpu, data):
    from darknet_py.device.opencl import open_gpu

    n, size, stride, groups = (data.draw(st.integers(1, most)) for most in (4, 6, 3, 3))
    h, w = (data.draw(st.integers(size, 24)) for _ in range(2))
    channels, filters = (groups * data.draw(st.sampled_from([1, 3, 16, 37, 70])) for _ in range(2))
    conv = make_conv(n, h, w, channels, filters, size, stride, data.draw(st.integers(0, size)), groups)
    check(open_gpu(None) if gpu else cpu, conv)


@pytest.mark.parametrize("name", ["darknet19", "yolov4-tiny", "resnet18"])
def test_one_image_keeps_many_threads_busy(name, monkeypatch):
    net, tasks, launch = dn.load_network(name), [], Kernel.__call__
    x = np.random.default_rng(0).random((1, 3, net.shape.h, net.shape.w), np.float32)
    expected = dn.network_predict(net, x)

    def counting(kernel, parts, *arguments, **options):
        convs = [a for a in arguments if isinstance(a, Conv) and kernel.function.__name__ in ("_forward", "_convolve")]
        tasks.extend((parts, conv.output.size * conv.input.c * conv.window.size**2) for conv in convs)
        launch(kernel, parts, *arguments, **options)

    monkeypatch.setattr(Kernel, "__call__", counting)
    monkeypatch.setattr(threads, "_count", 64)
    for ours, theirs in zip(dn.network_predict(net, x), expected, strict=True):
        close(ours, theirs, 1e-5)
    parts, work = np.array(tasks).T
    assert (work * np.ceil(parts / 64) / parts).sum() < work.sum() / 48  # the longest queue, against all the work


@pytest.mark.parametrize("size", [1, 3])
def test_packed_weights_follow_a_resize_that_changes_how_groups_are_merged(size, write):
    layers = f"[convolutional] filters=16 groups=4 size={size} pad=1 activation=linear [cost]"
    check_resize(write, layers, (1, 16, 1, 1), False, [(1, 2, 2), (1, 1, 1), (1, 9, 9), (1, 1, 1)])
