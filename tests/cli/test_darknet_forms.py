"""Darknet's command lines, in the shapes that its users type."""

import itertools
import json
import re
from pathlib import Path

import pytest
from PIL import Image

from darknet_py.cli.arguments import parse_arguments
from tests.support.media import quarter, write_detector, write_video

FILES = ["obj.data", "det.cfg", "det.weights"]


@pytest.fixture
def shapes(run):
    """A detector that is right about three images of four: the last one's label is in another quarter."""
    write_detector(".")
    for i, (x, y) in enumerate([(0.3125, 0.3125), (0.6875, 0.3125), (0.3125, 0.6875), (0.1, 0.1)]):
        Image.fromarray(quarter(i, (255, 0, 0) if i % 2 else (0, 0, 255))).save(f"{i}.png")
        side = 0.625 if i < 3 else 0.2
        Path(f"{i}.txt").write_text(f"{1 - i % 2} {x} {y} {side} {side}\n")
    Path("train.txt").write_text("0.png\n1.png\n2.png\n3.png\n")


def test_flags_stand_anywhere():
    words = ["detector", "train", *FILES]
    flags = [["-map"], ["-gpus", "0,1"], ["-mAP_epochs", "2"]]
    expected = parse_arguments([*words, *itertools.chain(*flags)])
    assert (expected.device, expected.map_epochs, expected.weights) == ([0, 1], 2, "det.weights")
    for places in itertools.product(range(len(words) + 1), repeat=len(flags)):
        argv = []
        for i in range(len(words) + 1):
            argv += [word for flag, place in zip(flags, places, strict=True) if place == i for word in flag]
            argv += words[i : i + 1]
        assert parse_arguments(argv) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("detector demo D C W", {"video": None, "camera": 0}),
        ("detector demo D C W -i 1 test -c 2", {"video": "test", "camera": 2, "device": 1}),
        ("-i -1 detector test D C W -out train", {"out": "train", "gpu": False, "form": "detector test"}),
        ("detector test D C W a.jpg\r", {"image": "a.jpg"}),
        ("detector map D C W -iou_thresh .75 -points 11", {"iou_thresh": 0.75, "points": 11}),
        ("detect C W -thresh .1 a.jpg", {"thresh": 0.1, "form": "detect"}),
        ("detect C W -c 1", {"camera": 1, "sources": []}),
        ("classifier -t 3 predict D C W", {"top": 3, "image": None}),
    ],
)
def test_what_a_line_means(line, expected):
    args = parse_arguments(line.split(" "))
    assert {key: getattr(args, key) for key in expected} == expected


@pytest.mark.parametrize(
    "line", ["detector test D C W -tresh .3", "detector test D C W -thresh", "detector draw D C W"]
)
def test_a_mistake_is_still_refused(line):
    with pytest.raises(SystemExit, match="2"):
        parse_arguments(line.split())


def test_a_flag_that_cannot_apply_gets_a_notice(run, shapes):
    output = run("detector", "train", *FILES[:2], "-dont_show", "-mjpeg_port", 8090, "-map", "-iou_thresh", 0.7)
    assert re.findall(r"(-\w+) changes nothing", output.err) == ["-mjpeg_port", "-iou_thresh"]
    assert " 4: " in output.out and Path("backup/det_final.weights").exists()


@pytest.mark.slow
def test_saveweights_and_map_epochs(run, shapes):
    Path("det.cfg").write_text(Path("det.cfg").read_text().replace("max_batches=4", "max_batches=130"))
    Image.fromarray(quarter(0, (255, 0, 0))).save("4.png")
    Path("4.txt").write_text("0 .3 .3 .6 .6")
    Path("valid.txt").write_text("4.png")
    Path("obj.data").write_text("valid=valid.txt\nsaveweights=50\n" + Path("obj.data").read_text())
    output = run("detector", "-mAP_epochs", 55, "train", *FILES)  # 55 epochs of 4 images, in batches of 2
    assert re.findall(r" (\d+): .*\n mean_average", output.out) == ["110", "130"] and "saveweights" not in output.err
    assert sorted(path.name for path in Path("backup").glob("*0.weights")) == ["det_100.weights", "det_50.weights"]
    run("detector", "train", *FILES, "-saveweights", 120)
    assert [path.name for path in Path("backup").glob("*0.weights")] == ["det_120.weights"]


def test_recall_counts_the_objects_that_a_box_covers(run, shapes):
    lines = run("detector", "recall", *FILES).out.splitlines()
    iou = (0.625 / 0.75) ** 2
    assert lines[2] == f"    2     3     3\tRPs/Img: 1.00\tIOU: {iou:.2%}\tRecall:100.00%"
    assert lines[3] == f"    3     3     4\tRPs/Img: 1.00\tIOU: {iou * 3 / 4:.2%}\tRecall:75.00%"
    assert "(mAP@0.65) = 0.750000" in run("detector", "map", *FILES, "-iou_thresh", 0.65).out
    assert "(mAP@0.75) = 0.000000" in run("detector", "map", *FILES, "-iou_thresh", 0.75).out


def test_a_dont_show_class_is_left_out(run, shapes):
    Path("det.names").write_text("red\ndont_show blue\n")
    Image.fromarray(quarter(0) + quarter(3, (0, 0, 255))).save("both.png")
    out = run("detector", "test", *FILES, "both.png", "-out", "r.json", "-save_labels").out
    assert "red: " in out and "blue" not in out + Path("r.json").read_text()
    assert len(Path("both.txt").read_text().splitlines()) == 2  # Darknet labels them all the same
    with Image.open("predictions.jpg") as image:
        assert image.convert("L").crop((56, 56, 64, 64)).getextrema()[1] < 40  # plain blue, with no outline


def test_demo_writes_json_and_frames(run, shapes):
    write_video("a.mp4", [quarter(i) for i in range(3)])
    out = run("detector", "demo", *FILES, "a.mp4", "-json_file_output", "r.json", "-prefix", "f").out
    frames = json.loads(Path("r.json").read_text())
    assert [(f["frame_id"], f["objects"][0]["relative_coordinates"]["center_x"]) for f in frames] == [
        (1, 0.25),
        (2, 0.75),
        (3, 0.25),
    ]
    assert out.count("red: ") == 3 and len(list(Path().glob("f_0000000[123].jpg"))) == 3
    out = run("detector", "demo", *FILES, "a.mp4", "-benchmark").out
    assert out.count("AVG_FPS:") == 3 and "red" not in out
