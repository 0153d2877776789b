"""What a plan costs on OpenCL: its launches and its memory; and that the passes which save those change no result."""

import copy
import weakref
from pathlib import Path

import numpy as np
import pytest

import darknet_py as dn
from darknet_py.cfg import read_cfg
from darknet_py.conversion.named import find_cfg
from darknet_py.device.opencl import buffers, convolution, costs
from darknet_py.device.opencl.kernels import OpenCL
from darknet_py.device.opencl.platforms import Limits
from darknet_py.network import budget, passes
from darknet_py.network.parser import _place_in_arenas, parse_network
from darknet_py.plan import second_outputs
from tests.support.checks import LIMITS, close, force_limits

pytestmark = pytest.mark.usefixtures("opencl")
BN = "batch_normalize=1 activation=leaky"
ROUTES = {
    "cross-stage": f"[conv] filters=16 {BN} [route] layers=-1 groups=2 group_id=1 [conv] filters=8 size=3 pad=1 {BN} "
    f"[conv] filters=8 size=3 pad=1 activation=relu [route] layers=-1,-2 [conv] filters=16 {BN} [route] layers=0,-1",
    "upsampled": f"[conv] filters=5 {BN} [conv] filters=3 stride=2 activation=mish [upsample] [route] layers=-1,0",
    "twice": f"[conv] filters=4 {BN} [route] layers=0,0 [conv] filters=4 {BN} [route] layers=-1,0,-2",
    "nested": f"[conv] filters=4 {BN} [conv] filters=4 {BN} [route] layers=0,1 [conv] filters=8 groups=8 {BN} "
    "[route] layers=-2,-1 [route] layers=-1 [route] layers=-1 groups=2 group_id=0",
    "shortcut": f"[conv] filters=4 {BN} [conv] filters=4 {BN} [shortcut] from=0 [route] layers=-1,1 [reorg3d] stride=2",
}
# With the number of convolutions that should get one.
SECOND_OUTPUTS = {
    "head": ("[conv] filters=21 activation=linear [yolo] classes=2 num=3 scale_x_y=1.1", 1),
    "head after a ramp": (f"[conv] filters=16 {BN} [yolo] classes=3 num=2", 1),
    "upsampled": (f"[conv] filters=16 {BN} [upsample] stride=3", 1),
    # The second convolution reads the route that its upsampling writes.
    "upsampled into a route": (f"[conv] filters=3 {BN} [upsample] [conv] filters=16 stride=2 [upsample] "
                               "[route] layers=1,3", 1),
    "in two routes": (f"[conv] filters=3 {BN} [conv] filters=32 {BN} [conv] filters=16 {BN} [route] layers=0,2 "
                      f"[conv] filters=16 {BN} [route] layers=2,4", 1),
    "scaled": (f"[conv] filters=16 {BN} [upsample] scale=2", 0),
    "summed": (f"[conv] filters=16 {BN} [upsample] stride=-2", 0),
}  # fmt: skip
TWO_CORES = Limits("CPU", width=16, units=2, items=4096, local=1 << 20, buffer=8 << 30, memory=16 << 30)


def operations(plan):
    """Those that every pass runs."""
    return [op for name, stage in plan.stages.items() if name != "constants" for op in stage]


def count_launches(plan):
    return sum(len(plan.recordings[op].launches) for op in operations(plan))


