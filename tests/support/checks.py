"""The checks that every layer goes through."""

import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import darknet_py as dn
from tests.support.reference import Model

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"  # published models and data, which some tests use if they are there
PLAIN_SGD = "learning_rate=1 momentum=0 decay=0"
LIMITS = {
    "own": {},
    "cpu": {"kind": "CPU", "vendor": "", "width": 16, "items": 256, "local": 32 << 10},
    "gpu": {"kind": "GPU", "vendor": "", "width": 4, "units": 20, "items": 256, "local": 48 << 10},
    "nvidia": {"kind": "GPU", "vendor": "NVIDIA", "width": 4, "units": 28, "items": 256, "local": 48 << 10},
    "intel": {"kind": "GPU", "vendor": "Intel", "width": 4, "units": 6, "items": 256, "local": 64 << 10},
    "small": {"kind": "GPU", "width": 4, "units": 4, "items": 64, "local": 16 << 10, "buffer": 128 << 20},
}


def force_limits(monkeypatch, **changes):
    from darknet_py.device.opencl import platforms

    read = platforms.read_limits
    monkeypatch.setattr(platforms, "read_limits", lambda device: read(device)._replace(**changes))


def close(ours, theirs, tolerance=1e-4, noise=0.0):
    """Every error is small beside the largest value. So that small values are checked too, each error is also small
    beside its own value plus a typical one, which allows for sums whose terms cancel. `noise` is an absolute error
    that the second check allows, for a reference that is itself not that exact."""
    assert ours.shape == theirs.shape
    errors = abs(ours - theirs)
    sizes = abs(theirs)
    assert errors.max() <= tolerance * max(sizes.max(), 1e-2)
    nonzero = sizes[sizes > 1e-12]  # the rest are zero but for a float64 reference's rounding
    if nonzero.size:
        typical = max(np.median(nonzero), sizes.max() / 1000)
        allowed = noise + 10 * tolerance * (sizes + typical)
        worst = np.argmax(errors / allowed)
        assert (errors <= allowed).all(), f"{np.ravel(ours)[worst]} is not {np.ravel(theirs)[worst]}"


def on_device(dev, values):
    storage = dev.allocate(values.shape, values.dtype)
    dev.upload(values, storage)
    return storage


def logged(path):
    """A run's rows, without their seconds."""
    return [[*cells[:2], *cells[3:]] for cells in (line.split(",") for line in Path(path).read_text().split()[1:])]


@contextmanager
def stop_after(number):
    """Gives a callback that presses Ctrl-C."""
    with pytest.raises(KeyboardInterrupt):
        yield lambda net, update: update.number == number and signal.raise_signal(signal.SIGINT)


def open_both(write, layers, shape, gpu, options=""):
    """The reference, our network with the same weights, and an input."""
    n, c, h, w = shape
    text = f"[net] batch={n} channels={c} height={h} width={w} {options} {PLAIN_SGD} {layers}"
    model, cfg, x = Model(text), write(text), np.random.default_rng(1).normal(size=shape).astype(np.float32)
    model.forward(x)
    return model, dn.load_network(cfg, model.save(cfg.with_suffix(".weights")), gpu, train=True), x


def check_forward(model, net, x):
    expected = model.forward(x)
    for ours, theirs in zip(dn.network_predict(net, x, range(len(expected))), expected, strict=True):
        close(ours, theirs)
    if not net.stateful:
        for i in [-1, -1, -1, -2]:  # with the other layers fused away: at first plainly, then recorded, then replayed
            close(dn.network_predict(net, x, [i])[0], expected[i])


def check_gradients(model, net, x, given_truth=None):
    """One step at rate 1 moves the weights by the gradient. Compare it with the reference's finite differences."""
    rng = np.random.default_rng(2)
    n, c, h, w = model.forward(x)[-1].shape
    truth = rng.normal(size=(n, c * h * w))
    if model.sections[-1]["name"] == "softmax":
        truth = rng.dirichlet(np.ones(c), (n, h * w)).transpose(0, 2, 1).reshape(n, -1)
    if model.sections[-1].get("type") == "masked":
        truth[:, ::2] = -1234
    truth = truth if given_truth is None else given_truth
    model.loss(x, truth)
    loss = dn.train_batch(net, x, truth)
    path = net.section.path.with_name("after.weights")
    dn.save_weights(net, path)
    learnt = {key: new for key, new in model.read(path).items() if not key.endswith(("mean", "variance"))}
    gradients = {key: (model.arrays[key] - new) * len(truth) for key, new in learnt.items()}
    floor = 1e-5 * max(map(np.linalg.norm, gradients.values())) + 1e-5  # some gradients are zero but for rounding
    for key, gradient in gradients.items():
        old = model.arrays[key]
        for direction in rng.normal(size=(2, *old.shape)):
            losses = []
            for step in (1e-7, -1e-7):
                model.arrays[key] = old + step * direction
                losses.append(model.loss(x, truth))
            slope = (losses[0] - losses[1]) / 2e-7
            assert abs((gradient * direction).sum() - slope) <= 1e-3 * np.linalg.norm(gradient) + floor, key
        model.arrays[key] = old
    return loss


def check_resize(write, layers, shape, gpu, sizes, options=""):
    """After going through other sizes and back, a network trains exactly as a fresh one does."""
    results = []
    for detours in (sizes, []):
        model, net, x = open_both(write, layers, shape, gpu, options)
        for n, h, w in detours:
            dn.resize_network(net, w, h)
            check_forward(model, net, np.random.default_rng(n).normal(size=(n, shape[1], h, w)).astype(np.float32))
        dn.resize_network(net, shape[3], shape[2])
        truth = np.full((len(x), model.forward(x)[-1][0].size), 0.1)
        net.solver.learning_rate = 1e-3
        results.append([[dn.train_batch(net, x, truth) for _ in range(2)], dn.network_predict(net, x)[0].tolist()])
    assert results[0] == results[1]
