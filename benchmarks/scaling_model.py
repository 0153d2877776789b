"""A model of a pass on more cores than this machine has: python benchmarks/scaling_model.py [--train] resnet18:16

The pass is planned for N threads, and then each launch is timed on one. A launch of P tasks is taken to last
ceil(P / N) / P of that time, plus a barrier. Python's time stays serial. The efficiency is the time of the plan for
one thread, over N times the modelled time. Unequal tasks, memory bandwidth and traffic between caches are left out.
"""

import argparse
import math
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from compare import parse_job
from engines import RATE
from export import random_batch, random_truth

import darknet_py as dn
from darknet_py.device.cpu.runtime import launch, thread_pool

BARRIER = 2e-6  # seconds for all threads to meet. This is assumed
LEAST_PASSES = 2
SECONDS = 0.5  # of passes for each plan


class Timed(NamedTuple):
    kernel: str
    layer: int | None
    tasks: int
    seconds: float  # on one thread

    def modelled(self, threads: int) -> float:
        if self.tasks <= 1:
            return self.seconds
        return self.seconds * math.ceil(self.tasks / threads) / self.tasks + BARRIER


class Stopwatch:
    """Stands in for a linked program, and runs its launches one at a time."""

    def __init__(self) -> None:
        thread_pool.run_jobs(b"", 0)
        self.call_cost = min(timeit.repeat(lambda: thread_pool.run_jobs(b"", 0), number=1, repeat=200))
        self.reset()

    def reset(self) -> None:
        self.launches: list[launch.Launch] = []
        self.seconds: list[float] = []
        self.inside = 0.0  # all the time spent here, less the one call that a program really costs

    def __call__(self, jobs: bytes, scratch: int, referents: Any) -> None:
        entered = time.perf_counter()
        _, launches = referents
        offset = 0
        for each in launches:
            _, layout = each.kernel.native
            job = jobs[offset : offset + layout.size]
            offset += layout.size
            start = time.perf_counter()
            thread_pool.run_jobs(job, scratch)
            self.seconds.append(max(time.perf_counter() - start - self.call_cost, 0))
        self.launches += launches
        self.inside += time.perf_counter() - entered - self.call_cost


def make_pass(net: dn.Network, batch: int, train: bool) -> Callable[[], object]:
    rng = np.random.default_rng(0)
    x = random_batch(net, batch, rng)
    if not train:
        return lambda: dn.network_predict(net, x)
    net.solver.subdivisions = 1
    net.solver.learning_rate = RATE
    truth = random_truth(net, len(x), rng)
    return lambda: dn.train_batch(net, x, truth)


def profile(net: dn.Network, run: Callable[[], object], watch: Stopwatch, threads: int) -> tuple[float, list[Timed]]:
    """Python's seconds and the launches, each at its fastest, of a pass that is planned for so many threads."""
    dn.set_threads(threads)
    run()
    python_seconds = []
    launch_seconds: list[list[float]] = []
    end = time.perf_counter() + SECONDS
    while len(launch_seconds) < LEAST_PASSES or time.perf_counter() < end:
        watch.reset()
        start = time.perf_counter()
        run()
        python_seconds.append(time.perf_counter() - start - watch.inside)
        launch_seconds.append(watch.seconds)
    layers = {}
    for plan in net.executor.plans.values():
        for op, recording in plan.recordings.items():
            layers.update({id(each): op.layer for each in recording.launches})
    launches = []
    for each, seconds in zip(watch.launches, np.min(launch_seconds, axis=0), strict=True):
        function = each.kernel.function
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        launches.append(Timed(name, layers.get(id(each)), each.parts, float(seconds)))
    return min(python_seconds), launches


def print_losses(launches: list[Timed], threads: int, total: float, top: int) -> None:
    """Launches of one kernel with as many tasks share a row. A loss is the time beyond an even split."""
    groups = defaultdict(list)
    for each in launches:
        groups[each.kernel, each.tasks].append(each)
    losses = {key: sum(t.modelled(threads) - t.seconds / threads for t in group) for key, group in groups.items()}
    print("\n| kernel | tasks | launches | share of the modelled time lost | layers |\n|---|---|---|---|---|")
    for kernel, tasks in sorted(losses, key=lambda key: -losses[key])[:top]:
        group = groups[kernel, tasks]
        layers = " ".join(map(str, sorted({t.layer for t in group if t.layer is not None})[:8]))
        print(f"| {kernel} | {tasks} | {len(group)} | {losses[kernel, tasks] / total:.1%} | {layers} |")


def print_extra_work(alone: list[Timed], launches: list[Timed], threads: int, total: float, top: int) -> None:
    """Smaller tasks repeat some work, or take a slower method."""
    extra = defaultdict[int | None, float](float)
    for each in launches:
        extra[each.layer] += each.seconds
    for each in alone:
        extra[each.layer] -= each.seconds
    worst = sorted(extra, key=lambda layer: -extra[layer])[:top]
    shares = [f"{layer}: {extra[layer] / threads / total:.1%}" for layer in worst]
    print("\nThe share lost to extra work, by layer:", ", ".join(shares))


def report(text: str, args: argparse.Namespace, watch: Stopwatch) -> None:
    cfg, batch, size = parse_job(text)
    net = dn.load_network(cfg, gpu=False, train=args.train, size=size, precision=args.precision)
    run = make_pass(net, batch, args.train)
    python_alone, launches_alone = profile(net, run, watch, 1)
    work_alone = sum(t.seconds for t in launches_alone)
    python, launches = profile(net, run, watch, args.threads)
    total = python + sum(t.modelled(args.threads) for t in launches)
    efficiency = (python_alone + work_alone) / (args.threads * total)
    work = sum(t.seconds for t in launches) / work_alone
    print(f"\n{text}, {'training' if args.train else 'inference'}: modelled efficiency {efficiency:.0%}")
    print(f"Python is {python / total:.1%} of the modelled {1000 * total:.2f} ms.", end=" ")
    print(f"The {len(launches)} launches do {work:.2f} times the work of the plan for one thread.")
    print_losses(launches, args.threads, total, args.top)
    print_extra_work(launches_alone, launches, args.threads, total, args.top)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", metavar="CFG[:BATCH[:WxH]]")
    parser.add_argument("--train", action="store_true", help="a training step")
    parser.add_argument("--threads", type=int, default=16)
    parser.add_argument("--precision", type=int, choices=(32, 16), default=32)
    parser.add_argument("--top", type=int, default=6, help="how many of the largest losses to list")
    args = parser.parse_args()
    print(f"These figures are a model of {args.threads} threads, not a measurement.")
    with mock.patch.object(thread_pool, "get_threads", lambda: 1):  # plans still see the number that is set
        watch = Stopwatch()
        with mock.patch.object(launch, "_run", watch):
            for text in args.jobs:
                report(text, args, watch)


if __name__ == "__main__":
    main()
