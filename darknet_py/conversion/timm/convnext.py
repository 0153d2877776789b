"""ConvNeXt: a wide depthwise convolution, layer norm and two 1x1 convolutions in each block."""

import numpy as np

from darknet_py.conversion.timm.builder import Builder

EPSILON = 1e-6  # of its layer norms


def _fold_layer_scale(b: Builder, name: str) -> None:
    """A block ends with a factor for each channel, which goes into the filters before it."""
    factors = b.arrays.pop(f"{name}.gamma").astype(np.float32)
    for key in f"{name}.mlp.fc2.weight", f"{name}.mlp.fc2.bias":
        b.arrays[key] = (b.arrays[key].T * factors).T


def _block(b: Builder, name: str) -> None:
    start = b.draft.last
    _fold_layer_scale(b, name)
    b.conv(f"{name}.conv_dw", "linear")
    b.layernorm(f"{name}.norm", EPSILON)
    b.conv(f"{name}.mlp.fc1", "gelu_erf")
    b.conv(f"{name}.mlp.fc2", "linear")
    b.shortcut(start)


def convnext(b: Builder) -> None:
    b.conv("stem.0", "linear", stride=4, pad=False)
    b.layernorm("stem.1", EPSILON)
    for stage, number in b.blocks("stages.{}.blocks.{}"):
        if stage > 0 and number == 0:
            b.layernorm(f"stages.{stage}.downsample.0", EPSILON)
            b.conv(f"stages.{stage}.downsample.1", "linear", stride=2, pad=False)
        _block(b, f"stages.{stage}.blocks.{number}")
    b.add("avgpool")
    b.layernorm("head.norm", EPSILON)
    b.linear("head.fc")
