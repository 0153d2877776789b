"""Darknet's label files, with a line `class x y w h` for each box, and the rows that YOLO's other tools write."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import NO_BOXES
from darknet_py.errors import DarknetError
from darknet_py.files import read_lines

MAX_BYTES = 64 << 20
SLACK = 0.01  # labelling tools round, so a number may be this far outside 0..1
SAMPLE_FILES = 200  # that are looked at to tell keypoints from polygons
ENOUGH_ROWS = 10  # about one polygon in three looks like a box with keypoints, so ten in a row do not by chance

Edges = tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the image


@dataclass
class Findings:
    """What is wrong with a data set's files, each with its place. All are collected, to be shown at once."""

    problems: list[str] = field(default_factory=list)  # which refuse the data set
    doubts: list[str] = field(default_factory=list)  # which are warnings


def cut_box(edges: Edges, where: str, findings: Findings, slack: float = SLACK, hint: str = "") -> list[float] | None:
    """The x, y, w and h of the part that is inside the image, or None if that has no area."""
    left = max(edges[0], 0)
    top = max(edges[1], 0)
    right = min(edges[2], 1)
    bottom = min(edges[3], 1)
    if min(right - left, bottom - top) <= 1e-6:
        findings.doubts.append(f"{where}: the box has no area inside the image, and is left out")
        return None
    if max(-edges[0], -edges[1], edges[2] - 1, edges[3] - 1) > slack:
        findings.doubts.append(f"{where}: the box reaches outside the image, and is cut{hint}")
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


def box_array(rows: list[list[float]], empty: Host = NO_BOXES) -> Host:
    return np.array(rows, np.float32) if rows else empty


def _are_fractions(values: Iterable[float]) -> bool:
    return all(-SLACK <= value <= 1 + SLACK for value in values)


def _numbers(line: str) -> list[float]:
    try:
        numbers = [float(word) for word in line.split()]
    except ValueError:
        numbers = []
    if len(numbers) < 5:
        hint = ", with a point for the decimals" if "," in line else ""
        raise ValueError(f"expected five numbers, `class x y w h`{hint}, not {line[:60]!r}")
    return numbers


def _box_edges(values: list[float]) -> Edges:
    x, y, w, h = values[:4]
    return x - w / 2, y - h / 2, x + w / 2, y + h / 2


def _edges(values: list[float], keypoints: bool) -> Edges:
    """Of a row's numbers after its class. They are a polygon's x y pairs, or else a box and then perhaps more."""
    if not _are_fractions(values[:4]):
        hint = ", not pixels" if max(values[:4]) >= 2 else ""
        raise ValueError(f"x, y, w and h must be fractions of the image from 0 to 1{hint}")
    extra = values[4:]
    if keypoints or len(extra) < 2:  # one more number is a score, or a track's id
        return _box_edges(values)
    if len(values) % 2 == 0 and _are_fractions(values):
        xs = values[0::2]
        ys = values[1::2]
        return min(xs), min(ys), max(xs), max(ys)
    is_score_and_track = len(extra) == 2 and extra[1].is_integer()
    is_pose = len(extra) % 3 == 0 and set(extra[2::3]) <= {0, 1, 2}  # x, y and a visibility for each keypoint
    if is_score_and_track or is_pose:
        return _box_edges(values)
    raise ValueError(
        f"these {len(values) + 1} numbers are neither `class x y w h` with a score, a track or keypoints, nor a class "
        "and a polygon's x y pairs from 0 to 1"
    )


def _could_be_keypoints(values: tuple[float, ...]) -> bool:
    """Whether the first four numbers are a box, and the rest are points in it. A missing point is at 0 or -1."""
    left, top, right, bottom = _box_edges(list(values))
    points = [(x, y) for x, y in zip(values[4::2], values[5::2], strict=False) if max(x, y) > 0]
    inside = [left - SLACK <= x <= right + SLACK and top - SLACK <= y <= bottom + SLACK for x, y in points]
    return _are_fractions((left, top, right, bottom)) and all(inside)


def have_keypoints(files: Iterable[str]) -> bool:
    """A box with x y keypoints, as the face detectors' labels have, is one row that a polygon could be too. A data
    set's rows together tell."""
    rows = set()
    for file in itertools.islice(files, SAMPLE_FILES):
        try:
            rows |= {tuple(_numbers(line)[1:]) for _, line in read_lines(Path(file), MAX_BYTES)}
        except (DarknetError, ValueError):
            continue  # it is reported when it is read in earnest
    rows = {row for row in rows if len(row) > 5}
    return len(rows) >= ENOUGH_ROWS and len(set(map(len, rows))) == 1 and all(map(_could_be_keypoints, rows))


def read_label_file(file: str, classes: int, stated_by: str, keypoints: bool, findings: Findings) -> Host:
    """(n, 5) boxes, cut to the image. `stated_by` is for the message about a class that is not below `classes`."""
    rows = []
    for number, line in read_lines(Path(file), MAX_BYTES):
        where = f"{file}:{number}"
        try:
            kind, *values = _numbers(line)
            if not (0 <= kind < classes and kind.is_integer()):
                raise ValueError(f"the class must be a whole number from 0 to {classes - 1}, not {kind:g}{stated_by}")
            edges = _edges(values, keypoints)
        except ValueError as error:
            findings.problems.append(f"{where}: {error}")
            continue
        box = cut_box(edges, where, findings, hint=". x and y are its centre")
        if box:
            rows.append([*box, kind])
    return box_array(rows)
