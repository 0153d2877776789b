"""cfg and weights files as other programs and people really write them, through the command line."""

import json
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import darknet_py as dn
from darknet_py.cfg import suggest
from darknet_py.layers.bias_activation import ACTIVATIONS
from tests.support.checks import close

PHOTO = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
VARIANCES = slice(20 + 4 * 3 * 8, 20 + 4 * 4 * 8)  # bytes of the first layer: after its biases, scales and means


@pytest.fixture
def detector(run, write):
    """Writes a cfg. The working folder has `a.weights` for the plain one, and labelled images in `set`."""
    Path("set").mkdir()
    for i in range(12):
        Image.fromarray(PHOTO + i).save(f"set/{i}.png")
        Path(f"set/{i}.txt").write_text("0 .5 .5 .3 .3")

    def detector(net="", conv="", head="", channels=3, classes=2):
        return write(f"""[net] batch=4 width=16 height=16 channels={channels} max_batches=3 {net}
            [conv] filters=8 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky
            [conv] filters=10 size=3 stride=2 pad=1 activation=leaky
            [conv] {conv} filters={2 * (5 + classes)} activation=linear
            [yolo] {head} classes={classes} num=2 anchors=4,4,9,9""")

    dn.save_weights(dn.load_network(detector(), seed=1), "a.weights")
    return detector


def found(run, cfg, weights):
    return json.loads(run("detect", cfg, weights, "set/0.png", "--thresh", "0.001", "--json").out)["detections"]


def with_variance(value):
    data = bytearray(Path("a.weights").read_bytes())
    data[VARIANCES] = np.float32([value] + [1] * 7).tobytes()
    Path("b.weights").write_bytes(data)
    return "b.weights"


@pytest.mark.parametrize("variance", [-1e-5, -3e-4])
def test_a_variance_that_is_negative_by_rounding_counts_as_zero(variance, detector, run):
    assert found(run, detector(), with_variance(variance)) == found(run, detector(), with_variance(0)) != []


def test_a_negative_variance_that_stands_for_a_smaller_epsilon_stays(detector):
    assert dn.load_network(detector(), with_variance(-9e-6)).layers[0].rolling_variance.values[0] == np.float32(-9e-6)


def test_a_really_negative_variance_is_refused(detector, run):
    error = run("detect", detector(), with_variance(-0.2), "set/0.png", status=2).err
    assert re.search(r"b.weights gives .*net.cfg:7, layer 0, a variance of -0.2", error)


def test_new_coords_needs_a_logistic_layer_before_it(detector, run):
    error = run("detect", detector(head="new_coords=1"), "a.weights", "set/0.png", status=2).err
    assert re.search(r"net.cfg:24: new_coords=1 needs activation=logistic .*net.cfg:22", error)
    scores = [
        box["score"] for box in found(run, detector(conv="activation=logistic", head="new_coords=1"), "a.weights")
    ]
    assert 0 < max(scores) < 1


@pytest.mark.parametrize("header", [(0, 0, 0, 64, 0), (0, 1, 0, 64, 0), (0, 1, 0, 64), (0, 2, 0, 64)])
def test_the_length_tells_which_header_a_file_has(header, detector, run):
    floats = np.float32(0.5).tobytes() + Path("a.weights").read_bytes()[24:]
    Path("a.weights").write_bytes(struct.pack("<3iQ", 0, 2, 0, 64) + floats)
    Path("b.weights").write_bytes(np.int32(header).tobytes() + floats)
    assert found(run, detector(), "b.weights") == found(run, detector(), "a.weights")
    assert dn.load_network(detector(), "b.weights").seen == 64


def test_an_old_file_with_four_bytes_too_many_is_not_read_with_the_longer_header(detector, run):
    floats = np.float32(0.5).tobytes() + Path("a.weights").read_bytes()[24:]
    Path("b.weights").write_bytes(np.int32([0, 1, 0, 64]).tobytes() + floats + bytes(4))
    assert "belong to another cfg" in run("detect", detector(), "b.weights", "set/0.png", status=2).err


@pytest.mark.parametrize(("layers", "classes"), [(None, 2), (2, 2), (None, 1)], ids=["whole", "partial", "classes"])
@pytest.mark.parametrize("channels", [1, 4])
def test_colour_weights_start_a_network_of_other_channels(channels, layers, classes, detector, run):
    colour = dn.load_network(detector(), "a.weights")
    dn.save_weights(colour, "b.weights", layers)
    cfg = detector(channels=channels, classes=classes)
    x = np.random.default_rng(0).random((2, channels, 16, 16))
    as_rgb = x.repeat(3, 1) if channels == 1 else x[:, :3]
    adapted = dn.load_network(cfg, "b.weights", train=True)
    close(dn.network_predict(adapted, x, [1])[0], dn.network_predict(colour, as_rgb, [1])[0])
    assert f"for 3 channels, not channels={channels}" in run("detect", cfg, "b.weights", "set/0.png", status=2).err


