"""Times us beside each installed peer: python benchmarks/compare.py [--train] darknet19 alexnet:128 my.cfg:3:320x256

All get the same weights, NumPy batch and threads, and their outputs must agree with ours. Each runs in a process of
its own, and they take turns so that drift hits all alike. The peers' models are made with PyTorch.
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from engines import ENGINES, Job

import darknet_py as dn
from darknet_py.arrays import Host
from darknet_py.network import purpose
from darknet_py.threads import get_threads

ROUNDS, SECONDS = 5, 0.4  # turns for each engine, and the least that one lasts
PAUSE = 0.25  # before a turn, while the last engine's threads stop spinning


def megabytes(field: str) -> float:
    status = Path("/proc/self/status")
    return int(re.findall(rf"{field}:\s*(\d+)", status.read_text())[0]) / 1024 if status.exists() else float("nan")


def serve(name: str, job: Job, pipe: Connection) -> None:
    """Sends the outputs; then for each request the median time of a turn, and the peak memory above the imports'."""
    module, make = ENGINES[name]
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


def export(job: Job, batch: int) -> list[Host]:
    """Write the job's files, and return our outputs."""
    import torch
    from ncnn_model import write_ncnn
    from torch_model import TorchModel, raw_outputs

    net, rng = dn.load_network(job.cfg, size=job.size), np.random.default_rng(0)
    x = rng.random((batch * net.time_steps, net.shape.c, net.shape.h, net.shape.w), np.float32)
    x = (x == x.max(1, keepdims=True)).astype(np.float32) if purpose(net) == "text model" else x  # one-hot
    for l in net.layers:  # so that the values of a deep residual network stay near 1, as they do once trained
        if l.type.names[0] == "shortcut" and net.layers[l.index - 1].params:
            net.layers[l.index - 1].params[-1].values *= 0.3
    ours, model = dn.network_predict(net, x, raw_outputs(net)), TorchModel(net).eval()
    with torch.no_grad():
        assert agree(ours, [y.numpy() for y in model(torch.from_numpy(x))]), "PyTorch's outputs differ"
    dn.save_weights(net, job.folder / "net.weights")
    torch.save(model, job.folder / "model.pt")
    np.save(job.folder / "x.npy", x)
    if job.train:
        boxes = np.dstack([rng.uniform(0.1, 0.6, (len(x), 8, 4)), np.zeros((len(x), 8))])
        classes = ours[0][0].size
        np.save(
            job.folder / "truth.npy",
            boxes if net.heads else np.eye(classes, dtype="f")[rng.integers(classes, size=len(x))],
        )
        if net.solver.adam:
            (job.folder / "adam").touch()
        return ours
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["x"], "output_names": [f"y{i}" for i in range(len(ours))]}
        torch.onnx.export(model, torch.from_numpy(x), job.folder / "model.onnx", dynamo=False, **names)
    try:
        write_ncnn(net, raw_outputs(net), job.folder)
    except NotImplementedError as error:
        print(f"No ncnn model is made of {error}", file=sys.stderr)
    return ours


def measure(job: Job, batch: int, names: list[str]) -> dict[str, tuple[float, float]]:
    """Each engine's milliseconds and megabytes."""
    expected, context, pipes = export(job, batch), multiprocessing.get_context("spawn"), {}
    for name in names:
        pipe, theirs = context.Pipe()
        context.Process(target=serve, args=(name, job, theirs), daemon=True).start()
        theirs.close()
        outputs = pipe.recv()
        if isinstance(outputs, Exception):
            print(f"{name} cannot run {job.cfg}: {outputs}", file=sys.stderr)
            continue
        if not (job.train or name == "ours" or agree(expected, outputs)):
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
    results["PyTorch"] = min(results["PyTorch"], results.pop("PyTorch channels-last"))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", metavar="CFG[:BATCH[:WxH]]")
    parser.add_argument("--train", action="store_true", help="a training step, beside PyTorch")
    parser.add_argument("--threads", type=int, default=get_threads())
    args, ratios = parser.parse_args(), []
    names = [name for name, (module, _) in ENGINES.items() if importlib.util.find_spec(module)][
        : 3 if args.train else None
    ]
    columns = [name for name in names if "channels" not in name]
    print("| network | batch |", *(f"{name}, ms |" for name in columns), "ratio | our MB | theirs |")
    print("|---" * (len(columns) + 5) + "|")
    for text in args.jobs:
        cfg, batch, w, h = re.findall(r"^(.+?)(?::(\d+))?(?::(\d+)x(\d+))?$", text)[0]
        with tempfile.TemporaryDirectory() as folder:
            job = Job(cfg, (int(w), int(h)) if w else None, args.train, args.threads, Path(folder))
            results = measure(job, int(batch or 1), names)
        best = min(result for name, result in results.items() if name != "ours")
        ratios.append(best[0] / results["ours"][0])
        times = (
            f"{results[name][0]:,.{1 + (results[name][0] < 10)}f} |" if name in results else "|" for name in columns
        )
        label, memory = Path(cfg).stem + f" at {w}x{h}" * bool(w), f"{results['ours'][1]:,.0f} | {best[1]:,.0f} |"
        print(f"| {label} | {batch or 1} |", *times, f"{ratios[-1]:.2f}x | {memory}", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, with {args.threads} threads")


if __name__ == "__main__":
    main()
