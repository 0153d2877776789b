"""The layers that timm's families share, made from a model's named arrays."""

import re

from darknet_py.arrays import Host
from darknet_py.conversion.draft import Draft, Options

BATCHNORM_ARRAYS = "bias", "weight", "running_mean", "running_var"  # in Darknet's order


class Builder:
    """Adds layers to a draft, and takes each array out as it is used. Each method returns its last layer's number."""

    def __init__(self, draft: Draft, arrays: dict[str, Host]) -> None:
        self.draft = draft
        self.arrays = arrays

    def has(self, module: str) -> bool:
        return f"{module}.weight" in self.arrays

    def blocks(self, pattern: str) -> list[tuple[int, int]]:
        """The stage and number of each block, in order. `pattern` is how a block's name starts, with {} for those."""
        start = re.compile(r"(\d{1,4})".join(map(re.escape, f"{pattern}.".split("{}"))))
        matches = filter(None, map(start.match, self.arrays))
        return sorted({(int(match[1]), int(match[2])) for match in matches})

    def add(self, section: str, **options: object) -> int:
        return self.draft.add(section, self.draft.last, options)

    def conv(
        self, name: str, activation: str, norm: str = "", stride: int = 1, after: int | None = None, pad: bool = True
    ) -> int:
        """With the batch norm `norm`, if any. It reads the last layer, or `after`. A Linear counts as 1x1."""
        after = self.draft.last if after is None else after
        weights = self.arrays.pop(f"{name}.weight")
        biases = self.arrays.pop(f"{name}.bias", None)
        filters, group_channels, size, _ = (*weights.shape, 1, 1) if weights.ndim == 2 else weights.shape
        groups = self.draft.shape(after).c // group_channels
        options: Options = {
            "batch_normalize": 1 if norm else None,
            "filters": filters,
            "size": size,
            "stride": stride,
            "pad": 1 if pad else None,
            "groups": groups if groups != 1 else None,
            "activation": activation,
        }
        if not norm:
            return self.draft.add("convolutional", after, options, biases, weights, note=name)
        shifts, scales, means, variances = self._batchnorm_arrays(norm)
        if biases is not None:  # a bias before batch norm only moves the mean
            means = means - biases
        return self.draft.add("convolutional", after, options, shifts, scales, means, variances, weights, note=name)

    def _batchnorm_arrays(self, name: str) -> list[Host]:
        return [self.arrays.pop(f"{name}.{part}") for part in BATCHNORM_ARRAYS]

    def batchnorm(self, name: str, activation: str) -> int:
        arrays = self._batchnorm_arrays(name)
        return self.draft.add("batchnorm", self.draft.last, {"activation": activation}, *arrays, note=name)

    def layernorm(self, name: str, epsilon: float) -> int:
        arrays = self.arrays.pop(f"{name}.bias"), self.arrays.pop(f"{name}.weight")
        return self.draft.add("layernorm", self.draft.last, {"eps": epsilon}, *arrays, note=name)

    def linear(self, name: str, activation: str = "linear") -> int:
        weights = self.arrays.pop(f"{name}.weight")
        biases = self.arrays.pop(f"{name}.bias")
        options: Options = {"output": len(weights), "activation": activation}
        return self.draft.add("connected", self.draft.last, options, biases, weights, note=name)

    def squeeze_and_excite(self, reduce: str, activation: str, expand: str, gate: str) -> int:
        """Scale each channel by what two 1x1 convolutions make of the channels' means."""
        features = self.draft.last
        self.add("avgpool")
        self.conv(reduce, activation)
        self.conv(expand, gate)
        return self.draft.add("scale_channels", self.draft.last, {"from": features})

    def shortcut(self, source: int, activation: str = "linear") -> int:
        return self.draft.add("shortcut", self.draft.last, {"from": source, "activation": activation})
