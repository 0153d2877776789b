"""What [net] says about learning and about images."""

import math
import random
from dataclasses import dataclass

import numpy as np

from darknet_py.arrays import Host
from darknet_py.cfg import Section
from darknet_py.device import Method, Step

POLICIES = ("constant", "step", "steps", "exp", "inv", "poly", "sigmoid", "random", "sgdr")
MOMENTS = dict.fromkeys(Method, 1) | {Method.SGD: 0, Method.ADADELTA: 2, Method.ADAM: 2}  # arrays for each weight
MISSING = "cutmix mixup blur gaussian_noise ema_alpha adversarial_lr mosaic_bound track augment_speed contrastive"


@dataclass
class Solver:
    rows: int  # in one pass, at each time step
    subdivisions: int  # passes in one update
    max_batches: int
    learning_rate: float
    momentum: float
    decay: float
    method: Method
    betas: tuple[float, float]
    epsilon: float
    policy: str
    burn_in: int
    power: float
    gamma: float
    step: int
    scale: float
    steps: list[tuple[int, float]]
    learning_rate_min: float
    sgdr_cycle: int
    sgdr_mult: int
    seed: int
    snapshot: int  # updates between numbered weights files, or 0
    test_interval: int  # updates between validations, or 0 to choose

    @property
    def batch(self) -> int:
        return self.rows * self.subdivisions


def read_solver(net: Section) -> Solver:
    batch, subdivisions = net.integer("batch", 1, minimum=1), net.integer("subdivisions", 1, minimum=1)
    subdivisions = min(subdivisions, batch)
    policy = net.choice("policy", "constant", {name: name for name in POLICIES})
    steps, scales = net.integers("steps"), net.numbers("scales", minimum=0)
    if policy == "steps" and (not steps or len(scales) < len(steps)):
        raise net.error("scales" if scales else "policy", "needs `steps`, and as many `scales`")
    if policy == "steps" and len(scales) > len(steps) and 0 in scales:
        raise net.error("scales", "has more numbers than `steps`. Write 0.1 with a point, not a comma")
    return Solver(
        rows=batch // subdivisions,
        subdivisions=subdivisions,
        max_batches=net.integer("max_batches", 0),
        learning_rate=net.number("learning_rate", 0.001, minimum=0),
        momentum=net.number("momentum", 0.9, 0, 1),
        decay=net.number("decay", 0.0001, minimum=0),
        method=net.choice("optimizer", "adam" if net.flag("adam") else "sgd", {m.name.lower(): m for m in Method}),
        betas=(net.number("b1", 0.9, 0, 0.999999), net.number("b2", 0.999, 0, 0.999999)),
        epsilon=net.number("eps", 1e-7, 1e-30),
        policy=policy,
        burn_in=net.integer("burn_in", 0),
        power=net.number("power", 4, minimum=0),
        gamma=net.number("gamma", 1, *{"exp": (0, 1), "inv": (0,)}.get(policy, ())),
        step=net.integer("step", 1, minimum=1),
        scale=net.number("scale", 1, 0, 1 if policy == "step" else 1e38),
        steps=list(zip(steps, scales, strict=False)),
        learning_rate_min=net.number("learning_rate_min", 1e-5, minimum=0),
        sgdr_cycle=net.integer("sgdr_cycle", 0, minimum=1),
        sgdr_mult=net.integer("sgdr_mult", 2, minimum=1),
        seed=net.integer("random_seed", 0),
        snapshot=net.integer("snapshot", 0),
        test_interval=net.integer("test_interval", 0),
    )


