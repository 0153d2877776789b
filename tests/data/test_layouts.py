"""Data sets as people arrange them and tools export them, through the command line."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py.data.dataset import Dataset, whole_split
from darknet_py.data.reader import read_box_dataset, read_dataset, read_pictures, training_splits
from tests.support.datasets import (
    coco_content,
    put,
    put_coco,
    put_frames,
    put_image,
    put_images,
    put_voc,
    put_yolo,
    scores,
    shown_by_new,
    write_classifier,
)
from tests.support.media import write_detector

RED_BLUE = ["red", "blue"]
BLUE_RED = ["blue", "red"]


@pytest.fixture
def classifier(run):
    return write_classifier()


@pytest.fixture
def detector(run):
    return write_detector(".")


def folders(text):
    """`a/{b,c}` is a/b and a/c. Each has two images."""
    for word in text.split():
        start, _, rest = word.partition("{")
        choices, _, end = rest.partition("}")
        put_images(2, *(f"set/{start}{choice}{end}" for choice in choices.split(",")))


@pytest.mark.parametrize(
    ("layout", "classes", "train", "valid"),
    [
        ("Training/{red,blue} Testing/{red,blue}", BLUE_RED, 4, 4),
        ("training_set/{red,blue} test_set/{red,blue} single_prediction", BLUE_RED, 4, 4),
        ("seg_train/seg_train/{red,blue} seg_test/seg_test/{red,blue} seg_pred/seg_pred", BLUE_RED, 4, 4),
        ("TrainData/{red,blue} validation/Red test/{red,blue}", BLUE_RED, 4, 2),
        ("my_training_data/train/{red,blue} my_training_data/val/red", BLUE_RED, 4, 2),
        ("flowers/flowers/{red,blue}", BLUE_RED, 4, 0),
        ("red/{train,test} blue/{train,test}", BLUE_RED, 4, 4),
        ("{red,blue} val/{red,blue}", BLUE_RED, 4, 4),
        ("photos/{red,blue} val/{red,blue}", BLUE_RED, 4, 4),
        ("{bus,car,train}", ["bus", "car", "train"], 6, 0),
        ("{bus,car} train/steam", ["bus", "car", "train"], 6, 0),
        ("bus/{a,b} car/c train/{d,e}", ["bus", "car", "train"], 9, 1),
        ("{valid,invalid}", ["invalid", "valid"], 4, 0),
        ("{beaker,test_tube,train_station}", ["beaker", "test_tube", "train_station"], 6, 0),
    ],
)
def test_class_folders(layout, classes, train, valid, run, classifier):
    folders(layout)
    assert shown_by_new(run, "cls.cfg", "set") == (classes, train, valid)


@pytest.mark.parametrize(
    ("layout", "reason"),
    [
        ("apprentissage/{red,blue} essai/{red,blue}", "may be apprentissage/, essai/, or the blue, red inside each"),
        ("{bus,car} train/{steam,diesel}", "train/ may be a split, or a class like bus/, car/"),
        ("{red,blue,test}", "test/ may be a split"),
        ("{train,test}", "train has no class folders"),
        ("red", "has one class, red"),
        ("train/red val/red", "has one class, red"),
        (".", "has no class folders"),
    ],
)
def test_what_is_ambiguous_is_refused(layout, reason, run, classifier):
    folders(layout)
    assert reason in run("train", "cls.cfg", "--data", "set", status=2).err


def test_a_data_yaml_settles_it_either_way(run, classifier):
    folders("a/{red,blue} b/{red,blue}")
    put("set/data.yaml", "train: a\nval: b")
    assert shown_by_new(run, "cls.cfg", "set") == (BLUE_RED, 4, 4)
    put("set/data.yaml", "train: .")
    assert shown_by_new(run, "cls.cfg", "set") == (["a", "b"], 8, 0)


@pytest.mark.parametrize("layout", ["train/{red,blue} val", "train/{red,blue}/images val/images"])
def test_a_flat_validation_folder_is_named(layout, run, classifier):
    folders(layout)
    said = run("new", "cls.cfg", "--data", "set", "--out", "a.cfg").err
    assert "val has no class folders, so its 2 images are left out" in said and "2 classes, 4 images to train" in said


@pytest.mark.parametrize("out", ["backup", "."])
def test_the_pictures_of_runs_and_reports_are_not_data(out, run, classifier):
    put_images(3, "red", "green", "blue")
    put_image("red/odd.png", "blue")
    shutil.copy("cls.cfg", "mine.cfg")
    run("train", "mine.cfg", "--data", ".", "--out", out)
    assert scores(run, classifier, ".", "--out", "report")["images"] == 10
    assert read_pictures(".", True).train.size == 10 and read_dataset(".", True).classes == 3


@pytest.mark.parametrize(
    "lines",
    [
        "p/0.png 2\np/1.png 0\np/2.png 2",
        "p/0.png\tblue\np/1.png\tred\np/2.png\tblue",
        'filename,label\n"p/0.png","blue"\np/1.png,red\np/2.png,blue',
        "id;Class;image path;notes\n7;blue;p/0.png;\n8;red;p/1.png;a, b\n9;blue;p/2.png;\n;;;",
    ],
)
def test_a_list_of_paths_and_labels(lines, run, classifier):
    for i, colour in enumerate(["blue", "red", "green"]):
        put_image(f"set/p/{i}.png", colour)
    put("set/list.txt", lines)
    assert scores(run, classifier, "set/list.txt")["top1"] == 2 / 3
    assert shown_by_new(run, "cls.cfg", "set/list.txt")[1:] == (3, 0)


def test_a_bad_label_in_a_list_has_its_line(run, classifier):
    put_images(4, "p")
    put("list.txt", "p/0.png 0\np/1.png -1\np/2.png\np/3.png 1 0")
    error = run("train", "cls.cfg", "--data", "list.txt", status=2).err
    assert "list.txt:2: the class must" in error and "list.txt:3: it has no label" in error and "list.txt:4: " in error


def yaml_folders():
    for name, count in ("X-a", 6), ("X-b", 4), ("X-c", 3):
        put_yolo(f"set/{name}/images", count, f"set/{name}/labels")
    put("set/data.yaml", "train: X-a/images\nval: X-b/images\ntest: X-c/images\nnames:\n  0: red\n  1: blue")


def yaml_lists():
    """Its path is another machine's, and the training list has the validation images too."""
    files = [file.removeprefix("set/") for file in put_yolo("set/images", 10, "set/labels")]
    put("set/a.txt", "\n".join(f"./{file}" for file in files[:5]))
    put("set/b.txt", "\n".join(files[5:]))
    put("set/c.txt", "\n".join(files[6:]))
    put("set/data.yml", "path: /content/set\ntrain: [a.txt, b.txt]\nval: c.txt\ntest:\nnc: 2\nnames: [red, blue]")


