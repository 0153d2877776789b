"""Checks an OpenCL driver: the matrix product against NumPy, and the other kernels against the CPU's."""

import contextlib
import importlib.metadata
import math
import platform
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py import __version__
from darknet_py.arrays import Host, Shape
from darknet_py.cli.common import print_json
from darknet_py.device import Conv, Window
from darknet_py.errors import DarknetError, log
from darknet_py.inference.predict import network_predict
from darknet_py.layers.bias_activation import ACTIVATIONS
from darknet_py.network import Network
from darknet_py.network.parser import load_network
from darknet_py.training.step import train_passes
from darknet_py.training.tasks.task import Sample

BOXES = [[0.3, 0.45, 0.4, 0.3, 0], [0.7, 0.55, 0.2, 0.5, 1]]  # each image's truth, for a detector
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
    "sums": "[batchnorm] [layernorm] [avgpool] [conn] output=300 activation=linear [softmax]",
    "recurrent": "[rows] [lstm] output={c} [gru] output={c} [cost]",
    "routes": "[conv] filters={c} batch_normalize=1 activation=leaky [route] layers=-1,-2 [conv] filters={c} stride=2 "
    "[upsample] [cost]",
    "yolo": "[conv] filters=14 activation=linear [yolo] classes=2 num=2 anchors=2,2,1,3 iou_loss=ciou scale_x_y=1.1",
    "region": "[conv] filters=14 activation=linear [region] classes=2 num=2 anchors=2,2,1,3 softmax=1 rescore=1",
    "detection": "[conn] output=28 activation=linear [detection] classes=2 side=2 num=1 coords=4 sqrt=1",
    "activations": " ".join(f"[route] layers=0 [activation] activation={name}" for name in ACTIVATIONS)
    + f" [route] layers={','.join(str(2 + 2 * i) for i in range(len(ACTIVATIONS)))} [cost]",
}
OPTIONS = {
    "sums": "width=37 height=19 learning_rate=30",
    "pooling": "optimizer=nesterov",
    "recurrent": "optimizer=adadelta eps=.1",
    "functions": "regularization=l1",
}


