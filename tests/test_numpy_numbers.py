"""A NumPy number is as good as Python's, wherever the library takes one."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import darknet_py as dn
from darknet_py.device import threads
from darknet_py.scalars import numeric_parameters

IMAGE = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
GOLDEN_YOLO = Path(__file__).parent / "golden/train_yolo_mse"


def as_numpy(value, whole):
    if isinstance(value, bool):
        return np.bool_(value)
    if isinstance(value, tuple):
        return np.array(value, whole)
    return whole(value) if isinstance(value, int) else np.float32(value)


def predictions(net):
    return dn.network_predict(net, np.ones((net.shape.n, net.shape.c, net.shape.h, net.shape.w)))[0].tolist()


def load(n, cfg, data):
    return predictions(dn.load_network(cfg, None, n(False), train=n(True), seed=n(3), size=n((200, 100))))


def resize(n, cfg, data):
    net = dn.load_network(cfg)
    dn.resize_network(net, n(200), n(100), n(3))
    return predictions(net)


def layers(n, cfg, data):
    net = dn.load_network(cfg)
    dn.set_weights(net, n(0), biases=dn.get_weights(net, n(0))["biases"] + 1)
    dn.save_weights(net, "part.weights", n(1))
    outputs = dn.network_predict(net, np.ones((1, 3, 8, 8)), n((0, 2)))
    return [output.tolist() for output in outputs], Path("part.weights").read_bytes()


def train_and_classify(n, cfg, data):
    result = dn.train(cfg, data=data, max_batches=n(2), batch=n(4), size=n((9, 8)), seed=n(250), lr=n(0.125))
    result = dn.train(cfg, resume=n(True), max_batches=n(3))
    net = dn.load_network(cfg, result.weights)
    return dn.classify(net, IMAGE, n(2)), list(dn.classify_many(net, [IMAGE] * 3, n(1), batch=n(2)))


def new_cfg(n, cfg, data):
    dn.new_cfg(cfg, data, "new.cfg", size=n((200, 100)), batch=n(128), epochs=n(250), lr=n(0.125))
    return Path("new.cfg").read_text()


def detect(n, cfg, data):
    net = dn.load_network(GOLDEN_YOLO / "net.cfg", GOLDEN_YOLO / "net.weights")
    found = dn.detect(net, IMAGE, n(0.125), nms=n(0.5), letterbox=n(True), classes=n(1))
    assert found
    return found, list(dn.detect_many(net, [IMAGE] * 3, n(0.125), classes=n((0, 1)), batch=n(2)))


def generate(n, cfg, data):
    Path("text.cfg").write_text("[net]\ninputs=256\n[rnn]\noutput=256\n[softmax]")
    dn.save_weights(dn.load_network("text.cfg"), "text.weights")
    return dn.generate(dn.load_network("text.cfg", "text.weights"), "ab", n(255), n(0.5), n(7))


def set_threads(n, cfg, data):
    dn.set_threads(n(2))
    return predictions(dn.load_network(cfg))


@pytest.mark.parametrize("job", [load, resize, layers, train_and_classify, new_cfg, detect, generate, set_threads])
def test_the_results_are_the_same(job, tiny, colours, tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "_count", 0)  # restored afterwards
    monkeypatch.setattr("darknet_py.training.checkpointer.draw_chart", lambda *_: None)
    results = []
    for number in (lambda x: x, lambda x: as_numpy(x, np.int64), lambda x: as_numpy(x, np.uint8)):
        folder = tmp_path / str(len(results))
        folder.mkdir()
        monkeypatch.chdir(folder)
        results.append(job(number, tiny, colours))
    assert results[0] == results[1] == results[2]


def test_every_public_function_that_takes_a_number_converts_it():
    functions = [function for function in map(vars(dn).get, dn.__all__) if inspect.isfunction(function)]
    numeric = [function for function in functions if numeric_parameters(function)]
    assert len(numeric) > 10
    assert numeric_parameters(dn.network_predict) == {"layers"}  # and not x, which must stay an array
    assert [f.__name__ for f in numeric if f.__code__.co_name != "converting"] == [], "these need @plain_numbers"
