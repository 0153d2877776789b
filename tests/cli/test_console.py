"""Shells, pipes and code pages."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.support.checks import ROOT

COMMAND = [sys.executable, ROOT / "run.py"]


@pytest.fixture
def classify(run, tiny, colours):
    run("train", tiny, "--data", colours, "--max-batches", 1)
    return ["classify", tiny, "backup/tiny_final.weights"]


def test_wildcards_that_the_shell_left(run, classify):
    folder = Path("photos [2020]")
    folder.mkdir()
    for name in ("b.jpg", "a.jpg", "c.png"):
        Image.new("RGB", (8, 8)).save(folder / name)
    lines = run(*classify, folder / "*.jpg", folder / "?.png", "--json").out.splitlines()
    assert [Path(json.loads(line)["file"]).name for line in lines] == ["a.jpg", "b.jpg", "c.png"]
    assert "*.gif" in run(*classify, folder / "*.gif", status=2).err


def test_piped_output_is_utf8(classify, colours):
    Path("other.names").write_text("青\n緑\nrouge é\n", "utf-8")
    script = "import sys; [s.reconfigure(encoding='cp1252') for s in (sys.stdout, sys.stderr)]; "
    script += "from darknet_py.cli import main; main()"
    words = [*classify, colours / "red/1.png", colours / "猫.png", "--names", "other.names"]
    Path(words[4]).write_bytes(b"no picture")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, env=environment)
    assert "青".encode() in result.stdout and "猫".encode() in result.stderr


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, "summary", "mlp"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")
