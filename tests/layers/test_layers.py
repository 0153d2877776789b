"""Each row of the table is checked against the reference, by finite differences, and across resizes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import darknet_py as dn
from darknet_py.arrays import Shape
from darknet_py.device import Window
from darknet_py.device.backend import DeviceChoice, open_device
from tests.support.checks import check_forward, check_gradients, check_resize, close, on_device, open_both
from tests.support.formulas import ACTIVATIONS
from tests.support.layer_cases import LAYERS, SHAPE, STEM

LOSSES = ["[softmax]", "[cost] type=smooth", "[cost] type=masked scale=0.5", "[connected] output=4 [softmax]"]
LOSSES += [f"[local] filters=3 size=3 activation=elu {options} [cost]" for options in ("pad=1", "stride=2")]
LOSSES += ["[softmax] spatial=1 scale=0.3", *(f"[cost] type={kind}" for kind in ("logistic", "hinge", "squared_hinge"))]


@pytest.mark.parametrize("layers", [*(f"{row} [cost]" for row in LAYERS.values()), *LOSSES], ids=[*LAYERS, *LOSSES])
def test_forward_and_backward(layers, write, gpu):
    model, net, x = open_both(write, f"{STEM} {layers}", SHAPE, gpu)
    check_forward(model, net, x)
    check_gradients(model, net, x)


@pytest.mark.parametrize("name", LAYERS)
def test_resized_equals_fresh(name, write, gpu):
    check_resize(write, f"{STEM} {LAYERS[name]} [cost]", SHAPE, gpu, [(1, 20, 16), (7, 6, 8), (2, 14, 30)])


@st.composite
def blocks(draw):
    size, stride = draw(st.integers(1, 5)), draw(st.integers(1, 2))
    filters, norm = draw(st.sampled_from([2, 6, 18, 34])), draw(st.integers(0, 1))
    act = draw(st.sampled_from(["linear", "tanh", "mish", "elu"]))
    conv = f"[convolutional] filters={filters} pad=1 activation={act} batch_normalize={norm}"
    choices = [
        f"{conv} size={size} stride={stride} groups={draw(st.integers(1, 2))} dilation={draw(st.integers(1, 2))}",
        f"[maxpool] size={size} stride={stride}",
        f"{conv} size=3 [shortcut] from=-2 activation={act}",
        f"{conv} size=1 [route] layers=-1,-2",
        f"{conv} size=3 [route] layers=-1 groups=2 group_id=1 {conv} size=3 [route] layers=-1,-3,-2",
        f"{conv} size=3 [maxpool] size=2 stride=2",
        f"{conv} size=1 {conv} size=3 [dropout] probability=0 [shortcut] from=-3 activation=leaky",
        f"{conv} size=1 {conv} size={size | 1} groups={filters} [route] layers=-1,-2,-1",
    ]
    return draw(st.sampled_from(choices))


@pytest.mark.slow
@given(st.lists(blocks(), min_size=1, max_size=4), st.integers(5, 6), st.integers(1, 4), *[st.integers(1, 15)] * 2)
def test_random_networks(write, gpu, layers, n, c, h, w):
    model, net, x = open_both(write, " ".join([STEM, *layers, "[cost]"]), (n, c, h, w), gpu)
    check_forward(model, net, x)
    check_gradients(model, net, x)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_at_extremes(name, write, gpu):
    x = np.float32([[-1e6, -200, -30, -1e-3, 0, 1e-3, 30, 200, 1e6]])
    net = dn.load_network(write(f"[net] inputs=9 [activation] activation={name}"), gpu=gpu)
    np.testing.assert_allclose(dn.network_predict(net, x)[0][..., 0, 0], ACTIVATIONS[name](x.astype(float)), 1e-5, 1e-6)


@pytest.mark.parametrize("name", ["logistic", "swish", "mish"])
def test_activations_keep_their_relative_precision_in_the_tail(name, write):
    x = np.linspace(-80, 80, 4001, dtype=np.float32)[None]
    net = dn.load_network(write(f"[net] inputs={x.size} [activation] activation={name}"))
    z = x.astype(float)
    logistic = 1 / (1 + np.exp(-z))
    formulas = {"logistic": logistic, "swish": z * logistic, "mish": z * np.tanh(np.logaddexp(0, z))}
    expected = formulas[name]
    error = abs(dn.network_predict(net, x)[0][..., 0, 0] - expected)
    assert (error <= (6e-7 + 1e-7 * abs(x)) * abs(expected)).all()


def train_through(write, gpu, layer, x, truth):
    """One pass of a layer between two others. Returns its output and its input's delta."""
    _, c, h, w = x.shape
    text = (
        f"[net] channels={c} height={h} width={w} learning_rate=0 [conv] filters={c} activation=linear {layer} [cost]"
    )
    net = dn.load_network(write(text), gpu=gpu, train=True)
    first, l = net.layers[:2]
    first.weights[0, 0] = np.eye(c)
    dn.train_batch(net, x, truth)
    arrays = np.asarray(l.output), np.asarray(first.delta)
    return [array.transpose(0, 3, 1, 2) for array in arrays]