@pytest.mark.parametrize("device", ["kbl", "tgllp", "dg2", "sm_75", "sm_86", "sm_90", "gfx900", "gfx1030", "cpu"])
def test_yolov4_tiny_takes_few_launches(device, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from offline_compile import TARGETS, StandIn

    limits = TWO_CORES if device == "cpu" else TARGETS[device].limits

    def yolov4_tiny(train):
        net = parse_network(read_cfg(find_cfg("yolov4-tiny")), train, gpu=True)
        net.memory.dev = StandIn(limits)
        return net

    net = yolov4_tiny(train=False)
    plan = passes.inference_plan(net, tuple(l.index for l in net.heads), passes.Mode(train=False))
    assert count_launches(plan) <= 45
    net = yolov4_tiny(train=True)
    _place_in_arenas(net, [p for l in net.layers for p in l.params])
    plan = passes.training_plan(net, passes.Mode(train=True))
    assert count_launches(plan) <= 300
    assert len(plan.stages["update"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("limits", "splits"), [("own", 1), ("gpu", 1), ("gpu", 2)])
@pytest.mark.parametrize("name", SECOND_OUTPUTS)
def test_second_outputs_are_as_the_cpus(name, limits, splits, write, monkeypatch):
    force_limits(monkeypatch, **LIMITS[limits])
    monkeypatch.setattr(convolution, "choices", lambda *a: [c._replace(splits=splits) for c in costs.choices(*a)])
    layers, fused = SECOND_OUTPUTS[name]
    cfg = write(f"[net] batch=2 width=7 height=5 channels=32 {layers}")
    x = np.random.default_rng(0).normal(size=(2, 32, 5, 7))
    net = dn.load_network(cfg, gpu=True)
    close(dn.network_predict(net, x)[0], dn.network_predict(dn.load_network(cfg), x)[0], 1e-5)
    [plan] = net.executor.plans.values()
    assert sum(op.kernel == second_outputs.FUSED for op in operations(plan)) == fused


@pytest.mark.parametrize("name", ROUTES)
def test_routes_in_place_and_merged_launches_change_nothing(name, write, monkeypatch):
    net = "[net] batch=2 width=6 height=4 channels=3 learning_rate=.01 adam=1 eps=.1"
    cfg = write(f"{net} {ROUTES[name]} [conv] filters=2 activation=linear [cost]")
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 6))
    nets, launches = [], []
    for fusions in (OpenCL.fusions, lambda dev: frozenset()):
        monkeypatch.setattr(OpenCL, "fusions", fusions)
        nets.append(net := dn.load_network(cfg, gpu=True, train=True))
        for _ in range(2):
            dn.train_batch(net, x, np.ones(net.pass_inputs.truth.shape))
        launches.append(net.dev.replayed)
    assert launches[0] < 0.8 * launches[1]
    for ours, plain in zip(*(net.layers for net in nets), strict=True):
        for a, b in zip(ours.params, plain.params, strict=True):
            close(a.values.read(), b.values.read(), 1e-5)
        assert not ours.output.kept or np.allclose(ours.output, plain.output, atol=1e-5)
        assert not (ours.delta.kept and plain.delta.kept) or np.allclose(ours.delta, plain.delta, atol=1e-4)
    plain = dn.network_predict(nets[1], x)[0]
    monkeypatch.undo()
    close(dn.network_predict(nets[0], x)[0], plain, 1e-5)


def test_a_detectors_step_waits_only_for_its_loss(write, monkeypatch):
    head = "[conv] filters=18 activation=linear [yolo] classes=13"
    net = dn.load_network(write(f"[net] batch=2 width=6 height=4 channels=3 {head}"), gpu=True, train=True)
    x, truth = np.ones((2, 3, 4, 6)), [[[0.5, 0.5, 0.3, 0.3, 1]]] * 2
    dn.train_batch(net, x, truth)
    download, read = net.dev.download, []
    monkeypatch.setattr(net.dev, "download", lambda storage, *rest: read.append(storage) or download(storage, *rest))
    monkeypatch.setattr(net.dev, "finish", None)
    dn.train_batch(net, x, truth)
    assert read == [net.heads[0].cost.storage]


