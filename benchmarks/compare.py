"""Times us beside each installed peer: python benchmarks/compare.py [--train] darknet19 alexnet:128 my.cfg:3:320x256

All get the same weights, NumPy batch and threads, and their outputs must agree with ours. Each runs in a process of
its own, and they take turns so that drift hits all alike. The peers' models are made with PyTorch.

hf:timm/NAME is a network too, and --backbones stands for five of those.

With --gpu we run on OpenCL after tuning, beside PyTorch on CUDA and tinygrad on OpenCL. Without a network, --gpu
also checks the driver, and times some standard networks and a matrix product.
"""

import argparse
import importlib
import importlib.util
import math
import multiprocessing
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from engines import ENGINES, GPU_ENGINES, Job, raw_outputs

import darknet_py as dn
from darknet_py.arrays import Host
from darknet_py.device.threads import get_threads
from darknet_py.network import purpose

ROUNDS, SECONDS = 5, 0.4  # turns for each engine, and the least that one lasts
GPU_JOBS = ["alexnet:128", "vgg-16:16", "yolov4-tiny:8"]  # for inference and training
BACKBONES = [
    "mobilenetv2_100.ra_in1k", "mobilenetv3_large_100.ra_in1k", "efficientnet_b0.ra_in1k", "densenet121.ra_in1k",
    "convnext_tiny.fb_in1k",
]  # fmt: skip
BACKBONE_BATCH = 16  # in training
PAUSE = 0.25  # before a turn, while the last engine's threads stop spinning


def megabytes(field: str) -> float:
    status = Path("/proc/self/status")
    return int(re.findall(rf"{field}:\s*(\d+)", status.read_text())[0]) / 1024 if status.exists() else float("nan")


def serve(name: str, job: Job, pipe: Connection) -> None:
    """Sends the outputs; then for each request the median time of a turn, and the peak memory above the imports'."""
    module, make = (GPU_ENGINES if job.gpu else ENGINES)[name]
    importlib.import_module(module)
    x, before = np.load(job.folder / "x.npy"), megabytes("VmRSS")
    try:
        run = make(job, x)
        run()
        pipe.send(run())
    except Exception as error:
        pipe.send(RuntimeError(str(error).strip()[:100]))
        return
    while pipe.recv():
        times, end = list[float](), time.perf_counter() + SECONDS
        while (start := time.perf_counter()) < end:
            run()
            times.append(time.perf_counter() - start)
        pipe.send((1000 * statistics.median(times), megabytes("VmHWM") - before))


def agree(ours: list[Host], theirs: Any) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return all(abs(a - np.reshape(b, a.shape)).max() <= 1e-4 * abs(a).max() for a, b in pairs)


def export(job: Job, batch: int, names: list[str]) -> list[Host]:
    """Write the job's files, and return our outputs on the CPU."""
    net, rng = dn.load_network(job.cfg, size=job.size), np.random.default_rng(0)
    x = rng.random((batch * net.time_steps, net.shape.c, net.shape.h, net.shape.w), np.float32)
    x = (x == x.max(1, keepdims=True)).astype(np.float32) if purpose(net) == "text model" else x  # one-hot
    for l in net.layers:  # so that the values of a deep residual network stay near 1, as they do once trained
        if l.type.name == "shortcut" and net.layers[l.index - 1].params:
            net.layers[l.index - 1].params[-1].values *= 0.3
    ours = dn.network_predict(net, x, raw_outputs(net))
    dn.save_weights(net, job.folder / "net.weights")
    np.save(job.folder / "x.npy", x)
    if job.train:
        boxes = np.dstack([rng.uniform(0.1, 0.6, (len(x), 8, 4)), np.zeros((len(x), 8))])
        classes = ours[0][0].size
        np.save(
            job.folder / "truth.npy",
            boxes if net.heads else np.eye(classes, dtype="f")[rng.integers(classes, size=len(x))],
        )
        if net.solver.method.name == "ADAM":
            (job.folder / "adam").touch()
    if "PyTorch" in names:
        export_torch(job, net, x, ours)
    return ours


def export_torch(job: Job, net: dn.Network, x: Host, ours: list[Host]) -> None:
    import torch
    from ncnn_model import write_ncnn
    from torch_model import TorchModel

    model = TorchModel(net).eval()
    with torch.no_grad():
        assert agree(ours, [y.numpy() for y in model(torch.from_numpy(x))]), "PyTorch's outputs differ"
    torch.save(model, job.folder / "model.pt")
    if job.train or job.gpu:
        return
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["x"], "output_names": [f"y{i}" for i in range(len(ours))]}
        torch.onnx.export(model, torch.from_numpy(x), job.folder / "model.onnx", dynamo=False, **names)
    try:
        write_ncnn(net, raw_outputs(net), job.folder)
    except NotImplementedError as error:
        print(f"No ncnn model is made of {error}", file=sys.stderr)


