"""timm's models, from a file and by name."""

import json
import os

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import darknet_py as dn
from tests.support import reference
from tests.support.checks import SHARED, close

CONFIG = {"input_size": [3, 32, 32], "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4], "crop_pct": 0.8}


class Timm(dict):
    """Draws the arrays, under timm's names, as a forward pass asks for them."""

    def array(self, name, *shape):
        values = np.random.default_rng(len(self)).normal(size=shape) * (np.prod(shape[1:]) * 0.5) ** -0.5
        return self.setdefault(name, (np.exp(values / 9) if name.endswith("var") else values).astype("f")).astype(float)

    def conv(self, x, name, norm, filters, size, stride=1, groups=1, bias=False):
        w = self.array(f"{name}.weight", filters, x.shape[1] // groups, size, size)
        x = reference.convolve(x, w, (stride, stride), size // 2, 1, groups)
        x = x + self.array(f"{name}.bias", filters)[:, None, None] if bias else x
        parts = ("weight", "bias", "running_mean", "running_var") if norm else ()
        arrays = [self.array(f"{norm}.{part}", filters)[:, None, None] for part in parts]
        return (x - arrays[2]) / np.sqrt(arrays[3] + 1e-5) * arrays[0] + arrays[1] if norm else x

    def linear(self, x, name, outputs):
        return x.reshape(len(x), -1) @ self.array(f"{name}.weight", outputs, x[0].size).T + self.array(
            f"{name}.bias", outputs
        )

    def resnet(self, x):
        x = self.conv(x, "conv1", "bn1", 8, 7, 2).clip(0)
        x = np.max(list(reference.cells(x, 3, (2, 2), 1, (8, 8)).values()), 0)
        x = (
            x
            + self.conv(
                self.conv(x, "layer1.0.conv1", "layer1.0.bn1", 8, 3).clip(0), "layer1.0.conv2", "layer1.0.bn2", 8, 3
            )
        ).clip(0)
        y = self.conv(
            self.conv(x, "layer2.0.conv1", "layer2.0.bn1", 4, 1).clip(0), "layer2.0.conv2", "layer2.0.bn2", 4, 3, 2, 2
        )
        y = self.conv(y.clip(0), "layer2.0.conv3", "layer2.0.bn3", 16, 1)
        x = (y + self.conv(x, "layer2.0.downsample.0", "layer2.0.downsample.1", 16, 1, 2)).clip(0)
        return self.linear(x.mean((2, 3)), "fc", 5)

    def vgg(self, x):
        for numbers in ((0, 3), (7,)):
            for i in numbers:
                x = self.conv(x, f"features.{i}", f"features.{i + 1}", 4, 3, bias=True).clip(0)
            x = x.reshape(1, 4, -1, 2, x.shape[3] // 2, 2).max((3, 5))
        return self.linear(
            self.linear(self.linear(x, "pre_logits.fc1", 9).clip(0), "pre_logits.fc2", 9).clip(0), "head.fc", 5
        )


@pytest.mark.parametrize(
    ("family", "architecture", "how"), [("resnet", "resnext50_32x4d", "bicubic"), ("vgg", "vgg11_bn", "bilinear")]
)
def test_a_local_file_classifies_as_timm_would(family, architecture, how, run, tmp_path):
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 13, 3), dtype=np.uint8)).resize((130, 90))
    photo.save(tmp_path / "photo.png")
    seen = np.asarray(photo.resize((57, 40), Image.Resampling[how.upper()]))[4:36, 12:44] / 255
    logits = getattr(model := Timm(), family)(((seen - CONFIG["mean"]) / CONFIG["std"]).transpose(2, 0, 1)[None])[0]
    save_file(model, tmp_path / "model.safetensors")
    config = {
        "architecture": architecture,
        "pretrained_cfg": CONFIG | {"interpolation": how},
        "label_names": [*"abcde"],
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    files = run("convert", "model.safetensors", "--out", "mine").out.split()
    found = sorted(
        json.loads(run("classify", *files, "photo.png", "--json").out)["predictions"], key=lambda p: p["name"]
    )
    close(np.array([p["score"] for p in found]), np.exp(logits) / np.exp(logits).sum(), 1e-3)
    save_file(model | {"extra.weight": np.ones(1)}, tmp_path / "model.safetensors")
    assert "it also has extra.weight" in run("convert", "model.safetensors", "--out", "other", status=2).err
    (tmp_path / "config.json").write_text(json.dumps(config | {"architecture": "resnetblur50"}))
    assert "is a resnetblur50. Only" in run("convert", "model.safetensors", "--out", "other", status=2).err


@pytest.mark.skipif(
    os.environ.get("DARKNET_PY_HUB_TESTS") != "1", reason="downloads a model: set DARKNET_PY_HUB_TESTS=1"
)
def test_a_model_by_name(run, colours, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")
    name, photos = "hf:timm/resnet18.a1_in1k", SHARED / "real/imagenet200"
    assert "Fetching" in run("classify", name, "colours/red/0.png").err
    assert "Fetching" not in run("classify", "--top", 1, name, "colours/red/0.png").err
    assert dn.load_network(*dn.convert(name)).names[:2] == ["tench", "goldfish"]
    run("new", name, "--data", colours, "--out", "mine.cfg", "--size", 64, "--batch", 8, "--max-batches", 40)
    assert json.loads(run("train", "mine.cfg", name, "--data", colours, "--json").out)["top1"] == 1
    if photos.exists():
        labels = dict(line.split() for line in (photos / "labels.txt").read_text().splitlines())
        records = map(json.loads, run("classify", name, *(photos / file for file in labels), "--json").out.splitlines())
        assert (
            sum(r["predictions"][0]["class_id"] == int(n) for r, n in zip(records, labels.values(), strict=True)) >= 164
        )
