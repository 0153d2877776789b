"""Times us beside each installed peer: python benchmarks/compare.py [--train] darknet19 alexnet:128 my.cfg:3:320x256

All get the same weights, NumPy batch and threads, and their outputs must agree with ours. Each runs in a process of
its own, and they take turns so that drift hits all alike. The peers' models are made with PyTorch.

hf:timm/NAME is a network too, and --backbones stands for five of those.

--precision 16 adds a table of ours at that precision, beside the peers' int8 and OpenVINO's default precision. Its
errors are relative to the norm of our float32 outputs, before the softmax or the heads.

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
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from engines import ENGINES, GPU_ENGINES, REDUCED_ENGINES, VARIANTS, Job
from export import agree, export

import darknet_py as dn
from darknet_py.arrays import Host
from darknet_py.device.threads import get_threads

GPU_JOBS = ["alexnet:128", "vgg-16:16", "yolov4-tiny:8"]  # for inference and training
BACKBONES = [
    "mobilenetv2_100.ra_in1k", "mobilenetv3_large_100.ra_in1k", "efficientnet_b0.ra_in1k", "densenet121.ra_in1k",
    "convnext_tiny.fb_in1k",
]  # fmt: skip
BACKBONE_BATCH = 16  # in training
PAUSE = 0.25  # before a turn, while the last engine's threads stop spinning


class Result(NamedTuple):
    ms: float
    megabytes: float
    error: float


Results = dict[str, Result]  # by engine
Row = dict[str, str]  # cells by heading
MISSING = Result(math.nan, math.nan, math.nan)


def megabytes(field: str) -> float:
    status = Path("/proc/self/status")
    return int(re.findall(rf"{field}:\s*(\d+)", status.read_text())[0]) / 1024 if status.exists() else float("nan")


def serve(name: str, job: Job, pipe: Connection) -> None:
    """Sends None once ready, or why it cannot run. Then it is sent the seconds of each turn, and answers with the
    median time and the peak memory above the imports'. After the last turn it sends its outputs.
    """
    module, make = (GPU_ENGINES if job.gpu else ENGINES | REDUCED_ENGINES)[name]
    importlib.import_module(module)
    x = np.load(job.folder / "x.npy")
    before = megabytes("VmRSS")
    try:
        run = make(job, x)
        run()
        run()
    except Exception as error:
        pipe.send(str(error).strip()[:100])
        return
    pipe.send(None)
    for seconds in iter(pipe.recv, None):
        times = list[float]()
        end = time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        pipe.send((1000 * statistics.median(times), megabytes("VmHWM") - before))
    if not job.train:
        pipe.send(run(raw=True) if name.startswith("ours") else run())


def relative_error(expected: list[Host], outputs: Any) -> float:
    """The norm of the difference over that of the expected values, for all outputs together."""
    a, b = (np.concatenate([np.ravel(y) for y in ys], dtype=float) for ys in (expected, outputs))
    return float(np.linalg.norm(a - b) / np.linalg.norm(a))


def start_engines(job: Job, names: list[str]) -> dict[str, Connection]:
    """Those that can run the job. They load side by side, except on a GPU, where some time their kernels to choose."""
    context = multiprocessing.get_context("spawn")
    pipes = {}
    for name in names:
        pipes[name], theirs = context.Pipe()
        context.Process(target=serve, args=(name, job, theirs), daemon=True).start()
        theirs.close()
        if job.gpu:
            pipes[name].poll(None)
    for name in names:
        failure = pipes[name].recv()
        if failure is not None:
            print(f"{name} cannot run {job.cfg}: {failure}", file=sys.stderr)
            del pipes[name]
    return pipes


def measure(job: Job, names: list[str], rounds: int, seconds: float) -> Results:
    pipes = start_engines(job, names)
    turns: dict[str, list[tuple[float, float]]] = {name: [] for name in pipes}
    for _ in range(rounds):
        for name, pipe in pipes.items():
            time.sleep(PAUSE)
            pipe.send(seconds)
            turns[name].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(None)
    errors = dict.fromkeys(pipes, 0.0)
    if not job.train:
        outputs = {name: pipe.recv() for name, pipe in pipes.items()}
        for name, theirs in outputs.items():
            errors[name] = relative_error(outputs["ours"], theirs)
            if name not in (*REDUCED_ENGINES, "PyTorch TF32") and not agree(outputs["ours"], theirs):
                print(f"{name}'s outputs differ from ours on {job.cfg}", file=sys.stderr)
    results: Results = {}
    for name, rows in turns.items():
        result = Result(statistics.median(ms for ms, _ in rows), rows[-1][1], errors[name])
        column = VARIANTS.get(name, name)
        results[column] = min(result, results.get(column, result))
    return results


def parse_job(text: str) -> tuple[str, int, tuple[int, int] | None]:
    """The cfg, batch and size of CFG[:BATCH[:WxH]]."""
    cfg, batch, w, h = re.findall(r"^(.+?)(?::(\d+))?(?::(\d+)x(\d+))?$", text)[0]
    return cfg, int(batch or 1), (int(w), int(h)) if w else None


def installed(args: argparse.Namespace, train: bool) -> list[str]:
    engines = GPU_ENGINES if args.gpu else ENGINES
    if args.precision == 16:
        engines = engines | REDUCED_ENGINES
    names = [name for name, (module, _) in engines.items() if importlib.util.find_spec(module)]
    if args.gpu and "PyTorch" in names and not importlib.import_module("torch").cuda.is_available():
        names = [name for name in names if "PyTorch" not in name]
    return [name for name in names if not train or name == "ours" or "PyTorch" in name]


def verb(args: argparse.Namespace, *words: str) -> None:
    words += () if args.device is None else ("--device", str(args.device))
    subprocess.run(
        [sys.executable, Path(__file__).parents[1] / "run.py", *words], stdout=subprocess.DEVNULL, check=True
    )


def cell(value: float, form: str, unit: str = "") -> str:
    return "" if math.isnan(value) else format(value, form) + unit


def time_cells(results: Results, columns: list[str]) -> Row:
    times = {name: results.get(name, MISSING).ms for name in columns}
    return {f"{name}, ms": cell(ms, ".2f" if ms < 10 else ",.1f") for name, ms in times.items()}


def fastest_peer(results: Results, columns: list[str]) -> Result:
    peers = set(columns) - {"ours", "ours 16", "PyTorch TF32"}
    return min((results[name] for name in peers if name in results), default=MISSING)


class Table:
    """Markdown, with the geometric mean of each ratio below it."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.ratios: dict[str, list[float]] = {}

    def ratio(self, heading: str, value: float) -> Row:
        if not math.isnan(value):
            self.ratios.setdefault(heading, []).append(value)
        return {heading: cell(value, ".2f", "x")}

    def add(self, row: Row) -> None:
        if not self.lines:
            self.lines += ["", f"| {' | '.join(row)} |", "|---" * len(row) + "|"]
        self.lines.append(f"| {' | '.join(row.values())} |")

    def print_means(self, threads: int) -> None:
        for heading, values in self.ratios.items():
            mean = statistics.geometric_mean(values)
            print(f"\n{heading.capitalize()}: geometric mean {mean:.2f}x, with {threads} threads")


