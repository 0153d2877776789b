"""ResNet, with its wide, grouped, deep-stem and squeeze-and-excitation variants."""

from darknet_py.conversion.timm.builder import Builder


def _skip(b: Builder, name: str, stride: int) -> int:
    """The branch that a block is added to: its input, or a projection of that."""
    if b.has(f"{name}.downsample.2"):  # the `d` variants pool in place of a stride
        if stride > 1:
            b.add("local_avgpool", size=2, stride=stride, padding=0, ceil=1)
        return b.conv(f"{name}.downsample.1", "linear", f"{name}.downsample.2")
    if b.has(f"{name}.downsample.0"):
        return b.conv(f"{name}.downsample.0", "linear", f"{name}.downsample.1", stride)
    return b.draft.last


def _block(b: Builder, name: str, stride: int) -> None:
    start = b.draft.last
    skip = _skip(b, name, stride)
    if b.has(f"{name}.conv3"):  # a bottleneck
        b.conv(f"{name}.conv1", "relu", f"{name}.bn1", after=start)
        b.conv(f"{name}.conv2", "relu", f"{name}.bn2", stride)
        b.conv(f"{name}.conv3", "linear", f"{name}.bn3")
    else:
        b.conv(f"{name}.conv1", "relu", f"{name}.bn1", stride, after=start)
        b.conv(f"{name}.conv2", "linear", f"{name}.bn2")
    if b.has(f"{name}.se.fc1"):
        b.squeeze_and_excite(f"{name}.se.fc1", "relu", f"{name}.se.fc2", "logistic")
    b.shortcut(skip, "relu")


def resnet(b: Builder) -> None:
    if b.has("conv1"):
        b.conv("conv1", "relu", "bn1", stride=2)
    else:  # a deep stem
        b.conv("conv1.0", "relu", "conv1.1", stride=2)
        b.conv("conv1.3", "relu", "conv1.4")
        b.conv("conv1.6", "relu", "bn1")
    b.add("maxpool", size=3, stride=2, padding=2)
    for stage, number in b.blocks("layer{}.{}"):
        _block(b, f"layer{stage}.{number}", 2 if stage > 1 and number == 0 else 1)
    b.add("avgpool")
    b.linear("fc")
