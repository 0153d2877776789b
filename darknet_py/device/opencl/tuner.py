"""Finding the fastest way to run a convolution on this device."""

import math
from typing import NamedTuple

from darknet_py.device.opencl.convolution import Convolutions
from darknet_py.device.opencl.patches import Job
from darknet_py.device.opencl.tiles import Choice, choices
from darknet_py.device.opencl.trial import TOLERANCE, Trial
from darknet_py.errors import DarknetError, log

TRIES = 5  # values of each knob, the best by estimate
GAIN = 1.02  # less may be noise


class Tuned(NamedTuple):
    choice: Choice
    seconds: float
    untuned_seconds: float


def tune_job(rt: Convolutions, job: Job, training: bool) -> Tuned:
    """One knob after another, each with the later ones as the estimate would set them."""
    trial, options, times = Trial(rt, job), choices(rt.limits, job), dict[Choice, float]()

    def measure(choice: Choice) -> float:
        if choice not in times:
            right = rt.can_run(job, choice) and _check(trial, choice)
            times[choice] = trial.seconds(choice, training) if right else math.inf
        return times[choice]

    best = next((choice for choice in options if measure(choice) < math.inf), None)
    if best is None:
        raise DarknetError(f"{rt.describe()} gave no right result for {job}")
    untuned = times[best]
    for knob in range(len(best)):
        firsts: dict[object, Choice] = {}
        for choice in (choice for choice in options if choice[:knob] == best[:knob]):
            firsts.setdefault(choice[knob], choice)
        for choice in list(firsts.values())[:TRIES]:
            best = choice if measure(choice) * GAIN < times[best] else best
    return Tuned(best, times[best], untuned)


def _check(trial: Trial, choice: Choice) -> bool:
    if not (right := (error := trial.error(choice)) <= TOLERANCE):
        log.warning(
            "Left out %s, which is wrong by %.2g of the largest value. `selftest` checks the driver.", choice, error
        )
    return right
