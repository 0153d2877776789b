"""Training from solvers whose data is a list, HDF5 files or pairs."""

import json
import re
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.data.caffe_proto import new_message
from darknet_py.data.examples import read_hdf5
from tests.support.caffe_models import blob, conv, layer, save_arrays, save_lmdb
from tests.support.checks import ROOT, SHARED, close, logged

LOSS = layer("SoftmaxWithLoss", "", "x label", "loss")


def connected(outputs, bottom="data", top="x", more=""):
    options = f'inner_product_param {{ num_output: {outputs} weight_filler {{ type: "xavier" }} }} {more}'
    return layer("InnerProduct", options, bottom, top, top)


def solver(net, options="base_lr: 0.1 momentum: 0.9 max_iter: 60"):
    Path("net.prototxt").write_text(net)
    Path("solver.prototxt").write_text(f'net: "net.prototxt" lr_policy: "fixed" {options}')
    return "solver.prototxt"


def train(run, *words):
    return json.loads(run("train", *words, "--json").out.splitlines()[-1])


def save_hdf5(name, **arrays):
    """Two files, and their list."""
    for part in (0, 1):
        with h5py.File(f"{name}{part}.h5", "w") as file:
            file.update({key: array[part::2] for key, array in arrays.items()})
    Path(f"{name}.txt").write_text(f"{name}0.h5\r\n{name}1.h5\r\n")


def hdf5_layers(tops="data label"):
    options = 'include {{ phase: {} }} hdf5_data_param {{ source: "{}.txt" batch_size: 20 }}'
    return "".join(layer("HDF5Data", options.format(name.upper(), name), "", tops) for name in ("train", "test"))


def test_hdf5_floats_that_numpy_cannot_hold_are_refused(tmp_path):
    kind = h5py.h5t.IEEE_F32LE.copy()
    kind.set_ebias(1 << 20)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        h5py.h5d.create(file.id, b"data", kind, h5py.h5s.create_simple((2,)))
    with pytest.raises(dn.DarknetError, match=r"cannot read .* as HDF5"):
        read_hdf5(tmp_path / "a.h5", "data", "label")


def test_an_image_list(run, colours):
    files = [f"{name}/{i}.png {label}" for label, name in enumerate(["red", "green", "blue"]) for i in range(10)]
    Path("train.txt").write_text("\n".join([*files[::2], "red/1.png 255"]))
    Path("test.txt").write_text("\n".join(files[3::2]))
    options = 'root_folder: "colours/" batch_size: 5 new_height: 6 new_width: 8 } transform_param { scale: 0.004 }'
    net = "".join(
        layer(
            "ImageData",
            f'include {{ phase: {p.upper()} }} image_data_param {{ source: "{p}.txt" {options}',
            "",
            "data label",
        )
        for p in ("train", "test")
    )
    net += connected(3) + layer("SoftmaxWithLoss", "loss_param { ignore_label: 255 }", "x label", "loss")
    result = train(run, solver(net, "base_lr: 0.01 max_iter: 60"))
    assert result["top1"] == 1 and dn.load_network("backup/solver.cfg").shape[1:] == (6, 8, 3)
    assert train(run, "solver.prototxt", "--data", "test.txt", "--out", "other")["loss"] < 0.5


def test_memory_data_takes_its_size_from_the_layer(run, colours):
    options = "memory_data_param { batch_size: 5 channels: 3 height: 4 width: 2 } transform_param { scale: 0.004 }"
    path = solver(layer("MemoryData", options, "", "data label") + connected(3) + LOSS)
    assert "Give --data" in run("train", path, status=2).err
    assert train(run, path, "--data", colours)["top1"] == 1
    assert dn.load_network("backup/solver.cfg").shape[1:] == (4, 2, 3)


