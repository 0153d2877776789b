"""Whole jobs, through the command line."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import darknet_py as dn
from tests.support.checks import ROOT


def records(output):
    return [json.loads(line) for line in output.out.splitlines()]


def log_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_train_classify_and_valid(run, tiny, colours, gpu):
    flag = ["--gpu"] * gpu
    (result,) = records(run("train", tiny, "--data", colours, "--json", *flag))
    assert result["top1"] == 1 and result["weights"] == str(Path("backup/tiny_final.weights"))
    ends = ".csv", ".names", ".png", "_batch.jpg", "_best.weights", "_final.weights", "_last.state", "_last.weights"
    assert sorted(path.name for path in Path("backup").glob("[!.]*")) == [f"tiny{end}" for end in ends]
    rows = log_of("backup/tiny.csv")
    assert [row["update"] for row in rows if row["top1"]] == ["20", "40"] and float(rows[-1]["loss"]) < 0.5
    assert Image.open("backup/tiny.png").size == (800, 600)
    for size in ("8", "21x13"):
        answers = records(
            run("classify", tiny, result["weights"], "--json", colours, "--size", size, "--top", 2, *flag)
        )
        assert [a["predictions"][0]["name"] for a in answers] == ["blue"] * 10 + ["green"] * 10 + ["red"] * 10
    first = dn.classify(dn.load_network(tiny, result["weights"], size=(21, 13)), answers[0]["file"], 2)
    assert [p.score for p in first] == pytest.approx([p["score"] for p in answers[0]["predictions"]], abs=1e-5)
    shutil.rmtree(colours / "blue")  # the other classes keep their numbers
    Path("backup/tiny_last.state").unlink()  # so that the trained images are scored too
    assert records(run("valid", tiny, result["weights"], "--data", colours, "--json", *flag)) == [
        {"images": 20, "top1": 1, "top5": 1}
    ]
    assert "2 red" in run("valid", tiny, result["weights"], "--data", colours).out


def test_the_sample_is_the_default(run):
    output = run("train", "mlp", "--max-batches", 150, "--batch", 32, "--json")
    assert "Fashion-MNIST sample" in output.err and "images/s" in output.err and records(output)[0]["top1"] > 0.7
    assert (
        "trouser" in run("classify", "mlp", "backup/mlp_best.weights", ROOT / "data/images/trouser.png", "--top", 1).out
    )


def test_too_few_outputs_names_the_line_and_the_value(run, tiny):
    assert "tiny.cfg:20: output=3 is too few for the 10 classes" in (error := run("train", tiny, status=2).err)
    assert "Set output=10" in error and not Path("backup").exists()


def test_a_seed_repeats_a_run_and_an_earlier_run_is_kept(run, tiny, colours):
    for seed in (1, 1, 2):
        output = run("train", tiny, "--data", colours, "--seed", seed, "--max-batches", 3)
    assert "tiny_run2" in output.err
    files = [Path("backup", folder, "tiny_final.weights").read_bytes() for folder in ("tiny_run1", "tiny_run2", "")]
    assert files[0] == files[1] != files[2]


def test_finished_weights_start_a_new_run(run, tiny, colours):
    run("train", tiny, "--data", colours)
    run("train", tiny, "backup/tiny_final.weights", "--data", colours)
    rows = log_of("backup/tiny.csv")
    assert len(rows) == 40 and float(rows[0]["loss"]) < 0.5


def test_a_broken_image_is_named_and_the_rest_go_on(run, tiny, colours):
    (colours / "red" / "3.png").write_bytes(b"no picture")
    assert run("train", tiny, "--data", colours).err.count("3.png") >= 1
    output = run("classify", tiny, "backup/tiny_final.weights", colours / "red", "--json", status=2)
    assert len(records(output)) == 9 and "3.png" in output.err


def test_summary_bench_and_devices(run, tiny, opencl, monkeypatch):
    (summary,) = records(run("summary", tiny, "--json", "--size", "12x10"))
    assert summary["input"] == [3, 10, 12] and summary["layers"][0] == {"type": "convolutional", "output": [8, 8, 10]}
    assert "width 258" in run("summary", "alexnet", "--size", 300, status=2).err
    assert "275 parameters" in run("summary", tiny).out
    monkeypatch.setattr("darknet_py.cli.bench.SECONDS", 0)
    assert "backward ms" in run("bench", tiny, "--train", "--gpu").out
    assert len(records(run("bench", tiny, "--batch", 3, "--json"))[0]["layers"]) == 5
    assert sum(device["default"] for device in records(run("devices", "--json"))) == 1
    assert "OpenCL" in run("devices").out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "absent"), [(["summary", "mlp"], {"numba", "pyopencl"}), (["bench", "mlp"], {"pyopencl", "matplotlib"})]
)
def test_libraries_are_imported_only_when_used(words, absent):
    script = f"from darknet_py.cli import main; import sys; main({words}); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    assert "darknet_py.network.parser" in output.stdout and not absent & set(output.stdout.split())


def test_the_library_prints_nothing(tiny, colours, tmp_path, capfd):
    assert dn.train(tiny, data=colours, out=tmp_path / "out", max_batches=2).updates == 2
    assert capfd.readouterr() == ("", "")
