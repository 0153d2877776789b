"""`dnn` on cfgs, against OpenCV 4; and the stand-in for darknet.py."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py import darknet, dnn
from tests.support.checks import ROOT, SHARED, close
from tests.support.random_weights import write_random_weights

PHOTO = np.random.default_rng(0).integers(256, size=(45, 70, 3), dtype=np.uint8)
CONV = "[convolutional] size=3 pad=1 batch_normalize=1"
STEM = f"[net] width=32 height=32 channels=3 {CONV} filters=8 stride=2 activation=leaky"
HEAD = "[convolutional] size=1 filters=14 activation={} [yolo] classes=2 num=4 anchors=4,6,9,7,12,20,25,14 {}"
CFGS = {
    "yolo": f"""{STEM} [route] layers=-1 groups=2 group_id=1 {CONV} filters=8 activation=mish [shortcut] from=0
        activation=leaky [maxpool] stride=2 {HEAD.format("linear", "mask=2,3 scale_x_y=1.1")} [route] layers=-3
        [upsample] stride=2 [route] layers=-1,0
        {HEAD.format("logistic", "mask=0,1 new_coords=1 thresh=.1 nms_threshold=.3")}""",
    "region": f"""{STEM} [reorg] stride=2 [convolutional] size=1 filters=16
        [region] classes=3 num=2 anchors=1,2,3.5,2 softmax=1 thresh=.2""",
    "pooled": f"{STEM} {CONV} filters=5 activation=silu [dropout] [avgpool] [softmax] [cost]",
    "connected": f"{STEM} [avgpool] [connected] output=7 activation=tanh [dropout] [connected] output=4 [softmax]",
}


@pytest.fixture
def files(write):
    def files(name):
        cfg = write(CFGS[name])
        return str(cfg), str(write_random_weights(cfg))

    return files


@pytest.mark.parametrize("name", CFGS)
def test_names_shapes_and_values_are_opencvs(name, files, gpu):
    cfg, weights = files(name)
    ours = dnn.readNetFromDarknet(cfg, weights)
    ours.setPreferableTarget(dnn.DNN_TARGET_OPENCL if gpu else dnn.DNN_TARGET_CPU)
    assert (ours.network.input_gpu is not None) == gpu
    for count, size in [(1, (32, 32)), (2, (48, 24))]:
        theirs = cv2.dnn.readNetFromDarknet(cfg, weights)
        names = theirs.getLayerNames()
        assert ours.getLayerNames() == names
        assert [ours.getLayer(name).type for name in names] == [theirs.getLayer(name).type for name in names]
        assert repr(ours.getUnconnectedOutLayers()) == repr(theirs.getUnconnectedOutLayers())
        blob = dnn.blobFromImages([PHOTO, 255 - PHOTO][:count], size=size)
        for net in (ours, theirs):
            net.setInput(blob, "", 1 / 255, (9, 50, 20))
        close(ours.forward(), theirs.forward())
        theirs.setInput(blob, "", 1 / 255, (9, 50, 20))  # or OpenCV would scale its input a second time
        outputs = ours.getUnconnectedOutLayersNames()
        for mine, other in zip(ours.forward(outputs), theirs.forward(outputs), strict=True):
            close(mine, other)


@pytest.mark.parametrize("name", ["conv_0", "leaky_1", "slice_1", "shortcut_3", "leaky_4", "permute_6", "conv_10"])
def test_any_layer_can_be_asked_for(name, files):
    nets = [module.readNet(*files("yolo")) for module in (dnn, cv2.dnn)]
    for net in nets:
        net.setInput(dnn.blobFromImage(PHOTO, 1 / 255, (32, 32)))
    close(*(net.forward(name) for net in nets))


@pytest.mark.parametrize("across", [False, True])
@pytest.mark.parametrize(("name", "thresholds"), [("yolo", (0.3, 0.4)), ("region", (0.25,)), ("yolo", (1.0, 0.4))])
def test_detection_model(name, thresholds, across, files):
    results = []
    for module in (dnn, cv2.dnn):
        model = module.DetectionModel(*files(name))
        model.setInputParams(scale=1 / 255, size=(32, 32), swapRB=True)
        model.setInputSize(48, 32)
        model.setNmsAcrossClasses(across)
        results.append(model.detect(PHOTO, *thresholds))
    assert (len(results[0][0]) > 3) == (thresholds[0] < 1)
    for ours, theirs in zip(*results, strict=True):
        assert np.asarray(ours).dtype == np.asarray(theirs).dtype
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("softmax", [False, True])
def test_classification_model(softmax, files):
    results = []
    for module in (dnn, cv2.dnn):
        model = module.ClassificationModel(module.readNet(*files("pooled")))
        model.setInputParams(0.01, (24, 24), (100, 110, 120), True, True)
        model.setEnableSoftmaxPostProcessing(softmax)
        results.append(model.classify(PHOTO))
    assert results[0] == pytest.approx(results[1], abs=1e-5)


def test_files_in_either_order_or_as_contents(files):
    cfg, weights = files("pooled")
    text, data = (np.fromfile(path, np.uint8) for path in (cfg, weights))
    nets = [dnn.readNet(cfg, weights), dnn.readNet(Path(weights), Path(cfg)), dnn.readNet("darknet", data, text)]
    outputs = []
    for net in [*nets, dnn.readNetFromDarknet(text.tobytes(), data)]:
        net.setInput(dnn.blobFromImage(PHOTO, 1 / 255))
        outputs.append(net.forward().tolist())
        assert net.getPerfProfile()[0] > 0
    assert outputs == outputs[:1] * 4


def test_mistakes_are_named(files):
    cfg, weights = files("yolo")
    net, empty = dnn.readNet(cfg, weights), dnn.readNet(cfg)
    empty.setInput(np.ones((1, 3, 32, 32)))
    for call, message in [
        (net.forward, "call setInput"),
        (lambda: net.forward("yolo_82"), "The outputs are yolo_6, yolo_11"),
        (lambda: net.setInput(PHOTO), r"must be \(N, 3, H, W\)"),
        (lambda: dnn.readNet("model.onnx"), "still reads ONNX"),
        (empty.forward, "has no weights"),
    ]:
        with pytest.raises(dn.DarknetError, match=message):
            call()


def test_a_gpu_target_without_a_gpu_warns_and_runs(files, monkeypatch):
    from darknet_py.device.opencl import platforms

    monkeypatch.setattr(platforms, "list_devices", list)
    net = dnn.readNet(*files("pooled"))
    with pytest.warns(RuntimeWarning, match="stays on the CPU"):
        net.setPreferableTarget(dnn.DNN_TARGET_CUDA)
    net.setInput(np.ones((1, 3, 8, 8)))
    assert net.forward().sum() == pytest.approx(1)


@pytest.mark.parametrize("cfg", sorted(SHARED.glob("real/opencv-darknet/*.cfg")), ids=lambda path: path.stem)
def test_opencvs_own_cfgs(cfg, tmp_path):
    weights = write_random_weights(cfg, tmp_path / "a.weights")
    ours, theirs = (module.readNet(str(cfg), str(weights)) for module in (dnn, cv2.dnn))
    _, h, w, c = ours.network.shape
    for net in (ours, theirs):
        net.setInput(np.random.default_rng(0).normal(size=(1, c, h, w)).astype(np.float32))
    assert ours.getLayerNames() == theirs.getLayerNames()
    close(ours.forward(), theirs.forward())


@pytest.fixture
def folder(files, write, tmp_path, monkeypatch):
    """The working folder has the files that the manual's examples name."""
    monkeypatch.chdir(tmp_path)
    for path, name in zip(files("yolo"), ["yolo.cfg", "yolo.weights"], strict=True):
        shutil.copy(path, name)
    write("cat dog", "obj.names")
    write("classes=2 names=obj.names", "obj.data")
    Image.fromarray(PHOTO).save("photo.png")


