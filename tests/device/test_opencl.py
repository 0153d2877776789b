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
from darknet_py.device.opencl import convolution, open_gpu, programs, tiles, tuned, tuner
from darknet_py.device.opencl.patches import Job, patches_of
from darknet_py.device.opencl.runtime import Runtime
from darknet_py.training.step import train_passes
from darknet_py.training.tasks.task import Sample
from tests.support.checks import LIMITS, close, force_limits, on_device
from tests.support.convolutions import check, make_conv

pytestmark = pytest.mark.usefixtures("opencl")
TILES = [(kind, tile) for kind in tiles.TILES for tile in tiles.TILES[kind]]
LAYER = "[net] batch=5 width=14 height=13 channels=16 {} [conv] filters=16 size=3 pad=1 activation=mish [cost]"


def prefer(monkeypatch, wanted):
    """Choose as the estimate does, among the choices that are wanted."""
    monkeypatch.setattr(convolution, "choices", lambda *job: sorted(tiles.choices(*job), key=lambda c: not wanted(c)))


@pytest.mark.parametrize(("kind", "tile"), TILES, ids=str)
def test_every_tile(kind, tile, monkeypatch):
    force_limits(monkeypatch, **LIMITS[kind.lower()])
    for splits, case in ((1, (3, 13, 12, 32, 288, 3, 2, 1, 2)), (2, (2, 17, 9, 21, 139, 3, 1, 1, 1))):
        prefer(monkeypatch, lambda choice, splits=splits: choice == (0, tile, splits))
        rt, conv = open_gpu(None), make_conv(*case)
        if not rt.can_run(job := Job(patches_of(conv), False), tiles.Choice(0, tile, splits)):
            pytest.skip("too large for this device")
        assert rt.choose(job) == (0, tile, splits)
        check(rt, conv)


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


def test_a_network_that_cannot_fit_is_refused_with_subdivisions_that_would(write, monkeypatch):
    text = "[net] batch=64 subdivisions={} width=64 height=64 channels=3 [conv] filters=18 [yolo] classes=13 random={}"
    force_limits(monkeypatch, memory=40 << 20)
    for random, needed in ((0, 4), (1, 8)):
        with pytest.raises(dn.DarknetError, match=rf"net.cfg:3: .* has room for 30. Set subdivisions={needed}$"):
            dn.load_network(write(text.format(needed // 2, random)), gpu=True, train=True)
        dn.load_network(write(text.format(needed, random)), gpu=True, train=True)
    force_limits(monkeypatch, memory=1 << 30, buffer=5 << 20)
    with pytest.raises(dn.DarknetError, match=r"a buffer of 18 MB.*subdivisions=4$"):
        dn.load_network(write(text.format(1, 0)), gpu=True, train=True)
    with pytest.raises(dn.DarknetError, match=r"\[conn\] has 7 MB of weights"):
        dn.load_network(write("[net] inputs=2000 [conn] output=1000"), gpu=True)
    net = dn.load_network(write(text.format(1, 0)), gpu=True)
    assert len(dn.network_predict(net, np.zeros((64, 3, 64, 64)))[0]) == 64 and net.shape.n == 16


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
    cfg, job = write(LAYER.format("")), Job(patches_of(make_conv(5, 13, 14, 16, 16, 3, 1, 1, 1)), True)
    untuned, rows = (
        open_gpu(None).choose(job),
        list(map(json.loads, run("tune", cfg, "--train", "--json").out.split("\n")[:-1])),
    )
    assert [row["updates"] for row in rows] == [False, True] and all(row["ms"] < row["untuned_ms"] for row in rows)
    assert open_gpu(None).choose(job).winograd == rows[1]["winograd"] > untuned.winograd
    [path] = (tmp_path / "tuned").iterdir()
    with monkeypatch.context() as patch:
        patch.setattr(tuned, "sources", lambda: {"product": "changed"})
        assert open_gpu(None).choose(job) == untuned
    for damage in ("{", "[]", '{"choices": 3}', json.dumps({"choices": {tuned.key(job): "0 7 7 7 7 7 7 7 1"}})):
        path.write_text(damage)
        assert open_gpu(None).choose(job) == untuned


@pytest.fixture
def faulty_winograd(monkeypatch):
    """As a bad driver might be: right but for one value."""
    convolve = convolution.winograd.convolve
    monkeypatch.setattr(convolution.winograd, "convolve", lambda rt, *a: (convolve(rt, *a), rt.fill(a[2], 1, 9.0)))


def test_the_tuner_leaves_out_a_wrong_candidate(faulty_winograd, monkeypatch, caplog):
    monkeypatch.setattr(tuner, "TRIES", 2)
    monkeypatch.setattr(tuner.Trial, "seconds", lambda trial, choice, training: 1 / (1 + choice.winograd))
    job = Job(patches_of(make_conv(5, 13, 14, 16, 16, 3, 1, 1, 1)), False)
    assert tuner.tune_job(open_gpu(None), job, False).choice.winograd == 0 and "wrong by" in caplog.text


def test_selftest_passes_and_launches_every_kernel(run, monkeypatch):
    launch, launched = Runtime.launch, {"spin"}  # which has no result
    monkeypatch.setattr(Runtime, "launch", lambda rt, kernel, *a: launched.add(kernel.name) or launch(rt, kernel, *a))
    assert "All checks passed" in run("selftest", "--gpu").err
    assert launched == set(re.findall(r"^(?:kernel )?void (\w+)", "\n".join(programs.sources().values()), re.M))


def test_selftest_fails_on_a_wrong_result(faulty_winograd, run, monkeypatch):
    monkeypatch.setattr(selftest, "NETWORKS", {})
    output = run("selftest", status=2)
    assert re.search(r"WRONG .* Winograd 4", output.out) and "Do not trust" in output.err


def test_the_kernels_are_portable():
    code = re.sub(r"//.*", "", "\n".join(programs.sources().values()))
    assert not re.search(r"double|atomic|(?<![\w.])\d+\.\d*(?![\d.]*(e-?\d+)?f)", code)


UNDER_OCLGRIND = """
import pytest, sys
from tests.support import checks
from darknet_py.cli import main, selftest
from darknet_py.device.opencl import platforms
from darknet_py.device.opencl import open_gpu
checks.force_limits(pytest.MonkeyPatch(), **checks.LIMITS[sys.argv[1]])
[number] = [i for i, device in enumerate(platforms.list_devices()) if "Oclgrind" in device.name]
rt = open_gpu(number)
if sys.argv[1] == "cpu":  # the simulator is slow, and these differ from the GPU's run only in their vectors
    del selftest.NETWORKS["activations"], selftest.NETWORKS["recurrent"], selftest.NETWORKS["sums"]
rt.each("peak.spin", 3, rt.mirror((16,))[1], 3, 2, width=4)
exit(main(["selftest", "--device", str(number)]))
"""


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
def test_teams_whose_members_have_uneven_shares(limits, monkeypatch):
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
