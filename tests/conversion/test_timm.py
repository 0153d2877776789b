"""timm's models, from a file and by name."""

import json
import os

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from safetensors.numpy import save_file

import darknet_py as dn
from tests.support.checks import SHARED, close
from tests.support.timm_models import CONFIG, Timm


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


MODERN = {
    "mobilenetv2_100": Timm.mobilenetv2,
    "mobilenetv3_small_100": Timm.mobilenetv3,
    "efficientnet_b0": Timm.efficientnet,
    "densenet121": Timm.densenet,
    "convnext_tiny": Timm.convnext,
}
needs_hub = pytest.mark.skipif(
    os.environ.get("DARKNET_PY_HUB_TESTS") != "1", reason="downloads a model: set DARKNET_PY_HUB_TESTS=1"
)


def publish(architecture, x, folder):
    """Write a small model of that family as timm would, and return its logits."""
    model = Timm()
    logits = MODERN[architecture](model, x)
    save_file(model, folder / "model.safetensors")
    config = {"architecture": architecture, "pretrained_cfg": CONFIG, "label_names": [*"abcde"]}
    (folder / "config.json").write_text(json.dumps(config))
    return logits


def logits_of(net, x):
    return dn.network_predict(net, x, layers=[len(net.layers) - 2])[0].reshape(len(x), -1)


@pytest.mark.parametrize("architecture", MODERN)
def test_a_modern_backbone_runs_and_exports(architecture, gpu, tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 3, 32, 32)).astype("f")
    logits = publish(architecture, x, tmp_path)
    files = dn.convert(tmp_path / "model.safetensors", out=tmp_path / "mine")
    close(logits_of(dn.load_network(*files, gpu), x), logits, 1e-4)
    (onnx,) = dn.convert(*files, out=tmp_path / "mine.onnx")
    (scores,) = onnxruntime.InferenceSession(onnx).run(None, {"input": x})
    close(scores.reshape(2, 5), np.exp(logits) / np.exp(logits).sum(1, keepdims=True), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", MODERN)
def test_a_name_on_the_hub_is_fine_tuned_in_one_call(architecture, gpu, colours, tmp_path, monkeypatch):
    publish(architecture, np.zeros((1, 3, 32, 32)), tmp_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repository, name: tmp_path / name)
    monkeypatch.setattr("darknet_py.conversion.output.cache_folder", lambda: tmp_path / "cache")
    assert dn.load_network("hf:timm/small").names == [*"abcde"]
    result = dn.train("hf:timm/small", data=colours, out=tmp_path / "run", batch=8, max_batches=60, gpu=gpu)
    net = dn.load_network(result.cfg, result.weights)
    assert [dn.classify(net, colours / name / "0.png")[0].name for name in net.names] == ["blue", "green", "red"]


def test_a_relative_with_the_same_arrays_is_refused(tmp_path):
    publish("efficientnet_b0", np.zeros((1, 3, 32, 32)), tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "tf_efficientnet_b0"}))
    with pytest.raises(dn.DarknetError, match="is a tf_efficientnet_b0"):
        dn.convert(tmp_path / "model.safetensors", out=tmp_path / "mine")
    (tmp_path / "config.json").unlink()
    with pytest.raises(dn.DarknetError, match=r"needs its config\.json"):
        dn.convert(tmp_path / "model.safetensors", out=tmp_path / "mine")


@needs_hub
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