def test_the_manuals_examples_run_without_cv2_dnn(folder, monkeypatch, capsys):
    monkeypatch.delattr(cv2, "dnn")
    for example in re.findall(r"```py\n(.*?)```", (ROOT / "docs/opencv.md").read_text(), re.S):
        exec(re.sub("416|320", "32", example), {})  # random weights find an object at every pixel
    assert re.search(r"Objects:\n(cat|dog): \d+\.\d+%", capsys.readouterr().out)


def test_opencv_is_not_imported():
    script = "import sys, darknet_py.dnn, darknet_py.darknet; sys.exit('cv2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


def inside(box, width, height):
    """darknet.py's box as `detect` gives it: from its corner, and cut off at the image's edges."""
    low, high = (np.clip(box[:2] + sign * np.array(box[2:]) / 2, 0, (width, height)) for sign in (-1, 1))
    return (*low, *(high - low))


def test_a_script_for_darknet_py(folder, capsys):
    network, names, colours = darknet.load_network("yolo.cfg", "obj.data", "yolo.weights", batch_size=1)
    width, height = darknet.network_width(network), darknet.network_height(network)
    pixels = cv2.resize(PHOTO, (width, height), interpolation=cv2.INTER_LINEAR)
    image = darknet.make_image(width, height, 3)
    darknet.copy_image_from_bytes(image, pixels.tobytes())
    detections = darknet.detect_image(network, names, image, thresh=0.3)
    darknet.free_image(image)
    expected = dn.detect(network, pixels, 0.3)[::-1]
    assert len(expected) > 3
    for (name, confidence, (x, y, w, h)), other in zip(detections, expected, strict=True):
        assert name == other.name and float(confidence) == pytest.approx(100 * other.score, abs=0.006)
        assert inside((x, y, w, h), 32, 32) == pytest.approx(other.box, abs=1e-3)
    darknet.print_detections(detections, True)
    assert capsys.readouterr().out.count("left_x") == len(expected)
    canvas = np.zeros((60, 60, 3), np.uint8)
    assert darknet.draw_boxes([("dog", "50.0", (30, 40, 20, 10))], canvas, colours) is canvas
    assert tuple(canvas[45, 40]) == colours["dog"] and not canvas[40, 30].any()
    whole = darknet.detect_image(network, names, darknet.load_image(b"photo.png", 0, 0), 0.3)
    assert inside(whole[-1][2], 70, 45) == pytest.approx(dn.detect(network, "photo.png", 0.3)[0].box, abs=1e-3)
    with pytest.raises(dn.DarknetError, match="resize first"):
        darknet.copy_image_from_bytes(image, PHOTO.tobytes())


