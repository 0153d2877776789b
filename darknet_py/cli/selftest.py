"""Checks an OpenCL driver: the matrix product against NumPy, and the other kernels against the CPU's."""

import itertools
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.cli.common import print_json
from darknet_py.errors import DarknetError, log
from darknet_py.inference.predict import network_predict
from darknet_py.layers.bias_activation import ACTIVATIONS
from darknet_py.network.parser import load_network
from darknet_py.training.step import train_passes
from darknet_py.training.tasks.task import Sample

TOLERANCE = 1e-4  # of the largest value
# Spaces stand for line breaks. Each runs with whole vectors of channels, and with a number that suits no vector.
START = "[net] {options} batch=2 width=6 height=5 channels=3 learning_rate=.1 [conv] filters={c} activation=linear "
NETWORKS = {
    "convolutions": "[conv] filters={c} size=3 stride=2 pad=1 batch_normalize=1 activation=leaky "
    "[conv] filters={c} groups={c} size=3 pad=1 activation=relu [shortcut] from=-2 activation=leaky "
    "[conn] output=12 activation=linear [softmax]",
    "pooling": "[maxpool] size=3 stride=2 [lrn] [dropout] [avgpool] [scale_channels] from=-2 "
    "[shortcut] from=-3 weights_type=per_channel weights_normalization=softmax [cost]",
    "functions": "[activation] activation=prelu [lrn] region=across alpha=1 [activation] activation=softplus "
    "[activation] activation=log shift=1 [deconv] filters={c} size=2 stride=2 [cost] type=logistic",
    "sums": "[batchnorm] [avgpool] [conn] output=300 activation=linear [softmax]",
    "recurrent": "[rows] [lstm] output={c} [gru] output={c} [cost]",
    "activations": " ".join(f"[route] layers=0 [activation] activation={name}" for name in ACTIVATIONS)
    + f" [route] layers={','.join(str(2 + 2 * i) for i in range(len(ACTIVATIONS)))} [cost]",
}
OPTIONS = {
    "sums": "width=37 height=19 learning_rate=30",
    "pooling": "optimizer=nesterov",
    "recurrent": "optimizer=adadelta eps=.1",
}


def check_products(device: int | None) -> Iterator[tuple[str, float]]:
    """Every tile and algorithm that the tuner may pick, on sizes that leave a ragged edge."""
    from darknet_py.device.opencl import open_gpu
    from darknet_py.device.opencl.patches import Axis, Job, Patches
    from darknet_py.device.opencl.tiles import Choice, choices, tiles_for, winograds
    from darknet_py.device.opencl.trial import Trial

    rt = open_gpu(device)
    for updates in (False, True):
        for taps, channels, filters in ((3, 16, 16), (5, 3, 5)):
            axis = Axis(taps, 1, taps // 2)
            job = Job(Patches(Shape(2, 9, 8, channels), Shape(2, 9, 8, filters), axis, axis, 1), updates)
            trial, name = Trial(rt, job), f"{'updates' if updates else 'product'} {taps}x{taps}"
            options = [Choice(0, tile, 1 + i % 2) for i, tile in enumerate(tiles_for(rt.limits, job))]
            for m in winograds(rt.limits, job):
                options += itertools.islice(
                    (c for c in choices(rt.limits, job) if c.winograd == m and rt.can_run(job, c)), 1
                )
            for choice in (choice for choice in options if rt.can_run(job, choice)):
                how = f"Winograd {choice.winograd}" if choice.winograd else "tile {}x{}x{}".format(*choice.tile)
                yield f"{name}, {how}", trial.error(choice)


def _results(cfg: Path, gpu: bool, device: int | None) -> list[Host]:
    """Every layer's output, and how far a step moves the weights. The third runs are replayed."""
    net = load_network(cfg, gpu=gpu, device=device, train=True)
    rng, (n, h, w, c) = np.random.default_rng(0), net.shape
    pixels, truth = rng.integers(256, size=(n, c, h, w), dtype=np.uint8), rng.random(net.pass_inputs.truth.shape) / 6
    params = [p for l in net.layers for p in l.params]
    before, outputs = [p.values.copy() for p in params], network_predict(net, pixels / 255, range(len(net.layers)))
    net.solver.learning_rate /= net.pass_inputs.truth.shape[1]
    for _ in range(3):
        train_passes(net, [Sample(pixels if gpu else pixels / 255, truth)], 1)
    moves = [(p.values.read() - old).ravel() for p, old in zip(params, before, strict=True)]
    return [*outputs, np.concatenate(moves), *network_predict(net, pixels / 255)]


def check_networks(device: int | None) -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        for name, layers in NETWORKS.items():
            for channels in (16, 5):
                text = (START + layers).format(c=channels, options=OPTIONS.get(name, ""))
                (cfg := Path(folder, f"{name}.cfg")).write_text(text.replace(" ", "\n"))
                pairs = zip(_results(cfg, True, device), _results(cfg, False, None), strict=True)
                yield f"{name}, {channels} channels", float(np.max([abs(a - b).max() / abs(b).max() for a, b in pairs]))


def selftest(args: Namespace) -> None:
    """Check an OpenCL device's kernels against references."""
    from darknet_py.device.opencl import open_gpu

    device, failures = open_gpu(args.device).describe(), 0
    log.info("Testing %s.", device)
    for check in (check_products, check_networks):
        for name, error in check(args.device):
            failures += not (passed := error <= TOLERANCE)
            if args.json:
                print_json({"check": name, "passed": passed, "error": error if np.isfinite(error) else None})
            else:
                print(f"{'ok   ' if passed else 'WRONG'} {error:7.1e}  {name}", flush=True)
    if failures:
        raise DarknetError(f"{device} failed {failures} checks. Do not trust its results; try another driver")
    log.info("All checks passed.")
