"""Products of 16-bit integers, against float64."""

import json

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.device import cpu
from darknet_py.device.cpu.conv import implicit_gemm, int16, winograd
from darknet_py.device.cpu.conv.winograd_choice import INT16_VARIANTS, Choice
from tests.support.checks import on_device, open_both
from tests.support.convolutions import (
    INPUTS,
    convolution_error,
    fresh_cache,
    make_conv,
    relative_error,
    uneven_channels,
)

pytestmark = pytest.mark.skipif(not int16.AVAILABLE, reason="this CPU multiplies no pairs of int16")


def check(conv, kind, limit):
    rng = np.random.default_rng(0)
    error = convolution_error(conv, INPUTS[kind](rng, conv.input), rng.normal(size=conv.weights), int16=True)
    assert error < limit
    if kind == "normal":
        assert error > 5e-6, "that was float32"


@pytest.fixture
def only_gemm(monkeypatch):
    monkeypatch.setattr(implicit_gemm, "best_format", lambda *_: int16.FORMAT)
    monkeypatch.setattr(winograd, "choose", lambda *_, **__: Choice(0, None))


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize(
    "case",
    [
        (2, 9, 11, 37, 70, 1, 1, 0, 1),
        (1, 17, 16, 1301, 21, 1, 1, 0, 1),
        (2, 12, 13, 66, 100, 3, 2, 1, 2),
        (9, 1, 1, 600, 130, 1, 1, 0, 1),
        (1, 1, 1, 701, 301, 1, 1, 0, 1),
    ],
    ids=str,
)
def test_matrix_products(case, kind, only_gemm):
    check(make_conv(*case), kind, 5e-4)


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("variant", INT16_VARIANTS, ids=lambda variant: str(tuple(variant)))
def test_winograd(variant, kind, monkeypatch):
    monkeypatch.setattr(winograd, "choose", lambda *_, **__: Choice(0, variant, int16.FORMAT))
    for channels, filters, groups in ((257, 70, 1), (38, 20, 2)):
        check(make_conv(2, 13, 11, channels, filters, variant.r, variant.stride, 1, groups), kind, 2e-3)


@pytest.mark.parametrize("count", [1, 12])
def test_winograd_with_its_own_and_with_a_shared_input(count, monkeypatch):
    monkeypatch.setattr("darknet_py.device.threads._count", count)
    monkeypatch.setattr(winograd, "choose", lambda *_, **__: Choice(0, INT16_VARIANTS[1], int16.FORMAT))
    check(make_conv(2, 13, 11, 74, 280, 3, 1, 1, 2), "normal", 2e-3)


@pytest.mark.parametrize("variant", [None, INT16_VARIANTS[1]])
def test_large_inputs_with_small_weights_do_not_drown_the_rest(variant, only_gemm, monkeypatch):
    monkeypatch.setattr(winograd, "choose", lambda *_, **__: Choice(0, variant, int16.FORMAT))
    conv = make_conv(1, 9, 9, 50, 70, 3, 1, 1, 2)
    assert convolution_error(conv, *uneven_channels(conv), int16=True) < 2e-3


@pytest.mark.parametrize("depth", [1, 2, 3, 511, 512, 4096])
def test_the_largest_sum_does_not_overflow(depth, only_gemm):
    """A row that is parallel to its column reaches the bound of Cauchy and Schwarz."""
    conv = make_conv(1, 3, 3, depth, 20, 1, 1, 0, 1)
    signs = np.resize([1, -1], 20)
    assert convolution_error(conv, np.ones(conv.input), np.ones(conv.weights) * signs, int16=True) < 1e-3


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_shows_in_its_outputs(bad, only_gemm):
    conv = make_conv(1, 2, 4, 64, 20, 1, 1, 0, 1)
    x, y = np.ones(conv.input, np.float32), cpu.allocate(conv.output)
    x[0, 1, 2, 5] = bad
    weights = on_device(cpu, np.ones(conv.weights, np.float32))
    cpu.convolve_fused(on_device(cpu, x), weights, y, conv, cache=fresh_cache(cpu), int16=True)
    assert np.array_equal(np.isfinite(y).any(3), np.isfinite(x).all(3))


LAYERS = (
    "[convolutional] filters=192 size=3 pad=1 activation=leaky batch_normalize=1 "
    "[convolutional] filters=192 size=3 pad=1 activation=mish [shortcut] from=-2 "
    "[convolutional] filters=256 size=1 activation=relu [maxpool] size=2 stride=2 [connected] output=40"
)


def test_a_network_changes_its_precision_and_follows_its_weights(write):
    model, net, x = open_both(write, LAYERS, (1, 3, 12, 12), gpu=False)
    expected = model.forward(x)[-1]
    exact = dn.network_predict(net, x)[0]
    net.precision = 16
    assert relative_error(exact, expected) < 1e-5 < relative_error(dn.network_predict(net, x)[0], expected) < 2e-3
    net.layers[1].weights = -np.asarray(net.layers[1].weights)
    changed = dn.network_predict(net, x)[0]
    net.precision = 32
    assert relative_error(changed, dn.network_predict(net, x)[0]) < 2e-3 < relative_error(changed, expected)


def test_other_precisions_are_refused():
    assert dn.load_network("lenet", precision=16).precision == 16
    with pytest.raises(dn.DarknetError, match="32 or 16, not 8"):
        dn.load_network("lenet", precision=8)


def test_the_command_line_takes_the_precision(run, write, tmp_path):
    _, net, _ = open_both(write, f"{LAYERS} [softmax]", (1, 3, 12, 12), gpu=False)
    image = tmp_path / "noise.png"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)).save(image)
    words = "classify", net.section.path, net.section.path.with_suffix(".weights"), image, "--json", "--precision"
    exact, rounded = (json.loads(run(*words, bits).out)["predictions"][0]["score"] for bits in ("32", "16"))
    assert exact != rounded == pytest.approx(exact, rel=1e-2)
