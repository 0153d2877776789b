"""Damaged files get a result or a DarknetError, within a cap on time and memory.

Each reader has a process of its own. `python tests/test_fuzz.py READER COUNT [SECONDS]` runs one for longer.
"""

import contextlib
import faulthandler
import gzip
import json
import os
import random
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import lmdb
import numpy as np
import psutil
import pytest
from PIL import Image
from safetensors.numpy import save_file

import darknet_py as dn
from darknet_py.cfg import read_cfg
from darknet_py.data.caffe_proto import new_message
from darknet_py.data.reader import read_box_dataset, read_dataset, training_splits
from darknet_py.network.budget import weight_bytes
from darknet_py.network.parser import parse_network
from darknet_py.network.resize import declared_memory
from darknet_py.training import checkpointer
from tests.support import caffe_models, datasets, layer_cases, media, text_files, timm_models
from tests.support.checks import ROOT
from tests.support.golden import CASES, GOLDEN

SECONDS, MEMORY = 30, 6 << 30  # for one file
NUMBERS = [*map(str, (*range(-3, 8), 16, 17, 255, 1024, 65536, 2**31 - 1, 2**32, 0.5, 1e-30, 1e38))]
NUMBERS += ["1e999", "nan", "1,1", "0,0,0"]
WORDS = [0, 1, 2, 0x7F, 0x80, 0xFF, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 0x7FC00000]


