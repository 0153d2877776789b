"""DenseNet: each layer's output is joined to all the earlier ones of its block."""

from darknet_py.conversion.timm.builder import Builder


def _transition(b: Builder, name: str) -> None:
    """timm pools last. A mean and a 1x1 convolution commute, and this order has a quarter of the products."""
    b.batchnorm(f"{name}.norm", "relu")
    b.add("local_avgpool", size=2, stride=2, padding=0)
    b.conv(f"{name}.conv", "linear")


def densenet(b: Builder) -> None:
    b.conv("features.conv0", "relu", "features.norm0", stride=2)
    b.add("maxpool", size=3, stride=2, padding=2)
    for block, number in b.blocks("features.denseblock{}.denselayer{}"):
        if block > 1 and number == 1:
            _transition(b, f"features.transition{block - 1}")
        name = f"features.denseblock{block}.denselayer{number}"
        earlier = b.draft.last
        b.batchnorm(f"{name}.norm1", "relu")
        b.conv(f"{name}.conv1", "relu", f"{name}.norm2")
        new = b.conv(f"{name}.conv2", "linear")
        b.add("route", layers=[earlier, new])
    b.batchnorm("features.norm5", "relu")
    b.add("avgpool")
    b.linear("classifier")
