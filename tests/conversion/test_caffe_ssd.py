"""Caffe's SSD against OpenCV 4."""

import json

import cv2
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.layers.caffe.detection_output import decode_corners
from tests.support.caffe_models import caffe_blobs, random_caffemodel, ssd
from tests.support.checks import close

VARIANTS = [  # OpenCV clips prior boxes by default, and Caffe does not
    ("code_type: CENTER_SIZE", "clip: false"),
    ("code_type: CENTER_SIZE clip: true", "clip: false step: 5 offset: 0.25"),
    ("code_type: CORNER", "clip: true"),
    ("code_type: CENTER_SIZE", "clip: false step_h: 3 step_w: 4"),
]


def save(folder, *variant):
    (folder / "ssd.prototxt").write_text(ssd(*variant))
    return folder / "ssd.prototxt", random_caffemodel(folder / "ssd.prototxt", folder / "ssd.caffemodel")


def opencv_rows(files, x):
    net = cv2.dnn.readNetFromCaffe(*map(str, files))
    net.setInput(x)
    rows = net.forward()
    return rows[:, :, rows[0, 0, :, 2] > 0]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("shape", [(1, 3, 24, 32), (2, 3, 41, 19)])
def test_rows(variant, shape, gpu, tmp_path):
    files = save(tmp_path, *variant)
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    expected = opencv_rows(files, x)
    assert expected.shape[2] > 10
    np.testing.assert_allclose(caffe_blobs(*files, x, ["out"], gpu)[0], expected, atol=1e-5)


def test_detect_gives_opencvs_boxes_directly_and_after_convert(run, tmp_path, gpu):
    files = save(tmp_path)
    pixels = np.random.default_rng(0).integers(64, size=(48, 64, 3), dtype=np.uint8) * 4  # so that halving is exact
    Image.fromarray(pixels).save("a.png")
    rows = opencv_rows(files, cv2.dnn.blobFromImage(pixels, 0.02, (32, 24), (120, 130, 140), swapRB=True))[0, 0]
    rows = rows[np.argsort(-rows[:, 2])]
    corners = rows[:, 3:].clip(0, 1) * (64, 48, 64, 48)
    options = "--mean", "120,130,140", "--scale", 0.02
    converted = run("convert", *files, *options, "--out", "ours").out.split()
    for words in ([*files, "a.png", *options], [*converted, "a.png"]):
        found = json.loads(run("detect", *words, "--thresh", 0.3, "--json", "--gpu" if gpu else "--cpu").out)[
            "detections"
        ]
        assert [d["class_id"] for d in found] == rows[:, 1].tolist()
        close(np.array([d["score"] for d in found]), rows[:, 2], 1e-3)
        close(np.array([d["box"] for d in found]), np.c_[corners[:, :2], corners[:, 2:] - corners[:, :2]], 1e-3)


def test_a_resize_moves_the_prior_boxes(tmp_path):
    files = save(tmp_path)
    resized = dn.load_network(*files)
    dn.resize_network(resized, 19, 41)
    x = np.random.default_rng(0).normal(size=(1, 3, 41, 19))
    close(dn.network_predict(resized, x)[0], dn.network_predict(dn.load_network(*files, size=(19, 41)), x)[0])


@pytest.mark.parametrize("head", ["code_type: CENTER_SIZE clip: true", "code_type: CORNER", "code_type: CORNER_SIZE"])
def test_onnx_has_every_box_before_suppression(head, tmp_path):
    files = dn.convert(*save(tmp_path, head), tmp_path / "ours")
    net, x = dn.load_network(*files), np.random.default_rng(0).normal(size=(2, 3, 24, 32)).astype(np.float32)
    output, boxes, scores = onnxruntime.InferenceSession(*dn.convert(*files, tmp_path / "ours.onnx")).run(
        None, {"input": x}
    )
    (ours,) = dn.network_predict(net, x)
    close(output, ours)
    entries = ours[1, :, :, 0].T
    corners = decode_corners(net.heads[0], entries)
    close(boxes[1], np.c_[(corners[:, :2] + corners[:, 2:]) / 2, (corners[:, 2:] - corners[:, :2]).clip(0)])
    close(scores[1], entries[:, 12:] * [0, 1, 1])


def test_it_cannot_be_trained(tmp_path):
    with pytest.raises(dn.DarknetError, match=r"\[detection_output\] has no loss"):
        dn.load_network(*save(tmp_path), train=True)
