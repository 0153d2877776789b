import gzip
import shutil
import struct

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.arrays import Shape
from darknet_py.data.loader import AHEAD, Batch, load_ahead, shuffled
from darknet_py.data.reader import read_dataset, training_splits
from darknet_py.inference.metrics.accuracy import validate_classifier


def test_the_sample():
    data = read_dataset(None, True)
    assert (
        np.bincount(data.train.labels).tolist() == [500] * 10 and np.bincount(data.valid.labels).tolist() == [100] * 10
    )
    assert data.train.picture(0).shape == (28, 28) and data.names[9] == "ankle-boot"


def test_class_folders_hold_out_a_tenth_of_each_class(colours):
    (colours / "red" / ".DS_Store").touch(), (colours / "red" / "._0.png").touch(), (colours / ".cache").mkdir()
    (colours / "blue").rename(colours / "train")  # the vehicle
    train, valid = training_splits(data := read_dataset(colours, True))
    assert data.names == ["green", "red", "train"] and valid.labels.tolist() == [0, 1, 2] and train.size == 27
    assert not {train.picture(i) for i in range(27)} & {valid.picture(i) for i in range(3)}


def test_split_folders(colours, tmp_path):
    shutil.copytree(colours, tmp_path / "set" / "Train")
    shutil.copytree(colours / "red", tmp_path / "set" / "val" / "red")
    assert read_dataset(tmp_path / "set", True).valid.labels.tolist() == [2] * 10
    shutil.copytree(colours / "red", tmp_path / "set" / "val" / "pink")
    with pytest.raises(dn.DarknetError, match="lacks: pink"):
        read_dataset(tmp_path / "set", True)


@pytest.fixture
def listed(tmp_path, write):
    def listed(*files):
        for file in files:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True), (tmp_path / file).touch()
        write(" ".join(files), "all.list"), write("rain cat dog hot_dog train", "labels.txt")
        return write("classes=5 train=all.list labels=labels.txt", "a.data")

    return listed


def test_lists_match_classes_by_whole_words(listed):
    files = (
        "train/0_cat.png",
        "classification/Dog12.png",
        "x/hot-dog_1.png",
        "rain/a/b.png",
        "dog/cat.png",
        "train/1.png",
    )
    assert read_dataset(listed(*files), True).train.labels.tolist() == [1, 2, 3, 0, 2, 4]


def test_every_bad_line_of_a_list_is_reported(listed, tmp_path):
    data = listed("x/cats.png", "x/cat.png", "x/cat_dog.png")
    with pytest.raises(dn.DarknetError, match=r"all.list:1: .* no class.*\n.*all.list:3: .* cat and dog"):
        read_dataset(data, True)
    shutil.rmtree(tmp_path / "x")
    with pytest.raises(dn.DarknetError, match=r"list:1: there is no file.*\n.*list:2: .*\n.*list:3: "):
        read_dataset(data, True)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files(suffix, tmp_path):
    pack, images = gzip.compress if suffix else bytes, np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    data, path = (
        pack(struct.pack(">4I", 0x803, 2, 3, 4) + images.tobytes()),
        tmp_path / f"t10k-images.idx3-ubyte{suffix}",
    )
    (tmp_path / f"t10k-labels.idx1-ubyte{suffix}").write_bytes(pack(struct.pack(">2I2B", 0x801, 2, 4, 1)))
    path.write_bytes(data)
    dataset = read_dataset(tmp_path, False)
    assert (dataset.valid.picture(1) == images[1]).all() and dataset.classes == 5 and not dataset.train
    del dataset  # Windows cannot rewrite a file that is mapped
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(dn.DarknetError, match="t10k-images"):
            read_dataset(tmp_path, False)


def test_each_epoch_visits_every_image_once():
    order = shuffled(7, 0, 0, 5) + shuffled(7, 0, 5, 9)
    assert sorted(order[:7]) == sorted(order[7:]) == list(range(7)) and order[:7] != order[7:]


def test_the_loader_keeps_order_and_stays_only_a_little_ahead():
    planned = []

    def batches():
        for start in range(0, 1000, 4):
            planned.append(start)
            yield Batch(Shape(4, 300, 300, 3), lambda i, out, start=start: out.fill(start + i) or start + i)

    for step, (x, rows) in zip(range(5), load_ahead(batches()), strict=False):
        assert x[:, 0, 0, 0].tolist() == rows == list(range(4 * step, 4 * step + 4))
        assert len(planned) == step + 1 + AHEAD


@pytest.mark.parametrize("name", ["obj.data", "obj.txt", "obj"])
def test_backup_key_holds_under_any_file_name(tmp_path, name):
    for i in range(2):
        Image.new("RGB", (8, 8), (200 * i, 0, 0)).save(tmp_path / f"{('dark', 'red')[i]}_1.png")
    (tmp_path / "all.list").write_text(f"{tmp_path / 'dark_1.png'}\n{tmp_path / 'red_1.png'}\n")
    (tmp_path / "labels.list").write_text("dark_\nred_\n")
    keys = {"train": "all.list", "valid": "all.list", "labels": "labels.list", "backup": "kept"}
    (tmp_path / name).write_text("classes=2\n" + "".join(f"{key}={tmp_path / file}\n" for key, file in keys.items()))
    dn.train("mlp", data=tmp_path / name, max_batches=1, batch=2)
    assert list((tmp_path / "kept").glob("mlp*.weights"))


def test_only_a_classifier_is_validated_as_one():
    with pytest.raises(dn.DarknetError, match="is no classifier"):
        validate_classifier(dn.load_network("autoencoder"), None)
