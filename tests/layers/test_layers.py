"""Each row of the table is checked against the reference, by finite differences, and across resizes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import darknet_py as dn
from tests.support.checks import check_forward, check_gradients, check_resize, close, open_both
from tests.support.reference import ACTIVATIONS

STEM = "[convolutional] filters=6 size=3 pad=1 activation=tanh"  # something upstream that learns
CONV = "[convolutional] activation=leaky"
LAYERS = {
    "conv": f"{CONV} filters=21 size=3 pad=1",
    "conv_bn": f"{CONV} filters=5 size=3 batch_normalize=1",
    "conv_point": f"{CONV} filters=17 size=1",
    "conv_point_strided": f"{CONV} filters=4 size=1 stride=2",
    "conv_even": f"{CONV} filters=4 size=2 stride_x=2 padding=3",
    "conv_groups": f"{CONV} filters=9 size=3 groups=3 stride=2 pad=1",
    "conv_depthwise": f"{CONV} filters=6 groups=6 size=5 pad=1 stride=2",
    "conv_dilated": f"{CONV} filters=4 size=3 dilation=2 pad=1",
    "conv_shared": f"{CONV} filters=6 size=3 batch_normalize=1 {CONV} filters=6 size=3 batch_normalize=1 share_index=1",
    "connected": "[avgpool] [connected] output=7 activation=swish",
    "connected_bn": "[avgpool] [connected] output=7 batch_normalize=1 activation=tanh",
    "maxpool": "[maxpool] size=2 stride=2",
    "maxpool_overlapping": "[maxpool] size=3 stride=1",
    "maxpool_sparse": "[maxpool] size=2 stride_x=3 stride_y=1 padding=0",
    "avgpool": "[avgpool]",
    "dropout": "[dropout] probability=0",
    "lrn": "[lrn] size=4 alpha=0.1 kappa=2",
    "batchnorm": "[batchnorm]",
    "route": f"{CONV} filters=3 [route] layers=-1,0,0",
    "route_groups": f"{CONV} filters=4 [route] layers=0,1 groups=2 group_id=1",
    "route_dead_branch": f"{CONV} filters=4 [route] layers=0",
    "shortcut": f"{CONV} filters=6 [shortcut] from=0 activation=mish alpha=0.5 beta=2",
    "shortcut_several": f"{CONV} filters=9 {CONV} filters=7 [shortcut] from=0,1,-1 activation=relu",
    "shortcut_larger": f"{CONV} filters=8 stride=2 [shortcut] from=0",
    "shortcut_smaller": f"{CONV} filters=8 stride=2 [route] layers=0 [shortcut] from=1",
    "shortcut_weighted": f"{CONV} filters=6 [shortcut] from=0 weights_type=per_feature",
    "shortcut_relu": f"{CONV} filters=8 [shortcut] from=0 weights_type=per_channel weights_normalization=relu",
    "shortcut_softmax": f"{CONV} filters=6 [shortcut] from=0 weights_type=per_feature weights_normalization=softmax",
    "upsample": "[upsample] stride=3 scale=0.5",
    "downsample": "[upsample] stride=-4",
    "upsample_branch": "[upsample] [upsample] stride=-2 [shortcut] from=0",
    "reorg": f"{CONV} filters=8 [reorg] stride=2",
    "reorg_extra": "[reorg] extra=2",
    "reorg3d": "[reorg3d] stride=2",
    "sam": f"{CONV} filters=6 [sam] from=0 activation=tanh",
    "sam_square": "[sam] from=-1",
    "scale_channels": f"[avgpool] {CONV} filters=6 [scale_channels] from=0 activation=leaky",
    "scale_pixels": f"{CONV} filters=1 [scale_channels] from=0 scale_wh=1",
    "local_avgpool": "[local_avgpool] size=3 stride=2",
    "local_avgpool_branch": "[local_avgpool] size=4 stride=1 [route] layers=0,1",
    "conv_wide": f"{CONV} filters=5 size_x=7 size_y=1 padding_x=3",
    "conv_tall": f"{CONV} filters=9 groups=3 size_x=1 size_y=4 padding_y=2 padding_x=1 stride=2",
    "conv_oblong_depthwise": f"{CONV} filters=6 groups=6 size_x=2 size_y=3 dilation=2 padding_y=1 batch_normalize=1",
    "deconv": "[deconvolutional] filters=5 size=4 stride=2 padding=1 activation=tanh batch_normalize=1",
    "deconv_depthwise": "[deconvolutional] filters=6 groups=6 size=3 stride=2 pad=1 activation=leaky",
    "deconv_branch": "[deconvolutional] filters=4 groups=2 size_x=3 size_y=1 padding_x=2 dilation=2 [route] layers=0,1",
    "maxpool_ceil": "[maxpool] size=3 stride=2 padding=0 ceil=1",
    "local_avgpool_ceil": "[local_avgpool] size=3 stride=2 padding=2 ceil=1 count_padding=1",
    "lrn_across": "[lrn] region=across size=3 alpha=2 kappa=0.5",
    "lrn_within": "[lrn] region=within size=3 alpha=2 [route] layers=0,1",
    "scale": "[batchnorm] normalize=0 activation=tanh",
    "prelu": "[activation] activation=prelu",
    "prelu_shared": "[activation] activation=prelu shared=1 [route] layers=0,1",
    "leaky_slope": "[activation] activation=leaky slope=0.3",
    "cube": "[activation] activation=power power=3 scale=2 shift=-0.5",
    "root": "[activation] activation=power power=-0.5 shift=1.5 [route] layers=0,1",
    "exp": "[activation] activation=exp scale=0.5 shift=1",
    "log": "[activation] activation=log scale=-1 shift=2 factor=3",
    "abs": "[activation] activation=abs",
    "softplus": "[activation] activation=softplus scale=12",
    "step": "[activation] activation=step shift=-0.2 [route] layers=0,1",
    "mvn": "[mvn]",
    "mvn_across": "[mvn] across_channels=1 [mvn] normalize_variance=0",
    "slice": f"{CONV} filters=9 [route] layers=1 first_channel=2 channels=5 {CONV} filters=3 [route] layers=2,3,1",
    "crop_like": f"{CONV} filters=2 size=3 [route] layers=0 [crop] like=1 top=2 left=1 noadjust=1",
    "reshape": "[reorg] shape=3,-1,0 [avgpool]",
    "softmax_inner": "[avgpool] [softmax] jacobian=1 groups=2 temperature=2",
    "softmax_spatial": "[softmax] spatial=1 jacobian=1",
    **{
        name: f"{CONV} filters=6 [shortcut] from=0 alpha=5 beta=5 [activation] activation={name}"
        for name in ACTIVATIONS
    },
}
LOSSES = ["[softmax]", "[cost] type=smooth", "[cost] type=masked scale=0.5", "[connected] output=4 [softmax]"]
LOSSES += [f"[local] filters=3 size=3 activation=elu {options} [cost]" for options in ("pad=1", "stride=2")]
LOSSES += ["[softmax] spatial=1 scale=0.3", *(f"[cost] type={kind}" for kind in ("logistic", "hinge", "squared_hinge"))]
SHAPE = (4, 3, 10, 12)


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


def train_through(write, gpu, layer, x, truth):
    """One pass of a layer between two others. Returns its output and its input's delta."""
    _, c, h, w = x.shape
    text = (
        f"[net] channels={c} height={h} width={w} learning_rate=0 [conv] filters={c} activation=linear {layer} [cost]"
    )
    net = dn.load_network(write(text), gpu=gpu, train=True)
    first, l = net.layers[:2]
    first.weights[0, 0] = np.eye(c)
    net.dev.push(first.weights, first.weights_gpu)
    dn.train_batch(net, x, truth)
    arrays = net.dev.pull(l.output, l.output_gpu), net.dev.pull(first.delta, first.delta_gpu)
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
def test_a_window_without_a_maximum_stays_inside_the_input(value, write, gpu):
    from darknet_py.layer import Delta, PassContext, State

    net = dn.load_network(
        write("[net] batch=2 channels=3 height=5 width=4 [maxpool] size=3 [cost]"), gpu=gpu, train=True
    )
    dev, l = net.dev, net.layers[0]
    x, x_delta = dev.constant(np.full(net.shape, value, np.float32)), dev.mirror(net.shape)
    state = State(dev, True, [dev.pick(*x)], [Delta(dev.pick(*x_delta), False)], PassContext(net.rng))
    l.type.forward(l, state)
    dev.fill(dev.pick(l.delta, l.delta_gpu), l.delta.size, 1.0)
    l.type.backward(l, state)
    assert dev.pull(*x_delta).sum() == l.delta.size  # every window's delta reached some cell


@pytest.mark.parametrize("shape", [(8, 3, 100, 100), (64, 20, 1, 1)])
def test_batch_norm_far_from_zero(shape, write, gpu):
    model, net, x = open_both(write, "[batchnorm] [cost]", shape, gpu)
    x += 1000
    dn.train_batch(net, x, np.zeros_like(x))
    l = net.layers[0]
    close(net.dev.pull(l.output, l.output_gpu).transpose(0, 3, 1, 2), model.forward(x, train=True)[0])


def test_rolling_statistics_are_right_after_a_few_updates(write, gpu):
    net = dn.load_network(write("[net] inputs=4 learning_rate=0 [batchnorm] [cost]"), gpu=gpu, train=True)
    x = np.random.default_rng(0).normal(7, 3, (3, 2000, 4))
    for batch in x:
        dn.train_batch(net, batch, batch)
    (y,) = dn.network_predict(net, x[0])
    assert abs(y.mean()) < 0.05 and abs(y.std() - 1) < 0.05
