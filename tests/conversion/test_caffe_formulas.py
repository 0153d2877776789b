"""Caffe's layers that OpenCV lacks or reads otherwise, against their formulas."""

import numpy as np
import pytest

import darknet_py as dn
from darknet_py.conversion.caffe.model import draft_model, read_model
from darknet_py.data.caffe_proto import new_message
from tests.support.caffe_models import INPUT, caffe_blobs, conv, layer, save_arrays
from tests.support.caffe_reference import pyramid_pool, top_indexes, unpool
from tests.support.checks import close
from tests.support.formulas import convolve, logistic

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (2, 4, 9, 10)).astype(np.float32)
SCALES, BIASES, MEAN, VARIANCE = RNG.uniform(0.5, 2, (4, 4, 1, 1))
NORMALIZED = SCALES * (X - MEAN) / np.sqrt(VARIANCE + 0.01) + BIASES
FILTERS, MATRIX = RNG.normal(size=(4, 1, 3, 3)), RNG.normal(size=(360, 3))
FLAT = X.reshape(2, -1)
BEST = top_indexes(FLAT, 1, 3)
PATCHES = np.lib.stride_tricks.sliding_window_view(X, (2, 3), (2, 3))[:, :, ::2, ::2]


def only(kind, options="", bottoms="data"):
    return layer(kind, options, bottoms, "y", "it")


CASES = {  # the layers, the arrays of the one named "it", and its top
    "log": (only("Log", "log_param { base: 10 scale: 2 shift: 3 }"), [], np.log10(2 * X + 3)),
    "threshold": (only("Threshold", "threshold_param { threshold: 0.3 }"), [], 1.0 * (X > 0.3)),
    "elu": (only("ELU", "elu_param { alpha: 2 }"), [], np.where(X > 0, X, 2 * np.expm1(X))),
    "swish": (only("Swish", "swish_param { beta: -2 }"), [], X * logistic(-2 * X)),
    "clip": (only("Clip", "clip_param { min: -0.2 max: 0.5 }"), [], X.clip(-0.2, 0.5)),
    "bias": (only("Bias"), [BIASES.ravel()], X + BIASES),
    "transposed": (
        only("InnerProduct", "inner_product_param { num_output: 3 transpose: true bias_term: false }"),
        [MATRIX],
        FLAT @ MATRIX,
    ),
    "depthwise": (
        conv("num_output: 4 kernel_size: 3", "data", "y", "it", "ConvolutionDepthwise"),
        [FILTERS, BIASES.ravel()],
        convolve(X, FILTERS, groups=4) + BIASES,
    ),
    "im2col": (
        conv("kernel_h: 2 kernel_w: 3 stride: 2", "data", "y", "it", "Im2col"),
        [],
        PATCHES.transpose(0, 1, 4, 5, 2, 3).reshape(2, 24, 4, 4),
    ),
    "upsample": (only("Upsample", "upsample_param { scale: 2 }"), [], X.repeat(2, 2).repeat(2, 3)),
    "unpool": (
        layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", "data", "p mask")
        + only("Upsample", "upsample_param { upsample_h: 9 upsample_w: 10 }", "p mask"),
        [],
        unpool(np.pad(X, [(0, 0), (0, 0), (0, 1), (0, 0)], "edge").reshape(2, 4, 5, 2, 5, 2).max((3, 5)), X, 2, 2),
    ),
    "interp": (only("Interp", "interp_param { shrink_factor: 1 }"), [], X),
    "axpy": (
        layer("Pooling", "pooling_param { global_pooling: true }", "data", "a")
        + layer("TanH", "", "data", "t")
        + only("Axpy", "", "a data t"),
        [],
        X.max((2, 3), keepdims=True) * X + np.tanh(X),
    ),
    "segnet bn": (only("BN", "bn_param { bn_mode: INFERENCE }"), [SCALES[None], BIASES[None]], SCALES * X + BIASES),
    "pspnet bn": (only("BN", "bn_param { eps: 0.01 }"), [SCALES, BIASES, MEAN, VARIANCE], NORMALIZED),
    **{
        name: (only("BatchNorm", "batch_norm_param { scale_bias: true eps: 0.01 }"), arrays, NORMALIZED)
        for name, arrays in (
            ("nvcaffe", [MEAN, VARIANCE, np.full(1, 7), SCALES, BIASES]),
            ("digits", [SCALES, BIASES, MEAN, VARIANCE, np.zeros(1)]),
        )
    },
    "partial permute": (only("Permute", "permute_param { order: [0, 3] }"), [], X.transpose(0, 3, 1, 2)),
    **{
        f"tile {axis}": (only("Tile", f"tile_param {{ axis: {axis} tiles: 3 }}"), [], np.concatenate([X] * 3, axis))
        for axis in (1, 2, -1)
    },
    "sum": (only("Reduction", "reduction_param { axis: 1 coeff: 2 }"), [], 2 * FLAT.sum(1)),
    "asum": (only("Reduction", "reduction_param { axis: 2 operation: ASUM }"), [], abs(X).sum((2, 3))),
    "sumsq": (only("Reduction", "reduction_param { axis: -1 operation: SUMSQ }"), [], (X * X).sum(3)),
    "mean": (only("Reduction", "reduction_param { axis: 3 operation: MEAN }"), [], X.mean(3)),
    "argmax": (only("ArgMax", "argmax_param { top_k: 3 }"), [], BEST[:, None, :, None]),
    "argmax with values": (
        only("ArgMax", "argmax_param { top_k: 3 out_max_val: true }"),
        [],
        np.stack([BEST, np.take_along_axis(FLAT, BEST, 1)], 1)[..., None],
    ),
    "argmax of ties": (
        layer("Threshold", "", "data") + only("ArgMax", "argmax_param { axis: 2 top_k: 2 }", "x"),
        [],
        top_indexes(X > 0, 2, 2),
    ),
    **{
        f"spp {kind}": (
            only("SPP", f"spp_param {{ pyramid_height: 3 pool: {kind} }}"),
            [],
            np.hstack([pyramid_pool(X, kind.lower(), bins).reshape(2, -1) for bins in (1, 2, 4)]),
        )
        for kind in ("MAX", "AVE")
    },
}


