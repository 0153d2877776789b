"""Small Caffe models and databases, made on the spot."""

import io
import re

import lmdb
import numpy as np
from PIL import Image

from darknet_py.data.caffe_proto import new_message

INPUT = 'input: "data" input_shape { dim: 2 dim: 4 dim: 9 dim: 10 }'


def layer(kind, options="", bottoms="x", tops="x", name=None):
    ends = [f'bottom: "{b}"' for b in bottoms.split()] + [f'top: "{t}"' for t in tops.split()]
    return f'layer {{ name: "{name or kind}" type: "{kind}" {" ".join(ends)} {options} }}\n'


def conv(options, bottoms="x", tops="y", name="conv", kind="Convolution"):
    return layer(kind, f"convolution_param {{ {options} }}", bottoms, tops, name)


def blob(array):
    return {"shape": {"dim": array.shape}, "data": [array.astype("<f4").tobytes()]}


def save_model(path, text, shapes):
    """Random arrays of these shapes, for the layers of those names."""
    rng, layers = np.random.default_rng(0), []
    for name, kind in re.findall(r'name: "([^"]+)" type: "(\w+)"', text):
        arrays = [
            rng.uniform(0.5, 2, s) if kind == "BatchNorm" else rng.normal(0, 0.4, s) for s in shapes.get(name, ())
        ]
        layers.append({"name": name, "type": kind, "blobs": list(map(blob, arrays))})
    path.with_suffix(".caffemodel").write_bytes(new_message("Net", layer=layers).SerializeToString())
    path.write_text(text)
    return path, path.with_suffix(".caffemodel")


def save_lmdb(path, images, labels, encoded=False):
    with lmdb.open(str(path)) as database, database.begin(write=True) as transaction:
        for i, (image, label) in enumerate(zip(images, labels, strict=True)):
            Image.fromarray(image).save(png := io.BytesIO(), "png")
            data = png.getvalue() if encoded else image[:, :, ::-1].transpose(2, 0, 1).tobytes()
            datum = new_message("Datum", channels=3, height=4, width=4, data=data, label=label, encoded=encoded)
            transaction.put(b"%05d" % i, datum.SerializeToString())


STEM = conv("num_output: 6 kernel_size: 3 pad: 1", "data", "x", "stem")
NORM = {"BatchNorm": [6, 6, 1], "Scale": [6, 6]}
SCALE = layer("Scale", "scale_param { bias_term: true }")
OTHER, OTHER_SHAPES = conv("num_output: 6 kernel_size: 1"), {"conv": [(6, 6, 1, 1), 6]}
CASES = {
    "groups": (conv("num_output: 4 kernel_size: 3 stride: 2 group: 2 bias_term: false"), {"conv": [(4, 3, 3, 3)]}),
    "oblong": (
        conv("num_output: 4 kernel_h: 1 kernel_w: 5 pad_h: 0 pad_w: 2 stride_h: 2 stride_w: 1"),
        {"conv": [(4, 6, 1, 5), 4]},
    ),
    "dilated": (conv("num_output: 4 kernel_size: 3 dilation: 2 pad: 1"), {"conv": [(4, 6, 3, 3), 4]}),
    "deconv": (
        conv("num_output: 4 kernel_size: 4 stride: 2 pad: 1 group: 2", kind="Deconvolution"),
        {"conv": [(6, 2, 4, 4), 4]},
    ),
    "connected": (
        layer("InnerProduct", "inner_product_param { num_output: 6 }", tops="y")
        + layer("BatchNorm", "", "y", "y")
        + layer("Softmax", "", "y", "z"),
        {"InnerProduct": [(6, 540), 6], **NORM},
    ),
    **{
        f"pool {options}": (layer("Pooling", f"pooling_param {{ pool: {options} }}", tops="y"), {})
        for kind in ("MAX", "AVE")
        for options in (
            f"{kind} kernel_size: 3 stride: 2",
            f"{kind} kernel_size: 2 stride: 2 pad: 1",
            f"{kind} kernel_size: 4 stride: 3 pad: 1",
            f"{kind} global_pooling: true",
        )
    },
    "lrn": (layer("LRN", "lrn_param { local_size: 5 alpha: 2 }", tops="y"), {}),
    "lrn within": (layer("LRN", "lrn_param { local_size: 3 alpha: 2 norm_region: WITHIN_CHANNEL }", tops="y"), {}),
    "fused norm": (layer("BatchNorm", "batch_norm_param { eps: 0.1 }") + SCALE + layer("ReLU"), NORM),
    "lone norm": (layer("TanH") + layer("BatchNorm") + SCALE + layer("Sigmoid"), NORM),
    "scale": (layer("Scale"), {"Scale": [6]}),
    "leaky": (layer("ReLU", "relu_param { negative_slope: 0.3 }"), {}),
    "prelu": (layer("PReLU"), {"PReLU": [6]}),
    "shared prelu": (layer("PReLU", "prelu_param { channel_shared: true }"), {"PReLU": [1]}),
    **{kind: (layer(kind), {}) for kind in ("ELU", "AbsVal", "BNLL", "Dropout", "Softmax", "MVN", "Flatten")},
    "power": (layer("Power", "power_param { power: 2 scale: 3 shift: -1 }"), {}),
    "exp": (layer("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }"), {}),
    "mvn across": (layer("MVN", "mvn_param { across_channels: true }", tops="y"), {}),
    "branches": (
        layer("Split", "", "x", "a b") + layer("ReLU", "", "a", "c") + layer("Concat", "", "c b data", "y"),
        {},
    ),
    "slice": (
        layer("Slice", "slice_param { slice_point: 1 slice_point: 4 }", "x", "a b c")
        + layer("Concat", "", "c a b", "y"),
        {},
    ),
    "two outputs": (OTHER + layer("Sigmoid", "", "x", "z"), OTHER_SHAPES),
    **{
        options: (
            OTHER + layer("TanH", "", "y", "t") + layer("Eltwise", f"eltwise_param {{ {options} }}", "x y t", "z"),
            OTHER_SHAPES,
        )
        for options in ("operation: PROD", "operation: MAX", "coeff: 2 coeff: -1 coeff: 0.5")
    },
    "crop": (
        conv("num_output: 3 kernel_size: 4")
        + layer("Crop", "crop_param { axis: 1 offset: 2 offset: 1 offset: 3 }", "x y", "z"),
        {"conv": [(3, 6, 4, 4), 3]},
    ),
    "reshape": (
        layer("Reshape", "reshape_param { shape { dim: 0 dim: 2 dim: -1 dim: 5 } }", tops="y")
        + layer("Softmax", "", "y", "z"),
        {},
    ),
}
CASES = {name: (text, shapes | {"stem": [(6, 4, 3, 3), 6]}) for name, (text, shapes) in CASES.items()}
