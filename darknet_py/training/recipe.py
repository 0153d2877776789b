"""The defaults that a fitted cfg trains with. docs/fine-tuning.md has the scores behind them."""

import math

from darknet_py.arrays import ceil_div
from darknet_py.boxes import BoxLoss
from darknet_py.cfg import Section
from darknet_py.layers.bias_activation import BiasActivationLayer
from darknet_py.layers.softmax import SOFTMAX
from darknet_py.layers.yolo import YoloLayer
from darknet_py.network import Network, class_layers, purpose

Edits = list[tuple[Section, str, object]]  # a key's new value, or None to remove the key

EPOCHS = {"detector": 60, "classifier": 30}
MIN_UPDATES = 500
SMALL_SET = 1000  # images. A detector learns more from so few in more, smaller updates
STEP_LENGTH = 3.0  # of an update that moves every weight by the rate
MAX_RATE = 0.02
CLASS_LAYER_RATE = 0.004  # at least
CLASS_LAYER_BOOST = 10  # at most, over the network's rate
LABEL_SMOOTHING = 0.1
MAX_COLOUR = {"hue": 0.015, "saturation": 1.3, "exposure": 1.3}  # COCO's ranges suit runs a hundred times as long
JITTER_UNTIL = 0.85  # the last updates show whole images, as inference will: no cut objects and no grey edges
BOX_WEIGHT = 0.5  # iou_normalizer. At YOLOv4's 0.07, a short run finds the objects but places them loosely
MAX_BOX_DELTA = 5  # an IoU loss's delta grows as a box shrinks, so tiny ones would drown out the rest


def default_batch(net: Network, images: int) -> int:
    if purpose(net) == "classifier":
        return 32
    return 8 if images < SMALL_SET else 16


def default_updates(net: Network, images: int, batch: int) -> int:
    hundreds = ceil_div(EPOCHS[purpose(net)] * images, 100 * batch)
    return max(MIN_UPDATES, 100 * hundreds)


def adam_rate(net: Network) -> float:
    """Adam moves every weight by about the rate, so a larger network needs a lower one: here, one that gives a step of
    the same length. Without batch norm to undo a change of scale, it is a quarter of that."""
    classes = {l.index for l, _ in class_layers(net)}  # their size is about to change
    weights = sum(math.prod(p.values.shape) for l in net.layers if l.index not in classes for p in l.params)
    rate = min(MAX_RATE, STEP_LENGTH / math.sqrt(max(weights, 1)))
    normalized = any(isinstance(l, BiasActivationLayer) and l.batch_normalize for l in net.layers)
    return float(f"{rate if normalized else rate / 4:.1g}")


def optimizer_edits(net: Network) -> Edits:
    """Adam, unless the template names its optimiser. Darknet's Adam counts decay as a gradient, which its division
    magnifies wherever the true gradient is small, so there is none."""
    if net.section.word("optimizer") or net.section.word("adam"):
        return []
    rate = adam_rate(net)
    edits: Edits = [(net.section, "adam", 1), (net.section, "learning_rate", rate), (net.section, "decay", 0)]
    if not net.heads:  # the class layer starts from nothing, and the rest is nearly right
        boost = min(CLASS_LAYER_BOOST, round(CLASS_LAYER_RATE / rate))
        own_rates = [l for l, _ in class_layers(net) if l.section.word("learning_rate") or l.section.word("lr_mult")]
        edits += [(l.section, "learning_rate", boost) for l, _ in class_layers(net) if boost > 1 and not own_rates]
    return edits


def schedule_edits(net: Network, updates: int) -> Edits:
    """A short warm-up, and then a straight line down to zero."""
    values = {"max_batches": updates, "burn_in": min(1000, updates // 20), "policy": "poly", "power": 1}
    return [(net.section, key, value) for key, value in (values | {"steps": None, "scales": None}).items()]


def loss_edits(net: Network) -> Edits:
    edits: Edits = []
    if not net.heads and not net.section.word("label_smooth_eps") and net.layers[-1].type is SOFTMAX:
        edits.append((net.section, "label_smooth_eps", LABEL_SMOOTHING))
    for l in net.heads:
        if isinstance(l, YoloLayer) and l.loss.iou_loss != BoxLoss.MSE and l.loss.iou_normalizer < BOX_WEIGHT:
            edits.append((l.section, "iou_normalizer", BOX_WEIGHT))
            if not l.section.word("max_delta"):
                edits.append((l.section, "max_delta", MAX_BOX_DELTA))
    return edits


def augmentation_edits(net: Network) -> Edits:
    if not net.heads:
        return []
    edits: Edits = [
        (net.section, key, most) for key, most in MAX_COLOUR.items() if getattr(net.augmentation, key) > most
    ]
    if not net.section.word("jitter_until"):
        edits.append((net.section, "jitter_until", JITTER_UNTIL))
    return edits
