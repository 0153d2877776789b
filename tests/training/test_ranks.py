"""Training under mpiexec."""

import ast
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import darknet_py as dn
from darknet_py.cli.launch import find_mpiexec
from tests.support.checks import ROOT, logged

MPIEXEC = find_mpiexec()
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec")]
# The connected layer is large enough to travel by itself, in a bucket of its own.
PLAIN = """[net] batch=8 width=8 height=8 channels=3 learning_rate=0.02 max_batches=12 angle=5 hue=.02 {}
[conv] filters=8 size=3 activation=tanh [dropout] probability=.2 [connected] output=4000 activation=tanh
[connected] output=3 activation=linear [softmax]"""


def command(count, *words):
    return [MPIEXEC, "-n", str(count), sys.executable, ROOT / "run.py", "train", *map(str, words)]


def train(count, *words):
    result = subprocess.run(command(count, *words, "--json"), capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Training") == 1
    return json.loads(result.stdout)  # one line


def check_same(cfg, first, second, statistics=True):
    nets = [dn.load_network(cfg, path, train=True) for path in (first, second)]
    fresh = dn.load_network(cfg, train=True)
    assert nets[0].seen == nets[1].seen
    for a, b, old in zip(*([p for l in net.layers for p in l.params] for net in (*nets, fresh)), strict=True):
        if statistics or a.updates.size:
            assert abs(a.values - b.values).max() <= 1e-3 * abs(a.values - old.values).max()


@pytest.mark.parametrize(("count", "options"), [(2, ""), (3, "subdivisions=4"), (2, "optimizer=rmsprop eps=.1")])
def test_ranks_end_with_the_weights_of_one(count, options, run, write, colours, gpu):
    words = [cfg := write(PLAIN.format(options)), "--data", colours, *["--gpu"] * gpu]
    alone, together = json.loads(run("train", *words, "--json").out), train(count, *words, "--out", "ranks")
    check_same(cfg, alone["weights"], together["weights"])
    assert together["top1"] == alone["top1"] and together["loss"] == pytest.approx(alone["loss"], 1e-3)


def test_with_batch_norm_two_ranks_are_two_subdivisions(run, tiny, colours):
    alone = json.loads(run("train", tiny, "--data", colours, "--json").out)
    tiny.write_text(tiny.read_text().replace("subdivisions=2", "subdivisions=1"))
    together = train(2, tiny, "--data", colours, "--out", "ranks")
    check_same(tiny, alone["weights"], together["weights"], statistics=False)
    assert together["top1"] == 1


@pytest.mark.parametrize("kind", ["detector", "text"])
def test_detectors_at_random_sizes_and_text_models(kind, run, write):
    net = "[net] batch=4 max_batches=25 learning_rate=0.001 "
    detector = "width=32 height=32 channels=3 mosaic=1 [conv] filters=8 size=3 stride=4 pad=1 activation=tanh "
    detector += "[conv] filters=15 activation=linear [yolo] classes=10 anchors=9,9 random=1"
    text = "inputs=256 time_steps=5 [lstm] output=8 [conn] output=256 activation=linear [softmax]"
    cfg = write(net + (detector if kind == "detector" else text))
    alone, together = json.loads(run("train", cfg, "--json").out), train(2, cfg, "--out", "ranks")
    check_same(cfg, alone.pop("weights"), together.pop("weights"))
    assert alone.pop("cfg") == together.pop("cfg")
    assert together | {"best": 0} == pytest.approx(alone | {"best": 0}, rel=1e-3, abs=1e-4)


def test_a_run_resumes_with_another_number_of_ranks(run, write, colours):
    cfg = write(PLAIN.format(""))
    run("train", cfg, "--data", colours, "--out", "whole")
    train(2, cfg, "--data", colours, "--max-batches", 4)
    train(3, cfg, "--resume", "--max-batches", 8)
    run("train", cfg, "--resume", "--max-batches", 12)
    check_same(cfg, "whole/net_final.weights", "backup/net_final.weights")


def test_killing_a_rank_ends_the_job_and_the_run_resumes(run, tiny, colours):
    with subprocess.Popen(
        command(2, tiny, "--data", colours, "--max-batches", 10**7), stdout=subprocess.DEVNULL
    ) as job:
        while not (Path("backup/tiny.csv").exists() and logged("backup/tiny.csv")):
            assert job.poll() is None
            time.sleep(0.01)
        ranks = [p for p in psutil.Process(job.pid).children(recursive=True) if "python" in p.name()]
        ranks[-1].kill()
        try:
            assert job.wait(30) != 0
        finally:
            job.terminate()  # or a failure would wait for the run's end
    assert len(ranks) == 2  # and no helper process, such as the tracker of multiprocessing's locks
    assert all(p.status() == psutil.STATUS_ZOMBIE for p in psutil.wait_procs(ranks, 5)[1])
    assert train(2, tiny, "--resume", "--max-batches", 40)["top1"] == 1


def test_a_failure_is_told_once_and_ends_the_job(run, tiny, colours):
    def failure(words):
        result = subprocess.run(words, capture_output=True, text=True, timeout=60)
        assert result.returncode != 0 and "Traceback" not in result.stderr
        return result.stderr

    assert failure(command(2, tiny)).count("is too few for the 10 classes") == 1
    assert (
        "no OpenCL device 99" in failure(command(2, tiny, "--data", colours, "--device", "0,99")) or not _has_opencl()
    )


def _has_opencl():
    from darknet_py.device.opencl.platforms import list_devices

    return bool(list_devices())


def test_another_rank_names_its_broken_image(run, tiny, colours):
    for name in ("red/1.png", "red/2.png", "blue/3.png"):
        (colours / name).write_bytes(b"no picture")
    errors = subprocess.run(command(2, tiny, "--data", colours), capture_output=True, text=True, check=True).stderr
    assert errors.count("Skipped") == 3


@pytest.mark.parametrize("words", [["train", "--device", "0,0"], ["classifier", "train", "-gpus", "0,0"]])
def test_several_devices_start_a_rank_each(words, run, tiny, colours, opencl):
    Path("all.txt").write_text("\n".join(map(str, colours.glob("*/*"))))
    Path("a.names").write_text("red\ngreen\nblue")
    Path("a.data").write_text("train=all.txt\nlabels=a.names")
    files = [tiny, "--data", "a.data"] if words[0] == "train" else ["a.data", tiny]
    result = subprocess.run(
        [sys.executable, ROOT / "run.py", *words, *files], capture_output=True, text=True, check=True
    )
    assert "OpenCL" in result.stderr and "each of 2 ranks" in result.stderr and len(logged("backup/tiny.csv")) == 40
    assert np.isfinite(np.fromfile("backup/tiny_final.weights", "f", offset=20)).all()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send these signals to a process")
def test_stopping_the_ranks_of_several_devices_saves(name, run, tiny, colours, opencl):
    """The signal goes to the whole process group, as a terminal's does."""
    words = [sys.executable, ROOT / "run.py", "train", tiny, "--data", colours, "--max-batches", "10000000"]
    with subprocess.Popen(
        [*words, "--device", "0,0"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as launcher:
        while not (Path("backup/tiny.csv").exists() and logged("backup/tiny.csv")):
            assert launcher.poll() is None, launcher.stderr.read()
            time.sleep(0.05)
        os.killpg(launcher.pid, getattr(signal, name))
        errors = launcher.communicate(timeout=120)[1]  # which waits for the ranks too
    assert f"Stopped after update {len(logged('backup/tiny.csv'))} " in errors and "Traceback" not in errors
    assert launcher.returncode == (130 if name == "SIGINT" else -getattr(signal, name))


BOUND_AS_BY_OPEN_MPI = """
import os, subprocess, sys
rank = "from darknet_py.training.distributed import open_mpi as m; m.unbind_rank(); print(m.os.sched_getaffinity(0))"
subprocess.run(
    [sys.executable, "-c", rank],
    env=os.environ | {"OMPI_COMM_WORLD_SIZE": "2"},
    preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
)
"""


@pytest.mark.parametrize("options", [[], ["--bind-to", "core"]])
@pytest.mark.skipif(sys.platform != "linux", reason="Open MPI binds ranks only on Linux")
def test_a_rank_leaves_the_one_core_that_open_mpi_chose(options):
    cores = os.sched_getaffinity(0)
    output = subprocess.check_output([sys.executable, "-c", BOUND_AS_BY_OPEN_MPI, *options], cwd=ROOT, text=True)
    assert ast.literal_eval(output) == ({min(cores)} if options else cores)


def test_without_mpi4py_it_refuses_to_run_copies(run, tiny, monkeypatch):
    monkeypatch.setitem(os.environ, "PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    assert "pip install mpi4py" in run("train", tiny, status=2).err and not Path("backup").exists()
