"""Classes are matched by name, and counts that disagree are an error."""

import os
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import darknet_py as dn
from darknet_py.data.names import match_names, names_text
from tests.support.checks import ROOT
from tests.support.datasets import put, put_image, put_images, put_yolo, scores, shown_by_new, write_classifier
from tests.support.media import write_detector


@pytest.fixture
def detector(run):
    put_image("a.png", "blue")
    return write_detector(".")


def test_two_lists_of_classes_in_different_orders(run, detector):
    for day, names in ("monday", ["red", "blue"]), ("tuesday", ["blue", "dog", "red"]):
        put_yolo(f"set/{day}", 4, names=names)
        put(f"set/{day}/classes.txt", "\n".join(names))
    assert scores(run, detector, "set")["map50"] == 1  # no box is a dog
    assert shown_by_new(run, "det.cfg", "set") == (["red", "blue", "dog"], 8, 0)
    put("set/data.yaml", "names: [blue, red]")
    assert scores(run, detector, "set")["map50"] == 1
    put("set/tuesday/f0.txt", "1 .5 .5 .2 .2")
    assert "f0.txt has a class that" in run("valid", *detector, "--data", "set", status=2).err


def test_a_data_file_in_another_order_than_the_run(run, detector):
    put("train.txt", "\n".join(put_yolo("set", 4, names=["blue", "red"])))
    put("other.names", "Blue\nRed")
    put("obj.data", "classes=2\nvalid=train.txt\nnames=other.names")
    assert scores(run, detector, "obj.data")["map50"] == 1
    assert "(mAP@0.50) = 1.0" in run("detector", "map", "obj.data", *detector).out
    assert re.search(r"^Blue: \d+%$", run("detector", "test", "obj.data", *detector, "a.png").out, re.M)
    assert "Blue" in run("detect", *detector, "a.png", "--names", "other.names").out


def test_other_classes_are_refused_unless_they_are_given_as_the_names(run, detector):
    put_yolo("set", 4)
    put("set/classes.txt", "rot\nblau")
    assert "does not know: rot, blau. It has red, blue" in run("valid", *detector, "--data", "set", status=2).err
    assert scores(run, detector, "set", "--names", "set/classes.txt")["ap50"] == {"rot": 1, "blau": 1}


def test_darknets_spelling_of_a_few_classes(run, write):
    cfg = write("[net] width=8 height=8 channels=3 [conv] filters=25 stride=8 activation=linear [yolo] classes=20")
    dn.save_weights(dn.load_network(cfg), "net.weights")
    others = [f"thing {i}" for i in range(18)]
    put("net.names", "\n".join(["sofa", "pottedplant", *others]))
    put_yolo("set", 2)
    put("set/classes.txt", "\n".join(["couch", "potted plant", *others]))
    assert list(scores(run, (cfg, "net.weights"), "set")["ap50"]) == ["sofa", "pottedplant"]


def test_a_missing_class_folder(run):
    put_images(2, "set/red", "set/blue")
    assert scores(run, write_classifier(), "set")["top1"] == 1
    Path("cls.names").unlink()
    error = run("valid", "cls.cfg", "cls.weights", "--data", "set", status=2).err
    assert "set has 2 classes, but cls.cfg has 3 outputs" in error


def test_class_folders_that_are_numbers(run):
    for name, colour in ("2", "red"), ("9", "green"), ("10", "blue"):
        put_image(f"set/{name}/a.png", colour)
    assert scores(run, write_classifier(), "set")["top1"] == 1


@pytest.mark.parametrize("count", [1, 3, 80])
def test_the_names_of_another_model(count, run, detector):
    put("other.names", "\n".join(f"thing{i}" for i in range(count)))
    put("other.data", f"classes={count}\nnames=other.names")
    put("count.data", f"classes={count}")
    both = rf"other.names has {count} names, but .*det.cfg:\d+ has classes=2"
    assert re.search(both, run("detect", *detector, "a.png", "--names", "other.names", status=2).err)
    assert re.search(both, run("detector", "test", "other.data", *detector, "a.png", status=2).err)
    assert f"has classes={count}, but" in run("detector", "test", "count.data", *detector, "a.png", status=2).err
    Path("other.names").replace("det.names")
    assert f"det.names has {count} names" in run("detect", *detector, "a.png", status=2).err


def test_a_blank_line_shifts_no_name(run):
    put_image("a.png", "blue")
    for text in "red\n\nblue\n", "\nred\n\ngreen\n\nblue\n\n":
        model = write_classifier([text])
        assert dn.classify(dn.load_network(*model), "a.png")[0].name == "blue"
    assert "4 names, but cls.cfg has 3 outputs" in run("classify", *write_classifier("abcd"), "a.png", status=2).err
    assert dn.load_network(*write_classifier("ab")).names == ["a", "b"]


def test_a_detector_trains_only_on_its_own_number_of_classes(run, detector):
    put("train.txt", "\n".join(put_yolo("set", 1)))
    put("set/classes.txt", "red")
    error = run("train", "det.cfg", "--data", "set", status=2).err
    assert re.search(r"classes.txt has 1 classes, but det.cfg:\d+ has classes=2", error)
    put("obj.data", "classes=1\ntrain=train.txt\nnames=det.names")
    assert "classes=1 disagrees with the 2 names in" in run("train", "det.cfg", "--data", "obj.data", status=2).err


def test_validating_leaves_the_names_alone(run, detector):
    put_yolo("set", 2, names=["blue", "red"])
    put("set/classes.txt", "Blue\nRed")
    net = dn.load_network(*detector)
    assert dn.validate(net, "set").map50 == 1 and net.names == ["red", "blue"]
    net.names = []
    assert list(dn.validate(net, "set").ap50) == ["Blue", "Red"] and net.names == []


def test_the_sample_scores_only_a_network_of_its_classes(run, detector):
    unnamed = "mlp", "autoencoder", "char-lstm"
    for net in dn.load_network(*detector), dn.load_network(*write_classifier()), *map(dn.load_network, unnamed):
        with pytest.raises(dn.DarknetError, match="no data set was given"):
            dn.validate(net)
    assert dn.validate(dn.load_network("mlp", names=ROOT / "data/fashion.names")).images == 1000


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_valid_takes_the_folders_that_train_took(run):
    write_classifier(())
    put_images(2, "set/red ", os.fsdecode(b"set/gr\xfcn"), "set/bleu fonce\u0301")
    run("train", "cls.cfg", "--data", "set")
    assert scores(run, ("cls.cfg", "backup/cls_final.weights"), "set", "--out", "report")["images"] == 6


def test_fine_tuning_keeps_the_order_of_the_same_classes(run):
    put_images(2, "set/red", "set/green", "set/blue")
    run("train", *write_classifier(), "--data", "set")
    assert Path("backup/cls.names").read_text() == "red\ngreen\nblue\n"
    assert scores(run, ("cls.cfg", "backup/cls_final.weights"), "set")["top1"] == 1


@given(st.lists(st.text(max_size=4), min_size=1, max_size=6))
def test_any_names_match_those_that_a_run_stores(names):
    stored = names_text(names).decode().split("\n")[:-1]
    assert match_names(names, stored) == list(range(len(names)))


def test_case_counts_where_it_tells_classes_apart():
    assert match_names(["a", "A", "b"], ["A", "B", "a"]) == [2, 0, 1]
    assert match_names(["a", "A"], ["A"]) == [-1, 0]
    assert match_names(["crane", "x"], ["x", "crane", "crane"]) == [-1, 0]
