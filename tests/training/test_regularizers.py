"""dropblock, focal_loss and ema_alpha."""

import signal

import numpy as np
import pytest

import darknet_py as dn
from darknet_py.training import weight_average
from tests.support.checks import close, stop_after


def dropped(write, gpu, keys, updates=100, subdivisions=1):
    """The [n][h][w][c] output of a pass on ones, and the delta that goes back."""
    text = f"""[net] batch=4 subdivisions={subdivisions} width=10 height=12 channels=40 max_batches=100 learning_rate=0
        [batchnorm] normalize=0 [dropout] dropblock=1 {keys} [cost]"""
    net = dn.load_network(write(text), gpu=gpu, train=True)
    net.updates = updates
    x = np.ones((4, 40, 12, 10))
    dn.train_batch(net, x, np.zeros((4, x[0].size)))
    output, delta = np.array(net.layers[1].output), np.array(net.layers[0].delta)
    assert (dn.network_predict(net, x)[0] == 1).all()
    return output, delta


@pytest.mark.parametrize(("keys", "updates", "side"), [("", 90, 7), ("dropblock_size_rel=.6", 90, 6), ("", 43, 3)])
def test_dropblock_zeroes_one_square_of_some_channels(keys, updates, side, write, gpu):
    output, delta = dropped(write, gpu, f"probability=.15 {keys}", updates)
    zeros = output == 0
    hit = zeros.any((1, 2))
    for extent in (zeros.any(1).sum(1), zeros.any(2).sum(1), np.sqrt(zeros.sum((1, 2)))):
        assert (extent == side * hit).all()
    chance = 1 - (1 - 0.15 * min(1, updates / 85) / side**2) ** 120
    assert hit.mean() == pytest.approx(chance, abs=0.12)  # three deviations, for 160 channels
    close(output.mean((1, 2, 3)), np.ones(4))
    close(delta, -output * output)


def test_dropblock_does_not_depend_on_subdivisions(write):
    assert (dropped(write, False, "", subdivisions=2)[0] == dropped(write, False, "")[0][2:]).all()


@pytest.mark.parametrize("head", ["[yolo]", "[region] softmax=1 class_scale=2"])
def test_focal_loss_scales_the_classes_deltas(head, write, gpu):
    deltas = []
    for focal in (0, 1):
        text = f"""[net] width=1 height=1 channels=2 learning_rate=0 [conv] filters=8 activation=linear
            {head} classes=3 anchors=1,1 focal_loss={focal}"""
        net = dn.load_network(write(text), gpu=gpu, train=True)
        dn.set_weights(net, 0, biases=np.linspace(1, -1, 8))
        dn.train_batch(net, np.ones((1, 2, 1, 1)), [[[0.5, 0.5, 0.4, 0.4, 1]]])
        deltas.append(np.array(net.layers[0].delta).ravel())
    p = float(np.ravel(net.layers[1].output)[6])
    slopes = np.diff([[-np.log(q), -0.5 * (1 - q) ** 2 * np.log(q)] for q in (p - 1e-6, p + 1e-6)], axis=0)[0]
    close(deltas[1], deltas[0] * np.repeat([1, slopes[1] / slopes[0]], [5, 3]))


def test_the_weights_average_takes_their_place_near_the_end(write, gpu):
    x = np.random.default_rng(0).normal(size=(4, 3))
    history = {}
    for alpha in (0, 0.8):
        text = f"[net] inputs=3 max_batches=20 learning_rate=.1 ema_alpha={alpha} [connected] output=2 [cost]"
        net = dn.load_network(write(text), gpu=gpu, train=True)
        for update in range(1, 19):
            dn.train_batch(net, x, x[:, :2])
            history[alpha, update] = dn.get_weights(net, 0)["weights"]
    average = np.mean([history[0, update] for update in range(10, 15)], 0)
    for update in range(15, 19):
        average = 0.8 * average + 0.2 * history[0, update]
    assert (history[0.8, 17] == history[0, 17]).all()
    close(history[0.8, 18], average, 1e-6)


def test_the_average_survives_a_resume(tiny, colours, tmp_path):
    tiny.write_text(tiny.read_text().replace("[net]", "[net]\nema_alpha=.99\ncutmix=1"))
    whole = dn.train(tiny, data=colours, out=tmp_path / "whole")
    with stop_after(27) as callback:
        dn.train(tiny, data=colours, out=tmp_path / "parts", callback=callback)
    assert dn.train(tiny, out=tmp_path / "parts", resume=True).weights.read_bytes() == whole.weights.read_bytes()


@pytest.mark.parametrize("presses", [1, 3])
@pytest.mark.parametrize("own_loss", [False, True])
def test_ctrl_c_does_not_part_an_update_from_its_average(own_loss, presses, write, monkeypatch):
    cfg = write("[net] inputs=3 max_batches=4 learning_rate=.1 ema_alpha=.8 [connected] output=2 [cost]")
    x = np.random.default_rng(0).normal(size=(4, 3))

    def step(net):
        if own_loss:
            dn.forward(net, x)
            dn.backward(net, x[:, :2])
            dn.update(net)
        else:
            dn.train_batch(net, x, x[:, :2])

    whole = dn.load_network(cfg, train=True)
    for _ in range(4):
        step(whole)
    averages = weight_average._averages

    def interrupted_averages(net):
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
        return averages(net)

    net = dn.load_network(cfg, train=True)
    step(net)
    monkeypatch.setattr(weight_average, "_averages", interrupted_averages)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            step(net)
    assert (dn.get_weights(net, 0)["weights"] == dn.get_weights(whole, 0)["weights"]).all()