def test_training_says_that_it_adapted_colour_weights(detector, run):
    output = run("train", detector(channels=1, classes=1), "a.weights", "--data", "set", "--out", "run")
    assert "a.weights is for 3 channels. The weights of layer 0 are summed over the colours" in output.err


def test_an_anchor_of_zero_gives_empty_boxes(detector, run):
    boxes = dn.detect(dn.load_network(detector(head="anchors=0,3,9,9"), "a.weights"), PHOTO, 0.001)
    widths = [found.box[2] for found in boxes]
    assert min(widths) == 0 < max(widths) and np.isfinite([found.box for found in boxes]).all()
    assert run("summary", detector(head="anchors=0,3,0,0")).out


@pytest.mark.parametrize("loss", ["mse", "ciou"])
def test_training_never_chooses_an_anchor_of_zero(loss, detector, run):
    cfg = detector(head=f"anchors=0,3,9,9 iou_thresh=0 iou_loss={loss}", classes=1)
    run("train", cfg, "--data", "set", "--out", "run")
    biases = dn.load_network(cfg, "run/net_final.weights").layers[2].biases.values.reshape(2, 6)
    assert not biases[0, :4].any() and biases[1, :4].all()


def test_training_needs_one_anchor_that_is_not_empty(detector, run):
    error = run("train", detector(head="anchors=0,3,5,0", classes=1), "--data", "set", status=2).err
    assert "anchors=0,3,5,0 gives only empty boxes" in error


def test_darknets_harmless_keys_get_no_warning(detector, run):
    net = "max_chart_loss=4.0 use_cuda_graph=1 loss_scale=128 workspace_size_limit_MB=1000 weights_reject_freq=100"
    assert not run("summary", detector(net, "stream=1", "sim_thresh=.8 delta_normalizer=2")).err


def test_darknets_training_keys_that_are_missing_are_named_in_training(detector, caplog):
    dn.load_network(detector("weights_reject_freq=100 equidistant_point=0"), train=True)
    assert "weights_reject_freq is not implemented" in caplog.text and "equidistant" not in caplog.text


@pytest.mark.parametrize(
    "change",
    [
        *({"conv": f"activation={name}"} for name in ["celu", "rrelu", "prelu", "relu1", "smish", "hard_shrink"]),
        *({"head": f"iou_loss={name}"} for name in ["siou", "eiou", "alpha_ciou"]),
        *({"net": text} for text in ["optimizer=adamw", "optimizer=nadam", "policy=multistep", "decay=1,000"]),
        {"head": "nms_kind=cornersnms"},
        {"conv": "[convolutional3d]"},
    ],
    ids=str,
)
def test_advice_never_leads_to_another_function(change, detector, run):
    assert "did you mean" not in run("summary", detector(**change), status=2).err


def test_advice_never_leads_to_another_axis(detector, run):
    error = run("summary", detector(conv="stride_w=1")).err
    assert "stride_w is not a key" in error and "did you mean" not in error


@given(st.sampled_from(["logistic", "leaky", "hardtan", "linear"]), st.integers(0, 3))
def test_swapped_letters_get_advice(name, i):
    word = name[:i] + name[i + 1] + name[i] + name[i + 2 :]
    assert suggest(word, ACTIVATIONS) == f" (did you mean {name}?)"


def test_forgotten_weights_are_an_error_until_some_are_learnt_or_set(detector, tiny, gpu):
    net = dn.load_network(detector(), gpu=gpu, train=True)
    x = np.ones((4, 3, 16, 16))
    assert dn.network_predict(net, x)[0].any()
    for call in (
        lambda: dn.detect(net, PHOTO),
        lambda: list(dn.detect_many(net, [PHOTO])),
        lambda: dn.classify(dn.load_network(tiny), PHOTO),
    ):
        with pytest.raises(dn.DarknetError, match="has no weights but the random ones"):
            call()
    dn.train_batch(net, x, [[[0.5, 0.5, 0.3, 0.3, 0]]] * 4)
    assert dn.detect(net, PHOTO, 0.001)
    edited = dn.load_network(detector())
    edited.layers[2].biases.values[...] = 3
    assert dn.detect(edited, PHOTO)
