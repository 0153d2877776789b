"""One of our networks as a compiled function of tinygrad, on its first OpenCL device."""

from pathlib import Path
from typing import Any

from engines import Run, raw_outputs
from tinygrad import Tensor, TinyJit

import darknet_py as dn
from darknet_py.arrays import Host
from darknet_py.device import BATCHNORM_EPSILON

ACTIVATIONS = {"LINEAR": lambda x: x, "RELU": Tensor.relu, "LEAKY": lambda x: x.leaky_relu(0.1)}


def _folded(l: Any) -> list[Any]:
    """Weights and biases, with batch norm in them."""
    weights, biases = l.weights, l.biases.values
    if l.batch_normalize:
        gain = l.scales.values / (l.rolling_variance.values + BATCHNORM_EPSILON) ** 0.5
        weights, biases = weights * gain, biases - gain * l.rolling_mean.values
    return [Tensor(array.copy(), device="CL").realize() for array in (weights.transpose(3, 2, 0, 1), biases)]


def _layer(l: Any, arrays: list[Any], x: Any, *more: Any) -> Any:
    match l.type.name:
        case "convolutional":
            y = x.conv2d(*arrays, groups=l.groups, stride=l.window[1:3], padding=l.window.pad)
            return ACTIVATIONS[l.activation.name](y)
        case "connected":
            return ACTIVATIONS[l.activation.name](x.flatten(1).linear(arrays[0].flatten(1).T, arrays[1]))
        case "maxpool":
            return x.max_pool2d(l.window.size, l.window[1:3], padding=(l.window.pad, l.padding - l.window.pad) * 2)
        case "avgpool":
            return x.mean((2, 3), keepdim=True)
        case "dropout":
            return x
        case "crop":
            top, left = (l.in_shape.h - l.height) // 2, (l.in_shape.w - l.width) // 2
            return x[:, :, top : top + l.height, left : left + l.width] * l.scale + (1 - l.scale)
        case "upsample":
            return x.repeat_interleave(l.stride, 2).repeat_interleave(l.stride, 3)
        case "route":
            return Tensor.cat(*(y.chunk(l.groups, 1)[l.group_id] for y in (x, *more)), dim=1)
    raise NotImplementedError(l.type.name)


def compile_model(cfg: str, weights: Path, size: tuple[int, int] | None, batch: Host) -> Run:
    net = dn.load_network(cfg, weights, size=size)
    arrays, ends = {l.index: _folded(l) for l in net.layers if l.multiplies}, raw_outputs(net)

    def forward(x: Any) -> list[Any]:
        outputs = {-1: x}
        for l in (l for l in net.layers[: max(ends) + 1] if l not in net.heads):
            outputs[l.index] = _layer(l, arrays.get(l.index, []), *(outputs[i] for i in l.sources))
        return [outputs[i].realize() for i in ends]

    compiled = TinyJit(forward)
    return lambda: [y.numpy() for y in compiled(Tensor(batch, device="CL"))]
