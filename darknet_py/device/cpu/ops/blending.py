"""The weights of a weighted shortcut. There are few of them, so NumPy does."""

import numpy as np

from darknet_py.arrays import Host
from darknet_py.device import BLEND_EPSILON, Blend


def _raised(weights: Host, kind: Blend) -> Host:
    return np.maximum(weights, 0) if kind == Blend.RELU else np.exp(weights - weights.max(0))


def blend(weights: Host, shares: Host, sources: int, width: int, kind: Blend) -> None:
    raised = _raised(weights, kind)
    shares[...] = weights if kind == Blend.NONE else raised / (raised.sum(0) + BLEND_EPSILON)


def blend_backward(
    weights: Host, shares: Host, share_deltas: Host, updates: Host, sources: int, width: int, kind: Blend
) -> None:
    if kind == Blend.NONE:
        updates += share_deltas
        return
    raised = _raised(weights, kind)
    slope = weights > 0 if kind == Blend.RELU else raised
    updates += slope * (share_deltas - (share_deltas * shares).sum(0)) / (raised.sum(0) + BLEND_EPSILON)
