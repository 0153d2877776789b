"""`dnn` on prototxts, against OpenCV 4."""

import cv2
import numpy as np
import pytest

import darknet_py as dn
from darknet_py import dnn
from tests.support.caffe_models import conv, layer, random_caffemodel, ssd
from tests.support.checks import SHARED, close

PHOTO = np.random.default_rng(0).integers(256, size=(45, 70, 3), dtype=np.uint8)
BODY = (
    conv("num_output: 6 kernel_size: 3", "data", "x", "conv1")
    + layer("ReLU", name="relu1")
    + layer("Pooling", "pooling_param { pool: AVE global_pooling: true }", "x", "pool", "pool")
    + layer("InnerProduct", "inner_product_param { num_output: 9 }", "pool", "fc7", "fc7")
    + layer("ReLU", "", "fc7", "fc7", "relu7")
    + layer("Dropout", "", "fc7", "fc7", "drop7")
    + layer("Sigmoid", "", "x", "side", "side")
    + layer("Softmax", "", "fc7", "prob", "prob")
)


def save(folder, text, sides=None):
    (folder / "a.prototxt").write_text(text)
    return str(folder / "a.prototxt"), str(random_caffemodel(folder / "a.prototxt", folder / "a.caffemodel", sides))


def classifier(folder, side=20):
    return save(
        folder, f'input: "data" input_dim: 1 input_dim: 3 input_dim: {side} input_dim: {side}\n{BODY}', (3, 9, 9)
    )


def outputs(module, files, blob, names):
    net = module.readNetFromCaffe(*files)
    net.setInput(blob)
    return net.forward(names)


@pytest.mark.parametrize("side", [20, 1])
def test_a_classifier_at_two_sizes(side, tmp_path, gpu):
    files = classifier(tmp_path, side)
    ours, theirs = (module.readNet(*files) for module in (dnn, cv2.dnn))
    ours.setPreferableTarget(dnn.DNN_TARGET_OPENCL if gpu else dnn.DNN_TARGET_CPU)
    assert ours.getLayerNames() == theirs.getLayerNames()
    assert ours.getUnconnectedOutLayersNames() == theirs.getUnconnectedOutLayersNames() == ("side", "prob")
    for count, size in [(1, (20, 20)), (3, (31, 12))]:
        for net in (ours, theirs):
            net.setInput(dnn.blobFromImages([PHOTO] * count, 0.02, size, (104, 117, 123)))
        close(ours.forward(), theirs.forward())
        close(ours.forward(["side"])[0], theirs.forward(["side"])[0])


@pytest.mark.parametrize("name", ["x", "relu1", "pool", "fc7", "relu7", "drop7"])
def test_any_layer_can_be_asked_for(name, tmp_path):
    files, blob = classifier(tmp_path), dnn.blobFromImage(PHOTO, 0.02, (20, 20), (104, 117, 123))
    close(*(outputs(module, files, blob, name) for module in (dnn, cv2.dnn)))


@pytest.mark.parametrize(("count", "size"), [(1, (32, 24)), (2, (19, 41)), (1, (11, 11))])
def test_an_ssds_rows(count, size, tmp_path):
    files = save(tmp_path, ssd())
    blob = dnn.blobFromImages([PHOTO, 255 - PHOTO][:count], 0.02, size, (104, 117, 123))
    close(*(outputs(module, files, blob, "out") for module in (dnn, cv2.dnn)))


def test_an_ssd_as_a_detection_model(tmp_path):
    results = []
    for module in (dnn, cv2.dnn):
        model = module.DetectionModel(*save(tmp_path, ssd()))
        model.setInputParams(0.02, (32, 24), (104, 117, 123))
        results.append(model.detect(PHOTO, 0.3))
    assert len(results[0][0]) > 3
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_script_supplies_arrays_that_the_caffemodel_lacks(tmp_path):
    prototxt, caffemodel = classifier(tmp_path)
    more = layer("Scale", "scale_param { bias_term: false }", "side", "side", "scale")
    more += conv("num_output: 2 kernel_size: 1", "side", "colours", "colours")
    with open(prototxt, "a") as file:  # noqa: PTH123
        file.write(more)
    results = []
    for module in (dnn, cv2.dnn):
        net = module.readNetFromCaffe(prototxt, caffemodel)
        net.getLayer(net.getLayerId("colours")).blobs = [np.arange(12, dtype=np.float32).reshape(2, 6, 1, 1)]
        net.getLayer(net.getLayerId("scale")).blobs = [np.full([1, 6], 2.606, np.float32)]
        net.setInput(dnn.blobFromImage(PHOTO, 0.02, (20, 20)))
        results.append((net.getLayer("x").blobs[0], net.getLayer("relu1").blobs, net.forward()))
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_a_prototxt_alone_cannot_run(tmp_path):
    with pytest.raises(dn.DarknetError, match="has no weights"):
        outputs(dnn, classifier(tmp_path)[:1], np.ones((1, 3, 20, 20)), "prob")


@pytest.mark.parametrize(
    ("name", "size"), [("mtcnn/det1", (40, 31)), ("mtcnn/det3", (48, 48)), ("wechat-qrcode/sr", (20, 30))]
)
def test_published_models(name, size):
    files = [str(SHARED / f"real/caffe/{name}.{suffix}") for suffix in ("prototxt", "caffemodel")]
    if not SHARED.exists():
        pytest.skip("needs the published models")
    net = dnn.readNet(*files)
    names = net.getUnconnectedOutLayersNames()
    assert names == cv2.dnn.readNet(*files).getUnconnectedOutLayersNames()
    blob = dnn.blobFromImage(PHOTO[:, :, : net.network.shape.c], 1 / 255, size)
    for pair in zip(*(outputs(module, files, blob, names) for module in (dnn, cv2.dnn)), strict=True):
        close(*pair)
