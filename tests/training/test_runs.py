"""A run survives what happens to it."""

import contextlib
import errno
import functools
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import darknet_py as dn
from darknet_py.training import checkpoint, checkpointer
from tests.support.checks import ROOT, logged, stop_after

SAVING_ALWAYS = """
from darknet_py import cli
from darknet_py.training import checkpointer
checkpointer.SAVE_SECONDS = 0
exit(cli.main())
"""
KILLED = 1 if sys.platform == "win32" else -signal.SIGKILL


def final(folder="backup"):
    return Path(folder, "tiny_final.weights").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "adam=1", "optimizer=adadelta"])
def test_a_resumed_run_ends_in_the_same_bytes(options, run, tiny, colours, gpu):
    tiny.write_text(tiny.read_text().replace("[net]", f"[net]\n{options}").replace("[conv]", "[conv]\ndontload=1"))
    chosen = {"data": colours, "batch": 6, "seed": 5, "size": (10, 9), "max_batches": 30, "gpu": gpu}
    dn.train(tiny, out="whole", **chosen)
    with stop_after(7) as callback:
        dn.train(tiny, callback=callback, **chosen)
    assert not Path("backup/tiny_final.weights").exists()
    assert "Resuming after update 7" in run("train", tiny, "--resume", *["--gpu"] * gpu).err  # the options are kept
    assert final() == final("whole") and logged("backup/tiny.csv") == logged("whole/tiny.csv")
    assert Path("backup/tiny_best.weights").read_bytes() == Path("whole/tiny_best.weights").read_bytes()
    assert "30 updates already" in run("train", tiny, "--resume", status=2).err


@pytest.mark.slow
def test_twenty_kills_at_random_moments(run, tiny, colours):
    def rows():
        with contextlib.suppress(OSError):
            return Path("backup/tiny.csv").stat().st_size, Path("backup/tiny.csv").stat().st_ino

    words, rng = ["train", tiny, "--data", colours, "--max-batches", "1500"], random.Random(0)
    for i in range(20):
        command = [sys.executable, "-c", SAVING_ALWAYS, *words, *["--resume"] * bool(i)]
        with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, stderr=subprocess.PIPE) as process:
            assert any(line.startswith(b"Training") for line in process.stderr)
            before = rows()
            while rows() == before and process.poll() is None:
                time.sleep(0.001)
            time.sleep(rng.uniform(0, 0.04))
            process.kill()
        assert process.returncode == KILLED
    assert int(run(*words, "--resume").err.split("Resuming after update ")[1].split(".")[0]) > 10
    run(*words, "--out", "whole")
    assert final() == final("whole") and logged("backup/tiny.csv") == logged("whole/tiny.csv")
    assert not list(Path("backup").glob(".*.part"))


@pytest.mark.parametrize("failing", range(4, 12))
def test_a_failure_at_each_step_of_a_save_leaves_a_pair(failing, run, tiny, colours, monkeypatch, caplog):
    """The fourth rename of each save is its last."""
    run("train", tiny, "--data", colours, "--out", "whole")
    replace, renames = Path.replace, []

    def full_disk(source, target):
        renames.extend([target] * ("_last" in target.name))
        if len(renames) > failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", full_disk)
        patch.setattr(checkpointer, "SAVE_SECONDS", 0)
        assert "No space left" in run("train", tiny, "--data", colours, status=2).err
    assert "No state" not in run("train", tiny, "--resume").err and final() == final("whole")


def test_weights_never_resume_with_the_state_of_others(run, tiny, colours):
    run("train", tiny, "--data", colours, "--max-batches", 30)
    shutil.copy("backup/tiny_last.state", "old.state")
    run("train", tiny, "--resume", "--max-batches", 35)
    shutil.copy("old.state", "backup/tiny_last.state")
    assert "No state belongs to" in run("train", tiny, "--data", colours, "--resume").err
    assert [row[0] for row in logged("backup/tiny.csv")] == [str(i) for i in range(1, 41)]


def test_a_later_format_is_refused(run, tiny, colours, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "VERSION", checkpoint.VERSION + 1)
        run("train", tiny, "--data", colours, "--max-batches", 2)
    assert "from a later version" in run("train", tiny, "--resume", "--max-batches", 4, status=2).err


def test_format_1_resumes(run, colours):
    shutil.copytree(Path(__file__).parents[1] / "stored/1", "backup")
    output = run("train", "backup/tiny.cfg", "--data", colours, "--resume")
    assert "Resuming after update 7" in output.err and "No state" not in output.err
    losses = [float(row[3]) for row in logged("backup/tiny.csv")]
    assert losses == pytest.approx([float(row[3]) for row in logged("backup/whole.csv")], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGUSR1"])
@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send these signals to a process")
def test_a_signal_saves(name, run, tiny, colours):
    number = getattr(signal, name)
    command = [sys.executable, ROOT / "run.py", "train", tiny, "--data", colours, "--max-batches", "10000000"]
    unignore = functools.partial(signal.signal, number, signal.SIG_DFL)  # in case the tests run under nohup
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=unignore) as process:
        while not (Path("backup/tiny.csv").exists() and logged("backup/tiny.csv")):
            time.sleep(0.01)
        assert "another run is using backup" in run("train", "mlp", status=2).err
        process.send_signal(number)
        assert f"Stopped after update {process.wait() and len(logged('backup/tiny.csv'))} " in process.stderr.read()


def test_a_diverging_run_keeps_its_last_good_checkpoint(run, tiny, colours, monkeypatch):
    monkeypatch.setattr(checkpointer, "SAVE_SECONDS", 0)
    text = tiny.read_text()
    tiny.write_text(text.replace("[net]", "[net]\npolicy=steps\nsteps=5\nscales=1e38"))
    assert "lower learning_rate" in run("train", tiny, "--data", colours, status=2).err
    assert dn.load_network(tiny, "backup/tiny_last.weights").seen in (32, 40)


def test_what_would_end_a_run_late_ends_it_at_once(run, tiny, colours, monkeypatch):
    Path("file").touch()
    assert (
        f"cannot write to {Path('file/run')}"
        in run("train", tiny, "--data", colours, "--out", "file/run", status=2).err
    )
    assert "no run to resume" in run("train", tiny, "--data", colours, "--resume", status=2).err
    error = run("train", "yolov4-tiny", "--size", 4000, "--batch", 4096, status=2).err
    assert "at a time needs" in error or "the limit is 2^31" in error


def test_the_names_that_a_data_set_reads_stay_in_place(run, tiny, colours):
    Path("backup").mkdir()
    Path("backup/tiny.names").write_text("red\ngreen\nblue\n\n")
    Path("all.txt").write_text("\n".join(map(str, colours.glob("*/*"))))
    Path("a.data").write_text("train=all.txt\nlabels=backup/tiny.names")
    run("train", tiny, "--data", "a.data", "--max-batches", 1)
    assert Path("backup/tiny.names").read_text() == "red\ngreen\nblue\n\n"
