"""Caffe's models against OpenCV 4's reader, and its solvers against their formulas."""

import json
import re
import sys

import cv2
import numpy as np
import pytest

import darknet_py as dn
from darknet_py.conversion.caffe.weights import fill
from darknet_py.data.caffe_proto import new_message
from darknet_py.network.solver import learning_rate
from tests.support.caffe_models import CASES, INPUT, OTHER, STEM, blob, conv, layer, save_lmdb, save_model
from tests.support.checks import SHARED, close

CAFFE = SHARED / "real/caffe"
needs_models = pytest.mark.skipif(not CAFFE.exists(), reason="needs the published Caffe models")


def check_against_opencv(prototxt, model, folder, gpu, sizes=(None,)):
    net = dn.load_network(*dn.convert(prototxt, model, folder / "out"), gpu)
    for size in sizes:
        theirs = cv2.dnn.readNetFromCaffe(str(prototxt), str(model))
        dn.resize_network(net, *size or ())
        theirs.setInput(x := np.random.default_rng(0).uniform(-1, 1, (2, net.shape.c, *net.shape[1:3])).astype("f"))
        names = [name for name in theirs.getLayerNames() if name in theirs.getUnconnectedOutLayersNames()]
        for ours, expected in zip(dn.network_predict(net, x), theirs.forward(names), strict=True):
            assert ours.shape == (*expected.shape, 1, 1)[:4]
            close(ours, expected.reshape(ours.shape))
    return net


@pytest.mark.parametrize("name", CASES)
def test_layers_agree_with_opencv(name, gpu, tmp_path):
    check_against_opencv(
        *save_model(tmp_path / "n.prototxt", INPUT + STEM + CASES[name][0], CASES[name][1]), tmp_path, gpu
    )


def test_every_way_to_write_a_network_gives_one_cfg(tmp_path):
    old = 'layers { name: "stem" type: CONVOLUTION bottom: "data" top: "x" '
    old += "convolution_param { num_output: 6 kernel_size: 3 pad: 1 } }"
    only_training = layer("Dropout", "include { phase: TRAIN }") + layer("TanH", 'exclude { not_stage: "tanh" }')
    forms = [
        INPUT + STEM,
        'input: "data" input_dim: 2 input_dim: 4 input_dim: 9 input_dim: 10 ' + old,
        layer("Input", "input_param { shape { dim: [2, 4, 9, 10] } }", "", "data") + STEM + only_training,
    ]
    texts = set()
    for i, (text, encoding) in enumerate(zip(forms, ["utf-8", "utf-8-sig", "utf-16"], strict=True)):
        (tmp_path / "n.prototxt").write_text(text, encoding, newline="\r\n")
        texts.add(dn.convert(tmp_path / "n.prototxt", out=tmp_path / str(i))[0].read_text())
    assert len(texts) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (layer("Python", 'python_param { module: "m" }'), r"not supported: Python \('Python'\)"),
        (layer("ReLU", "relu_param { slope: 1 }"), r'n.prototxt:2:\d+ .*no field named "slope"'),
        (layer("ReLU", bottoms="nothing"), "reads 'nothing', which no earlier layer makes"),
        (layer("Concat", "concat_param { axis: 0 }", "x x", "y"), "axis 0"),
        (conv("num_output: 4 kernel_size: 30"), r"layer 'conv' \(Convolution\) has no output left"),
        (conv("num_output: 4000000000 kernel_size: 1"), "filters=4000000000 must be at most"),
        (OTHER, "has no weights for conv"),
        (conv("num_output: 5 kernel_size: 3", name="stem"), "has weights for two layers named 'stem'"),
    ],
)
def test_mistakes_are_named(text, message, tmp_path):
    files = save_model(tmp_path / "n.prototxt", INPUT + STEM + text, {"stem": [(6, 4, 3, 3), 6]})
    with pytest.raises(dn.DarknetError, match=message):
        dn.convert(*files, tmp_path / "out")
    assert not list(tmp_path.glob("out*"))


