"""MobileNetV2, MobileNetV3 and EfficientNet, which are all stages of inverted residual blocks."""

from typing import NamedTuple

from darknet_py.conversion.timm.builder import Builder


class Design(NamedTuple):
    """What the arrays do not tell."""

    strides: tuple[int, ...]  # of each stage's first block
    activation: str
    relu_stages: int = 0  # so many first stages have ReLU in its place
    squeeze: str = "swish"  # the two activations of squeeze-and-excitation
    gate: str = "logistic"


MOBILENET_V2 = Design((1, 2, 2, 2, 1, 2, 1), "relu6")  # and EfficientNet-Lite
EFFICIENTNET = Design((1, 2, 2, 2, 1, 2, 1), "swish")
MOBILENET_V3_LARGE = Design((1, 2, 2, 2, 1, 2, 1), "hard_swish", 3, "relu", "hard_sigmoid")
MOBILENET_V3_SMALL = Design((2, 2, 2, 1, 2, 1), "hard_swish", 2, "relu", "hard_sigmoid")


def _block(b: Builder, name: str, stride: int, activation: str, design: Design) -> None:
    """Expand the channels, filter each by itself, and project them. A first stage does not expand."""
    start = b.draft.last
    if b.has(f"{name}.conv_pwl"):
        b.conv(f"{name}.conv_pw", activation, f"{name}.bn1")
        depthwise_norm, projection, projection_norm = "bn2", "conv_pwl", "bn3"
    else:
        depthwise_norm, projection, projection_norm = "bn1", "conv_pw", "bn2"
    b.conv(f"{name}.conv_dw", activation, f"{name}.{depthwise_norm}", stride)
    if b.has(f"{name}.se.conv_reduce"):
        b.squeeze_and_excite(f"{name}.se.conv_reduce", design.squeeze, f"{name}.se.conv_expand", design.gate)
    end = b.conv(f"{name}.{projection}", "linear", f"{name}.{projection_norm}")
    if stride == 1 and b.draft.shape(end).c == b.draft.shape(start).c:
        b.shortcut(start)


def mobilenet(b: Builder, design: Design) -> None:
    b.conv("conv_stem", design.activation, "bn1", stride=2)
    for stage, number in b.blocks("blocks.{}.{}"):
        name = f"blocks.{stage}.{number}"
        activation = "relu" if stage < design.relu_stages else design.activation
        if b.has(f"{name}.conv"):  # MobileNetV3's last stage
            b.conv(f"{name}.conv", activation, f"{name}.bn1")
        else:
            _block(b, name, design.strides[stage] if number == 0 else 1, activation, design)
    if b.has("bn2"):
        b.conv("conv_head", design.activation, "bn2")
        b.add("avgpool")
    else:  # MobileNetV3 pools first
        b.add("avgpool")
        b.conv("conv_head", design.activation)
    b.linear("classifier")
