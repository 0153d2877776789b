from argparse import Namespace

from darknet_py.conversion import hub, models


def convert(args: Namespace) -> None:
    """Make a cfg and weights of a Caffe or timm model, or ONNX of a cfg and weights."""
    options = {name: getattr(args, name) for name in ("size", "mean", "scale", "rgb")}
    print(*models.convert(args.source, args.start, args.out, **options), sep="\n")


def fetch_named_models(args: Namespace) -> None:
    """`hf:NAME` stands for a cfg or for weights, converted once into the cache."""
    for key, which in (("cfg", 0), ("template", 0), ("weights", 1), ("start", 1)):
        if str(name := getattr(args, key, "")).startswith(hub.PREFIX):
            files = models.convert(name)
            setattr(args, key, str(files[which]))
            if key == "cfg" and getattr(args, "start", "") is None and not args.resume:
                args.start = str(files[1])
