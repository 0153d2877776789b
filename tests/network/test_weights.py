import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from tests.support.reference import Model


@pytest.fixture
def weights(tiny):
    dn.save_weights(dn.load_network(tiny, seed=1), tiny.with_suffix(".weights"))
    return tiny.with_suffix(".weights")


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-4], r"1,096 bytes .* needs 1,100. They stop inside .*tiny.cfg:19, layer 3"),
        (lambda data: data + bytes(4), "belong to another cfg"),
        (lambda data: data[:20], "has 0 bytes"),
        (lambda data: data[:7], "too short"),
        (lambda data: b"<!DOCTYPE html>" + data[15:], "not a Darknet weights file"),
        (lambda data: data[:-4] + np.float32("nan").tobytes(), "tiny.cfg:19 hold NaN"),
    ],
)
def test_a_wrong_file_is_refused(damage, message, train, tiny, weights):
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(dn.DarknetError, match=f"tiny.weights .*{message}"):
        dn.load_network(tiny, weights, train=train)


def test_a_partial_file_starts_training_only(tiny, weights):
    whole, partial = dn.load_network(tiny, weights), weights.with_name("tiny.conv.1")
    dn.save_weights(whole, partial, layers=1)
    assert partial.read_bytes() == weights.read_bytes()[: 20 + 4 * (4 * 8 + 8 * 27)]
    net = dn.load_network(tiny, partial, train=True)
    assert (net.layers[0].weights == whole.layers[0].weights).all()
    assert net.layers[3].weights.all() and (net.layers[3].weights != whole.layers[3].weights).all()
    with pytest.raises(dn.DarknetError, match="a partial file can only start a training run"):
        dn.load_network(tiny, partial)


def test_flipped_dontload_and_dontloadscales(write, tmp_path):
    layers = "[conv] filters=2 flipped=1 batch_normalize=1 dontloadscales=1 [conv] dontload=1 [conv]"
    (tmp_path / "w").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + np.arange(10, dtype="<f4").tobytes())
    first, _, last = dn.load_network(write(f"[net] inputs=3 {layers}"), tmp_path / "w").layers
    assert first.weights[0, 0].tolist() == [[2, 3], [4, 5], [6, 7]] and first.scales.values.tolist() == [1, 1]
    assert last.weights.item() == 9


def test_a_failed_save_leaves_the_old_file(tiny, weights):
    net, before = dn.load_network(tiny), weights.read_bytes()
    net.layers[3].weights[...] = np.inf
    with pytest.raises(dn.DarknetError, match="left as it was"):
        dn.save_weights(net, weights)
    assert weights.read_bytes() == before and len(list(weights.parent.iterdir())) == 2


@pytest.mark.skipif(not shutil.which("darknet"), reason="needs Debian's darknet")
def test_c_darknet_gives_the_same_scores_from_our_file(write, tmp_path):
    text = """[net] batch=4 width=16 height=16 channels=3 learning_rate=.01
        [convolutional] filters=8 size=3 pad=1 batch_normalize=1 activation=leaky [maxpool] stride=2
        [convolutional] filters=6 size=5 activation=relu [connected] output=5 activation=linear [softmax]"""
    model, cfg, rng = Model(text), write(text), np.random.default_rng(0)
    model.forward(x := rng.random((4, 3, 16, 16)))
    net = dn.load_network(cfg, model.save(tmp_path / "start.weights"), train=True)
    dn.train_batch(net, x, np.eye(5)[:4])
    dn.save_weights(net, tmp_path / "ours.weights")
    Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(tmp_path / "a.png")
    write("0 1 2 3 4", "names"), write("classes=5 names=names top=5", "a.data")
    command = ["darknet", "classifier", "predict", "a.data", "net.cfg", "ours.weights", "a.png"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    theirs = {name: float(percent) / 100 for percent, name in re.findall(r"([\d.]+)%: (\d)", output)}
    assert {p.name: p.score for p in dn.classify(net, tmp_path / "a.png")} == pytest.approx(theirs, abs=1e-4)
