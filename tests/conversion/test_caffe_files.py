"""What Caffe does with images, means and stored arrays, through the command line."""

import json
import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import darknet_py as dn
from darknet_py.data.caffe_proto import new_message
from tests.support.caffe_models import blob, conv, layer, save_arrays
from tests.support.caffe_reference import caffe_pool
from tests.support.checks import close

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(30, 50, 3), dtype=np.uint8)
MEAN = RNG.uniform(50, 200, (3, 8, 8)).astype(np.float32)
FLATTEN = layer("Flatten", "", "data")


def deploy(text, c=3, h=8, w=8):
    Path("n.prototxt").write_text(f'input: "data" input_shape {{ dim: [1, {c}, {h}, {w}] }}\n{text}')
    return "n.prototxt"


def scores(run, *words, pixels=PIXELS):
    """All of the network's outputs for an image, in order."""
    Image.fromarray(pixels).save("a.png")
    found = json.loads(run("classify", *words, "a.png", "--top", 10**6, "--json").out)["predictions"]
    return np.array([p["score"] for p in sorted(found, key=lambda p: p["class_id"])])


def as_caffe_reads(pixels, width, height):
    return cv2.resize(pixels[:, :, ::-1], (width, height)).transpose(2, 0, 1).astype(float)


@pytest.mark.parametrize("size", [(8, 8), (64, 20), (50, 30)])
def test_a_classifier_sees_the_whole_image_as_opencv_resizes_it(size, run):
    files = run("convert", deploy(FLATTEN, 3, size[1], size[0]), "--out", "n").out.split()
    assert abs(scores(run, *files) - as_caffe_reads(PIXELS, *size).ravel()).max() < 1.01  # OpenCV rounds its weights


def test_a_cfg_that_an_earlier_release_converted_still_crops(run, write):
    cfg = write(
        "[net] width=30 height=30 channels=3 pixel_scale=255 deviation=1 bgr=1 interpolation=bilinear [dropout]"
    )
    dn.save_weights(dn.load_network(cfg), "n.weights")
    close(scores(run, cfg, "n.weights"), PIXELS[:, 10:40, ::-1].transpose(2, 0, 1).ravel())


@pytest.mark.parametrize("name", ["mean.npy", "mean.binaryproto"])
def test_the_whole_mean_image_is_subtracted(name, run, gpu, tmp_path):
    np.save("mean.npy", MEAN.astype(float))
    Path("mean.binaryproto").write_bytes(new_message("Blob", **blob(MEAN[None])).SerializeToString())
    run("convert", deploy(FLATTEN), "--mean", name, "--scale", 0.5, "--out", "old/n")
    Path(name).unlink()
    Path("old").rename("moved")
    pixels = PIXELS[:8, :8]
    found = scores(run, "moved/n.cfg", "moved/n.weights", "--gpu" if gpu else "--cpu", pixels=pixels)
    close(found, 0.5 * (as_caffe_reads(pixels, 8, 8) - MEAN).ravel())


def test_a_mean_of_another_size_is_resized_as_the_image_is(run):
    np.save("mean.npy", MEAN)
    files = run("convert", deploy(FLATTEN, 3, 5, 12), "--mean", "mean.npy", "--out", "n").out.split()
    expected = cv2.resize(MEAN.transpose(1, 2, 0), (12, 5)).transpose(2, 0, 1)
    close(scores(run, *files, pixels=0 * PIXELS), -expected.ravel())


def test_a_data_layer_crops_the_centre_of_the_stretched_image_and_of_the_mean(run):
    np.save("mean.npy", MEAN)
    options = 'transform_param { crop_size: 5 mean_file: "mean.npy" } data_param { source: "db" batch_size: 1 }'
    Path("n.prototxt").write_text(layer("Data", options, "", "data label") + FLATTEN)
    pixels = PIXELS[:8, :8].repeat(3, 1)
    files = run("convert", "n.prototxt", "--out", "n").out.split()
    close(scores(run, *files, pixels=pixels), (as_caffe_reads(pixels, 8, 8) - MEAN)[:, 1:6, 1:6].ravel())


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_a_bad_mean_is_named_and_never_unpickled(run):
    np.save("objects.npy", np.array([Trap()]), allow_pickle=True)
    Path("pickle.npy").write_bytes(pickle.dumps(Trap()))
    np.save("hwc.npy", MEAN.transpose(1, 2, 0))
    np.save("nan.npy", MEAN * np.nan)
    Path("cut.npy").write_bytes(Path("hwc.npy").read_bytes()[:200])
    Path("empty.npy").touch()
    for name in ("objects.npy", "pickle.npy", "hwc.npy", "nan.npy", "cut.npy", "empty.npy", "absent.npy"):
        assert name in run("convert", deploy(FLATTEN), "--mean", name, "--out", "n", status=2).err
    assert not Path("unpickled").exists() and not Path("n.cfg").exists()


WEIGHTS, BIASES = RNG.normal(size=(2, 3, 1, 3)), RNG.normal(size=2)
WIDE = conv("num_output: 2 kernel_h: 1 kernel_w: 3", "data", "x")
TRAINED = ("conv", [WEIGHTS, BIASES], ["data"], ["x"])
NORM = ("norm", [BIASES, BIASES**2, np.ones(1)], ["x"], ["x"])
RELU = ("ReLU", [], ["x"], ["x"])


