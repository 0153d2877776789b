"""One of our networks as a PyTorch module with the same weights."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from engines import ENDS, raw_outputs
from torch import nn
from torch.nn import functional as F

from darknet_py import Network
from darknet_py.device import Activation

SETTINGS = {
    "index", "sources", "in_shape", "out_shape", "activation", "window", "padding", "probability", "height", "width",
    "scale", "stride", "groups", "group_id", "terms", "steps",
}  # fmt: skip
ACTIVATIONS: dict[Activation, Callable[[Any], Any]] = {
    Activation.LINEAR: lambda x: x,
    Activation.RELU: F.relu_,
    Activation.LEAKY: lambda x: F.leaky_relu_(x, 0.1),
    Activation.RELU6: F.relu6,
    Activation.LOGISTIC: torch.sigmoid,
    Activation.MISH: F.mish,
    Activation.SWISH: F.silu,
    Activation.HARD_SWISH: F.hardswish,
    Activation.HARD_SIGMOID: F.hardsigmoid,
    Activation.GELU_ERF: F.gelu,
}


def _tensor(values: Any) -> Any:
    return torch.tensor(np.asarray(values))


def _batchnorm(l: Any, kind: Any = nn.BatchNorm2d) -> Any:
    norm = kind(l.out_shape.c)
    arrays = l.scales, l.biases, l.rolling_mean, l.rolling_variance
    for tensor, param in zip((norm.weight, norm.bias, norm.running_mean, norm.running_var), arrays, strict=True):
        tensor.data = _tensor(param)
    return norm


def _layernorm(l: Any) -> Any:
    norm = nn.LayerNorm(l.out_shape.c, l.epsilon)
    norm.weight.data = _tensor(l.scales)
    norm.bias.data = _tensor(l.biases)
    return norm


def _weighted(l: Any) -> Any:
    weights = _tensor(l.weights).permute(3, 2, 0, 1).contiguous()
    if l.type.name == "connected":
        module = nn.Linear(weights[0].numel(), l.filters, not l.batch_normalize)
    else:
        size, stride_y, stride_x, pad, dilation, *_ = l.window
        module = nn.Conv2d(
            l.in_shape.c, l.filters, size, (stride_y, stride_x), pad, dilation, l.groups, not l.batch_normalize
        )
    module.weight.data = weights.reshape(module.weight.shape)
    if not l.batch_normalize:
        module.bias.data = _tensor(l.biases)
        return module
    return nn.Sequential(module, _batchnorm(l, nn.BatchNorm1d if isinstance(module, nn.Linear) else nn.BatchNorm2d))


def _lstm(l: Any) -> Any:
    module, d = nn.LSTM(l.in_shape.flat.c, l.hidden), l.directions[0]
    for name, block in (("ih", d.input), ("hh", d.blocks[0])):
        for kind, values in (("weight", np.asarray(block.weights)[0, 0].T), ("bias", block.biases.values)):
            f, i, g, o = _tensor(values).chunk(4)
            getattr(module, f"{kind}_{name}_l0").data = torch.cat([i, f, g, o])
    return module


def describe(l: Any) -> Any:
    """A layer's settings, without its arrays."""
    kinds = int, float, tuple, list
    settings = {name: value for name, value in vars(l).items() if isinstance(value, kinds) and name in SETTINGS}
    return SimpleNamespace(kind=l.type.name, **settings)


class TorchModel(nn.Module):  # type: ignore[misc]
    def __init__(self, net: Network) -> None:
        super().__init__()
        self.layers, self.ends = [describe(l) for l in net.layers if l.type.name not in ENDS], raw_outputs(net)
        makers: dict[str, Callable[[Any], Any]] = {"convolutional": _weighted, "connected": _weighted, "lstm": _lstm}
        makers |= {"batchnorm": _batchnorm, "layernorm": _layernorm}
        modules = {str(l.index): makers[l.type.name](l) for l in net.layers if l.type.name in makers}
        self.weighted = nn.ModuleDict(modules)

    def layer(self, l: Any, x: Any, *more: Any) -> Any:
        match l.kind:
            case "convolutional" | "batchnorm":
                return ACTIVATIONS[l.activation](self.weighted[str(l.index)](x))
            case "connected":
                return ACTIVATIONS[l.activation](self.weighted[str(l.index)](x.flatten(1)))
            case "layernorm":
                channels_last = self.weighted[str(l.index)](x.permute(0, 2, 3, 1))
                return ACTIVATIONS[l.activation](channels_last.permute(0, 3, 1, 2))
            case "local_avgpool" if not l.padding:
                return F.avg_pool2d(x, l.window.size, l.window.stride_y)
            case "lstm":
                return self.weighted[str(l.index)](x.reshape(l.steps, len(x) // l.steps, -1))[0].flatten(0, 1)
            case "maxpool":
                size, stride, _, pad, *_ = l.window
                if stride == 1 and l.padding % 2:
                    return F.max_pool2d(F.pad(x, (pad, pad + 1) * 2, value=-1e30), size, 1)
                ceil = (l.in_shape.h + 2 * pad - size) // stride + 1 < l.out_shape.h
                ceil |= (l.in_shape.w + 2 * pad - size) // stride + 1 < l.out_shape.w
                return F.max_pool2d(x, size, stride, pad, ceil_mode=ceil)
            case "avgpool":
                return F.adaptive_avg_pool2d(x, 1)
            case "dropout":
                return F.dropout(x, l.probability) if self.training else x
            case "crop":
                top, left = (l.in_shape.h - l.height) // 2, (l.in_shape.w - l.width) // 2
                return x[:, :, top : top + l.height, left : left + l.width] * l.scale + (1 - l.scale)
            case "upsample":
                return F.interpolate(x, scale_factor=l.stride)
            case "scale_channels" | "sam":
                return x * more[0]
            case "route":
                parts = [y.chunk(l.groups, 1)[l.group_id] if l.groups > 1 else y for y in (x, *more)]
                return torch.cat(parts, 1) if more else parts[0]
            case "shortcut":
                shape, block, source, _, _ = l.terms[1]
                y, step = more[0], source.pixel // shape.c
                if shape != l.out_shape:
                    y = F.pad(y[:, : block.c, ::step, ::step], (0, 0, 0, 0, 0, l.out_shape.c - block.c))
                return ACTIVATIONS[l.activation](x + y)
        raise NotImplementedError(l.kind)

    def forward(self, x: Any) -> Any:
        outputs, last_use = {-1: x}, {i: l.index for l in self.layers for i in l.sources}
        for l in self.layers:
            outputs[l.index] = self.layer(l, *(outputs[i] for i in l.sources))
            outputs = {i: y for i, y in outputs.items() if i in self.ends or last_use.get(i, -1) > l.index}
        return tuple(outputs[i] for i in self.ends)
