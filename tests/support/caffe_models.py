"""Small Caffe models and databases, made on the spot."""

import io
import re
from unittest import mock

import lmdb
import numpy as np
from PIL import Image

import darknet_py as dn
from darknet_py.conversion.caffe.builder import Builder
from darknet_py.conversion.caffe.model import draft_model, read_model
from darknet_py.conversion.draft import load_draft
from darknet_py.data.caffe_proto import new_message
from darknet_py.layers.caffe.detection_output import detection_rows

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
            rng.uniform(0.5, 2, s) if kind in ("BatchNorm", "BN") else rng.normal(0, 0.4, s)
            for s in shapes.get(name, ())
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
SWAPPED = layer("Permute", "permute_param { order: [0, 3, 1, 2] }", tops="p")
CASES |= {
    "permute": (SWAPPED + layer("Flatten", "", "p", "y"), {}),
    "flatten part": (layer("Flatten", "flatten_param { end_axis: 2 }", tops="y"), {}),
    "reshape part": (layer("Reshape", "reshape_param { axis: 1 num_axes: 2 shape { dim: -1 } }", tops="y"), {}),
    **{
        f"axis {axis}": (
            layer("Slice", f"slice_param {{ axis: {axis} slice_point: 4 }}", "x", "a b")
            + layer("Softmax", f"softmax_param {{ axis: {axis} }}", "a", "c")
            + layer("Concat", f"concat_param {{ axis: {axis} }}", "b c x", "y"),
            {},
        )
        for axis in (2, 3)
    },
    "pool oblong": (
        layer("Pooling", "pooling_param { kernel_h: 2 kernel_w: 3 stride: 2 pad_h: 0 pad_w: 1 }", tops="y"),
        {},
    ),
    "pool floor": (layer("Pooling", "pooling_param { kernel_size: 3 stride: 2 ceil_mode: false }", tops="y"), {}),
    "shuffle": (layer("ShuffleChannel", "shuffle_channel_param { group: 2 }", tops="y"), {}),
    "normalize": (
        layer("Normalize", "norm_param { across_spatial: false channel_shared: false }", tops="y"),
        {"Normalize": [6]},
    ),
    "normalize across": (layer("Normalize", "norm_param { across_spatial: true }", tops="y"), {"Normalize": [1]}),
    "interp": (layer("Interp", "interp_param { height: 13 width: 4 }", tops="y"), {}),
}
CASES = {name: (text, shapes | {"stem": [(6, 4, 3, 3), 6]}) for name, (text, shapes) in CASES.items()}


def save_arrays(path, layers):
    """A .caffemodel of (name, arrays), each perhaps with its bottoms and tops after them."""
    messages = [
        {"name": name, "blobs": list(map(blob, arrays)), **dict(zip(("bottom", "top"), ends, strict=False))}
        for name, arrays, *ends in layers
    ]
    path.write_bytes(new_message("Net", layer=messages).SerializeToString())
    return path


def random_caffemodel(prototxt, path, sides=None):
    """Weights for any prototxt that keep its values near 1. The converter tells which arrays there are."""
    rng, stored = np.random.default_rng(0), {}

    def draw(builder, i, shape, filler=None, default=None):
        if len(shape) > 1:
            array = rng.standard_normal(shape, np.float32) * np.float32((1.5 / np.prod(shape[1:])) ** 0.5)
        else:
            array = rng.uniform(0.7, 1.2, shape) if default else rng.normal(0, 0.1, shape)
        stored.setdefault(builder.layer.name, {})[i] = array
        return array

    with mock.patch.object(Builder, "array", draw):
        draft_model(read_model(prototxt, None), sides)
    return save_arrays(path, [(name, [arrays[i] for i in sorted(arrays)]) for name, arrays in stored.items()])


def caffe_blobs(prototxt, caffemodel, x, names, gpu):
    """The tops of these layers, in Caffe's shapes."""
    draft = draft_model(read_model(prototxt, caffemodel), x.shape[1:], names)
    net, tops = load_draft(draft, gpu), [draft.tops[name][0] for name in names]
    outputs = dn.network_predict(net, x.reshape((*x.shape, 1, 1, 1)[:4]), [top.layer for top in tops])
    return [
        detection_rows(net.layers[top.layer], y)
        if net.layers[top.layer] in net.heads
        else y.reshape(y.shape[: top.axes])
        for top, y in zip(tops, outputs, strict=True)
    ]


def ssd(head="code_type: CENTER_SIZE", priors="clip: false"):
    """A detector of two classes and a background, on two grids."""
    text = 'input: "data" input_shape { dim: 1 dim: 3 dim: 24 dim: 32 }'
    text += conv("num_output: 8 kernel_size: 3 stride: 4", "data", "a", "a") + layer("TanH", "", "a", "a")
    text += conv("num_output: 8 kernel_size: 3 stride: 2", "a", "b", "b")
    for grid, size in (("a", 6), ("b", 12)):
        for part, count in (("loc", 4), ("conf", 3)):
            name = f"{grid}_{part}"
            text += conv(f"num_output: {4 * count} kernel_size: 1", grid, name, name)
            text += layer("Permute", "permute_param { order: [0, 2, 3, 1] }", name, f"{name}_p", f"{name}_p")
            text += layer("Flatten", "", f"{name}_p", f"{name}_f", f"{name}_f")
        options = f"min_size: {size} max_size: {2 * size} aspect_ratio: 2 variance: [0.1, 0.1, 0.2, 0.2] {priors}"
        text += layer("PriorBox", f"prior_box_param {{ {options} }}", f"{grid} data", f"{grid}_box", f"{grid}_box")
    text += layer("Concat", "", "a_loc_f b_loc_f", "loc", "loc") + layer(
        "Concat", "", "a_conf_f b_conf_f", "conf", "conf"
    )
    text += layer("Concat", "concat_param { axis: 2 }", "a_box b_box", "priors", "priors")
    text += layer("Reshape", "reshape_param { shape { dim: [0, -1, 3] } }", "conf", "rows")
    text += layer("Softmax", "softmax_param { axis: 2 }", "rows", "shares") + layer("Flatten", "", "shares", "scores")
    options = f"num_classes: 3 background_label_id: 0 share_location: true confidence_threshold: 0.3 {head}"
    options += " keep_top_k: 40 nms_param { nms_threshold: 0.4 top_k: 30 }"
    return text + layer("DetectionOutput", f"detection_output_param {{ {options} }}", "loc scores priors", "out", "out")
