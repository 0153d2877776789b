"""Converters of the layers that multiply by a matrix of weights."""

from typing import Any

import numpy as np

from darknet_py.arrays import Host
from darknet_py.conversion.caffe.builder import Builder, both_sides, side_keys, stated
from darknet_py.conversion.draft import Options
from darknet_py.errors import DarknetError


def _add_weighted(
    b: Builder, name: str, options: Options, p: Any, shape: tuple[int, ...], transposed: bool = False,
    after: int | None = None,
) -> int:  # fmt: skip
    """`p` is the layer's options, and `shape` that of its weights in Caffe."""
    options |= {"activation": "linear"}
    shares_all = name != "deconvolutional" and len(b.shared_names) == (2 if p.bias_term else 1)
    key = (name, shape, transposed, *b.shared_names)
    owner = b.conversion.owners.get(key) if shares_all else None
    options |= b.rates(0, 1 if p.bias_term else None) if owner is None else {"share_index": owner}
    index = b.add(name, options, after=after)  # first, since this checks the sizes
    weights = b.array(0, shape, stated(p, "weight_filler"))
    biases = b.vector(1, p.num_output, stated(p, "bias_filler"), 0) if p.bias_term else None
    if shares_all:
        b.uses_share_index = True
        b.conversion.owners.setdefault(key, index)
        b.conversion.sharing_sections.add(index)
    if owner is not None:
        return index
    return b.draft.amend({}, biases, weights.T if transposed and weights is not None else weights)


def _window(b: Builder) -> tuple[Options, tuple[int, int]]:
    """The keys of a convolution's window, and its height and width."""
    p = b.layer.convolution_param
    size = both_sides(p, "kernel_size", "kernel", 0)
    dilation, dilation_across = both_sides(p, "dilation", "", 1)
    if dilation != dilation_across or b.axes != 4 or b.axis(p.axis) != 1:
        raise DarknetError("must be over an image, with one dilation")
    options = side_keys("size", size) | side_keys("stride", both_sides(p, "stride", "stride", 1))
    options |= side_keys("padding", both_sides(p, "pad", "pad", 0), apart=dilation > 1)
    options["dilation"] = dilation if dilation != 1 else None
    return options, size


def convolution(b: Builder) -> int:
    """And Deconvolution, and the forks' depthwise convolutions."""
    p = b.layer.convolution_param
    window, size = _window(b)
    groups = b.shape.c if b.node.kind == "convolutiondepthwise" else p.group
    if groups < 1:
        raise DarknetError("needs a group of at least 1")
    options: Options = {"filters": p.num_output, **window, "groups": groups if groups != 1 else None}
    if b.node.kind == "deconvolution":
        return _add_weighted(b, "deconvolutional", options, p, (b.shape.c, p.num_output // groups, *size))
    return _add_weighted(b, "convolutional", options, p, (p.num_output, b.shape.c // groups, *size))


def im2col(b: Builder) -> int:
    """A convolution with a fixed filter for each channel and each cell of the window, that picks out that cell."""
    window, (height, width) = _window(b)
    cells = height * width
    options: Options = {"filters": b.shape.c * cells, **window, "groups": b.shape.c}
    b.add("convolutional", options | {"activation": "linear", "dont_update": 1})  # first, since this checks the sizes
    weights: Host = np.tile(np.eye(cells, dtype=np.float32), (b.shape.c, 1))
    return b.draft.amend({}, None, weights)


def inner_product(b: Builder) -> int:
    p = b.layer.inner_product_param
    b.axis(p.axis, [1])
    b.axes = 2
    shape = (b.shape.flat.c, p.num_output) if p.transpose else (p.num_output, b.shape.flat.c)
    return _add_weighted(b, "connected", {"output": p.num_output}, p, shape, p.transpose)


def embed(b: Builder) -> int:
    """A 1x1 convolution of one-hot vectors. Its channels then become Caffe's last axis."""
    p = b.layer.embed_param
    if b.axes > 3:
        raise DarknetError("must read at most 3 axes, since it adds one")
    indexes = b.permute(b.source, [0, 3, 1, 2])  # the width is 1, and becomes the one channel
    one_hot = b.add("one_hot", {"classes": p.input_dim}, after=indexes)
    options: Options = {"filters": p.num_output, "size": 1}
    vectors = _add_weighted(b, "convolutional", options, p, (p.input_dim, p.num_output), transposed=True, after=one_hot)
    order = {1: [0, 1, 2, 3], 2: [0, 2, 1, 3], 3: [0, 2, 3, 1]}[b.axes]
    b.axes += 1
    return b.permute(vectors, order)
