"""What the commands write: no file of the user's is replaced, and every command can be run again."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py import DarknetError
from darknet_py.data.outputs import file_name_for
from darknet_py.data.reader import backup_folder, read_box_dataset
from tests.support.media import quarter, quarters_found, records, write_detector, write_video

MODEL = "det.cfg det.weights"
TEST = f"detector test obj.data {MODEL} day1/a.png"
DEMO = f"detector demo obj.data {MODEL} clip.mp4"
ANCHORS = "detector calc_anchors obj.data -num_of_clusters 1 -width 64 -height 64"


def write_inputs(index):
    """An image, its label and a video, which differ with the index."""
    Image.fromarray(quarter(index)).save("day1/a.png")
    Path("day1/a.txt").write_text(f"{index} .25 .25 .{index + 4} .5\n")
    write_video("clip.mp4", [quarter(index)] * 2)


@pytest.fixture(autouse=True)
def folder(run):
    write_detector(".")
    Path("day1").mkdir()
    Path("train.txt").write_text("day1/a.png\n")
    write_inputs(0)


def files():
    return {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


OUTPUTS = [  # a command, a file that it writes, and what it does if that is the user's
    (f"detect {MODEL} day1 --out day2", "day2/a.jpg", "day2/a-2.jpg"),
    (f"detect {MODEL} clip.mp4 --out day2", "day2/clip.mp4", "day2/clip-2.mp4"),
    (f"detect {MODEL} day1 --out day2 --crops", "day2/crops/red/a-1.jpg", "refuses"),
    (f"detect {MODEL} day1/a.png", "predictions.jpg", "keeps"),
    (TEST, "predictions.jpg", "keeps"),
    (f"{TEST} -out result.json", "result.json", "refuses"),
    (f"{DEMO} -out_filename res.avi", "res.avi", "refuses"),
    (f"{DEMO} -json_file_output result.json", "result.json", "refuses"),
    (f"{DEMO} -prefix frames/f", "frames/f_00000002.jpg", "refuses"),
    (f"detector valid obj.data {MODEL}", "results/comp4_det_test_red.txt", "keeps"),
    (ANCHORS, "anchors.txt", "keeps"),
    (ANCHORS, "counters_per_class.txt", "keeps"),
]


@pytest.mark.parametrize(("command", "name", "outcome"), [*OUTPUTS, (f"partial {MODEL} a.conv 1", "a.conv", "refuses")])
def test_a_file_of_the_users_is_not_replaced(command, name, outcome, run):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(b"mine")
    output = run(*command.split(), status=2 if outcome == "refuses" else 0)
    after = files()
    assert Path(name).stem in output.err
    assert after[f"{name}.1.bak" if outcome == "keeps" else name] == b"mine"
    if outcome != "refuses":
        assert after[name if outcome == "keeps" else outcome] != b"mine"
        run(*command.split())
        assert files().keys() == after.keys()


@pytest.mark.parametrize(("command", "name", "outcome"), OUTPUTS)
def test_our_own_file_is_replaced(command, name, outcome, run):
    run(*command.split())
    before = files()
    write_inputs(1)
    if "crops" in command:
        Image.fromarray(quarter(0, (250, 0, 0))).save("day1/a.png")
    run(*command.split())
    after = files()
    assert after.keys() == before.keys() and after[name] != before[name]


def test_a_result_that_the_user_has_edited_is_theirs(run):
    run(*TEST.split(), "-out", "result.json")
    with Image.open("predictions.jpg") as image:
        image.load()
    image.save("predictions.jpg")
    Path("result.json").write_text(Path("result.json").read_text().replace("red", "rot"))
    edited = files()
    run(*TEST.split(), "-out", "result.json", status=2)
    run(*TEST.split())
    assert files()["result.json"] == edited["result.json"]
    assert files()["predictions.jpg.1.bak"] == edited["predictions.jpg"]


def test_inputs_and_folders_are_not_written_over(run):
    run(*DEMO.split(), "-out_filename", "drawn.mp4")
    before = files()
    for name in ("det.cfg", "det.weights", "det.names", "train.txt", "day1/a.png", "day1"):
        run(*TEST.split(), "-out", name, status=2)
    for name in ("det.cfg", "det.names", "day1"):
        run("partial", *MODEL.split(), name, 1, status=2)
    run("detector", "demo", "obj.data", *MODEL.split(), "drawn.mp4", "-out_filename", "./drawn.mp4", status=2)
    assert files() == before


def test_labels_are_not_put_beside_a_picture_of_the_users(run):
    Path("day2").mkdir()
    Image.fromarray(quarter(3)).save("day2/A.png")
    run("detect", *MODEL.split(), "day1", "--out", "day2", "--labels")
    assert sorted(path.name for path in Path("day2").iterdir()) == ["A.png", "a-2.jpg", "a-2.txt"]


def test_results_inside_the_input_folder_are_no_inputs(run):
    first, second = (run("detect", *MODEL.split(), ".", "--out", "o", "--crops", "--json") for _ in range(2))
    assert quarters_found(first) == [0, 0, 0] and first.out == second.out


def test_an_output_folder_is_not_taken_for_one_at_the_root(tmp_path):
    name = tmp_path.parts[1]  # such as tmp or Users
    Path("obj.data").write_text(f"backup={name}\n")
    assert backup_folder("obj.data") == Path(name)


def test_classes_agnostic_suppression_and_crops(run):
    Image.fromarray(quarter(0, (255, 0, 230)) + quarter(3, (0, 0, 255))).save("two.png")

    def names(*options):
        (record,) = records(run("detect", *MODEL.split(), *options, "two.png", "--json"))
        return sorted(d["name"] for d in record["detections"])

    assert names() == names("--classes", "red, 1") == names("--classes", 0, "--classes", 1) == ["blue", "blue", "red"]
    assert names("--classes", "red") == ["red"]
    assert names("--agnostic-nms", "--out", "o", "--crops") == ["blue", "red"]
    (crop,) = (np.asarray(Image.open(path)) for path in Path("o/crops/blue").iterdir())
    assert crop.shape == (40, 40, 3) and crop[20, 20].tolist() == pytest.approx([0, 0, 255], abs=4)
    assert "did you mean blue" in run("detect", *MODEL.split(), "two.png", "--classes", "bleu", status=2).err
    assert "need --out" in run("detect", *MODEL.split(), "two.png", "--crops", status=2).err


def test_detect_clips_and_darknets_commands_do_not(run):
    (record,) = records(run("detect", *MODEL.split(), "day1/a.png", "--json"))
    assert record["detections"][0]["box"] == pytest.approx([0, 0, 40, 40])
    out = run(*TEST.split(), "-ext_output", "-out", "r.json").out
    assert "(left_x:   -8   top_y:   -8   width:   48   height:   48)" in out
    assert json.loads(Path("r.json").read_text())[0]["objects"][0]["relative_coordinates"]["width"] == 0.75


@pytest.mark.parametrize("name", ["..", "../up", "a/b", "C:\\x", "", "trailing. "])
def test_a_class_name_stays_inside_its_folder(name, tmp_path):
    assert (tmp_path / file_name_for(name)).resolve().parent == tmp_path.resolve()


def test_labels_do_not_hide_small_boxes():
    rng = np.random.default_rng(0)
    corners = [(0, 0), (290, 0), *rng.integers(0, (290, 190), (25, 2)).tolist()]
    found = [dn.Detection(i % 3, "traffic light", 1 - i / 50, (x, y, 10, 10)) for i, (x, y) in enumerate(corners)]
    drawn = np.asarray(dn.draw_detections(np.full((200, 300, 3), 7, np.uint8), found)) != 7
    outlines = np.zeros((200, 300), bool)
    for x, y in corners:
        outlines[y : y + 10, [x, x + 9]] = outlines[[y, y + 9], x : x + 10] = True
    labels = drawn.any(2) & ~outlines
    assert drawn.any(2)[outlines].all() and labels.sum() > 8 * 1000  # about that many pixels each
    assert max(labels[y : y + 10, x : x + 10].mean() for x, y in corners) <= 0.2


def test_the_labels_of_detect_train_with_the_photos_and_not_with_the_drawings(run):
    Path("originals").mkdir()
    for i in range(4):
        Image.fromarray(quarter(i)).save(f"originals/{i}.jpg")
    run("detect", *MODEL.split(), "originals", "--out", "drawn", "--labels")
    with pytest.raises(DarknetError, match="has detections drawn on it"):
        read_box_dataset("drawn", training=True)
    for label in Path("drawn").glob("*.txt"):
        label.rename(Path("originals", label.name))
    assert len(read_box_dataset("originals", training=True).train.class_numbers()) == 4


def test_misplaced_arguments_are_named(run):
    cfg, weights = MODEL.split()
    Image.fromarray(quarter(0)).save("a.jpg")
    for words in [cfg, "a.jpg"], [weights, "a.jpg", "--json"], [cfg, ".", "--json"]:
        assert "a cfg and its weights must both come before" in run("detect", *words, status=2).err
    assert "holds only weights" in run("detect", weights, cfg, "a.jpg", status=2).err
    assert "--out takes a folder" in run("detect", *MODEL.split(), "a.jpg", "--out", "b.jpg", status=2).err
    assert not Path("b.jpg").exists()
