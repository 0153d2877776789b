"""Other people's cfgs and models. These tests need the reference files, and skip without them."""

import json

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.cli import main
from darknet_py.layers.yolo import YOLO
from tests.support.checks import SHARED

STOCK, PRETRAINED = SHARED / "stock-cfg", SHARED / "real/pretrained"
pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="no reference files")
SHAPES = json.loads((STOCK / "shapes.json").read_text()) if SHARED.is_dir() else {}
REFUSED = {"contrastive": "[contrastive]", "9000": "9k.tree"}


@pytest.mark.parametrize("name", SHAPES)
def test_stock_shapes(name, capsys):
    status, output = main(["summary", str(STOCK / name), "--json"]), capsys.readouterr()
    if need := next((need for word, need in REFUSED.items() if word in name), None):
        assert status == 2 and need in output.err
        return
    assert status == 0, output.err
    ours, theirs = json.loads(output.out), SHAPES[name]
    assert (ours["input"], ours["weight_floats"]) == (theirs["input"], theirs["weight_floats"])
    assert [layer["output"] for layer in ours["layers"]] == theirs["layers"]


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov4-tiny"])
def test_shipped_detectors_are_darknets(name, tmp_path):
    dn.save_weights(dn.load_network(name), tmp_path / "w")
    ours = dn.load_network(name, tmp_path / "w")
    theirs = dn.load_network(STOCK / f"alexeyab/{name}.cfg", tmp_path / "w")
    picture = np.random.default_rng(0).integers(0, 255, (90, 120, 3), np.uint8)
    assert dn.detect(ours, picture, 0.009) == dn.detect(theirs, picture, 0.009) != []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov4", "yolov7-tiny", "densenet201", "efficientnet_b0"])
def test_large_networks_run_and_learn(name):
    net = dn.load_network(STOCK / f"alexeyab/{name}.cfg", train=True, size=(96, 64))
    net.solver.subdivisions, net.solver.burn_in, net.solver.learning_rate = 1, 0, 1e-3
    x = np.random.default_rng(0).random((4, 3, 64, 96))
    truth = [[[0.5, 0.5, 0.3, 0.4, 1]]] * 4 if "yolo" in name else np.eye(1000)[:4]
    losses = []
    for _ in range(12):
        net.rng = np.random.default_rng(0)  # the same dropout
        losses.append(dn.train_batch(net, x, truth))
    assert losses[-1] < losses[0] and all(np.isfinite(y).all() for y in dn.network_predict(net, x))


FASTEST, XL = "yolo-fastest/yolo-fastest-1.1", "yolo-fastest/yolo-fastest-1.1-xl"
FINDS = [
    (FASTEST, "dog", {"car": (0.90, 454, 76, 231, 104), "dog": (0.65, 123, 221, 242, 295)}),
    (FASTEST, "person", {"person": (0.99, 182, 88, 88, 293), "dog": (0.85, 74, 260, 139, 93)}),
    (XL, "dog", {"dog": (0.96, 114, 188, 272, 347), "bicycle": (0.89, 113, 127, 460, 371)}),
    (XL, "eagle", {"bird": (0.99, 144, 79, 427, 376)}),
    ("mobilenetv2-yolo-voc/MobileNetV2-YOLO-Fastest-voc", "person", {"person": (0.99, 165, 96, 109, 278)}),
    ("yoloface/yoloface-500k-v2", "faces1", {"Face": (1.0, 303, 86, 58, 83)}),
    ("yoloface/yoloface-50k", "faces2", {"Face": (0.99, 184, 68, 172, 208)}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "photo", "expected"), FINDS)
def test_pretrained_detectors(model, photo, expected, gpu, tmp_path):
    cv2 = pytest.importorskip("cv2")
    files = [f"{PRETRAINED / model}.{suffix}" for suffix in ("cfg", "weights")]
    net, picture = dn.load_network(*files, gpu), Image.open(PRETRAINED / f"photos/{photo}.jpg")
    # The expected boxes come from OpenCV's resize, which differs from Darknet's.
    small = cv2.resize(np.asarray(picture), (net.shape.w, net.shape.h))
    found, zoom = dn.detect(net, small, 0.3), np.tile(np.divide(picture.size, small.shape[1::-1]), 2)
    for name, (score, *box) in expected.items():
        assert any(
            d.name == name and abs(d.score - score) < 0.011 and abs(d.box * zoom - box).max() < 1.5 for d in found
        )
    assert expected.keys() <= {d.name for d in dn.detect(net, picture)}
    # OpenCV's batch norm adds 1e-6 to the variance, where Darknet's adds 1e-5. Its copy of the weights makes that up.
    shifted = dn.load_network(*files)
    for l in shifted.layers:
        if getattr(l, "batch_normalize", False):
            l.rolling_variance.values += 9e-6
    dn.save_weights(shifted, tmp_path / "w")
    x, theirs = small.transpose(2, 0, 1)[None] / np.float32(255), cv2.dnn.readNetFromDarknet(files[0], tmp_path / "w")
    theirs.setInput(x)
    before_heads = [l.index - 1 for l in net.layers if l.type is YOLO]
    references = theirs.forward([f"conv_{i}" for i in before_heads])
    for ours, reference in zip(dn.network_predict(net, x, before_heads), references, strict=True):
        assert abs(ours - reference).max() <= 1e-4 * abs(reference).max()
