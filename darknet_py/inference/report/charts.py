"""A report's charts, as PNG files."""

import io
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.names import stored_names
from darknet_py.inference.report.tables import NOTHING, Confusion

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MATRIX_CLASSES = 30  # with more, the counts could not be read
NAMED_CURVES = 10  # as many as Matplotlib has colours
MAX_CURVES = 200
MAX_NAME = 24  # characters


class Curve(NamedTuple):
    name: str
    ap: float
    recall: Host
    precision: Host


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # slow to import

    return Figure((width, height), layout="constrained")


def _png(figure: "Figure") -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(file, format="png")
    return file.getvalue()


def _label(name: str) -> str:
    """Matplotlib would take text between dollar signs for a formula."""
    (name,) = stored_names([name])
    name = name if len(name) <= MAX_NAME else name[: MAX_NAME - 1] + "\u2026"
    return name.replace("$", r"\$")


def _shown_classes(confusion: Confusion, keys: Mapping[int, str]) -> list[int]:
    """All, or else those of the commonest mistakes."""
    if len(keys) <= MATRIX_CLASSES:
        return sorted(keys)
    mistakes = Counter({cell: count for cell, count in confusion.items() if cell[0] != cell[1]})
    ranked = [number for cell, _ in mistakes.most_common() for number in cell if number != NOTHING]
    return sorted(list(dict.fromkeys([*ranked, *keys]))[:MATRIX_CLASSES])


def confusion_chart(confusion: Confusion, keys: Mapping[int, str], title: str, with_nothing: bool) -> bytes:
    numbers = _shown_classes(confusion, keys)
    if len(numbers) < len(keys):
        title += f"\nthe {len(numbers)} most confused of {len(keys)} classes"
    truths = [_label(keys[number]) for number in numbers]
    answers = list(truths)
    if with_nothing:
        numbers.append(NOTHING)
        truths.append("(no object)")
        answers.append("(missed)")
    counts = np.array([[confusion[truth, answer] for answer in numbers] for truth in numbers])
    totals = Counter[int]()
    for (truth, _), count in confusion.items():
        totals[truth] += count
    shares = counts / np.array([[max(totals[truth], 1)] for truth in numbers])

    side = max(5.5, 2.5 + 0.33 * len(numbers))
    figure = _figure(side + 1, side)
    axes = figure.subplots()
    cells = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(cells, shrink=0.7, label="share of the row")
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=9)
    axes.set_xticks(range(len(numbers)), answers, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(numbers)), truths)
    axes.set(xlabel="predicted", ylabel="true", title=title)
    return _png(figure)


def pr_chart(curves: list[Curve], title: str) -> bytes:
    """The weakest classes have a colour and a name."""
    figure = _figure(8, 5)
    axes = figure.subplots()
    ranked = sorted(curves, key=lambda curve: curve.ap)
    for curve in ranked[NAMED_CURVES:MAX_CURVES]:
        axes.step(curve.recall, curve.precision, color="0.8", linewidth=0.7)
    named = ranked[:NAMED_CURVES][::-1]
    lines = [axes.step(curve.recall, curve.precision)[0] for curve in named]
    labels = [f"{_label(curve.name)} {curve.ap:.1%}" for curve in named]
    heading = "AP" if len(curves) <= NAMED_CURVES else f"AP of the weakest {NAMED_CURVES}"
    figure.legend(lines, labels, loc="outside right center", title=heading)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.02), title=title)
    axes.grid(alpha=0.3)
    return _png(figure)


def threshold_chart(thresholds: Host, scores: Mapping[str, Host], best: float, title: str) -> bytes:
    figure = _figure(7, 5)
    axes = figure.subplots()
    for name, values in scores.items():
        axes.plot(thresholds, values, label=name)
    axes.axvline(best, color="0.3", linestyle="--", linewidth=1)
    axes.set(xlabel="threshold", xlim=(0, 1), ylim=(0, 1.02), title=title)
    axes.legend(loc="lower left")
    axes.grid(alpha=0.3)
    return _png(figure)