def table(args: argparse.Namespace, jobs: list[str], train: bool) -> None:
    """Float32 rows are printed as they come, and the table of reduced precision follows them."""
    names = installed(args, train)
    columns = [name for name in names if name not in (*VARIANTS, *REDUCED_ENGINES)]
    reduced_columns = [name for name in names if name in REDUCED_ENGINES and name not in VARIANTS]
    float32, reduced = Table(), Table()
    for text in jobs:
        cfg, batch, size = parse_job(text)
        with tempfile.TemporaryDirectory() as temporary:
            kind = "train" if train else "gpu" if args.gpu else "infer"
            folder = Path(args.models or temporary, kind, re.sub(r"[^\w.-]", "_", text))
            job = Job(cfg, size, train, args.threads, folder, args.gpu, args.device)
            export(job, batch, int8=args.precision == 16)
            if args.export_only:
                print(folder, flush=True)
                continue
            if args.gpu:
                options = ["--train"] if train else []
                options += ["--size", "{}x{}".format(*size)] if size else []
                verb(args, "tune", cfg, "--batch", str(batch), *options)
            results = measure(job, names, args.rounds, args.seconds)

        title = Path(cfg).name.removesuffix(".cfg") + (" at {}x{}".format(*size) if size else "")
        label = {"training" if train else "inference": title, "batch": str(batch)}
        ours = results["ours"]
        peer = fastest_peer(results, columns)
        row = label | time_cells(results, columns) | float32.ratio("ratio", peer.ms / ours.ms)
        if not args.gpu:
            row |= {"our MB": cell(ours.megabytes, ",.0f"), "theirs": cell(peer.megabytes, ",.0f")}
        printed = len(float32.lines)
        float32.add(row)
        print(*float32.lines[printed:], sep="\n", flush=True)

        if reduced_columns:
            ours = results["ours 16"]
            row = label | time_cells(results, reduced_columns)
            row |= reduced.ratio("ratio to float32", peer.ms / ours.ms)
            row |= reduced.ratio("ratio to reduced", fastest_peer(results, reduced_columns).ms / ours.ms)
            row |= {"our MB": cell(ours.megabytes, ",.0f")}
            row |= {f"{name}, error": cell(results.get(name, MISSING).error, ".1e") for name in reduced_columns}
            reduced.add(row)
    float32.print_means(args.threads)
    print(*reduced.lines, sep="\n")
    reduced.print_means(args.threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="CFG[:BATCH[:WxH]]")
    parser.add_argument("--train", action="store_true", help="a training step, beside PyTorch")
    parser.add_argument("--threads", type=int, default=get_threads())
    parser.add_argument("--gpu", action="store_true", help="on the best OpenCL device")
    parser.add_argument("--device", type=int, help="with --gpu, on this one")
    parser.add_argument("--backbones", action="store_true", help="timm's " + ", ".join(BACKBONES))
    parser.add_argument("--precision", type=int, choices=(32, 16), default=32)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each engine")
    parser.add_argument("--seconds", type=float, default=0.4, help="the least that a turn lasts")
    parser.add_argument("--models", metavar="DIR", help="keep exported models here; empty it after changing a cfg")
    parser.add_argument("--export-only", action="store_true", help="fill --models, and time nothing")
    args = parser.parse_args()
    if args.precision == 16 and (args.train or args.gpu):
        parser.error("--precision 16 is for inference on the CPU")
    if args.export_only and not args.models:
        parser.error("--export-only needs --models")
    dn.set_threads(args.threads)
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