def check_products(rt: Any) -> Iterator[tuple[str, float]]:
    """Every tile and algorithm that the tuner may pick, on sizes that leave a ragged edge."""
    from darknet_py.device.opencl.costs import ConvChoice, choices, tiles_for, winograd_sides
    from darknet_py.device.opencl.problems import Problem
    from darknet_py.device.opencl.tiles import default_tiles
    from darknet_py.device.opencl.trial import Trial

    for updates in (False, True):
        for size, channels, filters in ((3, 16, 16), (5, 3, 5)):
            conv = Conv(Shape(2, 9, 8, channels), Shape(2, 9, 8, filters), Window(size, 1, 1, size // 2), 1)
            problem = Problem(conv, updates)
            trial = Trial(rt, problem)
            name = f"{'updates' if updates else 'forward'} {size}x{size}"
            for i, tile in enumerate(tiles_for(default_tiles(rt.limits), problem)):
                choice = ConvChoice(0, tile, splits=1 + i % 2)
                if trial.can_run(choice):
                    yield f"{name}, tile {tile}", trial.error(choice)
            for m in winograd_sides(rt.limits, problem):
                choice = next(c for c in choices(rt.limits, problem) if c.winograd == m and trial.can_run(c))
                yield f"{name}, Winograd {m}", trial.error(choice)


def _truth(net: Network, rng: np.random.Generator) -> Host:
    if net.heads:
        return np.array([BOXES] * net.shape.n, np.float32)
    net.solver.learning_rate /= net.pass_inputs.truth.shape[1]
    return rng.random(net.pass_inputs.truth.shape) / 6


def _results(cfg: Path, gpu: bool, device: int | None) -> list[Host]:
    """Every layer's output, then the losses of three steps, how far they move the weights, and the output after."""
    net = load_network(cfg, gpu=gpu, device=device, train=True)
    rng = np.random.default_rng(0)
    n, h, w, c = net.shape
    pixels = rng.integers(256, size=(n, c, h, w), dtype=np.uint8)
    sample = Sample(pixels if gpu else pixels / 255, _truth(net, rng))
    params = [p for l in net.layers for p in l.params]
    before = [p.values.copy() for p in params]
    outputs = network_predict(net, pixels / 255, range(len(net.layers)))
    losses = np.array([train_passes(net, [sample], 1)[0] for _ in range(3)])
    moves = [(p.values.read() - old).ravel() for p, old in zip(params, before, strict=True)]
    return [*outputs, losses, np.concatenate(moves), *network_predict(net, pixels / 255)]


def check_networks(device: int | None) -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        for name, layers in NETWORKS.items():
            for channels in (16, 5):
                text = (START + layers).format(c=channels, options=OPTIONS.get(name, ""))
                cfg = Path(folder, f"{name}.cfg")
                cfg.write_text(text.replace(" ", "\n"))
                pairs = zip(_results(cfg, True, device), _results(cfg, False, None), strict=True)
                errors = [abs(ours - theirs).max() / abs(theirs).max() for ours, theirs in pairs]
                yield f"{name}, {channels} channels", float(np.max(errors))  # which, unlike max, keeps a NaN


def measure_speed(rt: Any) -> dict[str, Any]:
    """Of a typical convolution without Winograd, so that every multiplication counted is one done."""
    from darknet_py.device.opencl.calibration import calibrated_tiles, measure_peak, typical_problem
    from darknet_py.device.opencl.costs import ConvChoice, ranked_tiles
    from darknet_py.device.opencl.tiles import default_tiles
    from darknet_py.device.opencl.trial import Trial

    problem = typical_problem(rt)
    trial = Trial(rt, problem)
    tiles = ranked_tiles(
        rt.limits, problem, 1, calibrated_tiles(rt) if rt.limits.calibrates else default_tiles(rt.limits)
    )
    choice = next(choice for choice in (ConvChoice(0, tile, 1) for tile in tiles) if trial.can_run(choice))
    rate = np.prod(problem.sizes, dtype=float) / trial.seconds(choice, training=False)
    return {"tile": str(choice.tile), "gflops": 2e-9 * rate, "peak_gflops": 2e-9 * measure_peak(rt)}


def _report(rt: Any, checks: int, failed: list[str]) -> dict[str, Any]:
    versions = [f"darknet-py {__version__}", f"pyopencl {importlib.metadata.version('pyopencl')}"]
    speed: dict[str, Any] = {}
    with contextlib.suppress(DarknetError):  # the checks have met the same error
        speed = measure_speed(rt)
    return {
        "device": rt.device.name.strip(),
        "driver": f"{rt.device.platform.name} {rt.device.driver_version}, {rt.device.version.strip()}",
        "limits": ", ".join(f"{name}={value}" for name, value in rt.limits._asdict().items()),
        "system": ", ".join([platform.platform(), f"Python {platform.python_version()}", *versions]),
        "checks": checks,
        "failed": failed,
        **speed,
    }


def _print_report(report: dict[str, Any]) -> None:
    print("\nFor a bug report:")
    for name in ("device", "driver", "limits", "system"):
        print(f"  {name:8}{report[name]}")
    print(f"  results {report['checks'] - len(report['failed'])} of {report['checks']} checks passed")
    for name in report["failed"]:
        print(f"  wrong   {name}")
    if "gflops" not in report:
        return
    share = report["gflops"] / report["peak_gflops"]
    print(
        f"  speed   {report['gflops']:,.0f} GFLOP/s, {share:.0%} of the measured peak of {report['peak_gflops']:,.0f}"
    )
    print(f"  tile    {report['tile']}")


def _all_checks(rt: Any, device: int | None) -> Iterator[tuple[str, float]]:
    """An error of the driver's ends its kind of check, and counts as a wrong result."""
    for checks in (check_products(rt), check_networks(device)):
        try:
            yield from checks
        except DarknetError as error:
            yield str(error), math.nan


def selftest(args: Namespace) -> None:
    """Check an OpenCL device's kernels against references."""
    from darknet_py.device.opencl import platforms
    from darknet_py.device.opencl.kernels import OpenCL

    device = platforms.choose_device(args.device)
    rt = OpenCL(device, platforms.read_limits(device), 0)  # not calibrated, since that may be what fails
    log.info("Testing %s.", rt.describe())
    checks = 0
    failed = []
    for name, error in _all_checks(rt, args.device):
        passed = error <= TOLERANCE
        checks += 1
        if not passed:
            failed.append(name)
        if args.json:
            print_json({"check": name, "passed": passed, "error": error if np.isfinite(error) else None})
        else:
            print(f"{'ok   ' if passed else 'WRONG'} {error:7.1e}  {name}", flush=True)
    report = _report(rt, checks, failed)
    if args.json:
        print_json({"check": "all", "passed": not failed, "error": None, **report})
    else:
        _print_report(report)
    if failed:
        raise DarknetError(f"{rt.describe()} failed {len(failed)} checks. Do not trust its results; try another driver")
    log.info("All checks passed.")
