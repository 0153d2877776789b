"""Small data sets in every layout, and models that are right about them."""

import json
import re
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.media import quarter

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
CLASSIFIER = "[net] batch=2 width=8 height=8 channels=3 max_batches=2 [avgpool] [connected] output=3 activation=linear"
SIDE = 64
EDGES = [(0, 0, 40, 40), (24, 0, 64, 40), (0, 24, 40, 64), (24, 24, 64, 64)]  # a label for each quarter, in pixels


def put(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")


def put_image(path, colour="red", index=0):
    """One quarter has the colour. A few dark pixels make each file differ from all others."""
    pixels = quarter(index, COLOURS.get(colour, (255, 255, 255)))
    pixels[0, :4, 1] = np.frombuffer(struct.pack("<I", zlib.crc32(ascii(str(path)).encode())), np.uint8) // 8
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG")


def put_images(count, *folders):
    """Each in the colour that its folder is named after."""
    for folder in folders:
        for i in range(count):
            put_image(f"{folder}/{i}.png", Path(folder).name.strip().lower(), i)


def write_classifier(names=("red", "green", "blue")):
    """Its classes are the three channels. Returns the cfg and the weights."""
    put("cls.cfg", "\n".join(f"{CLASSIFIER} [softmax]".split()))
    values = np.concatenate([np.zeros(3), 20 * np.eye(3).ravel()]).astype("<f4")
    Path("cls.weights").write_bytes(struct.pack("<3iQ", 0, 2, 0, 0) + values.tobytes())
    if names:
        put("cls.names", "\n".join(names))
    return "cls.cfg", "cls.weights"


def colour_of(i):
    return ("red", "blue")[i % 2]


def label_row(i, names=("red", "blue")):
    left, top, right, bottom = np.divide(EDGES[i % 4], SIDE)
    return f"{names.index(colour_of(i))} {(left + right) / 2} {(top + bottom) / 2} {right - left} {bottom - top}\n"


def put_frames(folder, count, stem="f"):
    """Red and blue in turn. Returns their paths."""
    paths = [f"{folder}/{stem}{i}.png" for i in range(count)]
    for i, path in enumerate(paths):
        put_image(path, colour_of(i), i)
    return paths


def put_yolo(images, count, labels=None, names=("red", "blue"), stem="f"):
    for i in range(count):
        put(f"{labels or images}/{stem}{i}.txt", label_row(i, names))
    return put_frames(images, count, stem)


def voc_object(name, edges, difficult=0, first=1):
    left, top, right, bottom = edges
    box = f"<xmin>{left + first}</xmin><ymin>{top + first}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
    return f"<object><name>{name}</name><difficult>{difficult}</difficult><bndbox>{box}</bndbox></object>"


def voc_text(*objects, side=SIDE):
    return f"<annotation>\n<size><width>{side}</width><height>{side}</height></size>\n{''.join(objects)}\n</annotation>"


def put_voc(images, count, labels=None, stem="f"):
    for i in range(count):
        put(f"{labels or images}/{stem}{i}.xml", voc_text(voc_object(colour_of(i), EDGES[i % 4])))
    return put_frames(images, count, stem)


def coco_content(count, ids=None, stem="f"):
    ids = ids or {"blue": 3, "red": 7}
    images = [{"id": 10 + i, "file_name": f"{stem}{i}.png", "width": SIDE, "height": SIDE} for i in range(count)]
    annotations = [
        {"id": i + 1, "image_id": 10 + i, "category_id": ids[colour_of(i)], "bbox": [*EDGES[i % 4][:2], 40, 40]}
        for i in range(count)
    ]
    return {"images": images, "annotations": annotations, "categories": [{"id": i, "name": n} for n, i in ids.items()]}


def put_coco(path, images, count, ids=None, stem="f"):
    put(path, json.dumps(coco_content(count, ids, stem)))
    return put_frames(images, count, stem)


def shown_by_new(run, cfg, data):
    """The classes, and the numbers of training and of validation images, as `new` tells them."""
    Path("new.cfg").unlink(missing_ok=True)
    said = run("new", cfg, "--data", data, "--out", "new.cfg").err
    names = re.search(r"^The classes.*?: (.*)\.$", said, re.M)
    counts = re.search(r"(\d+) images to train on and (\d+) to validate", said)
    return names[1].split(", ") if names else [], int(counts[1]), int(counts[2])


def scores(run, model, data, *options):
    return json.loads(run("valid", *model, "--data", data, "--json", *options).out)
