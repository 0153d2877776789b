"""NumPy's numbers as arguments, which behave unlike Python's: they overflow, are no `int`, and do not go into JSON."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
        return tuple(value) if isinstance(value, list) else value
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value


def numeric_parameters(function: Callable[..., Any]) -> set[str]:
    """Those whose annotation mentions int, float or bool. Not arrays, though NumPy 2.4's ArrayLike mentions them."""
    annotations = {name: str(p.annotation) for name, p in inspect.signature(function).parameters.items()}
    numeric = {name for name, text in annotations.items() if re.search(r"\b(int|float|bool)\b", text)}
    return {name for name in numeric if "numpy" not in annotations[name]}


def plain_numbers(function: Callable[P, R]) -> Callable[P, R]:
    """For a public function: its numeric parameters get Python's numbers for NumPy's, and tuples for arrays."""
    names = list(inspect.signature(function).parameters)
    numeric = numeric_parameters(function)
    positions = {names.index(name) for name in numeric}

    @functools.wraps(function)
    def converting(*args: P.args, **kwargs: P.kwargs) -> R:
        plain_args = [_plain(value) if i in positions else value for i, value in enumerate(args)]
        plain_kwargs = {name: _plain(value) if name in numeric else value for name, value in kwargs.items()}
        return function(*plain_args, **plain_kwargs)  # type: ignore[arg-type]

    return converting