def roboflow_yolo():
    put_yolo("set/train/images", 6, "set/train/labels")
    put_yolo("set/valid/images", 4, "set/valid/labels")
    put_yolo("train/images", 1, "train/labels")  # another export, where `../train` leads
    put("set/data.yaml", "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: ['red', 'blue']")


def roboflow_darknet():
    for name, count in ("train", 6), ("valid", 4), ("test", 3):
        put_yolo(f"set/{name}", count)
        put(f"set/{name}/_darknet.labels", "red\nblue")


def roboflow_coco():
    for name, count in ("train", 6), ("valid", 4), ("test", 3):
        content = coco_content(count, {"blue": 1, "red": 2})
        for category in content["categories"]:
            category["supercategory"] = "red"
        content["categories"].insert(0, {"id": 0, "name": "red", "supercategory": "none"})
        put(f"set/{name}/_annotations.coco.json", json.dumps(content))
        put_frames(f"set/{name}", count)


def roboflow_voc():
    put_voc("set/train", 6)
    put_voc("set/valid", 4)


def cvat_yolo(keys=("train", "valid")):
    for name, count in ("Train", 6), ("Validation", 4):
        files = put_yolo(f"set/obj_{name}_data", count)
        put(f"set/{name}.txt", "\n".join(file.replace("set/", "data/") for file in files))
    put("set/obj.names", "red\nblue")
    lists = f"{keys[0]} = data/Train.txt\n{keys[1]} = data/Validation.txt"
    put("set/obj.data", f"classes = 2\n{lists}\nnames = data/obj.names\nbackup = backup/")


def cvat_yolo_with_its_own_keys():
    cvat_yolo(("Train", "Validation"))


def cvat_ultralytics():
    for name, count in ("Train", 6), ("Validation", 4):
        files = put_yolo(f"set/images/{name}", count, f"set/labels/{name}")
        put(f"set/{name}.txt", "\n".join(file.replace("set/", "data/") for file in files))
    put("set/data.yaml", "Train: Train.txt\nValidation: Validation.txt\nnames:\n  0: red\n  1: blue\npath: .")