def test_a_batch_through_a_pointer(folder):
    network, names, _ = darknet.load_network("yolo.cfg", "obj.data", "yolo.weights", batch_size=2)
    frames = [PHOTO[:32, :32], PHOTO[-32:, -32:]]
    batch = np.ascontiguousarray(np.transpose(frames, (0, 3, 1, 2)), np.float32) / 255
    images = darknet.IMAGE(32, 32, 3, batch.ctypes.data_as(darknet.POINTER(darknet.c_float)))
    results = darknet.network_predict_batch(network, images, 2, 32, 32, 0.3, 0.5, None, 0, 0)
    for frame, result in zip(frames, results, strict=True):
        scores = sorted(score for _, score, _ in darknet.remove_negatives(result.dets, names, result.num))
        assert scores == pytest.approx(sorted(found.score for found in dn.detect(network, frame, 0.3, nms=1)), abs=1e-5)
        boxes = [[x - w / 2, y - h / 2, w, h] for x, y, w, h in (found.bbox for found in result.dets)]
        kept = cv2.dnn.NMSBoxes(boxes, [found.objectness for found in result.dets], 0, 0.45)
        darknet.do_nms_obj(result.dets, result.num, len(names), 0.45)
        assert [i for i, found in enumerate(result.dets) if found.objectness] == sorted(kept)
    darknet.free_batch_detections(results, 2)


def test_a_classifier_through_darknet_py(files):
    network = dn.load_network(*files("pooled"))
    image = darknet.make_image(32, 32, 3)
    darknet.copy_image_from_bytes(image, PHOTO[:32, :32].tobytes())
    expected = [found.score for found in sorted(dn.classify(network, PHOTO[:32, :32]))]
    assert darknet.predict_image(network, image) == pytest.approx(expected, abs=1e-6)