def run_case(folder, text, arrays, x, gpu):
    (folder / "n.prototxt").write_text(INPUT + text)
    weights = save_arrays(folder / "n.caffemodel", [("it", arrays)]) if arrays else None
    return caffe_blobs(folder / "n.prototxt", weights, x, ["it"], gpu)[0]


@pytest.mark.parametrize("name", CASES)
def test_layers(name, gpu, tmp_path):
    text, arrays, expected = CASES[name]
    close(run_case(tmp_path, text, arrays, X, gpu), expected)


@pytest.mark.parametrize("shape", [(3,), (3, 5), (3, 5, 2)])
def test_embed(shape, gpu, tmp_path):
    words, table = np.random.default_rng(1).integers(7, size=shape), MATRIX[:7]
    text = only("Embed", "embed_param { input_dim: 7 num_output: 3 }")
    (tmp_path / "n.prototxt").write_text(INPUT + text)
    files = tmp_path / "n.prototxt", save_arrays(tmp_path / "n.caffemodel", [("it", [table, MATRIX[7]])])
    close(caffe_blobs(*files, words.astype(np.float32), ["it"], gpu)[0], table[words] + MATRIX[7])


def test_nvcaffes_raw_half_floats(tmp_path):
    raw = {"shape": {"dim": [4]}, "raw_data_type": 2, "raw_data": np.float16([1, 2, 3, 4.5]).tobytes()}
    (tmp_path / "n.caffemodel").write_bytes(
        new_message("Net", layer=[{"name": "it", "blobs": [raw]}]).SerializeToString()
    )
    (tmp_path / "n.prototxt").write_text(INPUT + only("Scale"))
    net = dn.load_network(tmp_path / "n.prototxt", tmp_path / "n.caffemodel")
    close(dn.network_predict(net, X)[0], X * np.reshape([1, 2, 3, 4.5], (4, 1, 1)))


def test_a_layer_that_another_takes_in_has_a_top_only_if_kept(tmp_path):
    (tmp_path / "n.prototxt").write_text(INPUT + conv("num_output: 2 kernel_size: 1", "data", "x") + layer("ReLU"))
    model = read_model(tmp_path / "n.prototxt", None)
    fused, kept = draft_model(model), draft_model(model, keep=["conv"])
    assert (fused.tops, fused.blobs, fused.ends) == ({"ReLU": [(0, 4)]}, {"x": (0, 4)}, ["ReLU"])
    assert (kept.tops, kept.blobs) == ({"conv": [(0, 4)], "ReLU": [(1, 4)]}, {"x": (1, 4)})
