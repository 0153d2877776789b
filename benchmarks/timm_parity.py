"""Checks converted models against timm itself: python benchmarks/timm_parity.py LABELS [NAME...]

LABELS lists ImageNet photographs as `path class`. Each side prepares the images in its own way for the scores. The
logits are compared on timm's input, for the first few images.
"""

import argparse
from pathlib import Path

import numpy as np
import timm
import torch
from compare import BACKBONES
from PIL import Image

import darknet_py as dn
from darknet_py.arrays import Host
from darknet_py.device.threads import get_threads

BATCH = 4


def count_right(best: Host, labels: Host) -> str:
    """`best` is [image][5] classes."""
    hits = best == labels[:, None]
    return f"{hits[:, 0].sum()}, {hits.sum()}"


def compare(name: str, paths: list[Path], labels: Host, opencl: bool) -> None:
    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
    x = torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])
    with torch.inference_mode():
        logits = torch.cat([model(part) for part in x.split(BATCH)]).numpy()
    nets = [dn.load_network(f"hf:timm/{name}", gpu=gpu) for gpu in ([False, True] if opencl else [False])]
    errors = []
    for net in nets:
        (ours,) = dn.network_predict(net, x[:BATCH].numpy(), layers=[len(net.layers) - 2])
        errors.append(f"{abs(ours.reshape(logits[:BATCH].shape) - logits[:BATCH]).max():.1e}")
    best = np.array([[prediction.class_id for prediction in dn.classify(nets[0], path)] for path in paths])
    scores = count_right(best, labels), count_right(np.argsort(-logits)[:, :5], labels)
    print(f"| {name} | {', '.join(errors)} | {scores[0]} | {scores[1]} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, metavar="LABELS")
    parser.add_argument("names", nargs="*", metavar="NAME", default=BACKBONES)
    parser.add_argument("--opencl", action="store_true", help="also compare the logits of the best OpenCL device")
    parser.add_argument("--threads", type=int, default=get_threads())
    args = parser.parse_args()
    dn.set_threads(args.threads)
    torch.set_num_threads(args.threads)
    entries = [line.rsplit(maxsplit=1) for line in args.labels.read_text().splitlines()]
    paths = [args.labels.parent / path for path, _ in entries]
    labels = np.array([int(label) for _, label in entries])
    print("| model | largest error of a logit | our top-1, top-5 | timm's |\n|---|---|---|---|")
    for name in args.names:
        compare(name, paths, labels, args.opencl)


if __name__ == "__main__":
    main()
