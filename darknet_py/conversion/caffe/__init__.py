"""Caffe's networks and solvers, as cfgs and weights.

A prototxt's layers (`graph`) go one at a time through their converters (`layers`) into a draft (`convert`). `model`
does that for a prototxt and its caffemodel, and `solver` for a solver. To run a model by Caffe's own names:

    model = read_model(prototxt, caffemodel)  # `model.read_model`: the files are parsed once
    draft = draft_model(model, sides=(3, 300, 300), keep=["conv1"])  # any input, without its batch. No preprocessing
    net = load_draft(draft, gpu=False)  # `conversion.draft.load_draft`
    top = draft.tops["conv1"][0]  # by a layer's name, or draft.blobs["conv1"] for the last value of a blob's name
    (y,) = network_predict(net, x, [top.layer])
    blob = y.reshape(y.shape[: top.axes])  # Caffe's shape is ours without its trailing ones, at any size

- `model.layers` has the definition's layers in order, each with Caffe's `name`, `type`, `bottom` and `top`.
  `model.stored` has the caffemodel's arrays by layer name, and may be changed before a draft is made.
- A convolution takes in the BatchNorm, Scale and ReLU that follow it, so only the last of those is in `draft.tops`.
  The layers and blobs that `keep` names are always there. `draft.ends` names the layers whose tops nothing reads.
- `resize_network` gives the network another size, and the tops stay right.
- A DetectionOutput is a `DetectionOutputLayer`, and `layers.caffe.detection_output.detection_rows(l, y)` makes Caffe's
  (1, 1, N, 7) rows of its output. A PriorBox has a row for each image, where Caffe's has one for the whole batch.
"""

from collections.abc import Sequence
from pathlib import Path

from darknet_py.files import PathLike

Mean = PathLike | Sequence[float] | None  # a .binaryproto or .npy file, or a value for each channel
SUFFIXES = ".prototxt", ".pbtxt", ".txt", ".pt"  # of a prototxt. The last two are only taken for one by `convert`


def is_prototxt(path: PathLike, weights: PathLike | None = None) -> bool:
    """By its name, or by that of its weights. The modules of this package are imported only if it is."""
    return Path(path).suffix.lower() in SUFFIXES[:2] or Path(weights or "").suffix.lower() == ".caffemodel"
