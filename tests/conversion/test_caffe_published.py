"""Published Caffe networks, with random weights where none are published, against OpenCV 4 or float64."""

import re

import cv2
import numpy as np
import pytest

import darknet_py as dn
from darknet_py.conversion.caffe.model import read_model
from tests.support.caffe_models import caffe_blobs, random_caffemodel
from tests.support.caffe_reference import caffe_pool, top_indexes, unpool
from tests.support.checks import SHARED, close
from tests.support.formulas import convolve

COMMUNITY = SHARED / "real/community"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not COMMUNITY.exists(), reason="needs the published prototxts")]
SSD_TOPS = ["mbox_loc", "mbox_conf_flatten", "mbox_priorbox"]
NETWORKS = {  # the input's shape, and the layers to compare
    "Colorize_Black_and_White-colorization_deploy_v2": ((1, 24, 32), ["conv8_313", "class8_ab"]),
    "DenseNet-Caffe-DenseNet_121": ((3, 48, 64), ["fc6"]),
    "Face-Mask-Detection-face_detector-deploy": ((3, 150, 200), SSD_TOPS),
    "MobileNet-SSD-deploy": ((3, 70, 100), SSD_TOPS),
    "SENet-SE-ResNet-50": ((3, 224, 224), ["classifier", "prob"]),
    "ShuffleNet-shufflenet_1x_g3_deploy": ((3, 64, 96), ["fc1000"]),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_community_networks_agree_with_opencv(name, gpu, tmp_path):
    sides, tops = NETWORKS[name]
    prototxt = COMMUNITY / f"{name}.prototxt"
    weights = random_caffemodel(prototxt, tmp_path / "random.caffemodel", sides)
    x = np.random.default_rng(0).normal(size=(1, *sides)).astype(np.float32)
    # SENet's Axpy scales its second bottom, and OpenCV's its third.
    text = re.sub(r'(type: "Axpy"\s+bottom: \S+)(\s+bottom: \S+)(\s+bottom: \S+)', r"\1\3\2", prototxt.read_text())
    (tmp_path / "theirs.prototxt").write_text(text)
    theirs = cv2.dnn.readNetFromCaffe(str(tmp_path / "theirs.prototxt"), str(weights))
    theirs.setInput(x)
    for ours, expected in zip(caffe_blobs(prototxt, weights, x, tops, gpu), theirs.forward(tops), strict=True):
        close(ours, expected)
    weights.unlink()


def test_segnet_agrees_with_float64(gpu, tmp_path):
    prototxt = COMMUNITY / "SegNet-Tutorial-segnet_model_driving_webdemo.prototxt"
    weights = random_caffemodel(prototxt, tmp_path / "random.caffemodel", (3, 23, 34))
    model = read_model(prototxt, weights)
    x = np.random.default_rng(0).normal(size=(1, 3, 23, 34)).astype(np.float32)
    blobs = {"data": x.astype(float)}
    for layer in model.layers:
        y, arrays = blobs[layer.bottom[0]], model.stored.get(layer.name)
        if layer.type == "Convolution":
            y = convolve(y, arrays[0], padding=1) + arrays[1][:, None, None]
        elif layer.type == "BN":
            y = y * arrays[0][:, None, None] + arrays[1][:, None, None]
        elif layer.type == "Pooling":
            blobs[layer.top[1]] = y
            y = caffe_pool(y, "max", (2, 2), (2, 2), (0, 0))
        elif layer.type == "Upsample":
            y = unpool(y, blobs[layer.bottom[1]], 2, 2)
        else:
            y = np.maximum(y, 0) if layer.type == "ReLU" else top_indexes(y, 1, 1)
        blobs[layer.top[0]] = y
    for name, ours in zip(
        ["conv1_1_D", "argmax"], caffe_blobs(prototxt, weights, x, ["conv1_1_D", "argmax"], gpu), strict=True
    ):
        close(ours, blobs[name])
    weights.unlink()


def test_the_qr_code_detector_gives_opencvs_rows(gpu):
    files = [SHARED / f"real/caffe/wechat-qrcode/detect.{ending}" for ending in ("prototxt", "caffemodel")]
    image = np.full((200, 256), 255, np.uint8)
    image[40:140, 60:160] = cv2.resize(cv2.QRCodeEncoder.create().encode("darknet"), (100, 100), interpolation=0)
    x = image[None, None] / np.float32(255)
    theirs = cv2.dnn.readNetFromCaffe(*map(str, files))
    theirs.setInput(x)
    expected = theirs.forward()
    assert expected[0, 0, 0, 2] > 0.5
    close(caffe_blobs(*files, x, ["detection_output"], gpu)[0], expected[:, :, expected[0, 0, :, 2] > 0])


@pytest.mark.parametrize(
    "name", ["fcn.berkeleyvision.org-voc-fcn-alexnet-val", "py-faster-rcnn-faster_rcnn_end2end-test"]
)
def test_python_layers_are_refused_by_name(name):
    with pytest.raises(dn.DarknetError, match="not supported: Python"):
        dn.load_network(COMMUNITY / f"{name}.prototxt")