def measure(job: Job, batch: int, names: list[str]) -> dict[str, tuple[float, float]]:
    """Each engine's milliseconds and megabytes."""
    expected, context, pipes = export(job, batch, names), multiprocessing.get_context("spawn"), {}
    for name in names:
        pipe, theirs = context.Pipe()
        context.Process(target=serve, args=(name, job, theirs), daemon=True).start()
        theirs.close()
        outputs = pipe.recv()
        if isinstance(outputs, Exception):
            print(f"{name} cannot run {job.cfg}: {outputs}", file=sys.stderr)
            continue
        if not (job.train or name in ("ours", "PyTorch TF32") or agree(expected, outputs)):
            print(f"{name}'s outputs differ from ours on {job.cfg}", file=sys.stderr)
        pipes[name] = pipe
    turns: dict[str, list[tuple[float, float]]] = {name: [] for name in pipes}
    for _ in range(ROUNDS):
        for name, pipe in pipes.items():
            time.sleep(PAUSE)
            pipe.send(True)
            turns[name].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(False)
    results = {name: (statistics.median(ms for ms, _ in rows), rows[-1][1]) for name, rows in turns.items()}
    if "PyTorch" in results:
        results["PyTorch"] = min(results["PyTorch"], results.pop("PyTorch channels-last"))
    return results


def installed(args: argparse.Namespace, train: bool) -> list[str]:
    engines = GPU_ENGINES if args.gpu else ENGINES
    names = [name for name, (module, _) in engines.items() if importlib.util.find_spec(module)]
    if args.gpu and "PyTorch" in names and not importlib.import_module("torch").cuda.is_available():
        names = [name for name in names if "PyTorch" not in name]
    return [name for name in names if not train or name == "ours" or "PyTorch" in name]


def verb(args: argparse.Namespace, *words: str) -> None:
    words += () if args.device is None else ("--device", str(args.device))
    subprocess.run(
        [sys.executable, Path(__file__).parents[1] / "run.py", *words], stdout=subprocess.DEVNULL, check=True
    )


def table(args: argparse.Namespace, jobs: list[str], train: bool) -> None:
    names, ratios = installed(args, train), []
    columns = [name for name in names if "channels" not in name]
    heading = [*(f"{name}, ms" for name in columns), "ratio", *["our MB", "theirs"] * (not args.gpu)]
    print(f"\n| {'training' if train else 'inference'} | batch |", *(f"{name} |" for name in heading))
    print("|---" * (len(heading) + 2) + "|")
    for text in jobs:
        cfg, batch, w, h = re.findall(r"^(.+?)(?::(\d+))?(?::(\d+)x(\d+))?$", text)[0]
        if args.gpu:
            verb(args, "tune", cfg, "--batch", batch or "1", *["--train"] * train, *["--size", f"{w}x{h}"] * bool(w))
        with tempfile.TemporaryDirectory() as folder:
            job = Job(cfg, (int(w), int(h)) if w else None, train, args.threads, Path(folder), args.gpu, args.device)
            results = measure(job, int(batch or 1), names)
        peers = [result for name, result in results.items() if name not in ("ours", "PyTorch TF32")]
        (ms, memory), (best, theirs) = results["ours"], min(peers, default=(math.nan, math.nan))
        ratios += [best / ms] * bool(peers)
        cells = [f"{results[name][0]:,.{1 + (results[name][0] < 10)}f}" if name in results else "" for name in columns]
        cells += [f"{best / ms:.2f}x" * bool(peers), *[f"{memory:,.0f}", f"{theirs:,.0f}"] * (not args.gpu)]
        print(f"| {Path(cfg).stem + f' at {w}x{h}' * bool(w)} | {batch or 1} |", *(f"{c} |" for c in cells), flush=True)
    if ratios:
        print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, with {args.threads} threads")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="CFG[:BATCH[:WxH]]")
    parser.add_argument("--train", action="store_true", help="a training step, beside PyTorch")
    parser.add_argument("--threads", type=int, default=get_threads())
    parser.add_argument("--gpu", action="store_true", help="on the best OpenCL device")
    parser.add_argument("--device", type=int, help="with --gpu, on this one")
    parser.add_argument("--backbones", action="store_true", help="timm's " + ", ".join(BACKBONES))
    args = parser.parse_args()
    if args.backbones:
        args.jobs += [f"hf:timm/{name}:{BACKBONE_BATCH if args.train else 1}" for name in BACKBONES]
    if args.jobs:
        return table(args, args.jobs, args.train)
    if not args.gpu:
        parser.error("name a network")
    from sgemm import compare_sgemm

    from darknet_py.device.opencl import open_gpu

    verb(args, "selftest")
    print((rt := open_gpu(args.device)).describe())
    standard = GPU_JOBS if rt.limits.kind == "GPU" else []  # on a CPU these would take too long
    table(args, ["darknet19", *standard], False)
    table(args, standard or ["lenet:64"], True)
    compare_sgemm(rt)


if __name__ == "__main__":
    main()