def mutate(data, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(min(len(data), rng.choice([40, 400, 1 << 30])) + 1)
        numbers, lines = list(re.finditer(rb"-?[\d.]+", data)), data.split(b"\n")
        kind = rng.randrange(12 if b"\0" not in data and numbers else 5)
        if kind == 0:
            data = data[:at] + data[at + rng.choice([1, 4, 1 << 30]) :]
        elif kind == 1:
            data = data[:at] + rng.randbytes(rng.choice([1, 4])) + data[at:]
        elif kind == 2:
            data = data[:at] + struct.pack(rng.choice(["<I", ">I"]), rng.choice(WORDS)) + data[at + 4 :]
        elif kind < 5:
            data = data[:at] + bytes([rng.choice([*WORDS[:6], rng.randrange(256)])]) + data[at + 1 :]
        elif kind < 10:
            number = rng.choice(numbers)
            data = data[: number.start()] + rng.choice(NUMBERS).encode() + data[number.end() :]
        else:
            line = lines.pop(rng.randrange(len(lines))) if kind == 10 else rng.choice(lines)
            lines.insert(rng.randrange(len(lines) + 1), line * rng.randrange(2))
            data = b"\n".join(lines)
    return data


def damage(rng, *paths):
    path = Path(rng.choice(paths))
    path.write_bytes(mutate(path.read_bytes(), rng))


def exercise(cfg, weights, rng):
    """Whatever is accepted must also run, unless it is merely large."""
    train = rng.random() < 0.6
    net = parse_network(read_cfg(cfg), train)
    work = sum(l.multiplies + l.out_shape.flat.c * getattr(l, "window", [1])[0] ** 2 for l in net.layers) * net.shape.n
    if declared_memory(net, net.shape).declared_bytes + weight_bytes(net) > 50e6 or work > 1e9 or net.time_steps > 300:
        return
    net = dn.load_network(cfg, weights, train=train)
    x, (_, h, w, c) = np.ones((2 * net.time_steps, net.shape.c, *net.shape[1:3])), net.shape
    dn.network_predict(net, x)
    if train and any(l.has_loss for l in net.layers):
        rows = 2 * next(l.steps for l in net.layers if l.has_loss)
        boxes = [[[rng.choice([0, 0.5, 1]), rng.choice([0, 1]), 1e-9, 1, 0]]] * len(x)
        dn.train_batch(net, x, boxes if net.heads else np.ones((rows, net.pass_inputs.truth.shape[1])))
    if net.heads:
        dn.detect(net, np.zeros((h, w, 3), np.uint8), 0.1)
    dn.resize_network(net, w + rng.randrange(3), h + rng.randrange(3))
    dn.network_predict(net, np.ones((len(x), c, *net.shape[1:3])))


def cfg(rng):
    shutil.copytree(GOLDEN / rng.choice(CASES), ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.npz"))
    if rng.random() < 0.5:
        layers = " ".join(rng.sample(list(layer_cases.LAYERS.values()), 2))
        text = f"[net] width=12 height=10 channels=3 {layer_cases.STEM} {layers} [cost]"
        Path("net.cfg").write_text(text.replace(" ", "\n"))
    damage(rng, "net.cfg", *Path().glob("*.tree"))
    exercise("net.cfg", None, rng)


def weights(rng):
    shutil.copytree(GOLDEN / rng.choice(CASES), ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.npz"))
    damage(rng, "net.weights")
    exercise("net.cfg", "net.weights", rng)


def lists(rng):
    Path(text_files.FOLDER).mkdir()
    for name in text_files.IMAGES:
        Image.new("RGB", (4, 4)).save(name, "JPEG")
    for name, text in text_files.FILES.items():
        Path(name).write_text(text, "utf-8")
    damage(rng, *(name for name in text_files.FILES if name.endswith((".data", ".list", ".names", ".txt", ".yaml"))))
    rng.choice([read_dataset, read_box_dataset])(rng.choice(["a.data", text_files.FOLDER]), True)
    dn.new_cfg("detector.cfg", rng.choice(["a.data", text_files.FOLDER]), "new.cfg")


def annotations(rng):
    datasets.put_coco("coco/a.json", "coco", 2)
    datasets.put_voc("voc/JPEGImages", 2, "voc/Annotations")
    datasets.put("voc/ImageSets/Main/train.txt", "f0\nf1")
    datasets.put("a.csv", "file,label\ncoco/f0.png,0\ncoco/f1.png,1")
    datasets.put("data.yaml", "path: .\ntrain: [coco/a.json]\nval: voc\nnc: 2\nnames:\n  0: red\n  1: blue")
    victim = rng.choice(["coco/a.json", "voc/Annotations/f0.xml", "voc/ImageSets/Main/train.txt", "a.csv", "data.yaml"])
    damage(rng, victim)
    training_splits((read_dataset if victim == "a.csv" else read_box_dataset)(Path(victim).parts[0], True))


def idx(rng):
    files = {"a-images-idx3-ubyte": struct.pack(">4I", 0x803, 3, 2, 2) + bytes(12)}
    files["a-labels-idx1-ubyte"] = struct.pack(">2I", 0x801, 3) + b"\0\1\2"
    victim, packed, inside = rng.choice(list(files)), rng.random() < 0.5, rng.random() < 0.5
    for name, data in files.items():
        data = mutate(data, rng) if name == victim and inside else data
        data = gzip.compress(data) if packed else data
        Path(name + ".gz" * packed).write_bytes(mutate(data, rng) if name == victim and not inside else data)
    dn.validate(small_classifier(), ".")


def small_classifier():
    Path("small.cfg").write_text("[net]\nwidth=2\nheight=2\nchannels=3\n[conn]\noutput=256")
    return dn.load_network("small.cfg")


def checkpoint(rng):
    checkpointer.draw_chart = lambda *_: None
    shutil.copytree(Path(__file__).parent / "stored/1", "backup")
    for name in ("blue", "green", "red"):
        Path("data", name).mkdir(parents=True)
        Image.new("RGB", (4, 4), name).save(f"data/{name}/a.png")
    if rng.random() < 0.5:
        arrays = dict(np.load("backup/tiny_last.state"))
        arrays["facts"] = np.frombuffer(mutate(arrays["facts"].tobytes(), rng), np.uint8)
        with Path("backup/tiny_last.state").open("wb") as file:
            np.savez(file, **arrays)
    else:
        damage(rng, "backup/tiny_last.state", "backup/tiny.csv")
    dn.train("backup/tiny.cfg", data="data", resume=True, max_batches=8, batch=2, size=(8, 8))


def caffe_files(rng):
    text, shapes = rng.choice(list(caffe_models.CASES.values()))
    text = (caffe_models.INPUT + caffe_models.STEM + text).replace("} ", "}\n")
    return caffe_models.save_model(Path("n.prototxt"), text, shapes)


def prototxt(rng):
    files = caffe_files(rng)
    damage(rng, files[0])
    exercise(*dn.convert(*files, "out"), rng)


def solver(rng):
    checkpointer.draw_chart = lambda *_: None
    policy = rng.choice(["fixed", "step", "multistep", "exp", "inv", "poly", "sigmoid"])
    numbers = "base_lr gamma power momentum weight_decay delta rms_decay momentum2".replace(" ", ": 0.5\n") + ": 0.5\n"
    counts = "max_iter stepsize stepvalue iter_size snapshot test_interval random_seed".replace(" ", ": 2\n") + ": 2\n"
    kinds = f'net: "net.prototxt"\nlr_policy: "{policy}"\nsolver_type: {rng.randrange(6)}\n'
    Path("solver.prototxt").write_text(kinds + numbers + counts)
    transform = 'source: "db" } transform_param { crop_size: 3 scale: 0.01 mean_value: 9 mirror: 1'
    Path("net.prototxt").write_text(text_files.CAFFE_NET.replace("batch_size: 2", f"batch_size: 2 {transform}"))
    caffe_models.save_lmdb("db", np.zeros((2, 4, 4, 3), np.uint8), [0, 1])
    damage(rng, "solver.prototxt", "net.prototxt")
    dn.train("solver.prototxt", max_batches=2, batch=2, gpu=False)


def caffemodel(rng):
    files = caffe_files(rng)
    Path("mean").write_bytes(new_message("Blob", **caffe_models.blob(np.ones((1, 4, 2, 2)))).SerializeToString())
    damage(rng, files[1], "mean")
    exercise(*dn.convert(*files, "out", mean="mean"), rng)
    datum = new_message("Datum", channels=3, height=2, width=2, data=bytes(12), label=1).SerializeToString()
    with lmdb.open("db") as database, database.begin(write=True) as transaction:
        transaction.put(b"a", mutate(datum, rng))
    dn.validate(small_classifier(), "db")


def timm(rng):
    getattr(model := timm_models.Timm(), rng.choice(["resnet", "vgg"]))(np.ones((1, 3, 32, 32)))
    save_file(model, "m.safetensors")
    Path("config.json").write_text(
        json.dumps({"architecture": "vgg11", "pretrained_cfg": timm_models.CONFIG}, indent=0)
    )
    damage(rng, "m.safetensors", "config.json")
    exercise(*dn.convert("m.safetensors", out="out"), rng)


def images(rng):
    image = Image.effect_mandelbrot((9, 7), (-2, -1, 1, 1), 9)
    kind = rng.choice(["JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP"])
    modes = ["L", "RGB", "RGBA", "I;16"] if kind in ("PNG", "TIFF") else ["L", "RGB"]
    image.convert(rng.choice(modes)).save("image", kind)
    damage(rng, "image")
    dn.prepare(small_classifier(), "image")


def videos(rng):
    name, codec = rng.choice([("a.mp4", "h264"), ("a.mkv", "h264"), ("a.ts", "h264"), ("a.avi", "mjpeg")])
    media.write_video(name, [media.quarter(i, side=16) for i in range(3)], codec)
    damage(rng, name)
    dn.prepare(small_classifier(), list(dn.read_video(name)))


def ssd(rng):
    files = Path("ssd.prototxt"), Path("ssd.caffemodel")
    files[0].write_text(caffe_models.ssd().replace("} ", "}\n"))
    caffe_models.random_caffemodel(*files)
    np.save("mean.npy", np.ones((3, 24, 32), np.float32))
    damage(rng, files[0], "mean.npy")
    exercise(*dn.convert(*files, "out", mean="mean.npy"), rng)


def hdf5(rng):
    import h5py

    checkpointer.draw_chart = lambda *_: None
    with h5py.File("a.h5", "w") as file:
        file.update(x=np.ones((4, 3), np.float32), label=np.float32([0, 1, 0, 1]))
    Path("net.prototxt").write_text(text_files.CAFFE_NET.replace("Data", "HDF5Data").replace("data_", "hdf5_data_"))
    Path("solver.prototxt").write_text('net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" max_iter: 2')
    damage(rng, "a.h5")
    dn.train("solver.prototxt", data="a.h5", gpu=False)


DARKNET_READERS = cfg, weights, checkpoint
DATA_READERS = lists, annotations, idx, images, videos, hdf5
MODEL_READERS = prototxt, solver, caffemodel, ssd, timm
READERS = {reader.__name__: reader for reader in (*DARKNET_READERS, *DATA_READERS, *MODEL_READERS)}


@pytest.mark.slow
@pytest.mark.parametrize("name", READERS)
def test_a_reader_survives(name):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run([sys.executable, __file__, name, "150"], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr[-3000:]
    assert 0 < int(result.stdout.split()[-2]) < 150, "some files must be refused, and some read"


def main(name, count, seconds="inf"):
    dn.set_threads(1)
    warnings.simplefilter("ignore")
    faulthandler.enable()
    if sys.platform == "linux":  # the others have no such limit
        psutil.Process().rlimit(psutil.RLIMIT_AS, (MEMORY, MEMORY))
    end, refused, first = time.monotonic() + float(seconds), 0, int(os.environ.get("SEED", 0))
    for seed in range(first, first + int(count)):
        with tempfile.TemporaryDirectory(f"-seed-{seed}") as folder, contextlib.chdir(folder):
            faulthandler.dump_traceback_later(SECONDS * (1 if seed > first + 150 else 8), exit=True)  # after compiling
            try:
                READERS[name](random.Random(seed))
            except dn.DarknetError:
                refused += 1
            except Exception as error:
                error.add_note(f"SEED={seed}")
                raise
        if time.monotonic() > end:
            break
    print(f"{name}: {seed + 1 - first} files, {refused} refused")


if __name__ == "__main__":
    main(*sys.argv[1:])
