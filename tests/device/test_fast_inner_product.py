"""The fast inner product against float64, whether or not this CPU would choose it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py.device import cpu
from darknet_py.device.cpu.codegen.jit import FEATURES
from darknet_py.device.cpu.conv import fast_inner_product, fast_updates, implicit_gemm, winograd
from darknet_py.device.cpu.conv.microkernel import FLOAT32
from darknet_py.device.cpu.conv.transforms import VARIANTS
from darknet_py.device.cpu.conv.winograd_choice import Choice
from tests.support.checks import on_device
from tests.support.convolutions import INPUTS, check, convolution_error, fresh_cache, make_conv, uneven_channels

pytestmark = pytest.mark.skipif("+avx2" not in FEATURES, reason="its microkernel names an instruction of x86")
LIMIT = 2e-6


@pytest.fixture(autouse=True, scope="module")
def always_chosen():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(implicit_gemm, "best_format", lambda *_: fast_inner_product.FORMAT)
        patch.setattr(winograd, "choose", lambda *_, **__: Choice(0, None))
        patch.setattr(fast_inner_product, "AVAILABLE", True)
        patch.setattr(fast_updates, "LEAST_SIDE", 0)
        patch.setattr(fast_updates, "LEAST_DEPTH", 0)
        yield


@given(st.integers(1, 40), st.integers(5, 900), st.integers(1, 150), st.sampled_from(list(INPUTS)))
def test_any_sizes_and_values(pixels, channels, filters, kind):
    rng = np.random.default_rng(0)
    conv = make_conv(2, 2, pixels + 4, channels, filters + 4, 1, 1, 0, 1)
    assert convolution_error(conv, INPUTS[kind](rng, conv.input), rng.normal(size=conv.weights)) < LIMIT


@pytest.mark.parametrize(
    "case",
    [(2, 9, 11, 37, 70, 1, 1, 0, 1), (1, 2, 3, 1301, 21, 1, 1, 0, 1), (2, 12, 13, 66, 100, 3, 2, 1, 2)],
    ids=str,
)
def test_all_passes(case):
    check(cpu, make_conv(*case))


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: str(tuple(variant)))
def test_winograd_is_nearly_as_exact_with_it_as_without(variant, monkeypatch):
    rng = np.random.default_rng(0)
    conv = make_conv(2, 17, 15, 134, 150, variant.r, variant.stride, 1, 2)
    x, weights = np.maximum(rng.normal(size=conv.input), 0), rng.normal(size=conv.weights)

    def error(format):
        monkeypatch.setattr(winograd, "choose", lambda *_, **__: Choice(0, variant, format))
        return convolution_error(conv, x, weights)

    assert error(fast_inner_product.FORMAT) < 2.5 * error(FLOAT32)


SPARSE = {"sparse": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.03)}


@given(
    st.integers(1, 300), st.sampled_from([1, 17, 70, 801]), st.integers(1, 150),
    *[st.sampled_from(["normal", "bytes", "zeros", "outliers", "sparse"])] * 2, st.sampled_from([1, 1e-22, 1e22]),
)  # fmt: skip
def test_the_weights_delta_for_any_sizes_and_values(pixels, channels, filters, x_kind, delta_kind, size):
    rng, conv = np.random.default_rng(0), make_conv(1, 2, pixels, channels, filters, 1, 1, 0, 1)
    x = ((INPUTS | SPARSE)[x_kind](rng, conv.input) * size).astype(np.float32)
    delta = ((INPUTS | SPARSE)[delta_kind](rng, conv.output) / size).astype(np.float32)
    updates = cpu.allocate(conv.weights)
    cpu.convolve_updates(on_device(cpu, x), on_device(cpu, delta), updates, conv)
    x, delta = x.reshape(-1, channels).astype(float), delta.reshape(-1, filters).astype(float)
    norms = np.outer(np.linalg.norm(x, axis=0), np.linalg.norm(delta, axis=0))
    assert (abs(updates[0, 0] - x.T @ delta) <= LIMIT * norms + 1e-15).all()


def test_large_inputs_with_small_weights_do_not_drown_the_rest():
    conv = make_conv(1, 9, 9, 50, 70, 3, 1, 1, 2)
    assert convolution_error(conv, *uneven_channels(conv)) < LIMIT


def convolve(conv, x, weights):
    y = cpu.allocate(conv.output)
    arrays = (on_device(cpu, array.astype(np.float32)) for array in (x, weights))
    cpu.convolve_fused(*arrays, y, conv, cache=fresh_cache(cpu))
    return y


def test_each_pixel_and_each_filter_is_as_exact_as_the_others():
    rng = np.random.default_rng(0)
    conv = make_conv(1, 4, 5, 200, 130, 1, 1, 0, 1)
    x, weights = rng.normal(size=conv.input), rng.normal(size=conv.weights)
    pixels, filters = 10 ** rng.uniform(-9, 9, (4, 5, 1)), 10 ** rng.uniform(-3, 3, 130)
    y = convolve(conv, x * pixels, weights * filters) / pixels / filters
    assert abs(y - x @ weights[0, 0]).max() < 5 * LIMIT * np.sqrt(200)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("weight", [0, 1])
def test_a_value_that_is_not_finite_shows_in_its_outputs(bad, weight):
    conv = make_conv(1, 2, 4, 64, 20, 1, 1, 0, 1)
    x, weights = np.ones(conv.input), np.ones(conv.weights)
    x[0, 1, 2, 5] = bad
    weights[:, :, 5] = weight
    assert np.array_equal(np.isfinite(convolve(conv, x, weights)).any(3), np.isfinite(x).all(3))
