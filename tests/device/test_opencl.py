"""What is particular to OpenCL: tiles, limits, the tuner, the self-test, and what a step costs the host."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyopencl
import pytest

import darknet_py as dn
from darknet_py.arrays import Shape
from darknet_py.cli import selftest
from darknet_py.device import Conv, Window
from darknet_py.device.fused import ChannelSlice
from darknet_py.device.opencl import convolution, costs, gemm, open_gpu, platforms, programs, tiles, tuned, tuner
from darknet_py.device.opencl.problems import Problem
from darknet_py.device.opencl.runtime import Runtime
from darknet_py.device.opencl.trial import Trial
from darknet_py.training.step import train_passes
from darknet_py.training.tasks.task import Sample
from tests.support import reference
from tests.support.checks import LIMITS, close, force_limits, on_device
from tests.support.convolutions import check, make_conv

pytestmark = pytest.mark.usefixtures("opencl")
TILES = {tile: family for family, row in tiles.TILES.items() for tile in row}
LAYER = "[net] batch=5 width=14 height=13 channels=16 {} [conv] filters=16 size=3 pad=1 activation=mish [cost]"


def prefer(monkeypatch, wanted):
    """Choose as the estimate does, among the choices that are wanted."""
    monkeypatch.setattr(convolution, "choices", lambda *a: sorted(costs.choices(*a), key=lambda c: not wanted(c)))


@pytest.mark.parametrize("tile", TILES, ids=str)
def test_every_tile(tile, monkeypatch):
    limits = LIMITS["cpu"] if TILES[tile] == "CPU" else LIMITS["gpu"] | {"vendor": TILES[tile]}
    force_limits(monkeypatch, **limits)
    ragged = 20 if tile in tiles.NEED_WHOLE_VECTORS else 21
    for splits, case in ((1, (3, 13, 12, 32, 288, 3, 2, 1, 2)), (2, (2, 17, 9, ragged, 139, 3, 1, 1, 1))):
        prefer(monkeypatch, lambda choice, splits=splits: choice == (0, tile, splits))
        rt, conv = open_gpu(None), make_conv(*case)
        problem = Problem(conv, False)
        if tile not in tiles.default_tiles(rt.limits) or not Trial(rt, problem).can_run(
            costs.ConvChoice(0, tile, splits)
        ):
            pytest.skip("this device cannot run it")
        rt.efficiencies = None
        assert rt.choose(problem)[0] == (0, tile, splits)
        check(rt, conv)


@pytest.mark.parametrize(("limits", "updates"), [("nvidia", False), ("nvidia", True), ("intel", False)])
def test_all_tiles_give_the_same_bits(limits, updates, monkeypatch):
    force_limits(monkeypatch, **LIMITS[limits])
    rt, problem = open_gpu(None), Problem(make_conv(2, 17, 9, 21, 139, 3, 1, 1, 1), updates)
    trial, results = Trial(rt, problem), set()
    for tile in costs.tiles_for(tiles.default_tiles(rt.limits), problem):
        if trial.can_run(choice := costs.ConvChoice(0, tile, 2)):
            assert trial.error(choice) < 1e-5
            results.add(rt.download(trial.result, problem.result)().tobytes())
    assert len(results) == 1


def launches(rt, conv):
    return rt.record(lambda: rt.convolve(None, None, None, conv)).launches


def test_a_tile_that_spills_or_cannot_launch_is_passed_over(monkeypatch):
    force_limits(monkeypatch, **LIMITS["nvidia"])
    prefer(monkeypatch, lambda choice: not choice.winograd and choice.splits == 1)
    rt, conv = open_gpu(None), make_conv(16, 26, 26, 256, 256, 1, 1, 0, 1)
    first, second, *_ = dict.fromkeys(rt.choose(Problem(conv, False))[1])

    def chosen(fault, faulty):
        def built(rt, product, tile):
            kernel = rt.kernel("layout.clear", 1)._replace(name=tile, max_items=256, spills=False)
            return kernel._replace(**fault) if faulty(tile) else kernel

        monkeypatch.setattr(gemm, "gemm_kernel", built)
        return launches(rt, conv)[0].kernel.name

    assert chosen({}, bool) == first
    assert chosen({"spills": True}, first.__eq__) == chosen({"max_items": 8}, first.__eq__) == second
    assert chosen({"spills": True}, bool) == first  # a driver that says so of every kernel
    with pytest.raises(dn.DarknetError, match="cannot run the matrix product"):
        chosen({"max_items": 8}, bool)


def test_a_long_product_is_cut_into_launches(monkeypatch):
    force_limits(monkeypatch, **LIMITS["small"])
    prefer(monkeypatch, lambda choice: not choice.winograd and choice.splits == 1)
    monkeypatch.setattr(gemm, "LONGEST_LAUNCH", 1)
    rt, conv = open_gpu(None), make_conv(3, 13, 12, 32, 96, 3, 1, 1, 1)
    assert len(launches(rt, conv)) > 2
    assert all(launch.total <= rt.limits.units * launch.items for launch in launches(rt, conv))
    check(rt, conv)


@pytest.mark.parametrize("limits", ["own", "gpu"])
@pytest.mark.parametrize(
    ("case", "m"),
    [((2, 9, 8, 16, 32, 3, 1, 1, 1), 4), ((2, 9, 8, 16, 32, 1, 2, 0, 1), 0), ((2, 9, 8, 16, 16, 3, 2, 1, 16), 0)],
)
def test_the_backward_passes_take_slices(case, m, limits, monkeypatch):
    force_limits(monkeypatch, **LIMITS[limits])
    prefer(monkeypatch, lambda choice: choice.winograd == m)
    rt, conv, rng = open_gpu(None), make_conv(*case), np.random.default_rng(0)
    x, weights, delta = (rng.normal(size=shape).astype("f") for shape in (conv.input, conv.weights, conv.output))
    results = []
    for before, after in ((0, 0), (16, 32), (3, 2)):
        wide = [np.pad(a, [(0, 0)] * 3 + [(before, after)], constant_values=7) for a in (x, delta, x)]
        x_at, delta_at, x_delta = (ChannelSlice(on_device(rt, a), before, a.shape[3]) for a in wide)
        updates = rt.allocate(conv.weights)
        rt.convolve_updates(x_at, delta_at, updates, conv)
        rt.convolve_backward(delta_at, on_device(rt, weights), x_delta, conv, False)
        outer, inner, rest = np.split(rt.download(x_delta.array, wide[2].shape)(), [before, before + conv.input.c], 3)
        assert (outer == 7).all() and (rest == 7).all()
        results.append((inner, rt.download(updates, conv.weights)()))
        for ours, dense in zip(results[-1], results[0], strict=True):
            close(ours, dense, 1e-5)


def test_the_backward_pass_of_a_dilated_window_with_unequal_strides():
    """<convolve(x), delta> = <x, convolve_backward(delta)>, with the left side from the reference."""
    rt, rng = open_gpu(None), np.random.default_rng(0)
    x, weights = rng.normal(size=(2, 11, 10, 4)), rng.normal(size=(3, 3, 4, 8))
    nchw = x.transpose(0, 3, 1, 2)
    y = reference.convolve_exactly(nchw, weights.transpose(3, 2, 0, 1), (1, 2), (2, 2), 2, 1).transpose(0, 2, 3, 1)
    delta, x_delta = rng.normal(size=y.shape), on_device(rt, np.full(x.shape, np.nan, "f"))
    conv = Conv(Shape(*x.shape), Shape(*y.shape), Window(3, 1, 2, 2, 2), 1)
    rt.convolve_backward(on_device(rt, delta.astype("f")), on_device(rt, weights.astype("f")), x_delta, conv, False)
    assert (x * rt.download(x_delta, x.shape)()).sum() == pytest.approx((y * delta).sum(), rel=1e-4)


@pytest.mark.parametrize("splits", [3, 24])
def test_winograd_with_splits_and_chunks_as_on_a_gpu(splits, monkeypatch):
    force_limits(monkeypatch, **LIMITS["gpu"])
    rt = open_gpu(None, 2)
    for problem in (
        Problem(make_conv(5, 30, 30, 8, 12, 3, 1, 1, 1), True),
        Problem(make_conv(3, 6, 5, 384, 8, 3, 1, 1, 1), False),
    ):
        assert Trial(rt, problem).error(costs.ConvChoice(2, tiles.SMALL, splits)) < 1e-5


@pytest.mark.parametrize(("m", "limits"), [(0, "own"), (4, "own"), (2, "gpu")])
def test_a_convolution_pools_its_own_input(m, limits, write, monkeypatch):
    force_limits(monkeypatch, **LIMITS[limits])
    prefer(monkeypatch, lambda choice: choice.winograd == m)
    layers = "[maxpool] size=2 stride=2 [conv] filters=16 size=3 pad=1 activation=leaky [route] layers=-1,-1"
    cfg = write(f"[net] width=14 height=10 channels=16 {layers}")
    x = np.random.default_rng(0).normal(size=(2, 16, 10, 14))
    nets = [dn.load_network(cfg, gpu=gpu) for gpu in (True, False)]
    close(*(dn.network_predict(net, x)[0] for net in nets), 1e-5)
    (plan,) = nets[0].executor.plans.values()
    assert plan.stages["forward"][0].kernel == "maxpool_and_convolve"


def test_transposes_in_tiles(monkeypatch):
    force_limits(monkeypatch, **LIMITS["small"])
    rt, x = open_gpu(None), np.random.default_rng(0).normal(size=(3, 37, 18)).astype("f")
    y = on_device(rt, np.ones((3, 18, 37), "f"))
    rt.transpose(on_device(rt, x), y, 3, 37, 18, True)
    assert (rt.download(y, (3, 18, 37))() == x.transpose(0, 2, 1) + 1).all()


def test_a_program_that_cannot_be_built_gives_the_compiler_s_words(monkeypatch):
    monkeypatch.setattr(programs, "source", lambda *_: "#error no such instruction")
    with pytest.raises(dn.DarknetError, match=r"(?s)could not build layout\.cl.*no such instruction"):
        programs.build(platforms.choose_device(None), "layout", (("UNIQUE", 1),))


@pytest.mark.parametrize(("m", "size"), [(2, 3), (4, 3), (6, 3), (2, 5), (4, 5)])
@pytest.mark.parametrize("images", [0, 2])
def test_every_winograd_tile_whole_and_in_chunks(m, size, images, monkeypatch):
    prefer(monkeypatch, lambda choice: choice.winograd == m)
    rt, conv = open_gpu(None, images), make_conv(5, 13, 10, 32, 64, size, 1, 1, 2)
    check(rt, conv)
    _, outputs, *_ = rt.record(lambda: rt.convolve(None, None, None, conv)).workspaces
    squares = -(-conv.output.h // m) * -(-conv.output.w // m) * (images or 5)
    assert 0.5 < outputs.nbytes / (4 * squares * (m + size - 1) ** 2 * 64) < 1.4


def test_the_workspace_follows_the_device_and_the_cfg(write, monkeypatch):
    prefer(monkeypatch, lambda choice: choice.winograd == 2)
    x, results, sizes = np.random.default_rng(0).normal(size=(5, 16, 13, 14)), [], []
    for options, limits in (("", {}), ("workspace_images=1", {}), ("", {"buffer": 100_000})):
        force_limits(monkeypatch, **limits)
        results += dn.network_predict(net := dn.load_network(write(LAYER.format(options)), gpu=True), x)
        (plan,) = net.executor.plans.values()
        inputs, *_ = plan.recordings[plan.stages["forward"][0]].workspaces
        sizes.append(inputs.nbytes // (4 * 49 * 16 * 16))
        close(results[-1], results[0], 1e-6)
    assert sizes == [5, 1, 1]


def test_a_step_builds_no_argument_allocates_nothing_and_waits_only_for_its_loss(tiny, monkeypatch):
    net, copies, copy = dn.load_network(tiny, gpu=True, train=True), [], pyopencl.enqueue_copy
    x, truth = np.ones((8, 3, 8, 8), np.float32), np.eye(3)[[0] * 8]
    for _ in range(2):
        dn.train_batch(net, x, truth)

    def watched(queue, *ends, **options):
        host = next(end for end in ends if isinstance(end, np.ndarray))
        copies.append((host.shape, queue is net.dev.queue and options.get("is_blocking", True)))
        return copy(queue, *ends, **options)

    launch, built = net.dev.launch, []
    monkeypatch.setattr(pyopencl, "enqueue_copy", watched)
    monkeypatch.setattr(net.dev, "launch", lambda kernel, *rest: built.append(kernel.name) or launch(kernel, *rest))
    for name in ("_allocate", "finish"):
        monkeypatch.setattr(net.dev, name, None)
    train_passes(net, [Sample(x[:4], truth[:4]), Sample(x[4:], truth[4:], first=4)], 2)
    one_pass = [(4, 3, 8, 8), (4, 3), (1,), (2,), (1,), (4,)]  # input, truth, rolling rate, seed, rows seen, loss
    assert copies == [(shape, False) for shape in [*one_pass, *one_pass, (9,), (1,)]]
    assert built == ["transpose"] * 2  # which takes in the input


def test_a_run_uploads_bytes_and_repeats_exactly(tiny, colours, tmp_path, monkeypatch):
    staged, kinds = Runtime.staged, set()
    monkeypatch.setattr(Runtime, "staged", lambda rt, host: kinds.add((len(host), host.dtype.name)) or staged(rt, host))
    runs = [dn.train(tiny, data=colours, out=tmp_path / name, gpu=True) for name in "ab"]
    assert runs[0].weights.read_bytes() == runs[1].weights.read_bytes() and runs[0].metrics["top1"] == 1
    assert (4, "uint8") in kinds and (4, "float32") not in kinds


def test_tune_stores_winners_that_later_runs_use(write, run, tmp_path, monkeypatch):
    monkeypatch.setattr(tuned, "folder", lambda: tmp_path / "tuned")
    monkeypatch.setattr(tuner, "TRIES", 2)
    monkeypatch.setattr(tuner.Trial, "seconds", lambda trial, choice, training: 1 / (1 + choice.winograd))
    cfg, problem = write(LAYER.format("")), Problem(make_conv(5, 13, 14, 16, 16, 3, 1, 1, 1), True)
    untuned, rows = (
        open_gpu(None).choose(problem)[0],
        list(map(json.loads, run("tune", cfg, "--train", "--json").out.split("\n")[:-1])),
    )
    assert [row["updates"] for row in rows] == [False, True] and all(row["ms"] < row["untuned_ms"] for row in rows)
    assert open_gpu(None).choose(problem)[0].winograd == rows[1]["winograd"] > untuned.winograd
    [path] = (tmp_path / "tuned").iterdir()
    with monkeypatch.context() as patch:
        patch.setattr(tuned, "sources", lambda: {"product": "changed"})
        assert open_gpu(None).choose(problem)[0] == untuned
    for damage in ("{", "[]", '{"choices": 3}', json.dumps({"choices": {tuned.key(problem): "0 7 7 7 7 7 7 7 1"}})):
        path.write_text(damage)
        assert open_gpu(None).choose(problem)[0] == untuned


@pytest.fixture
def faulty_winograd(monkeypatch):
    """As a bad driver might be: right but for one value."""
    forward = convolution.Winograd.forward

    def spoilt(winograd, x, weights, y, *rest):
        forward(winograd, x, weights, y, *rest)
        winograd.rt.fill(y.array, 1, 9.0)

    monkeypatch.setattr(convolution.Winograd, "forward", spoilt)


def test_the_tuner_leaves_out_a_wrong_candidate(faulty_winograd, monkeypatch, caplog):
    monkeypatch.setattr(tuner, "TRIES", 2)
    monkeypatch.setattr(tuner.Trial, "seconds", lambda trial, choice, training: 1 / (1 + choice.winograd))
    problem = Problem(make_conv(5, 13, 14, 16, 16, 3, 1, 1, 1), False)
    assert tuner.tune_problem(open_gpu(None), problem, False).choice.winograd == 0 and "wrong by" in caplog.text


def test_selftest_passes_and_launches_every_kernel(run, monkeypatch):
    launch, launched = Runtime.launch, {"clear", "update", "batchnorm_roll"}  # no launch, and two that are merged
    monkeypatch.setattr(Runtime, "launch", lambda rt, kernel, *a: launched.add(kernel.name) or launch(rt, kernel, *a))
    output = run("selftest", "--gpu")
    assert "All checks passed" in output.err
    assert re.search(r"device .*\n  driver .*(\d+) of \1 checks passed\n.* GFLOP/s, \d+% of the", output.out, re.S)
    if open_gpu(None).limits.kind == "CPU":
        launched.add("transpose_tiled")
    assert launched == set(re.findall(r"^(?:kernel )?void (\w+)", "\n".join(programs.sources().values()), re.M))


def test_selftest_fails_on_a_wrong_result(faulty_winograd, run, monkeypatch):
    monkeypatch.setattr(selftest, "NETWORKS", {})
    output = run("selftest", status=2)
    assert "wrong   forward 3x3, Winograd 4" in output.out
    assert re.search(r"WRONG .* Winograd 4", output.out) and "Do not trust" in output.err


def test_selftest_reports_a_driver_that_builds_nothing(run, monkeypatch):
    def refuse(*_):
        raise dn.DarknetError("could not build")

    monkeypatch.setattr(Runtime, "build_kernel", refuse)
    assert re.search(r"driver .*0 of 2 checks passed\n  wrong   could not build", run("selftest", status=2).out, re.S)


def test_the_kernels_are_portable():
    code = re.sub(r"//.*", "", "\n".join(programs.sources().values()))
    assert not re.search(r"double|atomic|(?<![\w.])\d+\.\d*(?![\d.]*(e-?\d+)?f)", code)


UNDER_OCLGRIND = """
import pytest, sys
from tests.support import checks
from darknet_py.cli import main, selftest
from darknet_py.device.opencl import open_gpu, platforms, programs
# Oclgrind lacks an intrinsic that LLVM leaves where it inlines some functions that return a struct.
programs.sources()["boxes"] = "#define static static __attribute__((noinline))\\n" + programs.sources()["boxes"]
checks.force_limits(pytest.MonkeyPatch(), **checks.LIMITS[sys.argv[1]], calibrates=False)
[number] = [i for i, device in enumerate(platforms.list_devices()) if "Oclgrind" in device.name]
rt = open_gpu(number)
del selftest.NETWORKS["activations"]  # the simulator is slow, and all activations touch the same memory
if sys.argv[1] == "cpu":  # these differ from the GPU's run only in their vectors
    del selftest.NETWORKS["recurrent"], selftest.NETWORKS["sums"]
