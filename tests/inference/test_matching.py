"""Matching detections to truths, against a plain loop over the pairs."""

import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from darknet_py.data.dataset import NO_IGNORED
from darknet_py.inference.detector import Found
from darknet_py.inference.metrics.mean_ap import NO_TRUTH, match

IOUS = 0.2, 0.5


def random_boxes(rng, count, largest=0.6):
    """With a class each."""
    sizes = rng.uniform(largest / 3, largest, (count, 2))
    return np.column_stack([rng.uniform(0.3, 0.7, (count, 2)), sizes, rng.integers(3, size=count)])


def as_found(boxes):
    return Found(1, 1, boxes[:, :4], boxes[:, 4].astype(int), np.linspace(1, 0.1, len(boxes)), 1)


def overlap(a, b, crowd=False):
    sides = (
        min(a[k] + a[k + 2] / 2, b[k] + b[k + 2] / 2) - max(a[k] - a[k + 2] / 2, b[k] - b[k + 2] / 2) for k in (0, 1)
    )
    shared = np.prod([max(side, 0) for side in sides]) if a[4] == b[4] else 0
    return shared / (a[2] * a[3] if crowd else a[2] * a[3] + b[2] * b[3] - shared)


@given(st.integers(0, 30), st.integers(0, 12), st.integers(0, 4))
def test_against_a_plain_loop(detections, objects, ignored_count):
    rng = np.random.default_rng([detections, objects, ignored_count])
    boxes, truths = random_boxes(rng, detections), random_boxes(rng, objects)
    ignored = np.column_stack([random_boxes(rng, ignored_count), np.arange(ignored_count) % 2])
    matched = match(as_found(boxes), truths, ignored, IOUS, second_choice=True)
    for level, least in enumerate(IOUS):
        free = set(range(objects))
        for i, box in enumerate(boxes):
            ious = [overlap(box, truth) for truth in truths]
            difficult = max((overlap(box, other) for other in ignored[::2]), default=0)
            crowd = max((overlap(box, other, crowd=True) for other in ignored[1::2]), default=0)
            if difficult <= max(ious, default=0):
                difficult = 0
            choices = [j for j in free if ious[j] >= least and not difficult]
            taken = max(choices, key=ious.__getitem__, default=NO_TRUTH)
            free.discard(taken)
            assert matched.truths[i, level] == taken
            assert matched.ignored[i, level] == (taken == NO_TRUTH and max(difficult, crowd) >= least)


def test_a_crowded_image_needs_no_table_of_all_pairs():
    rng = np.random.default_rng(0)
    truths = random_boxes(rng, 500, largest=0.003)
    boxes = np.vstack([random_boxes(rng, 9500, largest=0.0003), truths])
    tracemalloc.start()
    matched = match(as_found(boxes), truths, NO_IGNORED, IOUS, second_choice=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert matched.truths[-500:, 1].tolist() == list(range(500))
    assert peak < 2 * len(boxes) * len(truths)
