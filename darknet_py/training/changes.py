"""Which changes to its network and its data set a run can resume with."""

from pathlib import Path

import numpy as np

from darknet_py.cfg import Section
from darknet_py.data.splits import is_same_data
from darknet_py.errors import DarknetError, log
from darknet_py.network import Network
from darknet_py.training.checkpoint import Description
from darknet_py.training.tasks.task import DataHashes

# Keys of a layer that steer its training or its output's thresholds, and leave the meaning of its weights alone.
TRAINING_KEYS = set(
    """stopbackward onlyforward dont_update train_only_bn dontload dontloadscales learning_rate lr_mult decay_mult
    probability jitter resize random ignore_thresh truth_thresh iou_thresh thresh iou_loss iou_normalizer
    cls_normalizer obj_normalizer uc_normalizer max_delta label_smooth_eps objectness_smooth counters_per_class max
    object_scale noobject_scale class_scale coord_scale rescore bias_match nms_kind beta_nms""".split()  # noqa: SIM905
)
# The keys of [net] that change what its input means. All others may change.
INPUT_KEYS = {"channels", "inputs", "mean", "deviation", "pixel_scale", "bgr"}


def _value(text: str) -> str:
    """The same for `0.10 # a comment` as for `.1`."""
    items = "".join(text.partition("#")[0].split()).lower().rstrip(",").split(",")
    try:
        return ",".join(f"{float(item):.9g}" for item in items)
    except ValueError:
        return ",".join(items)


def _sections(net: Network) -> list[Section]:
    return [net.section, *(l.section for l in net.layers)]


def describe_network(net: Network) -> Description:
    return [
        (section.name, {key: _value(text) for key, (text, _) in section.options.items()}) for section in _sections(net)
    ]


def _refusal(problem: str, checkpoint: Path) -> DarknetError:
    return DarknetError(f"{problem}, so the run cannot resume. Undo that, or start a new run from {checkpoint}")


def check_network(net: Network, before: Description, checkpoint: Path) -> None:
    """Refuse a change to what the weights mean, and log any other. `checkpoint` is only named in the refusal."""
    now = describe_network(net)
    if len(now) != len(before):
        raise _refusal(f"{net.section.path} has {len(now) - 1} layers, and had {len(before) - 1}", checkpoint)
    for section, (name, keys), (old_name, old_keys) in zip(_sections(net), now, before, strict=True):
        is_layer = section is not net.section
        if is_layer and name != old_name:
            raise _refusal(f"{section.where()}: [{name}] was [{old_name}]", checkpoint)
        for key in sorted(keys.keys() | old_keys.keys()):
            if keys.get(key) == old_keys.get(key):
                continue
            change = (
                f"{section.where(key)}: {key} is {keys.get(key, 'not set')}, and was {old_keys.get(key, 'not set')}"
            )
            may_change = key in TRAINING_KEYS if is_layer else key not in INPUT_KEYS
            if not may_change:
                raise _refusal(change, checkpoint)
            log.info("%s.", change)


def check_data(now: DataHashes, before: DataHashes, checkpoint: Path) -> None:
    """Images may come and go, and labels may be mended. Another data set is refused, and so is another split."""
    if not is_same_data(before.train, np.concatenate([now.train, now.valid])):
        raise _refusal("most of what was trained on is not in this data set", checkpoint)
    no_longer_trained = np.setdiff1d(before.train, now.train)
    moved = np.intersect1d(no_longer_trained, np.setdiff1d(now.valid, before.valid))
    if len(moved):
        raise _refusal(f"{len(moved)} images that were trained on are now in the validation set", checkpoint)
    if not np.array_equal(now.train, before.train) or not np.array_equal(now.valid, before.valid):
        counts = len(now.train), len(now.valid), len(before.train), len(before.valid)
        log.info("The data set has changed: it has %d to train on and %d to validate, and had %d and %d.", *counts)
    elif now.labels != before.labels:
        log.info("The data set's labels have changed since the checkpoint.")
