"""`valid --out`, and the picture of a run's first batch."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.inference.report.detector import RIGHT, WRONG
from tests.support.datasets import label_row, put, put_image, put_images, put_yolo, scores, write_classifier
from tests.support.media import quarter, write_detector


def report():
    return json.loads(Path("out/report.json").read_text())


def cells():
    return {(cell["truth"], cell["answer"]): cell["count"] for cell in report()["confusion"]}


def has_colour(pixels, colour):
    return (abs(pixels.astype(int) - colour).max(2) < 40).sum() > 200


@pytest.mark.slow
def test_a_detectors_report(run):
    model = write_detector(".")
    put_yolo("set", 8)
    put("set/f0.txt", "")  # a red object without a label
    put("set/f1.txt", label_row(1, ["blue", "red"]) + label_row(3))  # blue labelled red, and a blue that is not there
    Image.fromarray(quarter(0, (170, 0, 0))).save("set/faint.png")  # false, with a score near 0.5
    put("set/faint.txt", "")
    plain = scores(run, model, "set")
    assert scores(run, model, "set", "--out", "out") == plain and report()["map50"] == plain["map50"]
    assert cells() == {
        ("red", "red"): 3, ("blue", "blue"): 3, (None, "red"): 1, ("red", "blue"): 1, ("blue", None): 1
    }  # fmt: skip
    assert [report()[key] for key in ("precision", "recall", "f1")] == [0.75] * 3
    net = dn.load_network(*model)
    assert dn.detect(net, "set/faint.png") and not dn.detect(net, "set/faint.png", report()["threshold"])
    assert [(Path(row["file"]).name, row["false"], row["missed"]) for row in report()["worst"]] == [
        ("f1.png", 1, 2),
        ("f0.png", 1, 0),
    ]
    rows = list(csv.DictReader(Path("out/classes.csv").read_text().splitlines()))
    assert [(row["class"], row["precision"], row["recall"]) for row in rows] == [
        ("red", "0.7500", "0.7500"),
        ("blue", "0.7500", "0.7500"),
    ]
    truth, found = np.array_split(np.asarray(Image.open("out/worst_02.jpg")), 2, axis=1)
    assert has_colour(found, WRONG) and not has_colour(truth, WRONG) and not has_colour(found, RIGHT)
    assert all(Image.open(f"out/{name}.png").width > 400 for name in ("pr_curves", "f1", "confusion"))

    put("set/f0.txt", label_row(0))
    dn.validate(net, "set", out="out")
    assert [path.name for path in Path("out").glob("worst*")] == ["worst_01.jpg"]


def test_a_classifiers_report_keeps_names_as_text(run):
    names = "=1+1", r"$\bad{$", "_blue"
    model = write_classifier(names)
    put_images(2, "red", "green", "blue")
    put_image("red/odd.png", "blue")
    folders = "red", "green", "blue"
    put("list.txt", "\n".join(f"{file} {i}" for i, name in enumerate(folders) for file in Path(name).iterdir()))
    run("valid", *model, "--data", "list.txt", "--out", "out")
    assert cells() == {(name, name): 2 for name in names} | {("=1+1", "_blue"): 1}
    assert [Path(row["file"]).name for row in report()["worst"]] == ["odd.png"] and Path("out/worst.jpg").exists()
    rows = list(csv.reader(Path("out/classes.csv").read_text().splitlines()))
    assert rows[1] == ["'=1+1", "3", "2", "1.0000", "0.6667", "0.8000"]
    assert rows[3] == ["_blue", "2", "3", "0.6667", "1.0000", "0.8000"]


def test_a_report_replaces_no_file_of_the_users(run):
    put("out/confusion.png", "mine")
    assert "did not write it" in run("valid", *write_classifier(), "--data", "set", "--out", "out", status=2).err
    assert [path.name for path in Path("out").iterdir()] == ["confusion.png"]
    with pytest.raises(dn.DarknetError, match="a report is for a classifier or a detector"):
        dn.validate(dn.load_network("autoencoder"), "set", out="other")


def test_a_run_pictures_its_boxes_where_augmentation_put_the_objects(run, gpu):
    cfg, _ = write_detector(".")
    cfg.write_text(cfg.read_text().replace("batch=2", "batch=4\nsubdivisions=2").replace("=16", "=64") + "\njitter=0")
    put_image("set/a.png", "blue")
    put("set/a.txt", "0 .25 .25 .5 .5")
    dn.train(cfg, data="set", gpu=gpu, max_batches=1)
    pixels = np.asarray(Image.open("backup/det_batch.jpg")).astype(int)
    sides = set()
    for tile in (tile for row in np.array_split(pixels, 2) for tile in np.array_split(row, 2, axis=1)):
        blue = np.flatnonzero((tile[100, :, 2] > 200) & (tile[100, :, 0] < 60))
        outline = np.flatnonzero(tile[100, :, 0] - tile[100, :, 1] > 60)  # the first class is drawn in red
        assert abs(outline.min() - blue.min()) < 10 and abs(outline.max() - blue.max()) < 10
        sides.add(blue.min() > 100)
    assert sides == {False, True}  # some are mirrored
