"""Checks converted models against timm itself: python benchmarks/timm_parity.py LABELS [NAME...]

LABELS lists ImageNet photographs as `path class`. Each side prepares the images in its own way for the scores. The
logits are compared on timm's input, for the first few images.

With --precision 16, that precision is checked against our own float32 instead. The errors are relative to the norm of
the logits, for the first few images: as they are, times 255, as zeros, and with a few values of 10,000.
"""

import argparse
from pathlib import Path

import numpy as np
from compare import BACKBONES, relative_error
from engines import raw_outputs
from PIL import Image

import darknet_py as dn
from darknet_py.arrays import Host
from darknet_py.device.threads import get_threads
from darknet_py.inference.batches import input_for
from darknet_py.inference.classifier import classifier_fit

BATCH = 4
OUTLIERS = 5  # in each image


def count_right(best: Host, labels: Host) -> str:
    """`best` is [image][5] classes."""
    hits = best == labels[:, None]
    return f"{hits[:, 0].sum()}, {hits.sum()}"


def best_classes(net: dn.Network, paths: list[Path]) -> Host:
    return np.array([[prediction.class_id for prediction in dn.classify(net, path)] for path in paths])


def hard_inputs(x: Host) -> list[Host]:
    rng = np.random.default_rng(0)
    spiked = x.copy()
    for image in spiked:
        image.flat[rng.integers(image.size, size=OUTLIERS)] = 1e4
    return [x, 255 * x, np.zeros_like(x), spiked]


def compare_precisions(name: str, paths: list[Path], labels: Host) -> None:
    exact, reduced = (dn.load_network(f"hf:timm/{name}", gpu=False, precision=bits) for bits in (32, 16))
    errors = []
    for x in hard_inputs(input_for(exact, paths[:BATCH], classifier_fit(exact))):
        expected, logits = (dn.network_predict(net, x, raw_outputs(net)) for net in (exact, reduced))
        errors.append(f"{relative_error(expected, logits):.1e}")
    scores = [count_right(best_classes(net, paths), labels) for net in (exact, reduced)]
    print(f"| {name} | {' | '.join(scores + errors)} |", flush=True)


def compare(name: str, paths: list[Path], labels: Host, opencl: bool) -> None:
    import timm
    import torch

    torch.set_num_threads(get_threads())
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
    scores = count_right(best_classes(nets[0], paths), labels), count_right(np.argsort(-logits)[:, :5], labels)
    print(f"| {name} | {', '.join(errors)} | {scores[0]} | {scores[1]} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, metavar="LABELS")
    parser.add_argument("names", nargs="*", metavar="NAME", default=BACKBONES)
    parser.add_argument("--opencl", action="store_true", help="also compare the logits of the best OpenCL device")
    parser.add_argument("--threads", type=int, default=get_threads())
    parser.add_argument("--precision", type=int, choices=(32, 16), default=32)
    args = parser.parse_args()
    dn.set_threads(args.threads)
    entries = [line.rsplit(maxsplit=1) for line in args.labels.read_text().splitlines()]
    paths = [args.labels.parent / path for path, _ in entries]
    labels = np.array([int(label) for _, label in entries])
    if args.precision == 16:
        print("| model | top-1, top-5 at 32 | at 16 | error | times 255 | zeros | outliers |\n" + "|---" * 7 + "|")
        for name in args.names:
            compare_precisions(name, paths, labels)
        return
    print("| model | largest error of a logit | our top-1, top-5 | timm's |\n|---|---|---|---|")
    for name in args.names:
        compare(name, paths, labels, args.opencl)


if __name__ == "__main__":
    main()
