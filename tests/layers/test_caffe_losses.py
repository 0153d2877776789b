"""Caffe's losses against float64 and finite differences."""

import numpy as np
import onnxruntime
import pytest

import darknet_py as dn
from tests.support.checks import check_forward, check_gradients, close, open_both
from tests.support.layer_cases import SHAPE, STEM

PIXELS = "[softmax] spatial=1 noloss=1 [infogain_loss]"
TWINS = "[avgpool] [connected] output=3 activation=linear [route] layers=1 [connected] output=3 activation=tanh"
LOSSES = [
    "[avgpool] [softmax] jacobian=1 [multinomial_loss] scale=2",
    "[avgpool] [softmax] noloss=1 [infogain_loss] matrix=1",
    f"{PIXELS} matrix=1 ignore_label=2 scale=0.5",
    *(f"{PIXELS} ignore_label=0 normalization={kind}" for kind in ("valid", "full", "batch_size", "none")),
    "[sigmoid_loss] ignore_label=-1 normalization=valid scale=3",
    "[sigmoid_loss] ignore_label=-1",
    "[sigmoid_loss] normalization=full",
    f"{TWINS} [contrastive_loss] from=2 margin=3 scale=2",
    f"{TWINS} [contrastive_loss] from=2 margin=9 legacy=1",
    f"{TWINS} [contrastive_loss] from=2 margin=0.01",
]


@pytest.mark.parametrize("layers", LOSSES)
def test_loss_and_gradients(layers, write, gpu):
    model, net, x = open_both(write, f"{STEM} {layers}", SHAPE, gpu)
    check_forward(model, net, x)
    n, c, h, w = model.forward(x)[-1].shape
    if "contrastive" in layers:
        truth = np.array([[1.0], [0], [0], [1]])
    elif "sigmoid" in layers:
        truth = np.random.default_rng(0).choice([-1, 0, 0.3, 1], (n, c))
    else:
        labels = np.random.default_rng(0).integers(c + (h > 1), size=(n, h, w))  # class c is a truth of zeros
        truth = np.eye(c + 1)[labels][..., :c].transpose(0, 3, 1, 2).reshape(n, -1)
    expected = model.loss(x, truth) / model.sections[-1]("scale", 1.0)
    assert check_gradients(model, net, x, truth) == pytest.approx(expected, 1e-4)


def test_a_batch_with_nothing_to_count_changes_nothing(write, gpu):
    model, net, x = open_both(write, f"{STEM} {PIXELS}", SHAPE, gpu)
    assert dn.train_batch(net, x, np.zeros((4, 6 * 10 * 12))) == 0
    check_forward(model, net, x)


@pytest.mark.parametrize("layers", [LOSSES[0], LOSSES[2], LOSSES[-4], LOSSES[-1]])
def test_onnx(layers, write, tmp_path):
    model, net, x = open_both(write, f"{STEM} {layers}", SHAPE, False)
    (path,) = dn.convert(net.section.path, net.section.path.with_suffix(".weights"), tmp_path / "n.onnx")
    close(onnxruntime.InferenceSession(path).run(None, {"input": x})[0], model.forward(x)[-1])


def test_a_callers_own_loss_takes_the_place_of_the_multinomial_one(write, gpu):
    model, net, x = open_both(write, f"{STEM} {LOSSES[0]}", SHAPE, gpu)
    (y,) = dn.forward(net, x)
    weights = np.random.default_rng(0).normal(size=y.shape)
    dn.backward(net, [-weights])
    dn.update(net)
    dn.save_weights(net, path := net.section.path.with_name("after.weights"))
    old = model.arrays["0.weights"]
    gradient = len(x) * (old - model.read(path)["0.weights"])
    losses = []
    for step in (1e-6, -1e-6):
        model.arrays["0.weights"] = old + step * gradient
        losses.append((weights * model.forward(x, train=True)[-1]).sum())
    assert (losses[0] - losses[1]) / 2e-6 == pytest.approx((gradient**2).sum(), 2e-3)
