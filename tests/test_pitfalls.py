"""Twenty things that go wrong for the users of Darknet and its OpenCL ports."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.data.reader import read_dataset
from darknet_py.device.backend import MemoryLimits
from tests.support.checks import ROOT, close, force_limits

DETECTOR = """[net] batch=4 max_batches=3 width=32 height=32 channels=3 {} [conv] filters=8 size=3 stride=2 pad=1
[conv] filters=8 size=3 stride=2 pad=1 [upsample] [route] layers=0,2 [conv] filters={} activation=linear
[yolo] classes={} anchors=9,9 {}"""
PHOTO = np.random.default_rng(0).integers(256, size=(20, 50, 3), dtype=np.uint8)


@pytest.fixture
def detector(run, write):
    """Writes a cfg. In the working folder are weights for it, and four labelled images in `set`."""
    Path("set").mkdir()
    for i in range(4):
        Image.fromarray(PHOTO + i).save(f"set/{i}.png")
        Path(f"set/{i}.txt").write_text("0 .5 .5 .3 .3")

    def detector(net="", head="", filters=6, classes=1):
        return write(DETECTOR.format(net, filters, classes, head))

    dn.save_weights(dn.load_network(detector()), "a.weights")
    return detector


def python(script, **environment):
    options = {"cwd": ROOT, "env": os.environ | environment, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, "-c", script], **options)


def test_01_nothing_needs_building():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["build-system"]["requires"] == ["hatchling"] and "hooks" not in project["tool"]["hatch"]["build"]
    script = "import darknet_py as dn; print(len(dn.network_predict(dn.load_network('mlp'), [[[[0.5] * 28] * 28]])))"
    assert python(script, PATH="").stdout == "1\n"


def test_02_no_device_says_what_to_install(run, monkeypatch):
    monkeypatch.setattr("darknet_py.device.opencl.platforms.list_devices", list)
    assert "RUSTICL_ENABLE" in run("devices").out and "Install the" in run("bench", "mlp", "--gpu", status=2).err


def test_03_filters_that_do_not_fit_the_classes(run, detector):
    assert re.search(
        r"net.cfg:\d+: filters=13 .* Set filters=10", run("summary", detector("", "", 13, 5), status=2).err
    )


def test_04_a_list_from_windows_with_missing_files(run, detector):
    Path("set/all.txt").write_text("0.png \r\nlost.png\r\n\r\ngone.png\r\n", "utf-16")
    error = run("detect", detector(), "a.weights", "set/all.txt", "--json", status=2).err
    assert re.findall(r"all.txt:\d: there is no file (\w+)", error) == ["lost", "gone"]


def test_05_finished_weights_never_end_a_run_at_once(run, detector):
    run("train", detector(), "--data", "set")
    assert "has had 3 updates already" in run("train", detector(), "--resume", status=2).err
    assert (
        json.loads(run("train", detector(), "backup/net_final.weights", "--data", "set", "--json").out)["updates"] == 3
    )
    assert Path("backup/net_final.weights").read_bytes() != Path("backup/net_run1/net_final.weights").read_bytes()


def test_06_memory_is_budgeted_for_the_largest_size(run, detector, monkeypatch):
    monkeypatch.setattr("darknet_py.device.cpu.memory_limits", lambda: MemoryLimits(600_000, 600_000, 600_000))
    run("train", detector(), "--data", "set")
    assert "4 x 48x48x3 at a time needs" in run("train", detector(head="random=1"), "--data", "set", status=2).err


def test_07_a_batch_without_objects_has_a_finite_loss(detector):
    assert 0 < dn.train_batch(dn.load_network(detector(), train=True), np.ones((4, 3, 32, 32)), [[]] * 4) < np.inf


def test_08_detection_ignores_the_batch_and_explains_silence(run, detector):
    found = [
        dn.detect(dn.load_network(detector(options), "a.weights"), PHOTO, 0.001) for options in ("", "subdivisions=4")
    ]
    assert found[0] == found[1] != []
    assert "The best score is" in run("detect", detector(), "a.weights", "set/0.png", "--json").err


def test_09_wrong_weights_are_refused_or_itemised(run, detector):
    other = detector(filters=8, classes=3)
    assert "another number of classes" in run("detect", other, "a.weights", "set", status=2).err
    assert "Fresh: layer 4" in run("train", other, "a.weights", "--data", "set").err
    Path("a.weights").write_bytes(Path("a.weights").read_bytes()[:-5])
    assert "cut off" in run("detect", detector(), "a.weights", "set", status=2).err


def test_10_letter_box_is_honoured_and_can_be_overridden(detector):
    stretching, boxing = (dn.load_network(detector(options), "a.weights") for options in ("", "letter_box=1"))
    assert dn.detect(boxing, PHOTO, 0.001) == dn.detect(stretching, PHOTO, 0.001, letterbox=True)
    assert dn.detect(boxing, PHOTO, 0.001) != dn.detect(stretching, PHOTO, 0.001)


def test_11_labels_are_checked_first_and_an_empty_one_is_background(run, detector):
    Path("set/0.txt").write_text("")
    assert "no label file" not in run("train", detector(), "--data", "set").err
    Path("set/1.txt").write_text("0 1.5 .5 .1 .1")
    assert "1.txt:1: x, y" in run("train", detector(), "--data", "set", "--out", "late", status=2).err
    assert not Path("late").exists()


def test_12_classes_are_whole_words(run, write):
    Path("train/classification").mkdir(parents=True)
    Path("train/classification/1_dog.png").touch()
    write("train/classification/1_dog.png", "all.txt"), write("rain cat dog", "a.names")
    assert read_dataset(write("train=all.txt labels=a.names", "a.data"), True).train.labels.tolist() == [2]


def test_13_a_width_that_does_not_suit_the_stride(run, detector):
    error = run("summary", detector(), "--size", "34x64", status=2).err
    assert "17x32x8" in error and "18x32x8" in error and "width 32 or 35" in error


def test_14_the_cpu_needs_no_flag_to_use_its_vectors_and_cores():
    from darknet_py.device.cpu.conv import depthwise

    net = dn.load_network("yolo-depthwise")
    assert any(depthwise.suits(l.conv) for l in net.layers if l.multiplies)
    assert re.fullmatch(r"CPU, \d+ threads?, (4|8|16) floats to a vector", net.dev.describe())


def test_15_a_small_network_takes_few_launches(run, opencl, monkeypatch):
    monkeypatch.setattr("darknet_py.cli.bench.SECONDS", 0)
    assert 0 < json.loads(run("bench", "mlp", "--gpu", "--json").out)["launches"] <= 10


def test_16_awkward_products_launch_in_small_work_groups(write, opencl, monkeypatch):
    force_limits(monkeypatch, kind="GPU", width=4, items=64, local=16 << 10)
    cfg, x = write("[net] inputs=2048 [conn] output=1000"), np.random.default_rng(0).normal(size=(3, 2048))
    close(*(dn.network_predict(dn.load_network(cfg, gpu=gpu), x)[0] for gpu in (True, False)))


def test_17_python_takes_any_image_and_raises(detector):
    net = dn.load_network(detector(), "a.weights")
    first, *others = (dn.detect(net, image, 0.001) for image in (PHOTO, Image.fromarray(PHOTO), "set/0.png"))
    assert first and others == [first] * 2
    with pytest.raises(dn.DarknetError, match=r"lost\.png"):
        dn.detect(net, "lost.png")


def test_18_many_images_in_and_data_out(run, detector):
    Path("more").mkdir()
    Image.fromarray(PHOTO).save("more/0.png")
    Path("out").mkdir()
    Path("out/1.txt").write_text("precious")
    output = run("detect", detector(), "a.weights", "set", "more", "--out", "out", "--labels", "--json")
    assert [Path(json.loads(line)["file"]).stem for line in output.out.splitlines()] == [*"01230"]
    assert len(list(Path("out").glob("*.jpg"))) == 5 and Path("out/1.txt.1.bak").read_text() == "precious"


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_18_a_link_to_an_output_is_no_input(run, detector):
    run("detect", detector(), "a.weights", "set", "--out", "out")
    Path("more").mkdir()
    Path("more/link.jpg").symlink_to(Path("out/0.jpg").absolute())
    assert "holds some of the inputs" in run("detect", detector(), "a.weights", "more", "--out", "out", status=2).err


def test_19_grey_alpha_phone_and_tiny_pictures(run, detector):
    net, exif = dn.load_network(detector(), "a.weights"), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PHOTO).rotate(90, expand=True).convert("RGBA").save("phone.PNG", exif=exif)
    assert dn.detect(net, "phone.PNG", 0.001) == dn.detect(net, PHOTO, 0.001)
    assert dn.detect(net, PHOTO[:1, :1, 0], 0.001) == dn.detect(net, PHOTO[:1, :1, [0] * 3], 0.001)
    for junk in (".DS_Store", "Thumbs.db", "._0.png"):
        Path("set", junk).write_bytes(b"\0")
    assert "4 images to train on" in run("train", detector(), "--data", "set").err


def test_20_caffes_old_layers_and_its_rounding(run):
    pool = 'layers { type: POOLING bottom: "x" top: "y" pooling_param { kernel_size: 3 stride: 2 } }'
    Path("n.prototxt").write_text(f'input: "x" input_dim: [1, 3, 32, 32] {pool}')
    assert str(dn.load_network(*dn.convert("n.prototxt", out="n")).layers[0].out_shape) == "16x16x3"
    Path("n.prototxt").write_text(f'input: "x" {pool.replace("POOLING", "WINDOW_DATA")}')
    assert "not supported: WINDOW_DATA" in run("convert", "n.prototxt", "--out", "m", status=2).err
