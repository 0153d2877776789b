"""Fitting a cfg, fine-tuning by name, and options in place of [net]."""

import csv
import json
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import darknet_py as dn
from darknet_py.boxes import pad_boxes
from darknet_py.cfg import read_cfg
from darknet_py.training.anchors import fit_head_anchors
from darknet_py.training.overrides import read_overrides, read_settings, write_settings
from darknet_py.training.tasks import detector
from tests.support.published import NAME, publish


@pytest.fixture
def boxes(tmp_path, monkeypatch):
    """Red and green squares with their labels, and a published model in a folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DARKNET_PY_MODELS", str(publish(tmp_path / "models", monkeypatch, "http://127.0.0.1")))
    rng = np.random.default_rng(0)
    for split, count in ("train", 12), ("val", 4):
        images, labels = (tmp_path / "boxes" / kind / split for kind in ("images", "labels"))
        images.mkdir(parents=True)
        labels.mkdir(parents=True)
        for i in range(count):
            x, y, side = rng.integers(4, 14, 3)
            pixels = np.zeros((32, 32, 3), np.uint8)
            pixels[y : y + side, x : x + side, i % 2] = 255
            Image.fromarray(pixels).save(images / f"{i}.png")
            (labels / f"{i}.txt").write_text(
                f"{i % 2} {(x + side / 2) / 32} {(y + side / 2) / 32} {side / 32} {side / 32}"
            )
    (tmp_path / "boxes/classes.txt").write_text("red\ngreen\n")
    return tmp_path / "boxes"


def rates(log):
    return [float(row["rate"]) for row in csv.DictReader(Path(log).read_text().splitlines())]


def stop_at(number):
    def callback(net, update):
        if update.number == number:
            signal.raise_signal(signal.SIGINT)

    return callback


def test_a_published_model_trains_without_new_as_it_does_with_it(boxes, run, tmp_path):
    options = "--data", boxes, "--epochs", 2, "--batch", 4, "--set", "hue=0.2"
    result = json.loads(run("train", NAME, "pretrained", *options, "--out", "a", "--json").out)
    assert result["updates"] == 6 and Path(result["cfg"]) == Path("a", f"{NAME}.cfg")
    run("new", NAME, *options, "--out", "mine.cfg")
    assert Path("mine.cfg").read_text() == Path(result["cfg"]).read_text()
    run("train", "mine.cfg", "pretrained", "--data", boxes, "--out", "b")
    assert Path("b/mine_final.weights").read_bytes() == Path(result["weights"]).read_bytes()
    net = dn.load_network(result["cfg"], result["best"])
    assert net.names == ["red", "green"] and net.augmentation.hue == 0.2 and net.solver.method.name == "ADAM"
    assert "map50" in run("valid", result["cfg"], result["best"], "--data", boxes, "--json").out


@pytest.mark.parametrize("again", [[NAME], [NAME, "pretrained"], [f"part/{NAME}.cfg"]], ids=["name", "same", "cfg"])
def test_a_fitted_run_resumes(again, boxes, run):
    whole = dn.train(NAME, "pretrained", data=boxes, out="whole", max_batches=6, lr=0.01)
    with pytest.raises(KeyboardInterrupt):
        dn.train(NAME, "pretrained", data=boxes, out="part", max_batches=6, lr=0.01, callback=stop_at(3))
    run("train", *again, "--out", "part", "--resume")
    assert Path("part", whole.weights.name).read_bytes() == whole.weights.read_bytes()


@pytest.mark.parametrize(
    ("shapes", "options", "expected"),
    [
        ([(64, 16)], {}, (64, 16)),
        ([(30, 66)], {}, (24, 48)),
        ([(900, 10)], {}, (64, 16)),
        ([(64, 16), (16, 64), (40, 30)], {}, (32, 32)),
        ([(64, 16)], {"size": (40, 40)}, (40, 40)),
        ([(64, 16)], {"set": {"width": 32}}, (32, 32)),
    ],
)
def test_a_published_detector_takes_the_shape_of_the_images(shapes, options, expected, boxes):
    for i, path in enumerate(sorted(boxes.glob("images/train/*"))):
        Image.open(path).resize(shapes[i % len(shapes)]).save(path)
    dn.new_cfg(NAME, boxes, "named.cfg", **options)
    dn.new_cfg(f"models/{NAME}.cfg", boxes, "own.cfg")
    named, own = (dn.load_network(cfg).shape for cfg in ("named.cfg", "own.cfg"))
    assert (named.w, named.h) == expected and (own.w, own.h) == (32, 32)


@pytest.mark.parametrize("letterbox", [0, 1])
def test_a_damaged_image_does_not_stop_the_fitting(letterbox, boxes):
    damaged = boxes / "images/train/3.png"
    damaged.write_bytes(damaged.read_bytes()[:45])
    dn.new_cfg(NAME, boxes, "fitted.cfg", set={"letter_box": letterbox})
    assert dn.load_network("fitted.cfg").shape[1:3] == (32, 32)


def test_each_head_gets_anchors_for_the_boxes_that_suit_its_cells():
    rng = np.random.default_rng(0)
    small, large = rng.uniform(18, 22, (30, 2)), rng.uniform(110, 130, (900, 2))
    present = [np.full((2, 2), side) for side in (10.0, 60.0, 200.0)]
    fine, middle, coarse = fit_head_anchors(np.vstack([small, large]), [8, 16, 32], present)
    assert 18 < fine.min() < fine.max() < 22 and 110 < coarse.min() < coarse.max() < 130
    assert np.array_equal(middle, present[1])


def test_every_fitted_anchor_belongs_to_one_head(boxes):
    dn.new_cfg("yolov4-tiny", boxes, "fitted.cfg")  # whose own masks are 3,4,5 and 1,2,3
    coarse, fine = dn.load_network("fitted.cfg").heads
    assert [*fine.mask, *coarse.mask] == list(range(6)) and np.array_equal(fine.anchors, coarse.anchors)


def test_a_cfg_of_ones_own_and_a_name_without_weights_are_not_fitted(boxes, run):
    (boxes / "classes.txt").write_text("\n".join("abcde"))  # as many as the model has
    for model in [f"models/{NAME}.cfg", "pretrained"], [NAME]:
        net_files = dn.train(*model, data=boxes, out="run", max_batches=1)
        assert net_files.cfg.resolve() == Path("models", f"{NAME}.cfg").resolve()
        assert not Path("run", f"{NAME}.cfg").exists()


def test_options_stand_for_keys_and_last_through_a_resume(tiny, colours, run):
    edited = Path("edited.cfg")
    edited.write_text(tiny.read_text().replace("[net]", "[net]\nlearning_rate=0.02\nmomentum=0.5\nmax_batches=7"))
    expected = dn.train(edited, data=colours, out="a")
    images = 27  # of 30: the others validate
    with pytest.raises(KeyboardInterrupt):
        options = {"lr": 0.02, "set": {"Momentum": 0.5}, "epochs": 6.5 * 8 / images}
        dn.train(tiny, data=colours, out="b", callback=stop_at(3), **options)
    run("train", tiny, "--out", "b", "--resume")
    assert Path("b/tiny_final.weights").read_bytes() == expected.weights.read_bytes()
    run("train", tiny, "--out", "b", "--resume", "--set", "max_batches=8", "--set", "hue=0")
    run("train", tiny, "--out", "b", "--resume", "--max-batches", 9, "--lr", 0.001)
    assert rates("b/tiny.csv") == [0.02] * 8 + [0.001]


@pytest.mark.parametrize("verb", ["train", "new"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "satration=1"], "satration=1 is not a key of [net] (did you mean saturation?)"),
        (["--set", "momentum=0,9"], "in the options: momentum=0,9 is not a number"),
        (["--set", "hue="], "KEY=VALUE"),
        (["--set", "hue=0\n[maxpool]"], "KEY=VALUE"),
        (["--set", "batch=0"], "at least 1"),
        (["--lr", "nan"], "is not a number"),
        (["--lr", "-1"], "at least 0"),
        (["--lr", "1", "--set", "learning_rate=2"], "given twice"),
        (["--epochs", "0"], "above 0"),
        (["--epochs", "1", "--max-batches", "1"], "only one"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(verb, options, message, tiny, colours, run):
    assert message in run(verb, tiny, "--data", colours, "--out", "out", *options, status=2).err
    assert not Path("out").exists()


@given(
    st.dictionaries(
        st.from_regex(r"x[a-z_]{0,5}", fullmatch=True), st.from_regex(r"[!-~]([ -~]*[!-~])?", fullmatch=True)
    )
)
def test_settings_are_stored_as_they_were_given(keys):
    assert read_settings(write_settings(read_overrides(None, None, None, None, keys).settings)) == keys


def test_a_detector_ends_on_whole_images(boxes, monkeypatch):
    sizes = []
    monkeypatch.setattr(
        detector, "pad_boxes", lambda images: sizes.append(np.vstack(images)[:, 2:4]) or pad_boxes(images)
    )
    dn.train(NAME, "pretrained", data=boxes, out=boxes.parent / "run", max_batches=20, set={"mosaic": 1})
    assert [np.allclose(*batch.T) for batch in sizes] == [False] * 17 + [True] * 3  # the objects are squares


def test_new_keeps_an_optimiser_that_was_chosen(tiny, colours, tmp_path):
    dn.new_cfg(tiny, colours, tmp_path / "adam.cfg")
    dn.new_cfg(tiny, colours, tmp_path / "sgd.cfg", set={"optimizer": "sgd"})
    adam, sgd = (dn.load_network(tmp_path / name).solver for name in ("adam.cfg", "sgd.cfg"))
    assert (adam.method.name, adam.decay) == ("ADAM", 0)
    assert (sgd.method.name, sgd.learning_rate) == ("SGD", read_cfg(tiny)[0].number("learning_rate", 0))


def test_a_new_class_layer_starts_with_even_odds(tiny, write, tmp_path):
    dn.save_weights(dn.load_network(tiny), tmp_path / "three.weights")
    five = write(tiny.read_text().replace("output=3", "output=5"), "five.cfg")
    x = np.random.default_rng(0).random((4, 3, 8, 8))
    tuned, fresh = (
        dn.network_predict(dn.load_network(five, weights, train=True), x)[0]
        for weights in (tmp_path / "three.weights", None)
    )
    assert abs(tuned - 0.2).max() < 0.005 < abs(fresh - 0.2).max()


@pytest.mark.parametrize(("resume", "has_state"), [(True, False), (False, False), (False, True)])
def test_a_fitted_run_keeps_its_cfg_however_it_goes_on(resume, has_state, boxes):
    first = dn.train(NAME, "pretrained", data=boxes, max_batches=2)
    last = Path("backup", f"{NAME}_last.weights")
    if not has_state:
        last.with_suffix(".state").unlink()
    how = {"resume": True} if resume else {"weights": last, "keep_seen": True}
    assert dn.train(NAME, data=boxes, max_batches=3, **how).cfg == first.cfg
    assert dn.train(NAME, resume=True, max_batches=4).cfg == first.cfg
    assert len(rates(f"backup/{NAME}.csv")) == 4


def test_a_fitted_cfg_is_archived_with_its_run(boxes):
    fitted = dn.train(NAME, "pretrained", data=boxes, max_batches=1).cfg
    assert dn.train(fitted, data=boxes, max_batches=1).cfg.exists()
    (boxes / "classes.txt").write_text("\n".join("abcde"))  # as many as the model has
    dn.train(NAME, data=boxes, max_batches=1)
    assert not fitted.exists() and Path("backup", f"{NAME}_run2", fitted.name).exists()


@pytest.mark.parametrize("how", ["darknet", "resume", "new run"])
def test_a_fitted_run_that_went_on_by_its_cfg_resumes_by_name(how, boxes):
    cfg = dn.train(NAME, "pretrained", data=boxes, max_batches=2).cfg
    weights = None if how == "resume" else Path("backup", f"{NAME}_last.weights")
    dn.train(cfg, weights, data=boxes, max_batches=3, resume=how == "resume", keep_seen=how == "darknet")
    assert dn.train(NAME, resume=True, max_batches=4).cfg == cfg
    assert len(rates(f"backup/{NAME}.csv")) == 4


def test_a_fitted_run_resumes_with_an_edited_copy_of_its_cfg(boxes):
    cfg = dn.train(NAME, "pretrained", data=boxes, max_batches=2).cfg
    copy = Path(cfg.name)
    copy.write_text(cfg.read_text().replace("[net]", "[net]\nangle=3", 1))
    angles = []
    dn.train(copy, resume=True, max_batches=3, callback=lambda net, _: angles.append(net.augmentation.angle))
    assert angles == [3]