def test_parameters_in_several_arenas_train_and_copy_as_the_cpus_do(write, monkeypatch):
    force_limits(monkeypatch, buffer=20_000)
    layers = "[conn] output=40 activation=tanh [conn] output=50 activation=tanh learning_rate=.5 [conn] output=96"
    cfg = write(f"[net] batch=3 inputs=30 learning_rate=.1 optimizer=nesterov decay=.1 {layers} [cost]")
    x, truth = np.random.default_rng(0).normal(size=(3, 30)), np.ones((3, 96))
    nets = [dn.load_network(cfg, gpu=gpu, train=True) for gpu in (True, False)]
    slots = [p.values.live.slot for l in nets[0].layers for p in l.params]
    assert None in slots and len({slot.arena for slot in slots if slot}) > 1
    for _ in range(2):
        for net in nets:
            dn.train_batch(net, x, truth)
        nets[0] = copy.copy(nets[0])
    close(*(dn.network_predict(net, x)[0] for net in nets), 1e-5)


def test_a_network_that_cannot_fit_is_refused_with_subdivisions_that_would(write, monkeypatch):
    text = "[net] batch=64 subdivisions={} width=64 height=64 channels=3 [conv] filters=18 [yolo] classes=13 random={}"
    force_limits(monkeypatch, memory=40 << 20)
    for random, needed in ((0, 4), (1, 8)):
        with pytest.raises(dn.DarknetError, match=rf"net.cfg:3: .* has room for 35. Set subdivisions={needed}$"):
            dn.load_network(write(text.format(needed // 2, random)), gpu=True, train=True)
        dn.load_network(write(text.format(needed, random)), gpu=True, train=True)
    force_limits(monkeypatch, memory=1 << 30, buffer=5 << 20)
    with pytest.raises(dn.DarknetError, match=r"a buffer of 18 MB.*subdivisions=4$"):
        dn.load_network(write(text.format(1, 0)), gpu=True, train=True)
    with pytest.raises(dn.DarknetError, match=r"\[conn\] has 7 MB of weights"):
        dn.load_network(write("[net] inputs=2000 [conn] output=1000"), gpu=True)
    net = dn.load_network(write(text.format(1, 0)), gpu=True)
    assert len(dn.network_predict(net, np.zeros((64, 3, 64, 64)))[0]) == 64 and net.shape.n == 16


@pytest.fixture
def usage(monkeypatch):
    """Counts the bytes of the real buffers that are alive."""
    usage = {"now": 0, "peak": 0}

    def release(size):
        usage["now"] -= size

    class Counted(buffers.Buffer):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            usage["now"] += self.size
            usage["peak"] = max(usage["peak"], usage["now"])
            weakref.finalize(self, release, self.size)

    monkeypatch.setattr(buffers, "Buffer", Counted)
    return usage


@pytest.mark.slow
def test_the_peak_over_random_sizes_is_as_predicted(write, usage):
    head = "[maxpool] size=2 stride=2 [conv] filters=16 stride=2 [conv] filters=18 activation=linear [yolo] classes=13"
    cfg = write(f"[net] batch=4 width=64 height=64 channels=3 {ROUTES['cross-stage']} {head} random=1")
    net = dn.load_network(cfg, gpu=True, train=True)
    largest = budget.largest_shape(net, net.shape)
    predicted = budget.predicted_bytes(net, net.shape)
    for side in (64, 48, largest.w, 52, largest.w - 4, largest.w, 80):
        x = np.ones((4, 3, side, side), np.float32)
        dn.resize_network(net, side, side)
        dn.train_batch(net, x, [[[0.5, 0.5, 0.3, 0.3, 1]]] * 4)
    assert predicted / 1.15 < usage["peak"] <= predicted


def test_inference_is_judged_by_the_memory_that_it_shares(write, gpu, monkeypatch):
    cfg = write("[net] width=64 height=64 channels=16" + " [maxpool] size=3 stride=1" * 40)  # 10 MB unshared
    net = dn.load_network(cfg, gpu=gpu)
    limits = net.dev.memory_limits()._replace(total=2 << 20)
    monkeypatch.setattr(type(net.dev) if gpu else net.dev, "memory_limits", lambda *_: limits)
    dn.load_network(cfg, gpu=gpu)
    with pytest.raises(dn.DarknetError, match=r"has room for 2\. Lower the size"):
        dn.load_network(cfg, gpu=gpu, size=(128, 128))
