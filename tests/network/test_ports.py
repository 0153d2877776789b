"""The cfgs of Darknet's ports, against each port's own formulas in float64."""

import json
import re

import numpy as np
import pytest

import darknet_py as dn
from tests.support.checks import SHARED, close
from tests.support.formulas import logistic
from tests.support.reference import Model

SPELLINGS = {"silu": "swish", "h_swish": "hard_swish", "none": "linear"}
YOLOR = """[net] width=16 height=16 channels=3 {} [reorg] [convolutional] filters=8 size=3 pad=1 activation=silu
[implicit_add] filters=8 [implicit_mul] filters=14 [route] layers=1 [shift_channels] from=2
[convolutional] filters=14 activation=linear [control_channels] from=3
[yolo] classes=2 num=3 mask=1,2 anchors=2,3,4,6,9,7 scale_x_y=1.05"""


class PortModel(Model):
    """Its heads put out their input. With `yolor`, [reorg] is that port's."""

    def __init__(self, text, yolor):
        words = " ".join("".join(line.partition("#")[0].split()) for line in text.splitlines())
        super().__init__(re.sub(r"(?<=activation=)\w+", lambda name: SPELLINGS.get(name[0], name[0]), words))
        self.yolor = yolor

    def reorg(self, s, x):
        if not self.yolor:
            return super().reorg(s, x)
        return np.concatenate([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1)

    def yolo(self, s, x):
        return x

    def boxes(self, s, raw, size):
        """From a head's (C, H, W) input to rows of x, y, w, h and scores."""
        anchors = np.float64(s["anchors"].split(",")).reshape(-1, 2)[np.int64(s["mask"].split(","))] / size
        _, h, w = raw.shape
        raw = raw.reshape(len(anchors), -1, h, w).transpose(2, 3, 0, 1)
        p, cells = logistic(raw), np.dstack(np.meshgrid(range(w), range(h)))[:, :, None]
        stretch = 2 if self.yolor else s("scale_x_y", 1.0)
        centres = (stretch * (p[..., :2] - 0.5) + 0.5 + cells) / (w, h)
        sizes = anchors * ((2 * p[..., 2:4]) ** 2 if self.yolor else np.exp(raw[..., 2:4]))
        return [part.reshape(h * w * len(anchors), -1) for part in (centres, sizes, p[..., 4:5] * p[..., 5:])]


def check_port(cfg, folder, size, devices, yolor=False):
    model = PortModel(cfg.read_text(), yolor)
    x = np.random.default_rng(0).random((1, model.net("channels"), size[1], size[0])).astype(np.float32)
    expected = model.forward(x)
    for gpu in devices:
        net = dn.load_network(cfg, model.save(folder / "port.weights"), gpu, size=size)
        outputs = dn.network_predict(net, x)
        if not net.heads:
            close(outputs[0], expected[-1])
        for l, output in zip(net.heads, outputs, strict=False):
            boxes, scores = l.decode(l, output[0].transpose(1, 2, 0), -1)
            theirs = model.boxes(model.sections[l.index], expected[l.index][0], size)
            for pair in zip((boxes[:, :2], boxes[:, 2:], scores), theirs, strict=True):
                close(*pair)


def test_yolors_own_sections_bring_its_reorg_and_its_boxes(write, tmp_path, gpu):
    check_port(write(YOLOR.format("")), tmp_path, (16, 12), [gpu], yolor=True)


def test_a_yolor_learns(write, gpu):
    net = dn.load_network(write(YOLOR.format("learning_rate=.02")), gpu=gpu, train=True)
    x = np.random.default_rng(0).random((2, 3, 16, 16))
    losses = [dn.train_batch(net, x, [[[0.5, 0.4, 0.5, 0.4, 1]]] * 2) for _ in range(30)]
    assert losses[-1] < losses[0] / 4
    assert dn.get_weights(net, 2)["weights"].all() and (dn.get_weights(net, 3)["weights"] != 1).any()


@pytest.mark.parametrize("port", ["", "port=darknet", "port=yolor"])
def test_silu_alone_does_not_tell_the_port(port, write, tmp_path, caplog):
    cfg = write(f"""[net] width=8 height=8 channels=3 {port} [convolutional] filters=4 activation=silu
        [convolutional] filters=6 activation=linear [yolo] classes=1 mask=0 anchors=3,4""")
    check_port(cfg, tmp_path, (8, 8), [False], yolor="yolor" in port)
    assert ("put port=yolor in [net]" in caplog.text) == (not port)


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ("[conv] filters=2 activation=silu [conv] filters=5 activation=h_swish [shortcut] from=0 activation=none", 5),
        ("[route_lhalf] layers=-1", 4),
        ("[maxpool] size=2 stride=2,1 strideW=1 strideH=2", (8, 8, 16)),
    ],
)
def test_the_ports_words_on_the_command_line(layers, shape, write, run):
    output = run("summary", write(f"[net] width=16 height=16 channels=3 [conv] filters=8 {layers}"), "--json")
    assert json.loads(output.out)["layers"][-1]["output"] == [*np.ravel(shape), 16, 16][:3] and not output.err


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("[maxpool] stride=2,1,1", "needs one number, or two"),
        ("[se] filters=5", "must be the 3 channels"),
        ("[implicit_add] filters=4 [conv] [shift_channels] from=0", "needs 1x1x1 from layer 0"),
        ("port=yolor [conv] filters=6 activation=leaky [yolo] classes=1", "must be linear"),
    ],
)
def test_mistakes(layers, message, write):
    with pytest.raises(dn.DarknetError, match=message):
        dn.load_network(write(f"[net] width=8 height=8 channels=3 {layers}"))


@pytest.mark.slow
@pytest.mark.parametrize("cfg", sorted(SHARED.glob("real/community/*.cfg")), ids=lambda path: path.stem)
def test_published_cfgs(cfg, tmp_path, opencl):
    yolor = cfg.name.startswith(("yolor", "PyTorch_YOLOv4"))
    if cfg.name == "yolor-yolov4_csp.cfg":  # which has nothing but silu to tell its port by
        (tmp_path / cfg.name).write_text(cfg.read_text().replace("[net]", "[net]\nport=yolor"))
        cfg = tmp_path / cfg.name
    check_port(cfg, tmp_path, (128, 64), [False, True], yolor)
