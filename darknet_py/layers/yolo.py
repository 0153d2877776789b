"""[yolo] and [Gaussian_yolo]: the heads of YOLOv3 and later. Anchors are in pixels of the network's input."""

import numpy as np

from darknet_py.arrays import A, Host
from darknet_py.boxes import BoxLoss, YoloLoss
from darknet_py.cfg import Section
from darknet_py.device import Activation
from darknet_py.device.tensor import Pair
from darknet_py.layer import LayerType, Setup, State, axpby
from darknet_py.layers.bias_activation import BiasActivationLayer
from darknet_py.layers.head import (
    HeadLayer,
    backward_head_layer,
    copy_entries,
    decode_grid,
    loss_grid,
    read_anchors,
    read_head,
    resize_head,
    set_slopes,
    sigmoid,
    start_quietly,
)

LOSSES = {kind.name.lower(): kind for kind in BoxLoss}


class YoloLayer(HeadLayer):
    step: int  # between x, y, w and h: a Gaussian head has an uncertainty after each
    scale_x_y: float
    loss: YoloLoss
    class_weights: Pair
    mask_on_device: Pair


def _read_loss(l: YoloLayer, section: Section, setup: Setup) -> None:
    counters = np.maximum(section.integers("counters_per_class", minimum=0), 1)
    if len(counters) not in (0, l.classes):
        raise section.error("counters_per_class", f"needs a number for each of the {l.classes} classes")
    cls_normalizer = section.number("cls_normalizer", 1, 0)
    l.loss = YoloLoss(
        iou_loss=section.choice("iou_loss", "mse", LOSSES),
        new_coords=l.step == 1 and section.flag("new_coords"),
        objectness_smooth=section.flag("objectness_smooth"),
        ignore_thresh=section.number("ignore_thresh", 0.5, 0),
        iou_thresh=section.number("iou_thresh", 1, 0),
        iou_normalizer=section.number("iou_normalizer", 0.75, 0),
        obj_normalizer=section.number("obj_normalizer", 1, 0),
        cls_normalizer=cls_normalizer if len(counters) else 1.0,  # Darknet applies it only with the counters
        uc_normalizer=section.number("uc_normalizer", 1, 0),
        max_delta=section.number("max_delta", 1e38, 0),
        focal_loss=l.step == 1 and section.flag("focal_loss"),
        label_smooth_eps=section.number("label_smooth_eps", 0, 0, 1),
    )
    weights = np.minimum(counters.max() / counters, l.loss.max_delta) if len(counters) else np.ones(l.classes)
    l.class_weights = setup.dev.constant(weights.astype(np.float32))
    unsupported = {
        "truth_thresh": section.number("truth_thresh", 1) < 1,
        "iou_thresh_kind": section.word("iou_thresh_kind") not in ("", "iou", "mse"),
        "objectness_smooth": l.step == 2 and l.loss.objectness_smooth,
    }
    for key, asked in unsupported.items():
        if asked and setup.train:
            raise section.error(key, "is not supported in training")


def _check_input_activation(l: YoloLayer, setup: Setup) -> None:
    """With new_coords=1 the head applies no logistic function of its own, so any other input gives scores above 1."""
    before = setup.earlier[-1] if setup.earlier else None
    if l.loss.new_coords and isinstance(before, BiasActivationLayer) and before.activation != Activation.LOGISTIC:
        where = before.section.where("activation")
        raise l.section.error("new_coords", f"needs activation=logistic in the layer before it, at {where}")


def make_yolo_layer(section: Section, setup: Setup) -> YoloLayer:
    gaussian = section.name == "gaussian_yolo"
    l = YoloLayer(GAUSSIAN_YOLO if gaussian else YOLO, section, setup)
    read_head(l, section, setup, 20)
    read_anchors(l, section, section.integers("mask", minimum=0))
    section.choice("yolo_point", "center", {"center": None})
    l.step = 2 if gaussian else 1
    l.scale_x_y = section.number("scale_x_y", 1)
    l.decode = decode_yolo
    powers = {"default": 0.0, "greedynms": 0.6, "diounms": section.number("beta_nms", 0.6, 1e-6)}
    l.nms_power = section.choice("nms_kind", "default", powers)
    _read_loss(l, section, setup)
    resize_yolo_layer(l, setup)
    _check_input_activation(l, setup)
    start_quietly(l, setup)
    return l


def resize_yolo_layer(l: YoloLayer, setup: Setup) -> None:
    resize_head(l, setup, 4 * l.step, (setup.net_input.w, setup.net_input.h))
    l.mask_on_device = setup.dev.constant(l.mask)
    is_logistic = np.full(l.grid.entries, not l.loss.new_coords)
    is_logistic[[2 * l.step, 3 * l.step]] = False  # w and h
    stretch = np.ones(l.grid.entries)
    stretch[[0, l.step]] = l.scale_x_y
    set_slopes(l, setup, is_logistic, stretch)


def forward_yolo_layer(l: YoloLayer, s: State[A]) -> None:
    output = s.dev.pick(l.output, l.output_gpu)
    if l.loss.new_coords:  # the layer before has applied the logistic function
        axpby(s.dev, s.input, output, l.out_shape.size)
    else:
        sigmoid(l, s)
    xy_runs = [(0, 2)] if l.step == 1 else [(0, 1), (2, 1)]  # of adjacent entries: the first, and how many
    for first, count in xy_runs:
        if not l.loss.new_coords:
            copy_entries(l, s, s.input, 2 * l.step + first, count)  # w and h
        if l.scale_x_y != 1:
            copy_entries(l, s, output, first, count, l.scale_x_y)
    grid = loss_grid(l, s)
    if grid:
        anchors = s.dev.pick(*l.anchors_on_device)
        mask = s.dev.pick(*l.mask_on_device)
        weights = s.dev.pick(*l.class_weights)
        delta = s.dev.pick(l.delta, l.delta_gpu)
        cost = s.dev.pick(l.cost, l.cost_gpu)
        s.dev.yolo_loss(output, s.context.boxes, anchors, mask, weights, delta, cost, grid, l.loss)


def decode_yolo(l: YoloLayer, output: Host, thresh: float) -> tuple[Host, Host]:
    boxes, entries = decode_grid(l, output, thresh, bool(l.loss.new_coords))
    objectness = entries[:, 4 * l.step]
    if l.type is GAUSSIAN_YOLO:
        uncertainty = entries[:, 1:8:2].mean(1)
        objectness = objectness * (1 - uncertainty)
    return boxes, objectness[:, None] * entries[:, -l.classes :]


YOLO: LayerType[YoloLayer] = LayerType(
    ("yolo",), make_yolo_layer, resize_yolo_layer, forward_yolo_layer, backward_head_layer
)
GAUSSIAN_YOLO: LayerType[YoloLayer] = LayerType(
    ("Gaussian_yolo",), make_yolo_layer, resize_yolo_layer, forward_yolo_layer, backward_head_layer
)