def test_a_missing_extra_gives_its_install_command(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf.text_format", None)
    assert "pip install protobuf" in run("convert", "n.prototxt", "--out", "n", status=2).err


def test_preprocessing_lives_in_the_cfg_and_a_name_stays_a_comment(run, tmp_path, gpu):
    text = 'input: "data" input_shape { dim: 1 dim: 3 dim: 4 dim: 4 }' + layer(
        "Flatten", "", "data", name=r"a\n[avgpool]"
    )
    (tmp_path / "n.prototxt").write_text(text)
    mean = np.float32([10, 20, 30])[:, None, None] + np.zeros((1, 3, 4, 4))
    (tmp_path / "m.binaryproto").write_bytes(new_message("Blob", **blob(mean)).SerializeToString())
    pixels = np.random.default_rng(0).integers(256, size=(4, 4, 3), dtype=np.uint8)
    for name, options, order in (("a", ["m.binaryproto"], [2, 1, 0]), ("b", ["10,20,30", "--rgb"], [0, 1, 2])):
        files = run("convert", "n.prototxt", "--out", name, "--scale", 0.5, "--mean", *options).out.split()
        scores = [p.score for p in sorted(dn.classify(dn.load_network(*files, gpu), pixels, 48))]
        close(np.reshape(scores, (3, 4, 4)), 0.5 * (pixels.transpose(2, 0, 1)[order] - mean[0]))
    assert "exists already" in run("convert", "n.prototxt", "--out", "a", status=2).err


@pytest.mark.parametrize(
    ("filler", "mean", "deviation"),
    [
        ({"type": "constant", "value": 2}, 2, 0),
        ({"type": "uniform", "min": 1, "max": 4}, 2.5, 0.75**0.5),
        ({"type": "gaussian", "mean": 1, "std": 3}, 1, 3),
        ({"type": "gaussian", "sparse": 50}, 0, 0.5),
        ({"type": "xavier"}, 0, 0.05),
        ({"type": "xavier", "variance_norm": "FAN_OUT"}, 0, 800**-0.5),
        ({"type": "msra", "variance_norm": "AVERAGE"}, 0, 300**-0.5),
        ({"type": "positive_unitball"}, 1 / 400, 1 / 400 / 3**0.5),
    ],
)
def test_fillers(filler, mean, deviation):
    values = fill(new_message("Filler", **filler), (200, 100, 2, 2), np.random.default_rng(0))
    assert values.mean() == pytest.approx(mean, abs=deviation / 50) and values.std() == pytest.approx(deviation, 0.03)


@pytest.fixture
def solver(tmp_path, monkeypatch):
    """Writes a solver for softmax regression on six images, which are one batch."""
    monkeypatch.chdir(tmp_path)
    images, labels = np.random.default_rng(0).integers(256, size=(6, 4, 4, 3), dtype=np.uint8), [0, 1, 2] * 2
    save_lmdb(tmp_path / "train_db", images, labels)
    save_lmdb(tmp_path / "test_db", images[:3], labels[:3], encoded=True)
    transform = "transform_param { scale: 0.01 mean_value: [100, 110, 120] }"
    text = "".join(
        layer(
            "Data",
            f'include {{ phase: {p.upper()} }} {transform} data_param {{ source: "{p}_db" batch_size: 3 }}',
            "",
            "data label",
        )
        for p in ("train", "test")
    )
    fillers = "weight_filler { value: 0.013 } bias_filler { value: 0.2 }"
    options = f"param {{ decay_mult: 3 }} param {{ lr_mult: 2 }} inner_product_param {{ num_output: 3 {fillers} }}"
    text += layer("InnerProduct", options, "data") + layer("Accuracy", "", "x label", "top1")
    (tmp_path / "net.prototxt").write_text(text + layer("SoftmaxWithLoss", "loss_weight: 0.5", "x label", "loss"))

    def solver(options):
        common = 'net: "net.prototxt" base_lr: 0.05 weight_decay: 0.02 iter_size: 2 max_iter: 4 lr_policy: "fixed" '
        (tmp_path / "solver.prototxt").write_text(common + options)
        return "solver.prototxt"

    x = 0.01 * (images[..., ::-1] - [100, 110, 120]).transpose(0, 3, 1, 2).reshape(6, -1)
    solver.x, solver.truth = np.c_[x, np.ones(6)], np.eye(3)[labels]
    return solver


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "penalty", "limit"),
    [
        *((kind, "L2", -1) for kind in ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")),
        *((kind, *options) for kind in ("SGD", "Adam") for options in (("L1", 99), ("L2", 0.9))),
        ("AdaGrad", "L1", 0.9),
    ],
)
def test_a_solver_takes_caffes_steps(kind, penalty, limit, solver, gpu):
    options = f'regularization_type: "{penalty}" clip_gradients: {limit} '
    path = solver(options + f'type: "{kind}" momentum: 0.8 momentum2: 0.9 rms_decay: 0.7 delta: 0.01')
    dn.train(path, gpu=gpu, max_batches=2)
    result, clipped = dn.train(path, gpu=gpu, max_batches=4, resume=True), []
    p, h, v, is_bias = np.r_[np.full((48, 3), 0.013), np.full((1, 3), 0.2)], 0, 0, np.arange(49)[:, None] == 48
    for t in range(1, 5):
        e, rate = np.exp(solver.x @ p), 0.05 * np.where(is_bias, 2, 1)
        g = 0.5 * solver.x.T @ (e / e.sum(1, keepdims=True) - solver.truth) / 6
        norm = 2 * np.linalg.norm(g)  # of the sum of iter_size gradients
        clipped.append(0 < limit < norm)
        g = g * (limit / norm if clipped[-1] else 1)
        g = g + 0.02 * np.where(is_bias, 1, 3) * (np.sign(p) if penalty == "L1" else p)
        keep = {"RMSProp": 0.7, "AdaDelta": 0.8, "Adam": 0.9}.get(kind)
        v = v + g * g if keep is None else keep * v + (1 - keep) * g * g
        if kind in ("SGD", "Nesterov"):
            old, h = h, 0.8 * h + rate * g
            p = p - (h if kind == "SGD" else 1.8 * h - 0.8 * old)
        elif kind == "AdaDelta":
            step = g * np.sqrt((h + 0.01) / (v + 0.01))
            p, h = p - rate * step, 0.8 * h + 0.2 * step**2
        elif kind == "Adam":
            h = 0.8 * h + 0.2 * g
            p = p - rate * h / (1 - 0.8**t) / (np.sqrt(v / (1 - 0.9**t)) + 0.01)
        else:
            p = p - rate * g / (np.sqrt(v) + 0.01)
    close(np.fromfile(result.weights, "<f4", offset=20), np.r_[p[48], p[:48].T.ravel()])
    assert any(clipped) == (limit == 0.9)


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ('"step" stepsize: 4 gamma: 0.5', 0.25),
        ('"multistep" stepvalue: [2, 20] gamma: 0.1', 0.1),
        ('"exp" gamma: 0.9', 0.9**10),
        ('"inv" gamma: 0.3 power: 0.5', 0.5),
        ('"poly" power: 2 max_iter: 40', 0.75**2),
        ('"sigmoid" gamma: 0.5 stepsize: 8', 1 / (1 + np.exp(-1))),
    ],
)
def test_rate_policies(options, rate, solver):
    dn.train(solver(f"lr_policy: {options}"), max_batches=1)
    assert learning_rate(dn.load_network("backup/solver.cfg").solver, 10) == pytest.approx(0.05 * rate)