def learning_rate(s: Solver, t: int) -> float:
    """The rate of update t. The first is 1."""
    factor = 1.0
    if t < s.burn_in:
        factor = (t / s.burn_in) ** s.power
    elif s.policy == "step":
        factor = s.scale ** (t // s.step)
    elif s.policy == "steps":
        for step, scale in s.steps:
            if step > t:
                break
            factor *= scale
    elif s.policy == "exp":
        factor = s.gamma**t
    elif s.policy == "inv":
        factor = (1 + s.gamma * t) ** -s.power
    elif s.policy == "poly" and s.max_batches:
        factor = max(0, 1 - t / s.max_batches) ** s.power
    elif s.policy == "sigmoid":
        factor = 1 / (1 + math.exp(min(s.gamma * (t - s.step), 700)))
    elif s.policy == "random":
        factor = random.Random(t).random() ** s.power
    elif s.policy == "sgdr" and (cycle := s.sgdr_cycle or s.max_batches):
        while t > cycle:
            t, cycle = (t - cycle, cycle * s.sgdr_mult) if s.sgdr_mult > 1 else ((t - 1) % cycle + 1, cycle)
        return s.learning_rate_min + (s.learning_rate - s.learning_rate_min) * (1 + math.cos(math.pi * t / cycle)) / 2
    return s.learning_rate * factor


def step_numbers(s: Solver, rows: int, t: int, moments_t: int) -> Step:
    """For update t, from the deltas of so many rows. Darknet's Adam takes their sum, and the others their mean."""
    step = Step(learning_rate(s, t), s.decay * rows, 1 / rows, s.momentum, 1 - s.betas[0], 1 - s.betas[1], s.epsilon)
    unbias1, unbias2 = (1 / (1 - beta**moments_t) for beta in s.betas)
    return step._replace(scale=1, unbias1=unbias1, unbias2=unbias2) if s.method == Method.ADAM else step


@dataclass
class Augmentation:
    """How training varies its images. With everything off, they are prepared exactly as for inference."""

    zoom: tuple[float, float]  # min_crop and max_crop over the cfg's width, so that they follow a resize
    aspect: float
    angle: float
    flip: bool
    hue: float
    saturation: float
    exposure: float
    label_smooth_eps: float
    mosaic: bool
    missing: list[str]  # keys that ask for something not implemented


def read_augmentation(net: Section, width: int) -> Augmentation:
    low = net.integer("min_crop", 0, minimum=1) / width or net.number("min_ratio", 1, 0.01, 100)
    high = net.integer("max_crop", 0, minimum=1) / width or net.number("max_ratio", 2, 0.01, 100)
    return Augmentation(
        zoom=(min(low, high), max(low, high)),
        aspect=net.number("aspect", 1, 0, 100) or 1,
        angle=net.number("angle", 0, -360, 360),
        flip=net.flag("flip", True),
        hue=net.number("hue", 0, -1, 1),
        saturation=net.number("saturation", 1, 0, 100) or 1,
        exposure=net.number("exposure", 1, 0, 100) or 1,
        label_smooth_eps=net.number("label_smooth_eps", 0, 0, 1),
        mosaic=net.flag("mosaic"),
        missing=net.among(*MISSING.split()),
    )


@dataclass
class Preprocessing:
    """How a model from another framework wants its images."""

    interpolation: str  # one of Pillow's filters, or "" for Darknet's resize
    crop_fraction: float  # of the resized image's short side that a classifier sees
    mixing: Host | None  # [channels + 1][channels]: the input is (the pixel's values from 0 to 1, and 1) times this

    def apply(self, pixels: Host) -> Host:
        return pixels if self.mixing is None else pixels @ self.mixing[:-1] + self.mixing[-1]


def blue_first(channels: int) -> list[int]:
    """The order of channels that turns RGB into BGR, and back. Grey and alpha stay."""
    return [2, 1, 0, 3][:channels] if channels >= 3 else list(range(channels))


def read_preprocessing(net: Section, channels: int) -> Preprocessing:
    mean, deviation = net.numbers("mean") or [0.0], net.numbers("deviation", minimum=1e-30) or [1.0]
    scale, bgr, fraction = net.number("pixel_scale", 1), net.flag("bgr"), net.number("crop_fraction", 1, 0.1, 1)
    for key, values in (("mean", mean), ("deviation", deviation)):
        if len(values) not in (1, channels):
            raise net.error(key, f"needs one number, or one for each of the {channels} channels")
    mixing = None
    if channels <= 4 and (any(mean) or set(deviation) != {scale} or (bgr and channels >= 3)):
        order = blue_first(channels) if bgr else range(channels)
        rows = np.vstack([scale * np.eye(channels)[order], -np.resize(mean, channels)])
        mixing = (rows / deviation).astype(np.float32)
    filters = {"darknet": "" if fraction == 1 else "BILINEAR", "bilinear": "BILINEAR", "bicubic": "BICUBIC"}
    return Preprocessing(net.choice("interpolation", "darknet", filters), fraction, mixing)
