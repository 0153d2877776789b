"""Small models in timm's layout, with their forward passes in NumPy."""

import numpy as np

from tests.support import reference

CONFIG = {"input_size": [3, 32, 32], "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4], "crop_pct": 0.8}


class Timm(dict):
    """Draws the arrays, under timm's names, as a forward pass asks for them."""

    def array(self, name, *shape):
        values = np.random.default_rng(len(self)).normal(size=shape) * (np.prod(shape[1:]) * 0.5) ** -0.5
        return self.setdefault(name, (np.exp(values / 9) if name.endswith("var") else values).astype("f")).astype(float)

    def conv(self, x, name, norm, filters, size, stride=1, groups=1, bias=False):
        w = self.array(f"{name}.weight", filters, x.shape[1] // groups, size, size)
        x = reference.convolve(x, w, (stride, stride), size // 2, 1, groups)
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
        x = np.max(list(reference.cells(x, 3, (2, 2), 1, (8, 8)).values()), 0)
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
