"""The backward pass with products of 16-bit integers, against float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import darknet_py as dn
from darknet_py.device import cpu
from darknet_py.device.cpu.conv import implicit_gemm, int16, winograd, winograd_updates
from darknet_py.device.cpu.conv.transforms import VARIANTS
from darknet_py.device.cpu.conv.winograd_choice import Choice, bears_int16
from tests.support.checks import on_device, open_both
from tests.support.convolutions import INPUTS, make_conv, reference_passes, relative_error

pytestmark = pytest.mark.skipif(not int16.AVAILABLE, reason="this CPU multiplies no pairs of int16")
needs_gain = pytest.mark.skipif(int16.SPEEDUP == 1, reason="this CPU gains nothing from int16, and trains in float32")


def force_int16(patch, variant=None):
    patch.setattr(implicit_gemm, "best_format", lambda *_: int16.FORMAT)
    patch.setattr(implicit_gemm, "updates_cost", lambda *_: (0, int16.FORMAT))
    patch.setattr(winograd, "choose", lambda *_, **__: Choice(0, variant, int16.FORMAT))
    patch.setattr(winograd_updates, "choose_for_updates", lambda *_: Choice(0, variant, int16.FORMAT))


def backward(conv, x, weights, delta):
    """The deltas of the input and of the weights."""
    x, weights, delta = (on_device(cpu, array.astype(np.float32)) for array in (x, weights, delta))
    x_delta = on_device(cpu, np.full(conv.input, np.nan, np.float32))
    updates = on_device(cpu, np.zeros(conv.weights, np.float32))
    cpu.convolve_backward_int16(delta, weights, x_delta, conv, False)
    cpu.convolve_updates_int16(x, delta, updates, conv)
    return x_delta, updates


def errors(conv, kind="normal"):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=conv.input), rng.normal(size=conv.weights), INPUTS[kind](rng, conv.output)
    _, *expected = reference_passes(conv, *arrays)
    return [relative_error(*pair) for pair in zip(backward(conv, *arrays), expected, strict=True)]


@given(st.integers(1, 150), st.integers(5, 500), st.integers(5, 500), st.sampled_from(list(INPUTS)))
def test_1x1_convolutions_of_any_sizes_and_deltas(pixels, channels, filters, kind):
    with pytest.MonkeyPatch.context() as patch:
        force_int16(patch)
        assert max(errors(make_conv(1, 2, pixels, channels, filters, 1, 1, 0, 1), kind)) < 1e-3


@pytest.mark.parametrize(
    "case", [(2, 12, 13, 66, 100, 3, 2, 1, 2), (9, 1, 1, 600, 530, 1, 1, 0, 1), (4, 30, 31, 96, 8, 1, 1, 0, 1)], ids=str
)
def test_matrix_products(case, monkeypatch):
    force_int16(monkeypatch)
    assert all(5e-6 < error < 5e-4 for error in errors(make_conv(*case)))


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: str(tuple(variant)))
def test_winograd(variant, monkeypatch):
    force_int16(monkeypatch, variant)
    for n, channels, filters, groups in ((9, 150, 70, 1), (1, 38, 20, 2)):
        conv = make_conv(n, 17, 15, channels, filters, variant.r, variant.stride, 1, groups)
        input_error, weights_error = errors(conv)
        if bears_int16(variant, gradient=True):
            assert 5e-6 < input_error < 5e-3 and 5e-6 < weights_error < 5e-3
        else:  # the largest tile, which only the weights' delta takes
            assert 5e-6 < weights_error < 2e-2


@pytest.mark.parametrize("pixels", [2, 3, 127, 128, 129])
def test_the_largest_sum_does_not_overflow(pixels, monkeypatch):
    force_int16(monkeypatch)
    conv = make_conv(1, 1, pixels, 20, 20, 1, 1, 0, 1)
    signs = np.resize([1, -1], 20)
    _, updates = backward(conv, np.ones(conv.input), np.ones(conv.weights), np.ones(conv.output) * signs)
    assert relative_error(updates, np.full(conv.weights, pixels) * signs) < 1e-3


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_delta_that_is_not_finite_shows_in_its_filter(bad, monkeypatch):
    force_int16(monkeypatch)
    conv = make_conv(1, 3, 4, 20, 30, 1, 1, 0, 1)
    delta = np.ones(conv.output)
    delta[0, 0, 2, 5] = bad
    _, updates = backward(conv, np.ones(conv.input), np.ones(conv.weights), delta)
    assert np.array_equal(np.isfinite(updates).any((0, 1, 2)), np.arange(30) != 5)


LAYERS = (
    "[convolutional] filters=128 size=3 pad=1 activation=mish batch_normalize=1 "
    "[convolutional] filters=128 size=3 pad=1 activation=swish [shortcut] from=-2 "
    "[convolutional] filters=256 size=1 activation=swish [avgpool] [connected] output=10 activation=linear [softmax]"
)


@needs_gain
def test_an_update_is_close_to_that_of_float32(write):
    steps = {}
    for precision in (32, 16):
        _, net, x = open_both(write, LAYERS, (8, 3, 32, 32), gpu=False)
        net.precision = precision
        weighted = [l for l in net.layers if l.params]
        before = [np.array(l.weights) for l in weighted]
        dn.train_batch(net, x, np.arange(8))
        steps[precision] = [np.array(l.weights) - old for l, old in zip(weighted, before, strict=True)]
    assert all(1e-5 < relative_error(*pair) < 5e-3 for pair in zip(steps[16], steps[32], strict=True))


@needs_gain
def test_a_run_keeps_its_precision_when_it_resumes(run, write, tmp_path):
    cfg = write(f"[net] batch=8 channels=3 height=32 width=32 learning_rate=0.01 {LAYERS}")
    words = "train", cfg, "--out"
    run(*words, tmp_path / "exact", "--max-batches", 3)
    run(*words, tmp_path / "whole", "--max-batches", 3, "--precision", 16)
    run(*words, tmp_path / "parts", "--max-batches", 1, "--precision", 16)
    run(*words, tmp_path / "parts", "--max-batches", 3, "--resume")
    final = {path.parent.name: path.read_bytes() for path in tmp_path.glob("*/*_final.weights")}
    assert final["exact"] != final["whole"] == final["parts"]
