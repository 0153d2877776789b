"""Converters of the layers that change an image's width and height."""

from typing import Any

from darknet_py.conversion.caffe.axes import FLAT
from darknet_py.conversion.caffe.builder import Builder, both_sides, side_keys, stated
from darknet_py.conversion.draft import Options
from darknet_py.errors import DarknetError

MAX_PYRAMID_HEIGHT = 10


def _pool_type(p: Any) -> str:
    if p.pool == p.STOCHASTIC:
        raise DarknetError("is stochastic, which is not supported")
    return "average" if p.pool == p.AVE else "max"


def _pool(b: Builder) -> int:
    p = b.layer.pooling_param
    kind = _pool_type(p)
    if p.global_pooling:
        return b.add("avgpool", {}) if kind == "average" else b.add("pooling", {"type": kind, "bins": 1})
    size = both_sides(p, "kernel_size", "kernel", 0)
    stride = both_sides(p, "stride", "stride", 1)
    pad = both_sides(p, "pad", "pad", 0)
    ceil = p.round_mode == p.CEIL and p.ceil_mode
    is_square = size[0] == size[1] and pad[0] == pad[1]
    may_miss_the_image = ceil and pad == (0, 0) and max(stride) > size[0]  # with its last window
    options: Options
    if not is_square or may_miss_the_image:
        options = {"type": kind, "ceil": ceil}
        for key, values in (("size", size), ("stride", stride), ("padding", pad)):
            options |= side_keys(key, values, apart=True)
        return b.add("pooling", options)
    options = {"size": size[0], **side_keys("stride", stride), "padding": 2 * pad[0], "ceil": ceil or None}
    return b.add("maxpool", options) if kind == "max" else b.add("local_avgpool", options | {"count_padding": 1})


def pooling(b: Builder) -> list[int]:
    """A second top is the mask, for which an [unpool] names the same section."""
    return [_pool(b)] * min(len(b.node.tops), 2)


def spp(b: Builder) -> int:
    p = b.layer.spp_param
    if not 1 <= p.pyramid_height <= MAX_PYRAMID_HEIGHT:
        raise DarknetError(f"needs a pyramid_height from 1 to {MAX_PYRAMID_HEIGHT}")
    if p.pyramid_height == 1:  # which Caffe does not flatten
        return b.add("pooling", {"type": _pool_type(p), "bins": 1})
    levels = []
    for level in range(p.pyramid_height):
        pooled = b.add("pooling", {"type": _pool_type(p), "bins": 2**level})
        levels.append(b.add("reorg", {"shape": FLAT}, after=pooled))
    b.axes = 2
    return b.route(levels)


def crop(b: Builder) -> int:
    p = b.layer.crop_param
    like = b.node.bottoms[1].layer
    axis = b.axis(p.axis, [1, 2])
    if b.axes != 4 or len(p.offset) not in (0, 1, 4 - axis):
        raise DarknetError("needs two images, and one offset or one for each axis")
    offsets = [p.offset[0]] * 3 if len(p.offset) == 1 else [0, 0, 0, *p.offset]
    channel, top, left = offsets[-3:]
    source = b.source
    if axis == 1:
        source = b.route([source], first_channel=channel, channels=b.draft.shape(like).c)
    return b.add("crop", {"like": like, "top": top, "left": left, "noadjust": 1}, after=source)


def interp(b: Builder) -> int:
    """A second bottom gives the size. Otherwise the factors count before the height and width."""
    p = b.layer.interp_param
    if p.pad_beg or p.pad_end:
        raise DarknetError("has pad_beg or pad_end, which are not supported")
    if len(b.node.bottoms) == 2:
        return b.add("interp", {"like": b.node.bottoms[1].layer})
    zoom = stated(p, "zoom_factor")
    shrink = stated(p, "shrink_factor")
    has_one_factor = (zoom is None) != (shrink is None)
    if p.height and p.width and not has_one_factor:
        return b.add("interp", {"height": p.height, "width": p.width})
    if zoom is None and shrink is None:
        raise DarknetError("needs a zoom_factor, a shrink_factor, or a height and a width")
    return b.add("interp", {"zoom": zoom, "shrink": shrink})


def upsample(b: Builder) -> int:
    """With one bottom, the nearest neighbour, as in YOLO. With a Pooling's mask as well, SegNet's."""
    p = b.layer.upsample_param
    if len(b.node.bottoms) == 1:
        if [key.name for key, _ in p.ListFields()] != ["scale"]:
            raise DarknetError("needs a scale and no other option, or a Pooling's mask as its second input")
        return b.add("upsample", {"stride": p.scale})
    if not b.node.bottoms[1].is_mask:
        raise DarknetError("needs a Pooling's mask as its second input")
    index = b.add("unpool", {"pool": b.node.bottoms[1].layer})
    height = p.upsample_h or b.shape.h * (p.scale_h or p.scale) - p.pad_out_h
    width = p.upsample_w or b.shape.w * (p.scale_w or p.scale) - p.pad_out_w
    made = b.draft.shape(index)
    if (height, width) != (made.h, made.w) and not b.conversion.resized:
        raise DarknetError(f"states a size of {width}x{height}, and its mask is for {made.w}x{made.h}")
    return index
