"""Converters of Softmax and of the losses. A loss's converter returns the prediction that the loss is of."""

from darknet_py.arrays import Host
from darknet_py.conversion.caffe.builder import Builder, stated
from darknet_py.conversion.caffe.elementwise import formula
from darknet_py.conversion.draft import Options
from darknet_py.data.caffe_proto import read_array
from darknet_py.errors import DarknetError
from darknet_py.files import resolve


def _normalization(b: Builder, default: str) -> str:
    """What Caffe divides the loss by. `normalize` is the older option."""
    p = b.layer.loss_param
    if p.HasField("normalization"):
        return ("full", "valid", "batch_size", "none")[int(p.normalization)]
    if p.HasField("normalize"):
        return "valid" if p.normalize else "batch_size"
    return default


def _scale(b: Builder) -> Options:
    return {"scale": b.node.loss_weight if b.node.loss_weight not in (0, 1) else None}


def softmax(b: Builder) -> int:
    """One that ends the network learns as a SoftmaxWithLoss does. Any other passes back its true gradient."""
    axis = b.axis(b.layer.softmax_param.axis)
    options: Options = {"spatial": 1 if b.axes > 2 else None}
    if axis == 1 and b.node.tops[0].is_end:
        return b.add("softmax", options)
    index = b.add("softmax", options | {"jacobian": 1}, after=b.swap_with_channels(b.source, axis))
    return b.swap_with_channels(index, axis)


def _spatial(b: Builder) -> Options:
    return {"spatial": 1 if b.shape != b.shape.flat else None}


def _add_infogain_loss(b: Builder, matrix: Host | None) -> int:
    probabilities = b.add("softmax", _spatial(b) | {"noloss": 1})
    options: Options = {
        "matrix": None if matrix is None else 1,
        "ignore_label": stated(b.layer.loss_param, "ignore_label"),
        "normalization": _normalization(b, "valid"),
    }
    arrays = [] if matrix is None else [matrix]
    b.add("infogain_loss", options | _scale(b), *arrays, after=probabilities)
    return probabilities


def softmax_with_loss(b: Builder) -> int:
    b.axis(b.layer.softmax_param.axis, [1])
    is_plain = b.shape == b.shape.flat and _normalization(b, "valid") != "none"
    if is_plain and not b.layer.loss_param.HasField("ignore_label"):
        return b.add("softmax", _scale(b))
    return _add_infogain_loss(b, None)


def infogain_loss(b: Builder) -> int:
    p = b.layer.infogain_loss_param
    b.axis(p.axis, [1])
    if not p.source:
        raise DarknetError("needs its matrix as a file, in `source`")
    return _add_infogain_loss(b, read_array(resolve(p.source, b.conversion.path)))


def multinomial_logistic_loss(b: Builder) -> int:
    b.add("multinomial_loss", _scale(b))
    return b.source


def contrastive_loss(b: Builder) -> int:
    p = b.layer.contrastive_loss_param
    first, second = (blob.layer for blob in b.node.inputs)
    options: Options = {"from": first, "margin": p.margin, "legacy": p.legacy_version or None}
    b.add("contrastive_loss", options | _scale(b), after=second)
    return first


def euclidean_loss(b: Builder) -> int:
    b.add("cost", {"type": "sse"} | _scale(b))
    return b.source


def hinge_loss(b: Builder) -> int:
    p = b.layer.hinge_loss_param
    b.add("cost", {"type": "squared_hinge" if p.norm == p.L2 else "hinge"} | _scale(b))
    return b.source


def sigmoid_cross_entropy_loss(b: Builder) -> int:
    normalization = _normalization(b, "batch_size")
    ignore_label = stated(b.layer.loss_param, "ignore_label")
    probabilities = formula(b, "logistic")
    if ignore_label is None and normalization == "batch_size":
        b.add("cost", {"type": "logistic"} | _scale(b))
    else:
        b.add("sigmoid_loss", {"ignore_label": ignore_label, "normalization": normalization} | _scale(b))
    return probabilities
