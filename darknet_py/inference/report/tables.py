"""A report's numbers, and its files."""

import csv
import io
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from darknet_py.data.dataset import Split
from darknet_py.data.names import stored_names
from darknet_py.data.outputs import is_ours, make_folder, refuse_foreign, write_bytes, write_jpeg, write_text
from darknet_py.data.tree import REPORT, REPORT_PICTURES
from darknet_py.files import reporting

NOTHING = -1  # as a true class: no object is there. As an answer: the object was missed
Confusion = Counter[tuple[int, int]]  # true class, answer: how often


class ClassScores(NamedTuple):
    truths: int
    answers: int
    precision: float
    recall: float
    f1: float


def _scores(right: int, truths: int, answers: int) -> ClassScores:
    return ClassScores(truths, answers, right / max(answers, 1), right / max(truths, 1), 2 * right / (truths + answers))


def class_scores(confusion: Confusion) -> dict[int, ClassScores]:
    """Of each class that occurs, as a truth or as an answer."""
    truths = Counter[int]()
    answers = Counter[int]()
    for (truth, answer), count in confusion.items():
        truths[truth] += count
        answers[answer] += count
    numbers = sorted((truths.keys() | answers.keys()) - {NOTHING})
    return {i: _scores(confusion[i, i], truths[i], answers[i]) for i in numbers}


def confusion_records(confusion: Confusion, keys: Mapping[int, str]) -> list[dict[str, Any]]:
    cells = sorted(confusion.items())
    return [{"truth": keys.get(truth), "answer": keys.get(answer), "count": count} for (truth, answer), count in cells]


def image_name(split: Split, i: int) -> str:
    picture = split.source[split.rows[i]] if isinstance(split.source, list) else None
    return picture or f"image {split.rows[i]}"


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, str):  # a spreadsheet would run a name that starts like a formula
        (name,) = stored_names([value])
        return f"'{name}" if name.startswith(("=", "+", "-", "@")) else name
    return value


def _csv(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue()


def prepare_folder(folder: Path) -> None:
    """Before the work: refuse a folder in which a file of the user's has one of a report's names."""
    make_folder(folder)
    for path in _report_files(folder):
        refuse_foreign(path)


def _report_files(folder: Path) -> list[Path]:
    with reporting(folder):
        pictures = [path for path in folder.iterdir() if REPORT_PICTURES.fullmatch(path.name)]
    return [folder / REPORT, folder / "classes.csv", *pictures]


def write_report(folder: Path, record: dict[str, Any], pictures: Mapping[str, bytes | Image.Image]) -> None:
    """In place of an earlier one. `pictures` are PNG files, or images for JPEG files."""
    write_text(folder / REPORT, json.dumps(record, indent=1))
    write_text(folder / "classes.csv", _csv(record["classes"]))
    for path in _report_files(folder):
        if REPORT_PICTURES.fullmatch(path.name) and path.name not in pictures and is_ours(path):
            with reporting(path, "remove"):
                path.unlink()
    for name, picture in pictures.items():
        if isinstance(picture, bytes):
            write_bytes(folder / name, picture)
        else:
            write_jpeg(folder / name, picture)
