from argparse import Namespace

from darknet_py.conversion import models


def convert(args: Namespace) -> None:
    """Make a cfg and weights of a Caffe or timm model, or ONNX of a cfg and weights."""
    options = {name: getattr(args, name) for name in ("size", "mean", "scale", "rgb")}
    print(*models.convert(args.source, args.start, args.out, **options), sep="\n")
