"""The forms of boxes: label rows, VOC's XML and COCO's JSON."""

import contextlib
import io
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py.data.dataset import box_split
from darknet_py.data.reader import read_box_dataset
from darknet_py.inference.detector import Found
from darknet_py.inference.metrics.mean_ap import COCO_IOUS, match_all, mean_ap
from tests.support.datasets import (
    EDGES,
    coco_content,
    put,
    put_coco,
    put_frames,
    put_voc,
    put_yolo,
    scores,
    shown_by_new,
    voc_object,
    voc_text,
)
from tests.support.media import write_detector


@pytest.fixture
def detector(run):
    return write_detector(".")


def first_boxes(data="set"):
    return read_box_dataset(data, True).train.labels[0]


@pytest.mark.parametrize(
    "row",
    [
        "0.2 0.2 0.6 0.25 0.55 0.7 0.25 0.6",  # a polygon
        "0.2 0.2 0.6 0.2 0.4 0.7",  # a triangle
        "0.4 0.45 0.4 0.5 0.93",  # a score
        "0.4 0.45 0.4 0.5 17",  # a track
        "0.4 0.45 0.4 0.5 0.93 17",
        "0.4 0.45 0.4 0.5 0.3 0.3 2 0 0 0",  # keypoints with their visibility
        "0.4 0.45 0.4 0.5 0.3 0.3 1",
    ],
)
def test_a_row_with_more_than_a_box(row, run, detector):
    put_frames("set", 1)
    put("set/f0.txt", f"1 {row}")
    np.testing.assert_allclose(first_boxes(), [[0.4, 0.45, 0.4, 0.5, 1]], atol=1e-6)
    run("new", "det.cfg", "--data", "set", "--out", "a.cfg")
    assert "anchors=6,8" in Path("a.cfg").read_text()  # of 16 pixels


def test_keypoints_that_one_row_cannot_tell_from_a_polygon(run):
    put_frames("set", 1)
    rows = [f"0 0.5 0.5 0.2 0.2 0.45 0.4{i} -1 -1 0.55 0.55" for i in range(10)]
    put("set/f0.txt", "\n".join(rows))
    np.testing.assert_allclose(first_boxes(), [[0.5, 0.5, 0.2, 0.2, 0]] * 10, atol=1e-6)
    put("set/f0.txt", "0 0.5 0.5 0.2 0.2 0.45 0.45 0.55 0.55")
    put("set/data.yaml", "names: [face]\nkpt_shape: [2, 2]")
    np.testing.assert_allclose(first_boxes(), [[0.5, 0.5, 0.2, 0.2, 0]], atol=1e-6)


def test_the_same_labels_in_three_formats_give_the_same_scores(run, detector):
    put_yolo("yolo", 8)
    put_voc("voc/images", 8, "voc/annotations")
    put_coco("coco/labels.json", "coco/my photos", 8)
    yolo, *others = (scores(run, detector, data) for data in ("yolo", "voc", "coco", "coco/labels.json"))
    assert others == [yolo] * 3 and yolo["map50"] == 1 and yolo["map50_95"] == pytest.approx(0.4)
    assert shown_by_new(run, "det.cfg", "voc") == (["blue", "red"], 8, 0)
    assert json.loads(run("train", "det.cfg", "--data", "coco/labels.json", "--json").out)["updates"] == 4


@pytest.mark.parametrize(
    "text",
    [
        voc_text(voc_object("red", (8, 16, 40, 32))),
        voc_text(voc_object("red", (8, 16, 40, 32)), side=0),  # LabelImg could not measure the image
        voc_text(voc_object("red", (0.5, 1, 2.5, 2), first=0), side=4),  # CVAT's positions
        '<?xml version="1.0" encoding="utf-8"?>\n'
        + voc_text(voc_object(" red\n", (8, 16, 40, 32))).replace(
            "<object>", "<object>" + voc_object("hand", (1, 1, 5, 5)).replace("object>", "part>")
        ),
    ],
)
def test_vocs_coordinates(text, run):
    put_frames("set", 1)
    put("set/f0.xml", text)
    assert first_boxes().tolist() == [[0.375, 0.375, 0.5, 0.25, 0]] and read_box_dataset("set", True).names == ["red"]


def test_a_difficult_object_is_neither_missed_nor_false(run, detector):
    put_voc("set", 4)
    put("set/f0.xml", voc_text(voc_object("red", EDGES[0], difficult=1), voc_object("red", EDGES[3], difficult=1)))
    assert scores(run, detector, "set")["ap50"] == {"red": 1, "blue": 1}
    put("train.txt", "\n".join(f"set/f{i}.png" for i in range(4)))
    assert "TP = 3, FP = 0, FN = 0" in run("detector", "map", "obj.data", *detector).out
    assert len(first_boxes()) == 0
    put("set/f0.xml", voc_text())
    assert "TP = 3, FP = 1, FN = 0" in run("detector", "map", "obj.data", *detector).out