@pytest.mark.parametrize(
    ("text", "stored", "message"),
    [
        (WIDE.replace("num_output", "bias_term: false num_output"), [TRAINED], "takes 1 of the 2 arrays"),
        (WIDE + layer("ReLU"), [TRAINED, ("ReLU", [BIASES])], "takes 0 of the 1 arrays"),
        (WIDE + layer("Scale"), [TRAINED, ("Scale", [BIASES, BIASES])], "takes 1 of the 2 arrays"),
        (WIDE + layer("ReLU"), [TRAINED, NORM, RELU], "the layer 'norm', which the prototxt lacks"),
        (WIDE, [("norm", NORM[1], ["data"], ["data"]), TRAINED], "the layer 'norm', which the prototxt lacks"),
        (WIDE, [TRAINED, NORM[:2]], "the layer 'norm', which the prototxt lacks"),
        (WIDE, [("conv", [WEIGHTS.swapaxes(2, 3), BIASES])], "needs weights of shape (2, 3, 1, 3)"),
        (WIDE, [("conv", [WEIGHTS])], "needs weights of shape (2,), and the .caffemodel has none"),
        (WIDE, [TRAINED, TRAINED], "two layers named 'conv'"),
    ],
)
def test_arrays_that_would_be_dropped_or_misread_are_refused(text, stored, message, run):
    files = deploy(text), save_arrays(Path("n.caffemodel"), stored)
    assert message in run("convert", *files, "--out", "n", status=2).err
    Image.fromarray(PIXELS).save("a.png")
    assert message in run("classify", *files, "a.png", status=2).err


def test_layers_that_only_training_had_are_left_out_by_name(run):
    extra = [("aux", [WEIGHTS], ["x"], ["aux"]), RELU, ("head", [WEIGHTS], ["x"], ["y"])]
    files = deploy(WIDE + layer("ReLU")), save_arrays(Path("n.caffemodel"), [TRAINED, *extra])
    assert "left out: aux, head" in run("convert", *files, "--out", "n").err
    close(scores(run, "n.cfg", "n.weights"), scores(run, files[0], save_arrays(Path("m.caffemodel"), [TRAINED])))


def test_a_last_window_past_the_image_is_kept(run):
    run(
        "convert",
        deploy(layer("Pooling", "pooling_param { kernel_size: 1 stride: 2 }", "data"), 3, 56, 56),
        "--out",
        "n",
    )
    assert json.loads(run("summary", "n.cfg", "--json").out)["layers"][-1]["output"] == [3, 29, 29]
    assert "29x29x3" in run("summary", "n.prototxt").out
    theirs = cv2.dnn.readNetFromCaffe("n.prototxt")
    theirs.setInput(np.ones((1, 3, 56, 56), np.float32))
    assert theirs.forward().shape == (1, 3, 29, 29)


def test_a_cfgs_own_maxpool_still_drops_it(write):
    net = dn.load_network(write("[net] width=56 height=56 channels=3 [maxpool] size=1 stride=2 padding=0 ceil=1"))
    assert str(net.layers[0].out_shape) == "28x28x3"


@st.composite
def pool_axes(draw):
    size = draw(st.integers(1, 4))
    return size, draw(st.integers(1, 5)), draw(st.integers(0, size - 1)), draw(st.integers(size, 11))


@given(st.sampled_from(["MAX", "AVE"]), pool_axes(), pool_axes(), st.booleans(), st.booleans())
def test_any_pooling_follows_caffes_rule(tmp_path, kind, down, across, square, ceil):
    size, stride, pad, sides = zip(down, down if square else across, strict=True)
    keys = " ".join(f"{k}_h: {v[0]} {k}_w: {v[1]}" for k, v in (("kernel", size), ("stride", stride), ("pad", pad)))
    text = layer(
        "Pooling", f"pooling_param {{ pool: {kind} {keys} round_mode: {'CEIL' if ceil else 'FLOOR'} }}", "data"
    )
    (tmp_path / "n.prototxt").write_text(f'input: "data" input_shape {{ dim: {[1, 2, *sides]} }} {text}')
    x = np.random.default_rng(0).normal(size=(2, 2, *sides))
    (y,) = dn.network_predict(dn.load_network(tmp_path / "n.prototxt"), x)
    np.testing.assert_allclose(y, caffe_pool(x, kind.lower(), size, stride, pad, ceil), 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        (layer("Pooling", "pooling_param { global_pooling: true }", "data"), lambda x: x.max((1, 2))),
        (
            layer("Flatten", "flatten_param { end_axis: 2 }", "data") + layer("Softmax", "softmax_param { axis: 2 }"),
            lambda x: np.exp(x) / np.exp(x).sum(2, keepdims=True),
        ),
    ],
)
def test_what_follows_the_inputs_size_does_so_after_a_resize(text, formula, run):
    files = run("convert", deploy(text), "--scale", 0.01, "--out", "n").out.split()
    close(scores(run, *files, "--size", "50x30"), formula(0.01 * as_caffe_reads(PIXELS, 50, 30)).ravel())


def test_a_blob_that_only_a_silence_reads_is_the_output(run):
    files = run("convert", deploy(FLATTEN + layer("Silence", "", "x", ""), 3, 30, 50), "--out", "n").out.split()
    close(scores(run, *files), as_caffe_reads(PIXELS, 50, 30).ravel())


def test_a_prototxt_without_weights_cannot_classify(run):
    with pytest.raises(dn.DarknetError, match="no weights but the random ones"):
        dn.classify(dn.load_network(deploy(WIDE)), PIXELS)
