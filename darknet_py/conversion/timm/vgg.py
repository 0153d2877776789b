"""VGG, with or without batch norm."""

from darknet_py.conversion.timm.builder import Builder


def vgg(b: Builder) -> None:
    """Its modules are numbered. A number that belongs to no convolution, batch norm or ReLU is a pooling layer's."""
    number = 0
    while b.has(f"features.{number}"):
        if f"features.{number + 1}.running_mean" in b.arrays:
            b.conv(f"features.{number}", "relu", f"features.{number + 1}")
            number += 3
        else:
            b.conv(f"features.{number}", "relu")
            number += 2
        if not b.has(f"features.{number}"):
            b.add("maxpool", size=2, stride=2, padding=0)
            number += 1
    b.linear("pre_logits.fc1", "relu")
    b.linear("pre_logits.fc2", "relu")
    b.linear("head.fc")