def test_a_crowd_excuses_what_is_in_it(run, detector):
    put_frames("set", 4)
    content = coco_content(4)
    content["annotations"][0] |= {"iscrowd": 1, "bbox": [0, 0, 64, 64], "segmentation": {"counts": [0, 4096]}}
    content["annotations"][1] |= {"bbox": [], "segmentation": [[24, 0, 64, 0, 64, 40, 30, 40]]}
    put("set/a.json", json.dumps(content))
    assert scores(run, detector, "set")["ap50"] == {"red": 1, "blue": 1} and len(first_boxes()) == 0


@given(st.integers(0, 10**6))
def test_precision_with_crowds_agrees_with_pycocotools(seed):
    coco = pytest.importorskip("pycocotools.coco")
    cocoeval = pytest.importorskip("pycocotools.cocoeval")
    rng = np.random.default_rng(seed)
    truths, crowds, results, annotations, detections = [], [], [], [], []

    def record(image, box, number):
        x, y, w, h = (100 * box[:4]).tolist()
        return {"image_id": image, "category_id": int(number), "bbox": [x - w / 2, y - h / 2, w, h], "area": w * h}

    for image in range(3):
        boxes = np.hstack([rng.uniform(0.3, 0.7, (6, 2)), rng.uniform(0.1, 0.5, (6, 2)), rng.integers(2, size=(6, 1))])
        truths.append(boxes[:4])
        crowds.append(np.hstack([boxes[4:], np.ones((2, 1))]))
        annotations += [record(image, box, box[4]) | {"iscrowd": int(i >= 4)} for i, box in enumerate(boxes)]
        near = boxes[rng.integers(6, size=15)]
        near[:, :4] *= rng.uniform(0.9, 1.05, (15, 4))
        found = Found(100, 100, near[:, :4], near[:, 4].astype(int), np.sort(rng.random(15))[::-1], 1)
        results.append((image, found))
        detections += [record(image, box, box[4]) | {"score": s} for box, s in zip(near, found.scores, strict=True)]
    with contextlib.redirect_stdout(io.StringIO()):
        gold = coco.COCO()
        gold.dataset = {"info": {}, "images": [{"id": i} for i in range(3)], "categories": [{"id": 0}, {"id": 1}]}
        gold.dataset["annotations"] = [annotation | {"id": i} for i, annotation in enumerate(annotations, 1)]
        gold.createIndex()
        theirs = cocoeval.COCOeval(gold, gold.loadRes(detections), "bbox")
        theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    ours = mean_ap(match_all(results, box_split("abc", truths, crowds), 2, COCO_IOUS), [])
    assert [ours.map50_95, ours.map50] == pytest.approx(theirs.stats[:2], abs=1e-9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"images"', '"pictures"', "is not COCO's JSON"),
        ('"file_name"', '"name"', "each image needs an id and a file_name"),
        ('"id": 11', '"id": 10', "several images the same id"),
        ("f1.png", "lost.png", "there is no image lost.png"),
        ('"category_id": 3', '"category_id": 4', "f1.png: there is no category 4"),
        ("40, 40]", "40]", "f0.png: a bbox must be four numbers"),
        ("40, 40]", "40, NaN]", "f0.png: a bbox must be four numbers"),
        ("]}", "]", "a.json:1: this is not JSON"),
    ],
)
def test_a_fault_in_cocos_json(old, new, message, run, detector):
    put_frames("set", 2)
    put("set/a.json", json.dumps(coco_content(2)).replace(old, new))
    assert message in run("train", "det.cfg", "--data", "set/a.json", status=2).err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</annotation>", "", "f0.xml is not XML"),
        ("annotation>", "annotations>", "is not Pascal VOC's XML"),
        ("<xmax>40", "<xmax>40,5", "object 1: <bndbox/xmax> must be a number, not '40,5'"),
        ("red", "", "object 1: it needs a <name>"),
        ("red", "pink", "the class 'pink' is not one of those in"),
        ("<annotation>", '<!DOCTYPE a [<!ENTITY e SYSTEM "f1.xml">]><annotation>&e;', "f0.xml is not XML"),
    ],
)
def test_a_fault_in_vocs_xml(old, new, message, run, detector):
    put_voc("set", 2)
    put("set/data.yaml", "names: [red, blue]")
    put("set/f0.xml", Path("set/f0.xml").read_text().replace(old, new))
    assert message in run("train", "det.cfg", "--data", "set", status=2).err


def test_a_split_that_is_cut_off_does_not_pass_for_missing(run, detector):
    put_coco("set/annotations/instances_train.json", "set/train", 2)
    put("set/annotations/instances_val.json", json.dumps(coco_content(2))[:50])
    assert "instances_val.json:1: this is not JSON" in run("train", "det.cfg", "--data", "set", status=2).err


def test_labels_that_differ_only_in_case(run, detector):
    put_voc("set", 3)
    put("set/f2.xml", voc_text(voc_object("Red", EDGES[2])))
    assert "'red' and 'Red', which may be one class or two" in run("train", "det.cfg", "--data", "set", status=2).err
    put("set/data.yaml", "names: [red, blue]")
    assert scores(run, detector, "set")["ap50"] == {"red": 1, "blue": 1}
