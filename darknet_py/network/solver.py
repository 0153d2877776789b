"""What [net] says about learning: the batch, the optimiser and its schedule."""

import math
import random
from dataclasses import dataclass

from darknet_py.cfg import Section
from darknet_py.device import Hyperparameters, Method

POLICIES = ("constant", "step", "steps", "exp", "inv", "poly", "sigmoid", "random", "sgdr")
GAMMA_LIMITS = {"exp": (0, 1), "inv": (0,)}  # the least, and any most, that each policy takes
MOMENTS = dict.fromkeys(Method, 1) | {Method.SGD: 0, Method.ADADELTA: 2, Method.ADAM: 2}  # arrays for each weight


@dataclass
class Solver:
    rows: int  # in one pass, at each time step
    subdivisions: int  # passes in one update
    max_batches: int
    learning_rate: float
    momentum: float
    decay: float
    l1: bool  # the decay is of the weights' sizes, and not of their squares
    clip_gradients: float  # the most that the L2 norm of the mean gradient may be, or 0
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
    ema_alpha: float  # the share that the weights' moving average keeps at each update, or 0 for none
    seed: int
    snapshot: int  # updates between numbered weights files, or 0
    test_interval: int  # updates between validations, or 0 to choose

    @property
    def batch(self) -> int:
        return self.rows * self.subdivisions

    @property
    def moments(self) -> int:
        """Arrays for each weight. Clipping needs the gradient alone, so SGD's momentum then has an array too."""
        return MOMENTS[self.method] or (1 if self.clip_gradients else 0)


def read_solver(net: Section) -> Solver:
    batch = net.integer("batch", 1, minimum=1)
    subdivisions = net.integer("subdivisions", 1, minimum=1)
    subdivisions = min(subdivisions, batch)
    policy = net.choice("policy", "constant", {name: name for name in POLICIES})
    steps = net.integers("steps")
    scales = net.numbers("scales", minimum=0)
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
        l1=net.choice("regularization", "l2", {"l1": True, "l2": False}),
        clip_gradients=net.number("clip_gradients", 0, minimum=0),
        method=net.choice("optimizer", "adam" if net.flag("adam") else "sgd", {m.name.lower(): m for m in Method}),
        betas=(net.number("b1", 0.9, 0, 0.999999), net.number("b2", 0.999, 0, 0.999999)),
        epsilon=net.number("eps", 1e-7, 1e-30),
        policy=policy,
        burn_in=net.integer("burn_in", 0),
        power=net.number("power", 4, minimum=0),
        gamma=net.number("gamma", 1, *GAMMA_LIMITS.get(policy, ())),
        step=net.integer("step", 1, minimum=1),
        scale=net.number("scale", 1, 0, 1 if policy == "step" else 1e38),
        steps=list(zip(steps, scales, strict=False)),
        learning_rate_min=net.number("learning_rate_min", 1e-5, minimum=0),
        sgdr_cycle=net.integer("sgdr_cycle", 0, minimum=1),
        sgdr_mult=net.integer("sgdr_mult", 2, minimum=1),
        ema_alpha=net.number("ema_alpha", 0, 0, 1),
        seed=net.integer("random_seed", 0),
        snapshot=net.integer("snapshot", 0),
        test_interval=net.integer("test_interval", 0),
    )


def _cosine_with_restarts(s: Solver, t: int) -> float:
    """SGDR: in each cycle the rate falls along a cosine, and each is sgdr_mult times as long as the one before."""
    cycle = s.sgdr_cycle or s.max_batches
    if s.sgdr_mult == 1 and t > cycle:
        t = (t - 1) % cycle + 1
    while t > cycle:
        t -= cycle
        cycle *= s.sgdr_mult
    return s.learning_rate_min + (s.learning_rate - s.learning_rate_min) * (1 + math.cos(math.pi * t / cycle)) / 2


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
    elif s.policy == "sgdr" and (s.sgdr_cycle or s.max_batches):
        return _cosine_with_restarts(s, t)
    return s.learning_rate * factor


def step_numbers(s: Solver, rows: int, t: int, moments_t: int) -> Hyperparameters:
    """For update t, from the deltas of so many rows. Darknet's Adam takes their sum, and the others their mean.

    It is update number `moments_t` of those that Adam's moments have seen.
    """
    beta1, beta2 = s.betas
    step = Hyperparameters(learning_rate(s, t), s.decay * rows, 1 / rows, s.momentum, 1 - beta1, 1 - beta2, s.epsilon)
    if s.method != Method.ADAM:
        return step
    return step._replace(scale=1, unbias1=1 / (1 - beta1**moments_t), unbias2=1 / (1 - beta2**moments_t))
