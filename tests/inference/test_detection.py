"""Detectors from data set to drawn boxes."""

import contextlib
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import darknet_py as dn
from darknet_py.data.jitter import Jitter, augment_boxes
from darknet_py.data.reader import read_box_dataset
from darknet_py.data.settings import Augmentation

CONV = "[convolutional] batch_normalize=1 size=3 pad=1 activation=leaky"
TEMPLATE = f"""[net] width=48 height=48 channels=3 learning_rate=0.01 mosaic=1 {CONV} filters=8 stride=2
{CONV} filters=16 stride=2 {CONV} filters=16 stride=2 {CONV} filters=16 [convolutional] filters=50 activation=linear
[yolo] num=2 anchors=1,1,2,2 jitter=.1 random=1"""


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Red and green rectangles, as a YOLO folder and as Darknet's lists; a cfg fitted to them; and its weights."""
    root, rng = tmp_path_factory.mktemp("shapes"), np.random.default_rng(0)
    for split, count in (("train", 40), ("val", 12)):
        for kind in ("images", "labels"):
            (root / "set" / kind / split).mkdir(parents=True)
        for i in range(count):
            image, lines = Image.fromarray(rng.integers(0, 60, (60, 80, 3), np.uint8)), ""
            for side in (0, 40):
                (w, h), kind = rng.integers(18, 34, 2), rng.integers(2)
                x, y = side + rng.integers(40 - w), rng.integers(60 - h)
                ImageDraw.Draw(image).rectangle((x, y, x + w - 1, y + h - 1), ("red", "lime")[kind])
                lines += f"{kind} {(x + w / 2) / 80} {(y + h / 2) / 60} {w / 80} {h / 60}\n"
            image.save(root / f"set/images/{split}/{i}.png")
            (root / f"set/labels/{split}/{i}.txt").write_text(lines)
        (root / f"{split}.txt").write_text("".join(f"set/images/{split}/{i}.png\n" for i in range(count)))
    (root / "set/data.yaml").write_text("names:\n  0: red\n  1: grün\n", "utf-8")
    (root / "obj.names").write_text("red\ngrün\n", "utf-8")
    (root / "obj.data").write_text("classes=2\ntrain=train.txt\nvalid=val.txt\nnames=obj.names\n")
    (root / "template.cfg").write_text("\n".join(TEMPLATE.split()))
    dn.new_cfg(
        root / "template.cfg", root / "set", root / "net.cfg", max_batches=400, batch=8, set={"optimizer": "sgd"}
    )
    assert dn.train(root / "net.cfg", data=root / "set", out=root / "run").metrics["map50"] > 0.9
    return root


@pytest.fixture
def model(shapes):
    return shapes / "net.cfg", shapes / "run/net_final.weights"


@pytest.mark.slow
def test_new_fits_the_template(shapes, run):
    text = (shapes / "net.cfg").read_text()
    anchors = np.array(re.search("anchors=(.*)", text)[1].split(","), float)
    assert "filters=14\n" in text and "classes=2\n" in text and 10 < anchors.min() < anchors.max() < 27
    assert "exists already" in run("new", shapes / "template.cfg", "--out", shapes / "net.cfg", status=2).err
    run("new", "lenet", "--data", shapes / "set/images", "--out", "a.cfg", status=2)
    for name in ("yolov3-tiny", "yolov4-tiny", "yolo-depthwise", "darknet19"):
        run("new", name, "--out", f"cfgs/{name}.cfg", "--size", "96x64", "--freeze", 4)
        net = dn.load_network(f"cfgs/{name}.cfg", train=True)
        assert net.layers[-1].out_shape.c in (10, 45) and [l.learns for l in net.layers[:4]] == [False] * 4
    assert json.loads(run("train", "cfgs/yolo-depthwise.cfg", "--max-batches", 2, "--json").out)["updates"] == 2


@pytest.mark.slow
def test_precision_agrees_with_pycocotools(shapes, model, run, gpu):
    coco, cocoeval = pytest.importorskip("pycocotools.coco"), pytest.importorskip("pycocotools.cocoeval")
    net, valid = dn.load_network(*model, gpu, size=(72, 32)), read_box_dataset(shapes / "set", False).valid
    truths, results = [], []
    for i, found in enumerate(dn.detect_many(net, list(valid.pictures()), 0.005, clip=False)):
        results += [{"image_id": i, "category_id": d.class_id, "bbox": list(d.box), "score": d.score} for d in found]
        for x, y, w, h, kind in (valid.labels[i] * [80, 60, 80, 60, 1]).tolist():
            box = {"bbox": [x - w / 2, y - h / 2, w, h], "area": w * h, "iscrowd": 0}
            truths.append({"id": len(truths) + 1, "image_id": i, "category_id": int(kind), **box})
    with contextlib.redirect_stdout(io.StringIO()):
        gold = coco.COCO()
        gold.dataset = {"info": {}, "images": [{"id": i} for i in range(12)], "annotations": truths}
        gold.dataset["categories"] = [{"id": 0}, {"id": 1}]
        gold.createIndex()
        theirs = cocoeval.COCOeval(gold, gold.loadRes(results), "bbox")
        theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    ours = json.loads(run("valid", *model, "--data", shapes / "obj.data", "--size", "72x32", "--json").out)
    assert [ours["map50_95"], ours["map50"]] == pytest.approx(theirs.stats[:2], abs=1e-4) and 0.1 < ours["map50"] < 0.99
    assert list(ours["ap50"].values()) == pytest.approx(theirs.eval["precision"][0, :, :, 0, 2].mean(0), abs=1e-4)
    assert "grün" in run("valid", *model, "--data", shapes / "set").out


