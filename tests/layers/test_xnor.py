"""Binary convolutions against C Darknet, and after their weights change."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from tests.support.checks import close
from tests.support.reference import Model

CFG = """[net] batch=1 width=16 height=16 channels=3 learning_rate=.1
[convolutional] filters=8 size=3 pad=1 activation=leaky [maxpool] stride=2
[convolutional] filters=12 size=3 pad=1 xnor=1 batch_normalize=1 activation=leaky
[convolutional] filters=6 size=3 stride=2 xnor=1 activation=leaky [connected] output=5 activation=linear [softmax]"""


@pytest.mark.skipif(not shutil.which("darknet"), reason="needs Debian's darknet")
def test_c_darknet_gives_the_same_scores(write, tmp_path, gpu):
    model, rng = Model(CFG), np.random.default_rng(0)
    model.forward(np.zeros((1, 3, 16, 16)))
    net = dn.load_network(write(CFG), model.save(tmp_path / "a.weights"), gpu)
    Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(tmp_path / "a.png")
    write("0 1 2 3 4", "names")
    write("classes=5 names=names top=5", "a.data")
    command = ["darknet", "classifier", "predict", "a.data", "net.cfg", "a.weights", "a.png"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    theirs = {name: float(percent) / 100 for percent, name in re.findall(r"([\d.]+)%: (\d)", output)}
    assert {p.name: p.score for p in dn.classify(net, tmp_path / "a.png")} == pytest.approx(theirs, abs=1e-4)


def test_the_binary_weights_follow_training_and_edits(write, tmp_path, gpu):
    net = dn.load_network(write(CFG), gpu=gpu, train=True)
    x = np.random.default_rng(0).random((4, 3, 16, 16))
    for change in [lambda: dn.train_batch(net, x, [0, 1, 2, 3])] * 3 + [lambda: net.layers[2].weights.__imul__(-2)]:
        before = dn.network_predict(net, x)[0]
        change()
        dn.save_weights(net, tmp_path / "a.weights")
        after = dn.network_predict(dn.load_network(write(CFG), tmp_path / "a.weights", gpu), x)[0]
        close(dn.network_predict(net, x)[0], after)
        assert abs(after - before).max() > 1e-3
