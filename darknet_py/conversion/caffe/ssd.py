"""Converters of SSD's prior boxes and its head."""

from darknet_py.conversion.caffe.builder import Builder
from darknet_py.conversion.draft import Options
from darknet_py.errors import DarknetError
from darknet_py.layers.caffe.detection_output import CODES


def prior_box(b: Builder) -> int:
    p = b.layer.prior_box_param
    image = b.draft.shape(b.node.bottoms[1].layer)
    width = p.img_w or p.img_size
    height = p.img_h or p.img_size
    if not (width and height) and image[:3] != b.draft.input[:3]:
        raise DarknetError("must have the network's input as its second bottom, or state img_size")
    options: Options = {key: list(getattr(p, key)) or None for key in ("min_size", "max_size", "aspect_ratio")}
    options |= {"flip": p.flip, "clip": p.clip, "variance": list(p.variance) or None, "offset": p.offset}
    options |= {"step_x": p.step_w or p.step or None, "step_y": p.step_h or p.step or None}
    options |= {"image_width": width or None, "image_height": height or None}
    b.axes = 3
    return b.add("priorbox", options)


def detection_output(b: Builder) -> int:
    p = b.layer.detection_output_param
    if not p.share_location or p.nms_param.eta != 1:
        raise DarknetError("has share_location: false or an eta, which are not supported")
    options: Options = {
        "layers": [blob.layer for blob in b.node.bottoms],
        "classes": p.num_classes,
        "background": p.background_label_id,
        "code": CODES[p.code_type - 1],
        "variance_encoded": p.variance_encoded_in_target or None,
        "clip": p.clip or None,
        "thresh": p.confidence_threshold if p.HasField("confidence_threshold") else -1,
        "nms": p.nms_param.nms_threshold,
        "top_k": max(p.nms_param.top_k, 0),
        "keep_top_k": max(p.keep_top_k, 0),
    }
    b.axes = 4
    return b.add("detection_output", options, after=b.draft.last)