def test_a_solver_names_its_files_seed_and_device(solver, run, tmp_path, colours):
    path = solver(
        'snapshot: 2 snapshot_prefix: "runs/mine" test_interval: 3 random_seed: 7 solver_mode: 1 device_id: 99'
    )
    assert re.search("no OpenCL device 99|No OpenCL device", run("train", path, status=2).err)
    run("train", path, "--cpu", "--max-batches", 20)
    assert {"mine.cfg", "mine_2.weights", "mine_20.weights"} < {file.name for file in (tmp_path / "runs").iterdir()}
    validated = [row.split(",")[0] for row in (tmp_path / "runs/mine.csv").read_text().split()[1:] if row[-1] != ","]
    assert validated == [*"369", "12", "15", "18", "20"] and "random_seed=7" in (tmp_path / "runs/mine.cfg").read_text()
    scores = run("valid", "runs/mine.cfg", "runs/mine_final.weights", "--data", "test_db", "--cpu", "--json").out
    assert json.loads(scores) == {"images": 3, "top1": 1, "top5": 1}
    run("train", path, "--cpu", "--max-batches", 22, "--resume")
    assert "3 classes, 27 images" in run("train", path, "--cpu", "--data", colours).err
    assert (tmp_path / "runs/mine_run1/mine.cfg").exists()


MODELS = ["mtcnn/det1", "mtcnn/det2", "mtcnn/det3", "lenet/lenet", "cifar10-quick-v1/cifar10_quick", "wechat-qrcode/sr"]
MODELS += ["yoloface/landmark106", "yoloface/yoloface-50k"]


@pytest.mark.slow
@needs_models
@pytest.mark.parametrize("name", MODELS)
def test_published_models(name, gpu, tmp_path):
    sizes = [None, (13, 12), (160, 97), (31, 200)] if name == "mtcnn/det1" else [None]
    check_against_opencv(CAFFE / f"{name}.prototxt", next(CAFFE.glob(f"{name}*.caffemodel")), tmp_path, gpu, sizes)


DEFINITIONS = [
    f"bvlc/models/bvlc_{n}/{f}" for n in ("alexnet", "reference_caffenet", "googlenet") for f in ("deploy", "train_val")
]
DEFINITIONS += ["squeezenet/v1.0/deploy", "squeezenet/v1.1/train_val", "vgg16-v1/VGG_ILSVRC_16_layers_deploy"]


@pytest.mark.slow
@needs_models
@pytest.mark.parametrize("name", DEFINITIONS)
def test_published_definitions_take_a_step(name, tmp_path):
    cfg, weights = dn.convert(CAFFE / f"{name}.prototxt", out=tmp_path / "out")
    cfg.write_text(re.sub(r"\nbatch=\d+", "\nbatch=2", cfg.read_text()))
    net = dn.load_network(cfg, weights, train=True)
    weights.unlink()
    before = [l.weights.copy() for l in net.layers if l.multiplies]
    x = np.random.default_rng(0).normal(size=(2, 3, *net.shape[1:3]))
    assert 0 < dn.train_batch(net, x, np.eye(1000)[:2]) < np.inf
    assert all((old != l.weights).any() for old, l in zip(before, (l for l in net.layers if l.multiplies), strict=True))