selftest.measure_speed = lambda rt: {"tile": "", "gflops": 1, "peak_gflops": 1}
rt.elementwise("peak.spin", 3, rt.allocate((16,)), 3, 2, width=4)
exit(main(["selftest", "--device", str(number)]))
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
@pytest.mark.parametrize("limits", ["gpu", "cpu"])
def test_no_kernel_races_or_leaves_its_buffers(limits, tmp_path):
    [library] = Path(shutil.which("oclgrind")).parents[1].glob("lib*/**/liboclgrind-rt-icd.so")
    (tmp_path / "oclgrind.icd").write_text(str(library))  # pyopencl brings its own loader
    environment = os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    options = "--data-races", "--uniform-writes", "--local-mem-size", "49152", "--log", tmp_path / "log"
    command = ["oclgrind", *options, sys.executable, "-c", UNDER_OCLGRIND, limits]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    assert not (tmp_path / "log").read_text()[:3000]


@pytest.mark.parametrize("limits", ["own", "gpu", "small"])
def test_reduction_groups_whose_work_items_have_uneven_shares(limits, monkeypatch):
    force_limits(monkeypatch, **LIMITS[limits])
    rt, rng = open_gpu(None), np.random.default_rng(0)
    monkeypatch.setattr(rt, "workspace", lambda floats: on_device(rt, np.full(floats, np.nan, "f")))
    for shape in [Shape(6, 32, 36, 6), Shape(3, 37, 23, 16), Shape(5, 7, 3, 300), Shape(2, 300, 211, 1)]:
        x, (mean, variance, means) = rng.normal(3, 2, shape), (rt.allocate((n, shape.c)) for n in (1, 1, shape.n))
        rt.moments(values := on_device(rt, x.astype("f")), mean, variance, shape)
        rt.avgpool(values, means, shape)
        for result, expected in (
            (mean, x.mean((0, 1, 2))[None]),
            (variance, x.var((0, 1, 2))[None]),
            (means, x.mean((1, 2))),
        ):
            close(rt.download(result, expected.shape)(), expected, 1e-5)
    for starts in ([0, 1000], [0, 3, 900, 901, 977, 1000], [*range(0, 500, 9), 1000]):
        result = on_device(rt, (x := rng.normal(size=(7, 1000))).astype("f"))
        rt.softmax(result, on_device(rt, np.int32(starts)), 7, 1000, len(starts) - 1, 1.0)
        close(
            rt.download(result, x.shape)(),
            np.hstack([e / e.sum(1, keepdims=True) for e in np.split(np.exp(x), starts[1:-1], 1)]),
        )
