"""Finding the fastest way to run a convolution on this device."""

import functools
import math
from typing import NamedTuple

from darknet_py.device.opencl.convolution import Convolutions
from darknet_py.device.opencl.costs import ConvChoice, choices
from darknet_py.device.opencl.problems import Problem
from darknet_py.device.opencl.trial import TOLERANCE, Trial
from darknet_py.errors import DarknetError, log

TRIES = 5  # values of each knob, the best by estimate
GAIN = 1.02  # less may be noise


class Tuned(NamedTuple):
    choice: ConvChoice
    seconds: float
    untuned_seconds: float


def is_right(trial: Trial, choice: ConvChoice) -> bool:
    """Whether the choice runs, and gives the right result."""
    if not trial.can_run(choice):
        return False
    error = trial.error(choice)
    if error <= TOLERANCE:
        return True
    log.warning(
        "Left out %s, which is wrong by %.2g of the largest value. `selftest` checks the driver.", choice, error
    )
    return False


def tune_problem(rt: Convolutions, problem: Problem, training: bool) -> Tuned:
    """One knob (a field of ConvChoice) after another, each with the later ones as the estimate would set them."""
    trial = Trial(rt, problem)
    options = choices(rt.limits, problem)

    @functools.cache
    def seconds(choice: ConvChoice) -> float:
        return trial.seconds(choice, training) if is_right(trial, choice) else math.inf

    untuned = next((choice for choice in options if seconds(choice) < math.inf), None)
    if untuned is None:
        raise DarknetError(f"{rt.describe()} gave no right result for {problem}")
    best = untuned
    for knob in range(len(ConvChoice._fields)):
        cheapest: dict[object, ConvChoice] = {}  # for each value of this knob, with the earlier knobs as they are
        for choice in options:
            if choice[:knob] == best[:knob]:
                cheapest.setdefault(choice[knob], choice)
        for choice in list(cheapest.values())[:TRIES]:
            if seconds(choice) * GAIN < seconds(best):
                best = choice
    return Tuned(best, seconds(best), seconds(untuned))
