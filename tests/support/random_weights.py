"""Weights for any cfg, in which every array matters."""

import numpy as np

import darknet_py as dn


def write_random_weights(cfg, path=None, gain=1.0):
    """`gain` scales the filters, so that a deep network's activations neither die out nor overflow."""
    net, rng = dn.load_network(cfg), np.random.default_rng(0)
    for l in net.layers:
        for p in l.params:
            shape = p.values.shape
            if p.random:
                p.values[...] = rng.normal(0, gain / np.sqrt(np.prod(shape[:-1])), shape)
            elif np.all(p.initial == 1):  # scales and variances
                p.values[...] = rng.uniform(0.7, 1.3, shape)
            else:
                p.values[...] = rng.normal(0, 0.3, shape)
    path = path or cfg.with_suffix(".weights")
    dn.save_weights(net, path)
    return path
