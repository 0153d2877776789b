"""Fine-tunes a timm model with our defaults and with PyTorch's AdamW: python benchmarks/fine_tuning.py CIFAR10

CIFAR10 is a folder with train/CLASS/ and test/CLASS/. The three data sets are its first five classes, its last five,
and the Fashion-MNIST sample. Both sides get the same images, size, batch and number of updates, and are scored with
their final weights. A time runs from reading the model to the score; compiling and imports are not in it.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import darknet_py as dn
from darknet_py.data.reader import read_dataset
from darknet_py.device.threads import get_threads
from darknet_py.files import shipped

TRAIN_IMAGES, VALID_IMAGES = 500, 1000  # in each data set
BATCH = 32
SIZES = {"cifar-first": 64, "cifar-last": 64, "fashion": 32}


class Outcome(NamedTuple):
    top1: float
    seconds: float


def write_cifar(source: Path, classes: slice, folder: Path) -> None:
    for split, name, count in ("train", "train", TRAIN_IMAGES), ("test", "val", VALID_IMAGES):
        kinds = sorted((source / split).iterdir())[classes]
        for kind in kinds:
            (folder / name / kind.name).mkdir(parents=True)
            for image in sorted(kind.iterdir())[: count // len(kinds)]:
                shutil.copy(image, folder / name / kind.name)


def write_fashion(folder: Path) -> None:
    sample = read_dataset(shipped("data"), training=True)
    for split, name, count in (sample.train, "train", TRAIN_IMAGES), (sample.valid, "val", VALID_IMAGES):
        assert split
        for label in range(sample.classes):
            (folder / name / str(label)).mkdir(parents=True)
            for i in np.flatnonzero(split.labels == label)[: count // sample.classes]:
                pixels = np.asarray(split.picture(i)).squeeze()
                Image.fromarray(pixels).save(folder / name / str(label) / f"{i}.png")


def ours(model: str, data: Path, size: int, updates: int, seed: int) -> Outcome:
    start = time.perf_counter()
    out = data.with_name(f"{data.name}-run-{seed}-{updates}")
    result = dn.train(f"hf:timm/{model}", data=data, out=out, size=(size, size), max_batches=updates, seed=seed)
    return Outcome(result.metrics["top1"], time.perf_counter() - start)


def pytorch(model: str, data: Path, size: int, updates: int, seed: int) -> Outcome:
    """AdamW at its default rate and decay, with a warm-up and a cosine schedule, random crops and mirroring."""
    import timm
    import torch
    from torch.utils.data import DataLoader, RandomSampler
    from torchvision import datasets, transforms

    start = time.perf_counter()
    torch.manual_seed(seed)
    net = timm.create_model(model, pretrained=True, num_classes=len(list((data / "train").iterdir())))
    net = net.to(memory_format=torch.channels_last)
    settings = timm.data.resolve_data_config({"input_size": (3, size, size)}, model=net)
    varied = [
        transforms.RandomResizedCrop(size, (0.6, 1), interpolation=transforms.InterpolationMode.BICUBIC),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(settings["mean"], settings["std"]),
    ]
    train = datasets.ImageFolder(data / "train", transforms.Compose(varied))
    valid = datasets.ImageFolder(data / "val", timm.data.create_transform(**settings))

    def share(update: int) -> Any:
        return min((update + 1) / max(updates // 20, 1), (1 + np.cos(np.pi * update / updates)) / 2)

    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share)
    for x, labels in DataLoader(train, BATCH, sampler=RandomSampler(train, num_samples=updates * BATCH)):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(x), labels).backward()
        optimizer.step()
        schedule.step()
    net.eval()
    with torch.no_grad():
        right = sum(int((net(x).argmax(1) == labels).sum()) for x, labels in DataLoader(valid, BATCH))
    return Outcome(right / len(valid), time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path, metavar="CIFAR10")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--sets", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--sides", nargs="+", choices=("ours", "pytorch"), default=["ours", "pytorch"])
    parser.add_argument("--updates", type=int, default=100)
    parser.add_argument("--threads", type=int, default=get_threads())
    args = parser.parse_args()
    dn.set_threads(args.threads)
    if "pytorch" in args.sides:
        import torch

        torch.set_num_threads(args.threads)
    print("| data | by | top-1 by seed | mean | seconds |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        write_cifar(args.cifar, slice(0, 5), Path(folder, "cifar-first"))
        write_cifar(args.cifar, slice(5, 10), Path(folder, "cifar-last"))
        write_fashion(Path(folder, "fashion"))
        for name in args.sets:
            data = Path(folder, name)
            for side in args.sides:
                if side == "ours":
                    ours(args.model, data, SIZES[name], 1, 0)  # downloads, converts and compiles
                tune = ours if side == "ours" else pytorch
                outcomes = [tune(args.model, data, SIZES[name], args.updates, seed) for seed in args.seeds]
                scores = ", ".join(f"{outcome.top1:.1%}" for outcome in outcomes)
                mean = statistics.mean(outcome.top1 for outcome in outcomes)
                seconds = statistics.median(outcome.seconds for outcome in outcomes)
                print(f"| {name} | {side} | {scores} | {mean:.1%} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
