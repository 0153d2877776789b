"""ONNX Runtime on our exports."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import darknet_py as dn
from tests.support.checks import SHARED, close, open_both
from tests.support.golden import CASES, GOLDEN
from tests.support.layer_cases import LAYERS, SHAPE, STEM

SIGMOID_NOISE = 2e-7  # onnxruntime's sigmoid is this far off even where its value is tiny
RECURRENT = [name for name in CASES if any(kind in name for kind in ("rnn", "lstm", "gru"))]


def check_export(cfg, weights, folder, x=None):
    net, [path] = dn.load_network(cfg, weights), dn.convert(cfg, weights, folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    session, (_, h, w, c) = onnxruntime.InferenceSession(path), net.shape
    for batch in [np.random.default_rng(n).random((n, c, h, w), np.float32) for n in (1, 3)] if x is None else [x]:
        ours, theirs = dn.network_predict(net, batch), session.run(None, {"input": batch})
        assert len(theirs) == len(ours) + 2 * bool(net.heads)
        for pair in zip(theirs, ours, strict=False):
            close(*pair, noise=SIGMOID_NOISE)
        if net.heads:
            decoded = [l.decode(l, y[-1].transpose(1, 2, 0), -1) for l, y in zip(net.heads, ours, strict=True)]
            for array, parts in zip(theirs[-2:], zip(*decoded, strict=True), strict=True):
                close(array[-1], np.concatenate(parts), noise=SIGMOID_NOISE)
    return session


@pytest.mark.parametrize("name", [name for name in CASES if name not in RECURRENT])
def test_golden_cases(name, tmp_path):
    check_export(GOLDEN / name / "net.cfg", GOLDEN / name / "net.weights", tmp_path)


@pytest.mark.parametrize("name", LAYERS)
def test_every_layer(name, write, tmp_path):
    _, net, x = open_both(write, f"{STEM} {LAYERS[name]}", SHAPE, False)
    check_export(net.section.path, net.section.path.with_suffix(".weights"), tmp_path, x)


@pytest.mark.parametrize("weights", sorted(SHARED.glob("real/pretrained/*/*.weights")), ids=lambda path: path.stem)
def test_pretrained_networks(weights, tmp_path):
    check_export(weights.with_suffix(".cfg"), weights, tmp_path)


def test_names_and_preprocessing_go_with_the_file(write, tmp_path):
    cfg = write("[net] width=4 height=4 channels=3 mean=1,2,3 bgr=1 [conn] output=2")
    dn.save_weights(dn.load_network(cfg), tmp_path / "net.weights")
    (tmp_path / "net.names").write_text('a "b"\nc\n')
    facts = check_export(cfg, tmp_path / "net.weights", tmp_path).get_modelmeta().custom_metadata_map
    assert (facts["mean"], facts["bgr"], json.loads(facts["names"])) == ("1,2,3", "1", ['a "b"', "c"])


def test_what_cannot_be_exported_is_named(run):
    assert "[lstm] cannot be exported" in run("convert", "char-lstm", "--out", "a.onnx", status=2).err
    assert "give the weights" in run("convert", "lenet", "--out", "a.onnx", status=2).err