def test_detect_draws_and_labels_every_file(shapes, model, run):
    files = shapes / "set/images/val/0.png", shapes / "set/images/train/0.png"
    records = list(map(json.loads, run("detect", *model, *files, "--json", "--out", "o", "--labels").out.splitlines()))
    assert sorted(path.name for path in Path("o").iterdir()) == ["0-2.jpg", "0-2.txt", "0.jpg", "0.txt"]
    truth, ours = (np.loadtxt(path) for path in (shapes / "set/labels/val/0.txt", "o/0.txt"))
    assert abs(ours[ours[:, 1].argsort()] - truth).max() < 0.1
    assert (records[0]["width"], records[0]["height"]) == (80, 60)
    alone = dn.detect(dn.load_network(*model), np.asarray(Image.open(files[1])))
    np.testing.assert_allclose([d.box for d in alone], [d["box"] for d in records[1]["detections"]], atol=1e-3)
    assert "The best score is 0.9" in run("detect", *model, files[0], "--thresh", 1).err
    assert "holds some of the inputs" in run("detect", *model, "o/0.jpg", "--out", "o", status=2).err
    output = run("detect", *model, "missing.png", files[0], "--letterbox", status=2)
    assert "missing.png" in output.err and " at " in output.out


def test_fine_tuning_with_other_classes_or_a_partial_file(shapes, model, run, gpu):
    cfg, words = shapes / "template.cfg", ("--data", "set", "--max-batches", 1, *["--gpu"] * gpu)
    shutil.copytree(shapes / "set", "set")
    Path("set/data.yaml").write_text(f"names: {list('abcdefghijklmnopqrst')}")  # the template's 20 classes
    error = run("train", cfg, model[1], *words).err
    assert "Fresh: layer 4. Loaded: the rest" in error and "batch=1 is for testing, so this run uses 64" in error
    tuned, old = dn.load_network(cfg, model[1], train=True), dn.load_network(*model)
    assert (tuned.layers[3].weights == old.layers[3].weights).all()
    assert "another number of classes" in run("detect", cfg, model[1], "a.png", "--json", status=2).err
    run("partial", *model, "net.conv.2", 2)
    assert "fills layers 0 to 1" in run("train", cfg, "net.conv.2", *words).err
    assert "classes=2 is too few for the 10 classes" in run("train", model[0], status=2).err


def test_random_changes_the_size_every_ten_updates_and_settles(shapes, tmp_path):
    sizes = []
    options = {"data": shapes / "set", "out": tmp_path, "max_batches": 60, "batch": 2}
    dn.train(shapes / "net.cfg", callback=lambda net, update: sizes.append(net.shape.w), **options)
    assert len({sizes[i] for i in range(0, 50, 10)}) > 2 and len(set(sizes[:10])) == 1 and set(sizes[-6:]) == {48}


def test_darknets_commands(shapes, model, run, monkeypatch):
    data, image = shapes / "obj.data", Path(shutil.copy(shapes / "set/images/val/1.png", "1.png"))
    image.with_suffix(".txt").write_text("mine")
    monkeypatch.setattr("sys.stdin", io.StringIO("1.png\r\n\n1.png\n"))
    out = run(
        "-nogpu", "detector", "test", data, *model, "-ext_output", "-dont_show", "-out", "r.json", "-save_labels"
    ).out
    assert out.startswith("Enter Image Path: 1.png: Predicted in ") and Path("predictions.jpg").exists()
    assert (
        len(re.findall(r"^\w+: \d+%\t\(left_x: +-?\d+   top_y: +-?\d+   width: +\d+   height: +\d+\)$", out, re.M)) == 4
    )
    frames = json.loads(Path("r.json").read_text())
    assert frames[1]["frame_id"] == 2 and 0 < frames[0]["objects"][0]["relative_coordinates"]["center_x"] < 1
    assert Path("1.txt.1.bak").read_text() == "mine" and np.loadtxt("1.txt").shape == (2, 5)
    assert re.search(r"^\w+: \d+%$", run("detect", *model, image).out, re.M)
    out = run("detector", "map", data, *model, "-points", 101).out
    ours = json.loads(run("valid", *model, "--data", data, "--json").out)["map50"]
    assert float(re.search(r"\(mAP@0.50\) = ([\d.]+)", out)[1]) == pytest.approx(ours, abs=1e-3)
    run("detector", "valid", data, *model)
    assert np.loadtxt("results/comp4_det_test_red.txt").shape[1] == 6
    run("detector", "calc_anchors", data, "-num_of_clusters", 2, "-width", 48, "-height", 48)
    assert f"anchors={Path('anchors.txt').read_text()}".replace(" ", "") in model[0].read_text().replace(" ", "")


