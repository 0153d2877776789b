"""The files and models that the manual's examples name, as small stand-ins in the working folder."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from darknet_py.conversion import published
from tests.support import caffe_models, datasets, text_files, timm_models
from tests.support.checks import ROOT
from tests.support.published import CFG, NAME, publish


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


def _publish_models(monkeypatch):
    deep_enough_to_freeze = CFG.replace("[maxpool]", "[activation] " * 60 + "[maxpool]")
    folder = publish(Path("models").absolute(), monkeypatch, "", deep_enough_to_freeze)
    monkeypatch.setenv(published.MIRROR, str(folder))
    for name in ("yolo-fastest-1.1", "yolo-fastest-1.1-xl", "yolov4-tiny"):
        model = published.MODELS[NAME]
        shutil.copy(folder / model.cfg.name, folder / f"{name}.cfg")  # a run is named after this file
        monkeypatch.setitem(published.MODELS, name, model._replace(cfg=model.cfg._replace(url=f"{name}.cfg")))
    resnet = timm_models.Timm()
    resnet.resnet(np.ones((1, 3, 32, 32)))
    save_file(resnet, folder / "model.safetensors")
    config = {"architecture": "resnet18", "pretrained_cfg": timm_models.CONFIG, "label_names": [*"abcde"]}
    datasets.put(folder / "config.json", json.dumps(config))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repository, name: folder / name)


def _write_caffe_files():
    datasets.put("deploy.prototxt", caffe_models.ssd())
    caffe_models.random_caffemodel("deploy.prototxt", Path("ssd.caffemodel"))
    one_layer = caffe_models.conv("num_output: 2 kernel_size: 4", "data")
    datasets.put("lenet.prototxt", 'input: "data" input_shape { dim: [1, 1, 4, 4] }' + one_layer)
    caffe_models.random_caffemodel("lenet.prototxt", Path("lenet_iter_10000.caffemodel"))
    datasets.put("lenet_train_test.prototxt", text_files.CAFFE_NET)
    datasets.put("lenet_solver.prototxt", 'net: "lenet_train_test.prototxt" base_lr: 1e-6 lr_policy: "fixed"')
    datasets.put_images(5, "fashion/red", "fashion/blue")


def set_up_examples(monkeypatch):
    Image.effect_mandelbrot((64, 48), (-2, -1, 1, 1), 9).convert("RGB").save("photo.jpg")
    datasets.put_images(2, "photos")
    datasets.put_images(10, "flowers/red", "flowers/blue")
    datasets.put_yolo("cells", 20)
    datasets.put("cells/classes.txt", "red\nblue\n")
    for name in ("example.cfg", "cfg/alexnet.cfg"):  # AlexNet itself would write a gigabyte
        datasets.put(name, blocks(ROOT / "docs/cfg.md", "ini")[0])
    _publish_models(monkeypatch)
    _write_caffe_files()
