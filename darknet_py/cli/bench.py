import time
from argparse import Namespace

import numpy as np

from darknet_py.arrays import Host
from darknet_py.cfg import read_cfg
from darknet_py.cli.common import print_json, print_table
from darknet_py.inference.predict import run_network
from darknet_py.layer import Layer
from darknet_py.network import Network, heads, output_layers
from darknet_py.parser import build_network, outline_network
from darknet_py.passes import Observer, backward_network, begin_pass, forward_network, set_input, update_network
from darknet_py.training.step import check_trainable

SECONDS, RUNS = 2.0, 3  # at least, after two runs to warm up
BOX = 0.5, 0.5, 0.3, 0.3, 0  # a detector's truth
PASSES = "forward", "backward", "update"


def _time_layers(net: Network, x: Host) -> Host:
    """Seconds of one run, as [layer][pass]. In inference, a fused layer's time is that of the last one in it."""
    seconds, last = np.zeros((len(net.layers), 3 if net.train else 1)), time.perf_counter()

    def clock(column: int) -> Observer:
        def after(l: Layer) -> None:
            nonlocal last
            net.dev.finish()
            seconds[l.index, column], last = time.perf_counter() - last, time.perf_counter()

        return after

    if not net.train:
        run_network(net, x, len(x), output_layers(net), after=clock(0))
        return seconds
    set_input(net, x)
    current = begin_pass(net, np.tile(np.array(BOX, np.float32), (len(x), 1, 1)) if heads(net) else net.truth)
    forward_network(net, current, clock(0))
    backward_network(net, current, clock(1))
    update_network(net, net.shape.n, clock(2))
    return seconds


def bench(args: Namespace) -> None:
    """Time each layer, on random input."""
    net = outline_network(read_cfg(args.cfg), args.train)
    if args.train:
        check_trainable(net)
    build_network(net, None, args.gpu, args.device, 0, args.size, args.batch)
    net.solver.learning_rate, (n, h, w, c) = 0.0, net.shape  # the weights stay finite
    x = net.rng.random((n, c, h, w), np.float32)
    for _ in range(2):
        _time_layers(net, x)
    runs, end = list[Host](), time.perf_counter() + SECONDS
    while len(runs) < RUNS or time.perf_counter() < end:
        runs.append(_time_layers(net, x))
    ms = 1000 * np.median(runs, 0)
    if args.json:
        layers = [
            {"type": l.type.names[0], **{f"{p}_ms": t for p, t in zip(PASSES, ms[l.index], strict=False)}}
            for l in net.layers
        ]
        print_json({"device": net.dev.describe(), "batch": n, "layers": layers, "ms": ms.sum()})
        return
    rows: list[list[object]] = [
        ["", "layer", "output", *(f"{name} ms" for name in PASSES[: ms.shape[1]]), "forward GFLOP/s"]
    ]
    for l, times in zip(net.layers, ms, strict=True):
        speed = f"{2e-6 * n * l.multiplies / times[0]:,.0f}" if l.multiplies and times[0] else ""
        rows.append([l.index, l.type.names[0], l.out_shape, *(f"{t:.3f}" for t in times), speed])
    print_table(rows, left=(1,))
    print(f"\n{ms.sum():.2f} ms at batch {n}, {1000 * n / ms.sum():,.1f} images/s on {net.dev.describe()}")