def test_darknets_train_goes_on_with_unfinished_weights(run, tiny, colours):
    Path("all.txt").write_text("\n".join(map(str, colours.glob("*/*.png"))))
    Path("c.names").write_text("blue\ngreen\nred\n")
    Path("c.data").write_text("train=all.txt\nvalid=all.txt\nlabels=c.names\ntop=2\n")
    run("train", tiny, "--data", "c.data", "--max-batches", 30)
    shutil.copy("backup/tiny_last.weights", "30.weights")
    for weights, flags, first in [
        ("backup/tiny_last", [], 31),
        ("30", [], 31),
        ("30", ["-clear"], 1),
        ("backup/tiny_final", [], 1),
    ]:
        lines = run("classifier", "train", "c.data", tiny, f"{weights}.weights", *flags).out.splitlines()
        assert re.match(rf"{first}, {first * 8 / 30:.3f}: [\d.]+, [\d.]+ avg, [\d.]+ rate, ", lines[0])
        assert lines[-3].startswith("40, ") and lines[-2] == " accuracy top1 = 1.000000 "
    model = "c.data", tiny, "backup/tiny_final.weights"
    assert run("classifier", "valid", *model).out == "29: top 1: 1.000000, top 2: 1.000000\n"
    assert re.search(r"\nred: [\d.]+\n\w+: [\d.]+\n$", run("classifier", "predict", *model, colours / "red/0.png").out)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("2 .5 .5 .1 .1", "from 0 to 1, not 2"),
        ("0 50 50 10 10", "not pixels"),
        ("0 0,5 0,5 0,1 0,1", "point for the decimals"),
        ("0 .5 .5 nan .1", "fractions"),
        ("0 .1 .1 .2", "five numbers"),
        ("0 .1 .1 .2 .1 .2 .2 .3", "neither"),
    ],
)
def test_bad_labels_are_named_before_the_first_step(line, words, shapes, run):
    shutil.copytree(shapes / "set", "set")
    Path("set/labels/val/3.txt").write_text(f"\n0 .5 .5 .1 .1\n{line}\n")
    assert re.search(f"3.txt:3: .*{words}", run("train", shapes / "net.cfg", "--data", "set", status=2).err)


def test_labels_as_windows_saves_them(shapes, tmp_path):
    copy = Path(shutil.copytree(shapes / "set", tmp_path / "my set"))
    for path in copy.glob("labels/*/*.txt"):
        path.write_text(path.read_text().replace(" ", "\t") + "\n", "utf-16", newline="\r\n")
    ours, clean = (read_box_dataset(folder, True) for folder in (copy, shapes / "set"))
    assert ours.names == ["red", "grün"] and np.array_equal(list(ours.train.labels), list(clean.train.labels))


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from(["stretch", "letterbox"]), st.sampled_from([0.7, 1, 1.5]))
def test_boxes_follow_the_pixels(seed, mosaic, fit, resize):
    image, out = np.zeros((90, 150, 1), np.uint8), np.full((64, 80, 1), np.nan, np.float32)
    image[20:60, 30:75] = 255
    truth, a = np.float32([[0.35, 4 / 9, 0.3, 4 / 9, 7]]), Augmentation((1, 1), 1, 0, True, 0, 1, 1, 0, mosaic)
    boxes = augment_boxes(lambda _: (image, truth), out, fit, a, Jitter(0.3, resize), np.random.default_rng(seed))
    x, y = np.meshgrid(np.arange(80) + 0.5, np.arange(64) + 0.5)
    distance = np.full(x.shape, np.inf)
    for cx, cy, w, h in boxes[:, :4] * [80, 64, 80, 64]:
        distance = np.minimum(distance, np.maximum(abs(x - cx) - w / 2, abs(y - cy) - h / 2))
    white = out[:, :, 0] > 0.6
    assert np.isfinite(out).all() and white[distance < -2].all() and (boxes[:, 4] == 7).all()
    assert not (white[1:, 1:] & white[:-1, :-1] & (distance[1:, 1:] > 2.5)).any()  # a sliver may lose its box


def test_a_softmax_tree_learns_from_class_folders(run, write, colours, tmp_path):
    (tmp_path / "t.tree").write_text("blue -1\ngreen -1\nred 0\n")
    net = "[net] batch=8 width=4 height=4 channels=3 learning_rate=0.1 max_batches=100"
    cfg = write(f"{net} [connected] output=3 activation=linear [softmax] tree=t.tree [cost] type=masked")
    run("train", cfg, "--data", colours)
    scores = {
        p.name: p.score for p in dn.classify(dn.load_network(cfg, "backup/net_final.weights"), colours / "red/0.png")
    }
    assert scores["red"] > 0.9 and scores["blue"] > 0.9  # a red image is also of its parent's class