def cvat_coco():
    put_coco("set/annotations/instances_Train.json", "set/images/Train", 6)
    put_coco("set/annotations/instances_Validation.json", "set/images/Validation", 4, {"red": 1, "blue": 2})


def published_coco():
    put_coco("set/annotations/instances_train2017.json", "set/train2017", 6)
    put_coco("set/annotations/instances_val2017.json", "set/val2017", 4)
    put_coco("set/annotations/person_keypoints_val2017.json", "set/val2017", 2)
    put_frames("set/test2017", 3)


def published_voc():
    year = "set/VOCdevkit/VOC2007"
    put_voc(f"{year}/JPEGImages", 12, f"{year}/Annotations")
    put_frames(f"{year}/SegmentationClass", 2)
    for name, numbers in {"train": range(6), "val": range(6, 10), "trainval": range(10), "test": range(10, 14)}.items():
        put(f"{year}/ImageSets/Main/{name}.txt", "\n".join(f"f{i}" for i in numbers))
        put(f"{year}/ImageSets/Main/red_{name}.txt", "\n".join(f"f{i} -1" for i in numbers))


def makesense():
    for name, count in ("train", 6), ("val", 4):
        put_yolo(f"set/{name}", count, "set/labels_my-project_2024", stem=name)
    put("set/labels.txt", "red\nblue")


def labelimg_in_both_formats():
    put_voc("set/train", 3, stem="x")
    put_yolo("set/train", 3)
    put("set/train/classes.txt", "red\nblue")
    put_yolo("set/test", 4, names=BLUE_RED)
    put("set/test/classes.txt", "blue\nred")


def lists_without_a_data_file():
    files = put_yolo("set/obj", 10)
    put("set/train.txt", "\n".join(f"C:\\Users\\me\\{file}" for file in files[:6]))
    put("set/test.txt", "\n".join(files[6:]))
    put("set/obj.names", "red\nblue")


def copies_in_both_splits():
    put_yolo("set/train", 6)
    put_yolo("set/val", 4, stem="v")
    shutil.copytree("set/val", "set/train", dirs_exist_ok=True)
    put("set/classes.txt", "red\nblue")


EXPORTS = [
    (yaml_folders, "data.yaml"), (yaml_lists, "data.yml"), (roboflow_yolo, "data.yaml"), (roboflow_darknet, ""),
    (roboflow_coco, ""), (roboflow_voc, ""), (cvat_yolo, "obj.data"), (cvat_yolo_with_its_own_keys, "obj.data"),
    (cvat_ultralytics, "data.yaml"), (cvat_coco, ""), (published_coco, ""), (published_voc, "VOCdevkit/VOC2007"),
    (makesense, ""), (labelimg_in_both_formats, ""), (lists_without_a_data_file, ""), (copies_in_both_splits, ""),
]  # fmt: skip


@pytest.mark.parametrize(("export", "inside"), EXPORTS, ids=[export.__name__ for export, _ in EXPORTS])
def test_an_export_as_unzipped(export, inside, run, detector):
    export()
    for data in {Path("set"), Path("set", inside)}:
        names, *counts = shown_by_new(run, "det.cfg", data)
        assert sorted(names) == BLUE_RED and counts == [6, 4]
        found = scores(run, detector, data)
        assert found["images"] == 4 and found["ap50"] == {"red": 1, "blue": 1}
    train, valid = training_splits(read_pictures("set", True))
    assert (train.size, valid.size) == (6, 4)


def test_test_images_are_not_trained_on_even_if_listed(run, detector):
    yaml_folders()
    put("set/data.yaml", "train: .\nval: X-b/images\ntest: X-c/images\nnames: [red, blue]")
    said = run("train", "det.cfg", "--data", "set").err
    assert "6 images to train on and 4 to validate. 3 test images are left out" in said


@pytest.mark.parametrize("valid", ["none.txt", "train.txt"])
def test_a_list_that_is_empty_or_the_training_list_is_no_validation_set(valid, run, detector):
    put("train.txt", "\n".join(put_yolo("set", 12)))
    put("none.txt", "\n")
    put("obj.data", f"classes=2\ntrain=train.txt\nvalid={valid}\nnames=det.names")
    assert "about a tenth of its images are held out" in run("detector", "train", "obj.data", "det.cfg").err
    train, valid = training_splits(read_box_dataset("obj.data", True))
    assert sorted(train.files() + valid.files()) == sorted(Path("train.txt").read_text().split())