@pytest.mark.parametrize("kind", ["classes", "probabilities", "infogain", "numbers", "tags", "pixels"])
def test_hdf5(kind, run, gpu):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 2, 3, 2) if kind == "pixels" else (400, 4))
    labels, ends = x[:, :2].argmax(1), connected(2) + LOSS
    if kind == "probabilities":
        ends = connected(2) + layer("Softmax") + layer("MultinomialLogisticLoss", "", "x label", "loss")
    elif kind == "infogain":
        Path("h.binaryproto").write_bytes(new_message("Blob", **blob(np.eye(2)[::-1])).SerializeToString())
        ends = connected(2) + layer(
            "InfogainLoss", 'infogain_loss_param { source: "h.binaryproto" }', "x label", "loss"
        )
    elif kind == "numbers":
        labels, ends = x[:, :3] - 2 * x[:, 1:], connected(3) + layer("EuclideanLoss", "", "x label", "loss")
    elif kind == "tags":
        labels = np.where(rng.random((400, 3)) < 0.3, 255, x[:, :3] > 0)
        ends = connected(3) + layer("SigmoidCrossEntropyLoss", "loss_param { ignore_label: 255 }", "x label", "loss")
    elif kind == "pixels":
        labels[:, 0] = -1
        ends = conv("num_output: 2 kernel_size: 1", "data", "x")
        ends += layer("SoftmaxWithLoss", "loss_param { ignore_label: -1 }", "x label", "loss")
    save_hdf5("train", data=x[:300], label=labels[:300], other=x[:300])
    save_hdf5("test", data=x[300:], label=labels[300:], other=x[300:])
    result = train(run, solver(hdf5_layers("data other label") + ends), "--gpu" if gpu else "--cpu")
    if kind in ("numbers", "tags"):
        assert result["mse"] < 0.05
    else:
        assert result["top1"] < 0.06 if kind == "infogain" else result["top1"] > 0.94  # that matrix swaps the classes


def test_hdf5_resumes_exactly(run):
    rng = np.random.default_rng(0)
    for name in ("train", "test"):
        save_hdf5(name, data=rng.normal(size=(30, 4)), label=rng.integers(2, size=30))
    path = solver(hdf5_layers() + connected(2) + LOSS)
    whole = dn.train(path, max_batches=6, out="whole")
    dn.train(path, max_batches=3, out="parts")
    assert dn.train(path, max_batches=6, out="parts", resume=True).weights.read_bytes() == whole.weights.read_bytes()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": np.ones((4, 3))}, "needs an array of numbers named 'label'"),
        ({"data": np.ones((4, 3)), "label": np.ones(6)}, "they need as many rows"),
        ({"data": np.ones((4, 3)), "label": np.full(4, 2)}, "has the label 2, and the network's classes are 0 to 1"),
        ({"data": np.ones((4, 3)), "label": np.ones((4, 5))}, "has 5 labels in a row"),
        ({"data": np.full((4, 3), np.nan), "label": np.ones(4)}, "holds NaN"),
    ],
)
def test_bad_hdf5_is_named(arrays, message, run):
    save_hdf5("train", **arrays)
    path = solver(hdf5_layers() + connected(2) + LOSS)
    assert message in run("train", path, "--data", "train.txt", status=2).err
    Path("train0.h5").write_bytes(Path("train0.h5").read_bytes()[:900])
    assert "cannot read train0.h5 as HDF5" in run("train", path, "--data", "train0.h5", status=2).err


def test_losses_on_different_labels_are_refused(run):
    save_hdf5("train", data=np.ones((4, 3)), label=np.ones(4), other=np.ones(4))
    net = hdf5_layers("data label other") + connected(2) + LOSS + layer("HingeLoss", "", "x other", "more")
    assert "losses on different labels" in run("train", solver(net), "--data", "train.txt", status=2).err


SHARED_NAMES = 'param { name: "w" } param { name: "b" }'
SIAMESE = layer("Data", 'data_param { source: "pairs" batch_size: 6 } transform_param { scale: 0.01 }', "", "pair sim")
SIAMESE += layer("Slice", "", "pair", "one two") + connected(2, "one", "a", SHARED_NAMES)
SIAMESE += connected(2, "two", "b", SHARED_NAMES)
SIAMESE += layer("ContrastiveLoss", "contrastive_loss_param { margin: 9 }", "a b sim", "loss")


