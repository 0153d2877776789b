"""Ctrl-C at any line of a public call leaves the network as it was, or as if the call had happened whole."""

import linecache
import os
import random
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import darknet_py as dn
from tests.support.small_networks import CFGS, PICTURE, behaviour, loader, some_input, train_once

PACKAGE = str(Path(dn.__file__).parent)
POINTS = int(os.environ.get("INTERRUPT_POINTS", "4"))  # for each call, first and later. Raise it for a longer search


def predict(net):
    dn.network_predict(net, some_input(net))


def forward(net):
    dn.forward(net, some_input(net))


def backward(net):
    n, h, w, c = net.layers[-1].out_shape
    dn.backward(net, np.random.default_rng(0).normal(size=(n, c, h, w)))


def forward_and_backward(net):
    forward(net)
    backward(net)


def set_weights(net):
    arrays = dn.get_weights(net, 0)
    dn.set_weights(net, 0, **{name: array + 0.1 for name, array in arrays.items()})


def validate(net):
    dn.validate(net, net.section.path.with_name("text.txt" if net.stateful else "colours"))


# The network, the call, and what must come just before it.
CASES = {
    "predict": ("classifier", predict, None),
    "predict_other_batch": ("detector", lambda net: dn.network_predict(net, some_input(net, 3), [0, 2]), train_once),
    "predict_recurrent": ("text", predict, None),
    "reset_state": ("text", dn.reset_state, predict),
    "classify": ("classifier", lambda net: dn.classify(net, PICTURE), None),
    "detect": ("detector", lambda net: dn.detect(net, PICTURE), None),
    "detect_recurrent": ("video", lambda net: dn.detect(net, PICTURE), predict),
    "train": ("classifier", train_once, None),
    "train_subdivided": ("subdivided", train_once, None),
    "train_eager_layer": ("cropping", train_once, None),
    "train_numpy_layer": ("numpy", train_once, None),
    "train_detector": ("detector", train_once, None),
    "train_recurrent": ("text", lambda net: train_once(net, rows=6), predict),
    "forward": ("classifier", forward, None),
    "backward": ("classifier", backward, forward),
    "update": ("subdivided", dn.update, forward_and_backward),
    "resize": ("video", lambda net: dn.resize_network(net, net.shape.w + 2, 6), predict),
    "set_weights": ("classifier", set_weights, predict),
    "generate": ("text", lambda net: dn.generate(net, "ab", 2), predict),
    "validate": ("classifier", validate, None),
    "validate_text": ("text", validate, predict),
}


def is_with(frame):
    """A `with` line is traced again just before its clean-up, where CPython delivers no signal."""
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")


def run_traced(call, net, stop=None):
    """Returns the lines of the package that the call runs, in order. Ctrl-C comes just before line number `stop`."""
    lines = []

    def on_line(frame, event, _):
        if event == "line" and not is_with(frame):
            if len(lines) == stop:
                raise KeyboardInterrupt(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            lines.append((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    previous = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename.startswith(PACKAGE) else None)
    try:
        call(net)
    finally:
        sys.settrace(previous)
    return lines


def choose_stops(lines, rng):
    """Each line of source is as likely as another, however often it runs. Half are from the end, where calls commit."""
    runs = defaultdict(list)
    for number, line in enumerate(lines):
        runs[line].append(number)
    stops = sorted(rng.choice(numbers) for numbers in runs.values())
    last = stops[-len(stops) // 5 :]
    return {stop for part in (stops, last) for stop in rng.sample(part, min(POINTS // 2, len(part)))}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Ctrl-C in a generator's clean-up
@pytest.mark.parametrize("name", CASES)
def test_an_interrupted_call_happens_whole_or_not_at_all(name, write, gpu, colours):
    kind, call, prelude = CASES[name]
    load = loader(write, CFGS[kind], gpu)
    write("the cat sat on the mat " * 2, "text.txt")
    rng = random.Random(f"{name} {gpu}")

    def ready(earlier_calls):
        net = load()
        for step in [prelude, call] * earlier_calls + [prelude]:
            if step:
                step(net)
        return net

    ready(1)  # compiles the kernels
    interrupted = 0
    for earlier_calls in (0, 1):
        whole = ready(earlier_calls)
        lines = run_traced(call, whole)
        allowed = [behaviour(ready(earlier_calls)), behaviour(whole)]
        for stop in choose_stops(lines, rng):
            net = ready(earlier_calls)
            place = "nowhere"
            try:
                run_traced(call, net, stop)
            except KeyboardInterrupt as error:
                interrupted += 1
                place = str(error)
            right = behaviour(net) in allowed
            assert right, f"interrupted at {place}, after {earlier_calls} earlier calls"
    assert interrupted >= 2
