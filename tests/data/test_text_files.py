"""Every kind of text file, as Windows, editors and labelling tools save it, through the command line."""

import json
import os
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darknet_py.files import folded
from tests.support.text_files import FILES, FOLDER, IMAGES

COMMANDS = [
    ["train", "detector.cfg", "--data", "a.data"],
    ["train", "detector.cfg", "--data", FOLDER],
    [
        "detect",
        "detector.cfg",
        "backup/detector_final.weights",
        f"{FOLDER}/all.list",
        "--names",
        "a.names",
        "--thresh",
        0,
    ],
    ["train", "classifier.cfg", "--data", "a.data"],
    ["classify", "classifier.cfg", "backup/classifier_final.weights", f"{FOLDER}/all.list"],
    ["train", "solver.prototxt", "--data", "a.data"],
    ["train", "text.cfg", "--data", "story.text"],
]
PATHS, LINES = (".cfg", ".data", ".list"), (".cfg", ".data", ".list", ".names", ".tree", ".txt", ".prototxt")
FORMS = {
    "a byte-order mark": lambda name, text: text.encode("utf-8-sig"),
    "UTF-16 from PowerShell": lambda name, text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda name, text: f"\ufeff{text}".encode("utf-16-be"),
    "CRLF": lambda name, text: text.replace("\n", "\r\n"),
    "CR": lambda name, text: text.replace("\n", "\r"),
    "blank lines": lambda name, text: "\n" + text.replace("\n", " \t\n\n") + "\n\n" if name.endswith(LINES) else text,
    "tabs": lambda name, text: (
        text.replace(" ", "\t") if name.endswith((".txt", ".tree")) else text.replace(" = ", "\t=\t")
    ),
    "backslashes": lambda name, text: text.replace(f"{FOLDER}/", f".\\{FOLDER}\\"),
    "upper case": lambda name, text: text.upper() if name.endswith(PATHS) else text,
    "lower case": lambda name, text: text.lower() if name.endswith(PATHS) else text,
    "decomposed accents": lambda name, text: unicodedata.normalize("NFD", text) if name.endswith(PATHS) else text,
    "paths from the list": lambda name, text: text.replace(f"{FOLDER}/", "") if name.endswith(".list") else text,
    "quoted paths": lambda name, text: "\n".join(f'"{line}"' for line in IMAGES) if name.endswith(".list") else text,
}


def results(run, form, folder, monkeypatch):
    (folder / FOLDER).mkdir(parents=True)
    monkeypatch.chdir(folder)
    for i, name in enumerate(IMAGES):
        Image.fromarray(np.random.default_rng(i).integers(256, size=(8, 8, 3), dtype=np.uint8)).save(name, "JPEG")
    for name, text in FILES.items():
        data = form(name, text)
        Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    outputs = [run(*words, "--json") for words in COMMANDS]
    assert not any("ignored" in output.err for output in outputs)
    records = [json.loads(line) for output in outputs for line in output.out.splitlines()]
    for record in records:
        if "file" in record:  # where the file system ignores letter case, a path is shown as it was written
            record["file"] = folded(os.path.relpath(record["file"]))
    return records


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_result_of_the_clean_files(form, run, tmp_path, monkeypatch):
    monkeypatch.setattr("darknet_py.training.checkpointer.draw_chart", lambda *_: None)
    clean = results(run, lambda name, text: text, tmp_path / "clean", monkeypatch)
    assert results(run, FORMS[form], tmp_path / "form", monkeypatch) == clean


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (
            "detector.cfg",
            "[net]",
            "[net]\nlearning_rate=0,01",
            "detector.cfg:2: learning_rate=0,01 is not a number (did you mean 0.01?)",
        ),
        (
            "detector.cfg",
            "[net]",
            "[net]\npolicy=steps\nsteps=1\nscales=0,1",
            "detector.cfg:4: scales=0,1 has more numbers",
        ),
        (
            "detector.cfg",
            "size",
            "szie",
            "detector.cfg:9: szie is not a key of [conv], and is ignored (did you mean size?)",
        ),
        ("a.data", "valid", "vaild", "a.data:3: vaild is not a key of this file, and is ignored (did you mean valid?)"),
        (f"{FOLDER}/chat 0.txt", "0.5", "0,5", "chat 0.txt:1: expected five numbers, `class x y w h`, with a point"),
        (f"{FOLDER}/chat 0.txt", "0.5", "0.95", "chat 0.txt:1: the box reaches outside the image"),
    ],
)
def test_a_slip_gets_its_line_and_likely_meaning(name, old, new, message, run, tmp_path, monkeypatch):
    results(run, lambda name, text: text, tmp_path / "clean", monkeypatch)
    Path(name).write_text(FILES[name].replace(old, new), "utf-8")
    assert message in run(*COMMANDS[0], status=2 * ("," in new)).err


def test_every_problem_of_a_data_set_is_listed_at_once(run, tmp_path, monkeypatch):
    results(run, lambda name, text: text, tmp_path / "clean", monkeypatch)
    Path(IMAGES[0]).unlink()
    Path(f"{FOLDER}/chat 1.txt").write_text("2 .5 .5 .1 .1\n0 40 50 10 10")
    Path(f"{FOLDER}/chien 0.txt").write_bytes(b"\xff\x00")
    error = run(*COMMANDS[0], status=2).err
    for part in (
        "all.list:1: there is no file",
        "1.txt:1: the class",
        "1.txt:2: x, y",
        "not pixels",
        "0.txt:1: this is not",
    ):
        assert part in error
