"""One of our networks as a PyTorch module with the same weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from darknet_py import Network
from darknet_py.device import Activation

ACTIVATIONS: dict[Activation, Callable[[Any], Any]] = {
    Activation.LINEAR: lambda x: x,
    Activation.RELU: F.relu_,
    Activation.LEAKY: lambda x: F.leaky_relu_(x, 0.1),
    Activation.LOGISTIC: torch.sigmoid,
    Activation.MISH: F.mish,
    Activation.SWISH: F.silu,
}


def _weighted(l: Any) -> Any:
    weights = torch.from_numpy(l.weights.transpose(3, 2, 0, 1).copy())
    if l.type.names[0] == "connected":
        module = nn.Linear(weights[0].numel(), l.filters, not l.batch_normalize)
    else:
        size, stride_y, stride_x, pad, dilation = l.window
        module = nn.Conv2d(
            l.in_shape.c, l.filters, size, (stride_y, stride_x), pad, dilation, l.groups, not l.batch_normalize
        )
    module.weight.data = weights.reshape(module.weight.shape)
    if not l.batch_normalize:
        module.bias.data = torch.tensor(l.biases.values)
        return module
    norm = (nn.BatchNorm1d if isinstance(module, nn.Linear) else nn.BatchNorm2d)(l.filters)
    arrays = l.scales, l.biases, l.rolling_mean, l.rolling_variance
    for tensor, param in zip((norm.weight, norm.bias, norm.running_mean, norm.running_var), arrays, strict=True):
        tensor.data = torch.tensor(param.values)
    return nn.Sequential(module, norm)


class TorchModel(nn.Module):  # type: ignore[misc]
    """Stops before the softmax, which PyTorch's loss includes."""

    def __init__(self, net: Network) -> None:
        super().__init__()
        self.layers: list[Any] = [l for l in net.layers if l.type.names[0] not in ("softmax", "cost")]
        self.weighted = nn.ModuleDict({str(l.index): _weighted(l) for l in self.layers if l.multiplies})

    def layer(self, l: Any, x: Any, *more: Any) -> Any:
        match l.type.names[0]:
            case "convolutional":
                return ACTIVATIONS[l.activation](self.weighted[str(l.index)](x))
            case "connected":
                return ACTIVATIONS[l.activation](self.weighted[str(l.index)](x.flatten(1)))
            case "maxpool":
                pooled = F.max_pool2d(x, l.window.size, l.window[1:3], l.window.pad, ceil_mode=l.padding % 2 == 1)
                return pooled[:, :, : l.out_shape.h, : l.out_shape.w]
            case "avgpool":
                return x.mean((2, 3), keepdim=True)
            case "dropout":
                return F.dropout(x, l.probability, self.training)
            case "crop":
                top, left = (x.shape[2] - l.height) // 2, (x.shape[3] - l.width) // 2
                return x[:, :, top : top + l.height, left : left + l.width] * l.scale + (1 - l.scale)
            case "route":
                parts = [y.chunk(l.groups, 1)[l.group_id] for y in (x, *more)]
                return torch.cat(parts, 1) if more else parts[0]
            case "shortcut":
                return ACTIVATIONS[l.activation](x + more[0])
        raise NotImplementedError(l.type.names[0])

    def forward(self, x: Any) -> Any:
        outputs = {-1: x}
        for l in self.layers:
            outputs[l.index] = x = self.layer(l, *(outputs[i] for i in l.sources))
        return x.flatten(1)