def test_dropout_drops_its_share_and_the_same_deltas(write, gpu):
    x = np.ones((2, 5, 50, 40), np.float32)
    y, delta = train_through(write, gpu, "[dropout] probability=0.2", x, 2 * x)
    assert set(y.flat) == {0, 1.25} and abs((y == 0).mean() - 0.2) < 0.01
    close(delta, (2 - y) * y)
    assert (y == train_through(write, False, "[dropout] probability=0.2", x, 2 * x)[0]).all()


def test_crop_returns_each_delta_to_its_pixel(write, gpu):
    x = np.arange(1, 1 + 2 * 7 * 9, dtype=np.float32).reshape(1, 2, 7, 9)
    y, delta = train_through(write, gpu, "[crop] crop_width=4 crop_height=3 flip=1", x, np.zeros((1, 24)))
    assert (abs(np.diff(y, axis=3)) == 2).all() and (np.diff(y, axis=2) == 18).all()
    close(delta, np.where(np.isin(2 * x - 1, y), -2 * (2 * x - 1), 0))


@pytest.mark.parametrize("value", [-np.inf, np.nan])
def test_a_window_without_a_maximum_stays_inside_the_input(value, gpu):
    dev, shape, window = open_device(DeviceChoice(gpu)), Shape(2, 5, 4, 3), Window(3, 1, 1, 1)
    x, delta = (on_device(dev, np.full(shape, fill, np.float32)) for fill in (value, 1))
    y, indexes, x_delta = dev.allocate(shape), dev.allocate(shape, np.int32), dev.allocate(shape)
    dev.maxpool(x, y, indexes, shape, shape, window)
    dev.maxpool_backward(delta, indexes, x_delta, shape, shape, window, False)
    assert dev.download(x_delta, shape)().sum() == shape.size  # every window's delta reached some cell


@pytest.mark.parametrize("shape", [(8, 3, 100, 100), (64, 20, 1, 1)])
def test_batch_norm_far_from_zero(shape, write, gpu):
    model, net, x = open_both(write, "[batchnorm] [cost]", shape, gpu)
    x += 1000
    dn.train_batch(net, x, np.zeros_like(x))
    l = net.layers[0]
    close(np.asarray(l.output).transpose(0, 3, 1, 2), model.forward(x, train=True)[0])


def test_rolling_statistics_are_right_after_a_few_updates(write, gpu):
    net = dn.load_network(write("[net] inputs=4 learning_rate=0 [batchnorm] [cost]"), gpu=gpu, train=True)
    x = np.random.default_rng(0).normal(7, 3, (3, 2000, 4))
    for batch in x:
        dn.train_batch(net, batch, batch)
    (y,) = dn.network_predict(net, x[0])
    assert abs(y.mean()) < 0.05 and abs(y.std() - 1) < 0.05
