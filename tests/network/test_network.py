"""The Python functions: resizing, batches, optimisers and the GPU flag."""

import gc
import math
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import darknet_py as dn
from darknet_py.inference import predict
from darknet_py.network.solver import learning_rate
from tests.support.checks import close, open_both

CHAIN = "[convolutional] filters=4 size=3 batch_normalize=1 activation=tanh {} [convolutional] filters=2 {} [cost]"


def random_input(net, n, seed=0):
    return np.random.default_rng(seed).random((n, net.shape.c, net.shape.h, net.shape.w), np.float32)


@pytest.mark.slow
def test_200_resizes_leak_nothing(gpu, monkeypatch):
    net, buffers = dn.load_network("small-conv", gpu=gpu, train=True), weakref.WeakSet()
    if gpu:
        allocate = net.dev._allocate
        monkeypatch.setattr(net.dev, "_allocate", lambda size: buffers.add(buffer := allocate(size)) or buffer)

    def resize(count):
        for i in range(count):
            dn.resize_network(net, 8 + i % 10, 20 - i % 5)
            dn.train_batch(net, random_input(net, 2 + i % 2), np.eye(10)[: 2 + i % 2])
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sum(buffer.size for buffer in buffers)

    resize(10)
    tracemalloc.start()
    before, after = resize(10), resize(200)
    tracemalloc.stop()
    assert after[0] < before[0] + 50_000 and after[1] == before[1] and bool(before[1]) == gpu


def test_a_refused_resize_names_sizes_that_work_and_changes_nothing(write, gpu):
    net = dn.load_network(write("[net] width=8 height=8 channels=1 [max] stride=4 [connected]"), gpu=gpu)
    before = dn.network_predict(net, random_input(net, 1))
    with pytest.raises(dn.ShapeError, match=r"net.cfg:7: layer 1, .* 2x2x1, not 75x1x1.* width 8, height 5$"):
        dn.resize_network(net, 300, 3)
    for size in (0, -1, 2.5, "8"):
        with pytest.raises(dn.DarknetError, match="whole numbers above 0"):
            dn.resize_network(net, size, 8)
    assert dn.network_predict(net, random_input(net, 1)) == before
    dn.resize_network(net, 5, 7)
    assert dn.network_predict(net, random_input(net, 1))[0].shape == (1, 1, 1, 1)


def test_a_shortcut_refuses_a_size_that_would_misalign_it(write):
    text = "[net] width=8 height=8 channels=1 [conv] [conv] size=3 stride=2 [conv] size=1 padding=1 [conv] padding=0"
    net = dn.load_network(write(f"{text} [route] layers=0 [conv] size=4 [shortcut] from=3"))
    with pytest.raises(dn.ShapeError, match="cannot add"):
        dn.resize_network(net, 12, 12)


def test_any_batch_gives_the_same_rows(gpu, monkeypatch):
    net = dn.load_network("small-conv", gpu=gpu)
    x = random_input(net, 11)
    rows = np.concatenate([dn.network_predict(net, x[i : i + 1])[0] for i in range(11)])
    close(dn.network_predict(net, x)[0], rows)
    close(dn.network_predict(net, np.asfortranarray(x, float))[0], rows)
    monkeypatch.setattr(predict, "BATCH_BYTES", 1 << (18 if gpu else 20))
    close(dn.network_predict(net, x)[0], rows)
    assert 1 < net.shape.n < 11


def test_networks_work_from_several_threads(gpu):
    nets = [dn.load_network("small-conv", gpu=gpu) for _ in range(2)]

    def work(i):
        return dn.network_predict(nets[i % 2], random_input(nets[0], 1 + i % 3, i))[0].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(24))) == list(map(work, range(24)))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((1, 3, 8, 8), np.uint8), "must be floats"),
        (np.zeros((1, 8, 8, 3)), r"\(N, 3, 8, 8\)"),
        (np.zeros((0, 3, 8, 8)), "shape"),
    ],
)
def test_wrong_arrays_are_refused(x, message, tiny):
    with pytest.raises(dn.DarknetError, match=message):
        dn.network_predict(dn.load_network(tiny), x)


def test_train_batch_refuses_what_it_cannot_train(tiny):
    x = np.zeros((2, 3, 8, 8))
    with pytest.raises(dn.DarknetError, match="train=True"):
        dn.train_batch(dn.load_network(tiny), x, np.eye(3)[:2])
    with pytest.raises(dn.DarknetError, match=r"shape \(2, 3\)"):
        dn.train_batch(dn.load_network(tiny, train=True), x, [0.0, 1.0])
    with pytest.raises(dn.DarknetError, match="from 0 to 2, not 0 to 3"):
        dn.train_batch(dn.load_network(tiny, train=True), x, [0, 3])


def test_class_numbers_train_as_their_one_hot_rows(tiny):
    x = np.random.default_rng(0).random((2, 3, 8, 8))
    losses = [dn.train_batch(dn.load_network(tiny, train=True), x, truth) for truth in ([2, 0], np.eye(3)[[2, 0]])]
    assert losses[0] == losses[1]


def test_adam_follows_its_formula(write, gpu):
    text = (
        "[net] inputs=3 batch=5 adam=1 B1=.8 B2=.95 learning_rate=.1 decay=.01 [conn] output=2 activation=linear [cost]"
    )
    net, rng = dn.load_network(write(text), gpu=gpu, train=True), np.random.default_rng(0)
    x, truth = rng.normal(size=(5, 3)), rng.normal(size=(5, 2))
    ones, p, m, v = np.c_[x, np.ones(5)], np.r_[net.layers[0].weights[0, 0], [[0, 0]]], 0, 0
    for t in range(1, 6):
        dn.train_batch(net, x, truth)
        g = ones.T @ (truth - ones @ p) - 0.01 * 5 * p
        m, v = 0.8 * m + 0.2 * g, 0.95 * v + 0.05 * g * g
        p = p + 0.1 * m / (1 - 0.8**t) / (np.sqrt(v / (1 - 0.95**t)) + 1e-7)
    close(dn.network_predict(net, x)[0][:, :, 0, 0], ones @ p)


