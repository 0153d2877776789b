import time
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from darknet_py.arrays import Host
from darknet_py.cli.common import print_json, print_table
from darknet_py.cli.roofline import measure_device, rooflines
from darknet_py.conversion.named import read_network
from darknet_py.inference.predict import run_network
from darknet_py.network import Network, output_layers, purpose
from darknet_py.network.parser import build_network, parse_network
from darknet_py.network.passes import BACKWARD, FORWARD, run, set_input, set_progress, set_truth, training_plan
from darknet_py.plan.execution import UPDATE, Observer
from darknet_py.training.step import begin_update, check_trainable

SECONDS, RUNS = 2.0, 3  # at least, after two runs to warm up
BOX = 0.5, 0.5, 0.3, 0.3, 0  # a detector's truth
PASSES = FORWARD, BACKWARD, UPDATE


def open_with_input(args: Namespace) -> tuple[Network, Host]:
    net = parse_network(read_network(args.cfg, args.size), args.train, args.gpu, args.device)
    if args.train:
        check_trainable(net)
    build_network(net, None, 0, args.size, args.batch)
    net.solver.learning_rate, (n, h, w, c) = 0.0, net.shape  # the weights stay finite
    x = net.rng.random((n, c, h, w), np.float32)
    return net, (x == x.max(1, keepdims=True)).astype(np.float32) if purpose(net) == "text model" else x


def time_layers(net: Network, x: Host) -> Host:
    """Seconds of one run, as [layer][pass]. In inference, a fused layer's time is that of the last one in it."""
    seconds, last = np.zeros((len(net.layers), 3 if net.train else 1)), time.perf_counter()

    def clock(column: int) -> Observer:
        def after(layer: int) -> None:
            nonlocal last
            net.dev.finish()
            now = time.perf_counter()
            seconds[layer, column] += now - last
            last = now

        return after

    _run(net, x, [clock(column) for column in range(3)])
    return seconds


def _run(net: Network, x: Host, after: Sequence[Observer | None]) -> None:
    if not net.train:
        run_network(net, x, len(x), output_layers(net), after=after[0])
        return
    mode = set_input(net, x, None, train=True)
    set_truth(net, np.tile(np.array(BOX), (len(x), 1, 1)) if net.heads else np.zeros(net.pass_inputs.truth.shape))
    set_progress(net, net.passes, net.seen, seed=0, first_row=0)
    begin_update(net, len(x))
    plan = training_plan(net, mode)
    for stage, observer in zip(PASSES, after, strict=True):
        run(net, plan, stage, after=observer)


def _time_launches(net: Network, x: Host) -> dict[str, float]:
    """On OpenCL, of a run that does not wait after each layer."""
    dev: Any = net.dev
    runs = []
    for _ in range(2 + RUNS):
        dev.replayed, dev.replay_seconds, start = 0, 0.0, time.perf_counter()
        _run(net, x, [None] * 3)
        dev.finish()
        runs.append((time.perf_counter() - start, dev.replay_seconds / max(dev.replayed, 1)))
    seconds, each = np.median(runs[2:], 0)
    return {"queued_ms": 1e3 * seconds, "launches": dev.replayed, "launch_us": 1e6 * each}


def bench(args: Namespace) -> None:
    """Time each layer on random input, beside the least that it could take."""
    net, x = open_with_input(args)
    net.precision = args.precision
    for _ in range(2):
        time_layers(net, x)
    runs, end = list[Host](), time.perf_counter() + SECONDS
    while len(runs) < RUNS or time.perf_counter() < end:
        runs.append(time_layers(net, x))
    ms, (peak, bandwidth) = 1000 * np.median(runs, 0), measure_device(net)
    names, columns = [*PASSES[: ms.shape[1]], "floor"], np.column_stack([ms, 1000 * rooflines(net, peak, bandwidth)])
    n, queued = len(x), _time_launches(net, x) if net.gpu else {}
    if args.json:
        times = [{f"{name}_ms": t for name, t in zip(names, row, strict=True)} for row in columns]
        layers = [{"type": l.type.name, **times[l.index]} for l in net.layers]
        totals = {"ms": ms.sum(), "floor_ms": columns[:, -1].sum(), "gflops": 2e-9 * peak, "gb_per_s": 1e-9 * bandwidth}
        print_json({"device": net.dev.describe(), "batch": n, "layers": layers, **totals, **queued})
        return
    rows = [[l.index, l.type.name, l.out_shape, *(f"{t:.3f}" for t in columns[l.index])] for l in net.layers]
    print_table([["", "layer", "output", *(f"{name} ms" for name in names)], *rows], left=(1,))
    print(f"\n{ms.sum():.2f} ms at batch {n}, {1000 * n / ms.sum():,.1f} images/s on {net.dev.describe()}")
    print(f"The floor is {columns[:, -1].sum():.2f} ms, at {2e-9 * peak:,.0f} GFLOP/s and {1e-9 * bandwidth:,.0f} GB/s")
    if queued:
        line = (
            "{queued_ms:.2f} ms with no wait between layers, in {launches} launches of {launch_us:.1f} us on the host"
        )
        print(line.format(**queued))
