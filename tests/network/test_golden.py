"""Against the numbers that C Darknet gives. See golden/README.md."""

import numpy as np
import pytest

import darknet_py as dn
from darknet_py.data.prepare import place
from darknet_py.inference.batches import Shown
from darknet_py.inference.detector import finder
from tests.support.golden import CASES, GOLDEN, open_case


@pytest.mark.parametrize("name", CASES)
def test_outputs(name, gpu):
    net, case, meta = open_case(name, gpu)
    layers = [int(key[7:]) for key in case if key.startswith("output_")]
    for index, output in zip(layers, dn.network_predict(net, case["input"], layers), strict=True):
        golden = case[f"output_{index}"]
        assert output.size == golden.size and (output.shape == golden.shape or golden.shape[2:] == (1, 1))
        assert abs(output.reshape(golden.shape) - golden).max() <= meta["output_tol"] * abs(golden).max(), index


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("train_")])
def test_training(name, gpu, tmp_path):
    net, case, meta = open_case(name, gpu, train=True)
    losses = [dn.train_batch(net, case["input"], case["truth"]) for _ in range(meta["steps"])]
    np.testing.assert_allclose(losses, case["loss"], rtol=meta["loss_tol"])
    dn.save_weights(net, tmp_path / "ours.weights")
    files = GOLDEN / name / "net.weights", GOLDEN / name / "after.weights", tmp_path / "ours.weights"
    assert files[1].read_bytes()[:20] == files[2].read_bytes()[:20]
    before, after, ours = (np.fromfile(file, "<f4", offset=20) for file in files)
    for array, start, count in meta["arrays"]:
        part = slice(start, start + count)
        assert abs(ours - after)[part].max() <= meta["update_tol"] * abs(after - before)[part].max() + 1e-6, array


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("weights_")])
def test_weights_are_written_back_byte_for_byte(name, tmp_path):
    dn.save_weights(open_case(name, False)[0], tmp_path / "ours.weights")
    assert (tmp_path / "ours.weights").read_bytes() == (GOLDEN / name / "net.weights").read_bytes()


@pytest.mark.parametrize("name", [name for name in CASES if "detections" in np.load(GOLDEN / name / "case.npz")])
def test_detections(name, gpu):
    net, case, meta = open_case(name, gpu)
    w, h, thresh, letterbox, nms, tolerance = meta["detections"].values()
    shown = Shown(w, h, place(w, h, net.shape.w, net.shape.h, "letterbox" if letterbox else "stretch"))
    outputs = [output[0].transpose(1, 2, 0) for output in dn.network_predict(net, case["input"])]
    found = finder(net, thresh, nms)(outputs, case["input"][0].transpose(1, 2, 0), shown)
    ours, golden = np.column_stack([found.boxes, found.classes, found.scores]), case["detections"]
    assert ours.shape == golden.shape and abs(ours - golden).max() <= tolerance * abs(golden).max()


def test_all_cases_are_there():
    assert len(CASES) == 59