@pytest.mark.parametrize("method", ["nesterov", "adagrad", "rmsprop", "adadelta"])
def test_the_other_optimizers_follow_their_formulas(method, write, gpu):
    options = f"optimizer={method} momentum=.7 B2=.95 eps=.001 learning_rate=.1 decay=.01"
    text = f"[net] inputs=3 batch=5 {options} [conn] output=2 activation=linear [cost]"
    net, rng = dn.load_network(write(text), gpu=gpu, train=True), np.random.default_rng(0)
    x, truth = rng.normal(size=(5, 3)), rng.normal(size=(5, 2))
    ones, p, m, v = np.c_[x, np.ones(5)], np.r_[net.layers[0].weights[0, 0], [[0, 0]]], 0, 0
    for _ in range(5):
        dn.train_batch(net, x, truth)
        g = ones.T @ (ones @ p - truth) / 5 + 0.01 * p * [[1], [1], [1], [0]]
        v = v + g * g if method == "adagrad" else 0.95 * v + 0.05 * g * g
        if method == "nesterov":
            before, m = m, 0.7 * m + 0.1 * g
            p = p - (1.7 * m - 0.7 * before)
        elif method == "adadelta":
            move = g * np.sqrt((m + 0.001) / (v + 0.001))
            p, m = p - 0.1 * move, 0.95 * m + 0.05 * move * move
        else:
            p = p - 0.1 * g / (np.sqrt(v) + 0.001)
    close(dn.network_predict(net, x)[0][:, :, 0, 0], ones @ p)


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ("burn_in=10 power=2", {1: 0.01, 5: 0.25, 10: 1}),
        ("policy=step step=10 scale=.5", {9: 1, 10: 0.5, 25: 0.25}),
        ("policy=steps steps=-1,10,20 scales=2,.1,.5", {9: 2, 10: 0.2, 20: 0.1}),
        ("policy=exp gamma=.9", {2: 0.81}),
        ("policy=poly power=2", {50: 0.25, 100: 0, 150: 0}),
        ("policy=sigmoid gamma=.5 step=10", {10: 0.5, 12: 1 / (1 + math.e), 10**6: 0}),
        ("policy=sgdr sgdr_cycle=10 learning_rate_min=.2", {5: 0.6, 10: 0.2, 20: 0.6, 30: 0.2, 50: 0.6}),
        ("policy=sgdr sgdr_cycle=10 sgdr_mult=1 learning_rate_min=0", {10: 0, 15: 0.5, 10**9: 0}),
    ],
)
def test_learning_rate_policies(options, rates, write):
    solver = dn.load_network(write(f"[net] inputs=1 learning_rate=1 max_batches=100 {options} [avg]")).solver
    assert {t: learning_rate(solver, t) for t in rates} == pytest.approx(rates)


def test_the_random_policy_is_a_power_of_a_uniform_draw(write):
    solver = dn.load_network(write("[net] inputs=1 learning_rate=1 policy=random power=3 [avg]")).solver
    assert np.mean([learning_rate(solver, t) for t in range(3000)]) == pytest.approx(1 / 4, abs=0.02)


@pytest.mark.parametrize(
    ("first", "second", "changes"),
    [
        ("", "", ["0.biases", "0.scales", "0.mean", "0.variance", "0.weights", "1.biases", "1.weights"]),
        ("stopbackward=1", "", ["1.biases", "1.weights"]),
        ("stopbackward=2", "", ["0.mean", "0.variance", "1.biases", "1.weights"]),
        ("dont_update=1", "learning_rate=0", ["0.mean", "0.variance"]),
        ("", "dont_update=1", ["0.biases", "0.scales", "0.mean", "0.variance", "0.weights"]),
        ("", "onlyforward=1", ["0.mean", "0.variance"]),
    ],
)
def test_frozen_layers_stay(first, second, changes, write, gpu, tmp_path):
    model, net, x = open_both(write, CHAIN.format(first, second), (2, 1, 4, 4), gpu)
    dn.train_batch(net, x, np.zeros((2, 8)))
    dn.save_weights(net, tmp_path / "after")
    assert [key for key, new in model.read(tmp_path / "after").items() if (new != model.arrays[key]).any()] == changes


@pytest.mark.parametrize(
    ("mode", "asked", "used"),
    [
        ("", None, False),
        ("GPU", None, True),
        ("1", None, True),
        ("0", None, False),
        ("GPU", False, False),
        ("CPU", True, True),
    ],
)
def test_the_gpu_flag(mode, asked, used, write, opencl):
    net = dn.load_network(write(f"[net] inputs=2 solver_mode={mode} device_id=0 [max] [cost]"), gpu=asked, train=True)
    l = net.layers[0]
    assert [buffer is not None for buffer in (l.output_gpu, l.delta_gpu, l.indexes_gpu)] == [used] * 3


def test_a_missing_device_is_never_replaced_in_silence(write, opencl, monkeypatch):
    from darknet_py.device.opencl import platforms

    with pytest.raises(dn.DarknetError, match="no OpenCL device 99"):
        dn.load_network(write("[net] inputs=2 solver_mode=GPU device_id=99 [avg]"))
    monkeypatch.setattr(platforms, "list_devices", list)
    with pytest.raises(dn.DarknetError, match="pip install pocl-binary-distribution"):
        dn.load_network("mlp", gpu=True)