def test_a_vehicle_is_no_split_for_a_detector_either(run, detector):
    put_yolo("set/train", 2)
    put_frames("set/samples", 1)
    assert shown_by_new(run, "det.cfg", "set")[1:] == (2, 0)
    put_yolo("set/bus", 2)
    assert "bus may be more images to train on, or" in run("train", "det.cfg", "--data", "set", status=2).err
    put_yolo("set/car", 2)
    assert shown_by_new(run, "det.cfg", "set")[1:] == (6, 0)


def test_a_set_without_one_box_is_refused(run, detector):
    for file in put_frames("set", 3):
        put(file.replace(".png", ".txt"), "")
    for words in ["new", "det.cfg", "--out", "a.cfg"], ["train", "det.cfg"], ["valid", *detector]:
        assert "have no boxes" in run(*words, "--data", "set", status=2).err


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("data.yaml", "train: X-a/images\nval: lost\nnames: [red, blue]", "`val: lost` is not there"),
        ("data.yaml", "train: X-a/images\nnc: 3\nnames: [red, blue]", "nc: 3 disagrees with its 2 names"),
        ("data.yaml", "train: X-a/images\nnames: [red", "data.yaml:2: this is not YAML"),
        ("data.yaml", "train: X-a/images\nnames: [red]", "data.yaml has 1 classes"),
        ("data.yaml", "", "data.yaml has neither"),
        ("other.yaml", "train: X-b/images\nnames: [red, blue]", "data.yaml and other.yaml each describe"),
    ],
)
def test_a_description_that_is_wrong(file, text, message, run, detector):
    yaml_folders()
    put(f"set/{file}", text)
    assert message in run("train", "det.cfg", "--data", "set", status=2).err


def held_out(files, labels, root="set"):
    split = whole_split([f"{root}/{file}" for file in files], np.array(labels))
    _, valid = training_splits(Dataset(Path(root, "list.txt"), split, None, 2))
    return {file.removeprefix(f"{root}/") for file in valid.files()}


@given(st.integers(20, 300), st.integers(1, 50), st.randoms())
def test_an_image_that_was_trained_on_is_never_held_out_later(count, more, random):
    files = [f"{i % 2}/{random.getrandbits(32)}.jpg" for i in range(count + more)]
    before = held_out(files[:count], [int(file[0]) for file in files[:count]])
    shuffled = random.sample(files, len(files))
    after = held_out(shuffled, [int(file[0]) for file in shuffled], root="moved/elsewhere")
    assert after.intersection(files[:count]) <= before and {file[0] for file in before} == {"0", "1"}


def test_the_hash_holds_out_a_tenth_and_never_changes():
    files = [f"a/{i}.jpg" for i in range(5000)]
    held = held_out(files, [0] * len(files))
    assert 450 < len(held) < 550
    assert [i for i in range(40) if files[i] in held] == [9, 11, 29, 35, 38]


def test_each_class_keeps_an_image_to_train_on(run):
    put_images(1, *(f"set/{i}" for i in range(30)))
    train, valid = training_splits(read_dataset("set", True))
    assert train.size == 30 and valid is None


def test_a_folders_lists_with_a_test_list_that_has_no_answers(run, classifier):
    put_images(2, "set/train/red", "set/train/blue", "set/test")
    put("set/train.txt", "red/0.png 0\nred/1.png 0\nblue/0.png 1")
    put("set/test.txt", "0.png\n1.png")
    put("set/classes.txt", "red\nblue")
    assert shown_by_new(run, "cls.cfg", "set") == (RED_BLUE, 3, 0)


def test_a_run_of_state_format_1_keeps_the_split_that_it_had(run):
    """It did not read the splits of a data.yaml, and held out every tenth image."""
    yaml_folders()
    train, valid = training_splits(read_box_dataset("set", True, format_1=True), format_1=True)
    assert train.size == 12 and [Path(file) for file in valid.files()] == [Path("set/X-b/images/f3.png")]


def test_images_without_labels_do_not_take_those_of_their_namesakes(run, detector):
    put_yolo("set/train/images", 3, "set/train/labels")
    put_frames("set/test/images", 2)
    assert shown_by_new(run, "det.cfg", "set")[1:] == (3, 0)
    shutil.move("set/train/labels", "set/exported")
    assert "several files are called f0" in run("train", "det.cfg", "--data", "set", status=2).err


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_a_link_is_the_image_that_it_leads_to(run, classifier):
    folders("train/{red,blue} val/red")
    Path("set/val/red/link.png").symlink_to(Path("set/train/red/1.png").absolute())
    assert shown_by_new(run, "cls.cfg", "set")[1:] == (3, 3)
