"""Small models in timm's layout, with their forward passes in NumPy."""

import math

import numpy as np

from tests.support import formulas

CONFIG = {"input_size": [3, 32, 32], "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4], "crop_pct": 0.8}


def relu(x):
    return x.clip(0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def swish(x):
    return x * sigmoid(x)


def hard_sigmoid(x):
    return (x + 3).clip(0, 6) / 6


def hard_swish(x):
    return x * hard_sigmoid(x)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


class Timm(dict):
    """Draws the arrays, under timm's names, as a forward pass asks for them."""

    def array(self, name, *shape):
        values = np.random.default_rng(len(self)).normal(size=shape) * (np.prod(shape[1:]) * 0.5) ** -0.5
        return self.setdefault(name, (np.exp(values / 9) if name.endswith("var") else values).astype("f")).astype(float)

    def conv(self, x, name, norm, filters, size, stride=1, groups=1, bias=False):
        w = self.array(f"{name}.weight", filters, x.shape[1] // groups, size, size)
        x = formulas.convolve(x, w, (stride, stride), size // 2, 1, groups)
        x = x + self.array(f"{name}.bias", filters)[:, None, None] if bias else x
        parts = ("weight", "bias", "running_mean", "running_var") if norm else ()
        arrays = [self.array(f"{norm}.{part}", filters)[:, None, None] for part in parts]
        return (x - arrays[2]) / np.sqrt(arrays[3] + 1e-5) * arrays[0] + arrays[1] if norm else x

    def linear(self, x, name, outputs):
        return x.reshape(len(x), -1) @ self.array(f"{name}.weight", outputs, x[0].size).T + self.array(
            f"{name}.bias", outputs
        )

    def resnet(self, x):
        x = self.conv(x, "conv1", "bn1", 8, 7, 2).clip(0)
        x = np.max(list(formulas.cells(x, 3, (2, 2), 1, (8, 8)).values()), 0)
        x = (
            x
            + self.conv(
                self.conv(x, "layer1.0.conv1", "layer1.0.bn1", 8, 3).clip(0), "layer1.0.conv2", "layer1.0.bn2", 8, 3
            )
        ).clip(0)
        y = self.conv(
            self.conv(x, "layer2.0.conv1", "layer2.0.bn1", 4, 1).clip(0), "layer2.0.conv2", "layer2.0.bn2", 4, 3, 2, 2
        )
        y = self.conv(y.clip(0), "layer2.0.conv3", "layer2.0.bn3", 16, 1)
        x = (y + self.conv(x, "layer2.0.downsample.0", "layer2.0.downsample.1", 16, 1, 2)).clip(0)
        return self.linear(x.mean((2, 3)), "fc", 5)

    def vgg(self, x):
        for numbers in ((0, 3), (7,)):
            for i in numbers:
                x = self.conv(x, f"features.{i}", f"features.{i + 1}", 4, 3, bias=True).clip(0)
            x = x.reshape(1, 4, -1, 2, x.shape[3] // 2, 2).max((3, 5))
        return self.linear(
            self.linear(self.linear(x, "pre_logits.fc1", 9).clip(0), "pre_logits.fc2", 9).clip(0), "head.fc", 5
        )

    def norm(self, x, name):
        scale, shift, mean, variance = (
            self.array(f"{name}.{part}", x.shape[1])[:, None, None]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + shift

    def inverted_residual(self, x, name, filters, stride, act, excite=None, expand=True):
        norms = iter(f"{name}.bn{i}" for i in (1, 2, 3))
        y = act(self.conv(x, f"{name}.conv_pw", next(norms), 2 * x.shape[1], 1)) if expand else x
        y = act(self.conv(y, f"{name}.conv_dw", next(norms), y.shape[1], 5 if expand else 3, stride, y.shape[1]))
        if excite:
            squeezed = self.conv(y.mean((2, 3), keepdims=True), f"{name}.se.conv_reduce", "", 3, 1, bias=True)
            y = y * excite[1](self.conv(excite[0](squeezed), f"{name}.se.conv_expand", "", y.shape[1], 1, bias=True))
        y = self.conv(y, f"{name}.conv_pwl" if expand else f"{name}.conv_pw", next(norms), filters, 1)
        return x + y if x.shape == y.shape else y

    def efficientnet(self, x, act=swish, excite=(swish, sigmoid)):
        x = act(self.conv(x, "conv_stem", "bn1", 8, 3, 2))
        x = self.inverted_residual(x, "blocks.0.0", 4, 1, act, excite, expand=False)
        x = self.inverted_residual(x, "blocks.1.0", 4, 2, act, excite)
        x = self.inverted_residual(x, "blocks.1.1", 4, 1, act, excite)
        return self.linear(act(self.conv(x, "conv_head", "bn2", 12, 1)).mean((2, 3)), "classifier", 5)

    def mobilenetv2(self, x):
        return self.efficientnet(x, lambda x: x.clip(0, 6), None)

    def mobilenetv3(self, x):
        """The small one."""
        x = hard_swish(self.conv(x, "conv_stem", "bn1", 8, 3, 2))
        x = self.inverted_residual(x, "blocks.0.0", 8, 2, relu, (relu, hard_sigmoid), expand=False)
        x = self.inverted_residual(x, "blocks.1.0", 6, 2, relu)
        x = self.inverted_residual(x, "blocks.2.0", 6, 2, hard_swish, (relu, hard_sigmoid))
        x = self.inverted_residual(x, "blocks.3.0", 6, 1, hard_swish, (relu, hard_sigmoid))
        x = hard_swish(self.conv(x, "blocks.4.0.conv", "blocks.4.0.bn1", 12, 1)).mean((2, 3), keepdims=True)
        return self.linear(hard_swish(self.conv(x, "conv_head", "", 16, 1, bias=True)), "classifier", 5)

    def densenet(self, x):
        x = relu(self.conv(x, "features.conv0", "features.norm0", 6, 7, 2))
        x = np.max(list(formulas.cells(x, 3, (2, 2), 1, (8, 8)).values()), 0)
        for block in 1, 2:
            for name in (f"features.denseblock{block}.denselayer{i}" for i in (1, 2)):
                y = self.conv(relu(self.norm(x, f"{name}.norm1")), f"{name}.conv1", "", 8, 1)
                y = self.conv(relu(self.norm(y, f"{name}.norm2")), f"{name}.conv2", "", 3, 3)
                x = np.concatenate([x, y], 1)
            if block == 1:
                x = self.conv(relu(self.norm(x, "features.transition1.norm")), "features.transition1.conv", "", 6, 1)
                x = x.reshape(-1, 6, 4, 2, 4, 2).mean((3, 5))
        return self.linear(relu(self.norm(x, "features.norm5")).mean((2, 3)), "classifier", 5)

    def layer_norm(self, x, name):
        scale, shift = (self.array(f"{name}.{part}", x.shape[1])[:, None, None] for part in ("weight", "bias"))
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6) * scale + shift

    def patches(self, x, name, filters, size):
        y = formulas.convolve(x, self.array(f"{name}.weight", filters, x.shape[1], size, size), (size, size), 0, 1, 1)
        return y + self.array(f"{name}.bias", filters)[:, None, None]

    def pointwise(self, x, name, outputs):
        y = np.einsum("nchw,oc->nohw", x, self.array(f"{name}.weight", outputs, x.shape[1]))
        return y + self.array(f"{name}.bias", outputs)[:, None, None]

    def convnext(self, x):
        x = self.layer_norm(self.patches(x, "stem.0", 6, 4), "stem.1")
        for stage, width in enumerate([6, 20]):
            if stage:
                x = self.patches(self.layer_norm(x, "stages.1.downsample.0"), "stages.1.downsample.1", width, 2)
            name = f"stages.{stage}.blocks.0"
            y = self.layer_norm(self.conv(x, f"{name}.conv_dw", "", width, 7, 1, width, bias=True), f"{name}.norm")
            y = self.pointwise(gelu(self.pointwise(y, f"{name}.mlp.fc1", 4 * width)), f"{name}.mlp.fc2", width)
            x = x + y * self.array(f"{name}.gamma", width)[:, None, None]
        return self.linear(self.layer_norm(x.mean((2, 3), keepdims=True), "head.norm"), "head.fc", 5)
