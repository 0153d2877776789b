"""forward, backward and update, for a loss of the caller's own."""

import numpy as np
import pytest

import darknet_py as dn
from tests.support.checks import PLAIN_SGD, close
from tests.support.small_networks import CFGS, all_weights, loader, some_input

NET = f"[net] batch=2 width=4 height=4 channels=3 {PLAIN_SGD}"
CONV = "[conv] size=3 pad=1 activation=tanh"
ENDS = {
    "no_loss": f"{CONV} filters=4",
    "cost": f"{CONV} filters=4 [cost] scale=3",
    "softmax": "[conn] output=6 activation=linear [softmax] groups=2 temperature=2 scale=3",
    "softmax_cost": "[conn] output=6 activation=linear [softmax] [cost]",
    "softmax_noloss": "[conn] output=6 activation=linear [softmax] noloss=1",
    "softmax_spatial": f"{CONV} filters=4 [softmax] spatial=1 scale=3",
    "softmax_inside": "[conn] output=6 activation=linear [softmax] [conn] output=6 activation=linear",
    "multinomial": "[conn] output=6 activation=linear [softmax] jacobian=1 [multinomial_loss] scale=2",
    "yolo": f"{CONV} filters=14 [yolo] classes=2 num=2 anchors=1,2,3,3 scale_x_y=1.2",
    "yolo_new_coords": "[conv] filters=7 activation=logistic [yolo] classes=2 anchors=1,2 scale_x_y=2 new_coords=1",
    "gaussian_yolo": f"{CONV} filters=11 [Gaussian_yolo] classes=2 anchors=1,2 scale_x_y=1.1",
    "two_heads": f"{CONV} filters=7 [yolo] classes=2 [route] layers=1 {CONV} filters=7 stride=2 [yolo] classes=2",
    "region": f"{CONV} filters=7 [region] classes=2",
    "detection": "[conn] output=28 activation=linear [detection] classes=2 side=2 num=1",
}


@pytest.mark.parametrize("name", ENDS)
def test_gradients_follow_finite_differences(name, write, gpu):
    """Of the first layer's weights, along the gradient itself and along a random direction."""
    load = loader(write, f"{NET} {CONV} filters=4 {ENDS[name]}", gpu)
    net = load()
    rng = np.random.default_rng(0)
    x = some_input(net, rows=2)
    slopes = [rng.normal(size=y.shape) for y in dn.forward(net, x)]  # the loss is the sum of slope * output
    weights = dn.get_weights(net, 0)["weights"]
    dn.backward(net, [-slope for slope in slopes])
    dn.update(net)
    gradient = (weights - dn.get_weights(net, 0)["weights"]) * len(x)
    probe = load()

    def loss(values):
        dn.set_weights(probe, 0, weights=values)
        return sum((slope * y).sum() for slope, y in zip(slopes, dn.network_predict(probe, x), strict=True))

    for direction in (gradient, rng.normal(size=weights.shape)):
        step = 0.01 * direction / np.linalg.norm(direction)
        difference = (loss(weights + step) - loss(weights - step)) / 2
        assert abs(difference - (gradient * step).sum()) < 2e-3 * 0.01 * np.linalg.norm(gradient)


@pytest.mark.parametrize("passes", [1, 2])
def test_a_squared_error_by_hand_trains_as_cost_does(passes, write, gpu):
    body = f"{CONV} filters=4 batch_normalize=1 [avgpool] [cost]"
    load = loader(write, f"[net] batch=4 subdivisions={passes} width=4 height=4 channels=3 adam=1 {body}", gpu)
    ours, theirs = load(), load()
    truth = np.eye(4, dtype=np.float32)
    for seed in range(3):
        x = some_input(ours, seed=seed)
        dn.train_batch(theirs, x, truth)
        for rows, wanted in zip(np.split(x, passes), np.split(truth, passes), strict=True):
            dn.backward(ours, wanted - dn.forward(ours, rows)[0][:, :, 0, 0])
        dn.update(ours)
    assert (ours.seen, ours.updates) == (theirs.seen, theirs.updates)
    for name, array in dn.get_weights(theirs, 0).items():
        close(dn.get_weights(ours, 0)[name], array)


def test_deltas_of_padding_do_not_count(write, gpu):
    load = loader(write, CFGS["text"], gpu)
    results = []
    for padding_delta in (0, 5):
        net = load()
        (y,) = dn.forward(net, some_input(net), lengths=[2, 1])
        delta = np.random.default_rng(0).normal(size=y.shape)
        delta[3] *= padding_delta
        dn.backward(net, delta)
        dn.update(net)
        results.append(all_weights(net))
    assert results[0] == results[1] != all_weights(load())


@pytest.mark.parametrize(
    "end",
    [
        "[conn] output=2 [softmax] tree=a.tree",
        "[conv] filters=7 [region] classes=2 softmax=1",
        "[conn] output=7 [detection] classes=2 side=1 softmax=1",
        "[conv] filters=2 [conv] filters=2 [contrastive_loss] from=0",
        "[conn] output=2 [softmax] noloss=1 [infogain_loss]",
    ],
)
def test_losses_that_cannot_be_idle_are_refused(end, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.tree").write_text("a -1\nb -1\n")
    net = dn.load_network(write(f"{NET} {end}"), train=True)
    with pytest.raises(dn.DarknetError, match="Use train_batch"):
        dn.forward(net, some_input(net))


def test_calls_out_of_order_and_wrong_deltas_are_refused(write):
    net = loader(write, CFGS["classifier"], False)()
    x = some_input(net)
    with pytest.raises(dn.DarknetError, match="update needs a backward"):
        dn.update(net)
    (y,) = dn.forward(net, x)
    for deltas, message in [([y, y], "each of the 1 outputs"), (y[:2], "shape"), (None, "shape"), (y * np.nan, "NaN")]:
        with pytest.raises(dn.DarknetError, match=message):
            dn.backward(net, deltas)
    dn.backward(net, y)
    for between in (dn.update, lambda net: dn.network_predict(net, x), lambda net: dn.backward(net, y)):
        dn.forward(net, x)
        between(net)
        with pytest.raises(dn.DarknetError, match="no other pass in between"):
            dn.backward(net, y)
    with pytest.raises(dn.DarknetError, match="train=True"):
        dn.forward(dn.load_network(net.section.path), x)