def test_a_siamese_step_adds_both_gradients_to_the_shared_weights(run, gpu):
    rng = np.random.default_rng(0)
    pairs, similar = rng.integers(256, size=(6, 2, 2, 2), dtype=np.uint8), np.arange(6) % 2
    with lmdb.open("pairs") as database, database.begin(write=True) as transaction:
        for i, pair in enumerate(pairs):
            datum = new_message("Datum", channels=2, height=2, width=2, data=pair.tobytes(), label=i % 2)
            transaction.put(b"%d" % i, datum.SerializeToString())
    w, b = rng.normal(size=(2, 4)), rng.normal(size=2)
    start = save_arrays(Path("one.caffemodel"), [("a", [w, b])])
    result = dn.train(solver(SIAMESE, "base_lr: 0.5 max_iter: 1"), start, gpu=gpu)
    gaps = 0.01 * (1.0 * pairs[:, 0] - pairs[:, 1]).reshape(6, 4)
    distances = np.linalg.norm(gaps @ w.T, axis=1)
    factors = np.where(similar, 1, -np.maximum(9 - distances, 0) / (distances + 1e-4))
    gradient = (factors[:, None] * gaps @ w.T).T @ gaps / 6
    close(np.fromfile(result.weights, "<f4", offset=20), np.r_[b, (w - 0.5 * gradient).ravel()])


def test_sharing_that_training_cannot_honour_is_refused(run, colours):
    net = SIAMESE.replace('param { name: "b" }', "")
    assert "shares weights by name" in run("train", solver(net), "--data", colours, status=2).err


@pytest.mark.slow
@pytest.mark.skipif(not (SHARED / "real").exists(), reason="needs Caffe's examples")
def test_caffes_siamese_example(run):
    path = SHARED / "real/caffe/bvlc/examples/siamese/mnist_siamese_solver.prototxt"
    assert train(run, path, "--data", ROOT / "data", "--cpu", "--max-batches", 100, "--out", "run")["accuracy"] > 0.75


@pytest.mark.slow
@pytest.mark.skipif(not (SHARED / "real").exists(), reason="needs Caffe's examples")
def test_caffes_hdf5_example(run):
    rng = np.random.default_rng(0)
    folder = Path("examples/hdf5_classification/data")
    folder.mkdir(parents=True)
    for name in ("train", "test"):
        x = rng.normal(size=(1000, 4))
        save_hdf5(f"{folder.as_posix()}/{name}", data=x, label=1.0 * (x[:, 0] * x[:, 1] > 0))
    net = (SHARED / "real/community/caffe-nonlinear_train_val.prototxt").read_text()
    assert train(run, solver(net, "base_lr: 0.01 momentum: 0.9 weight_decay: 0.0005 max_iter: 1000"))["top1"] > 0.9


def mean_solver(transform):
    """For one update at a rate of 0, on images that are all the mean image."""
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=(4, 4, 3), dtype=np.uint8)
    save_lmdb("db", [image] * 4, [0, 1] * 2)
    np.save("mean.npy", image[:, :, ::-1].transpose(2, 0, 1))
    options = f'data_param {{ source: "db" batch_size: 4 }} transform_param {{ mean_file: "mean.npy" {transform} }}'
    return solver(layer("Data", options, "", "data label") + connected(2) + LOSS, "base_lr: 0 max_iter: 3")


def test_the_mean_image_is_cropped_and_mirrored_with_each_training_image(run, gpu):
    train(run, mean_solver("crop_size: 2 mirror: true"), "--gpu" if gpu else "--cpu")
    assert [float(row[3]) for row in logged("backup/solver.csv")] == pytest.approx([np.log(2)] * 3, 1e-3)
    Path("mean.npy").unlink()
    Image.new("RGB", (4, 4)).save("a.png")
    run("classify", "backup/solver.cfg", "backup/solver_final.weights", "a.png")


def test_a_resumed_run_keeps_the_preprocessing_that_it_began_with(run):
    path = mean_solver("")
    train(run, path)
    cfg = Path("backup/solver.cfg")
    cfg.write_text(re.sub(r"mean_image=.*", "interpolation=bilinear", cfg.read_text().replace("stretch=1", "")))
    seen = []
    dn.train(path, resume=True, max_batches=4, callback=lambda net, _: seen.append(net.preprocessing))
    assert seen[0].mean_image is None and not seen[0].stretch
