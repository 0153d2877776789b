"""Tiny networks of each purpose, with inputs and truths for them, and all that a user can observe of one."""

from unittest import mock

import numpy as np

import darknet_py as dn
from darknet_py.layer import Layer, LayerType, add_param, resize_like_input
from darknet_py.layers import LAYER_TYPES
from tests.support.random_weights import write_random_weights

IMAGES = "[net] batch=4 width=8 height=8 channels=3 learning_rate=0.01"
CONV = "[conv] filters=6 size=3 pad=1"
BODY = f"{CONV} batch_normalize=1 activation=leaky {CONV} activation=leaky [shortcut] from=0 [maxpool] size=2 stride=2"
CLASSES = "[dropout] probability=.2 [avgpool] [connected] output=3 activation=linear [softmax]"
HEAD = "[conv] filters=7 activation=linear [yolo] classes=2 anchors=4,4"
TEXT = "[net] batch=2 inputs=128 time_steps=2 learning_rate=0.01"
CFGS = {
    "classifier": f"{IMAGES} {BODY} {CLASSES}",
    "subdivided": f"{IMAGES} subdivisions=2 adam=1 {BODY} {CLASSES}",
    "cropping": f"{IMAGES} {BODY} [crop] crop_width=3 crop_height=3 flip=1 {CONV} batch_normalize=1 {CLASSES}",
    "numpy": f"{IMAGES} {BODY} [gain] {CONV} batch_normalize=1 {CLASSES}",
    "detector": f"{IMAGES} {BODY} {HEAD}",
    "video": f"{IMAGES} time_steps=2 {CONV} [crnn] output=4 hidden=3 pad=1 activation=tanh {HEAD}",
    "text": f"{TEXT} [lstm] output=5 [connected] output=128 activation=linear [softmax]",
}
PICTURE = np.random.default_rng(0).integers(0, 256, (9, 11, 3), np.uint8)


def make_gain_layer(section, setup):
    l = Layer(GAIN, section, setup)
    l.gain = add_param(l, setup, (setup.input.c,), 1.0, name="gain")
    resize_like_input(l, setup)
    return l


def forward_gain_layer(l, s):
    l.output[...] = l.gain * s.input


def backward_gain_layer(l, s):
    l.gain.updates += (l.delta * s.input).sum(axis=(0, 1, 2))
    s.delta.array[...] = l.gain * l.delta


GAIN = LayerType(("gain",), make_gain_layer, resize_like_input, forward_gain_layer, backward_gain_layer)


def loader(write, text, gpu):
    """A function that loads the same network, for training, each time that it is called."""
    knowing_gain = mock.patch.dict(LAYER_TYPES, gain=GAIN)
    cfg = write(text)
    weights = knowing_gain(write_random_weights)(cfg)
    return knowing_gain(lambda: dn.load_network(cfg, weights, gpu, train=True))


def some_input(net, rows=4, seed=0):
    return np.random.default_rng(seed).random((rows, net.shape.c, net.shape.h, net.shape.w), np.float32)


def some_truth(net, rows=4):
    return [[[0.5, 0.4, 0.3, 0.6, 1]]] * rows if net.heads else np.arange(rows) % 3


def train_once(net, rows=4, seed=0):
    return dn.train_batch(net, some_input(net, rows, seed), some_truth(net, rows))


def all_weights(net):
    return b"".join(array.tobytes() for l in net.layers for array in dn.get_weights(net, l.index).values())


def behaviour(net):
    """The first prediction shows the recurrent state, and the update shows the gradients, the optimiser's moments and
    the random numbers. It changes the network."""
    observed = {"size": (net.shape[1:], net.time_steps), "counts": (net.seen, net.updates), "names": list(net.names)}
    observed["weights"] = all_weights(net)
    observed["prediction"] = dn.network_predict(net, some_input(net))[0].tobytes()
    observed["loss"] = train_once(net, seed=1)
    observed["trained"] = all_weights(net)
    return observed
