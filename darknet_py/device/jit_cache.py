"""Compiling through numba's cache, which may be damaged or have nowhere to live."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_loading = threading.Lock()  # numba cannot be imported by two threads at once


def on_first_use(compile_function: Callable[..., T]) -> Callable[..., T]:
    """Decorates a function that imports numba and compiles, so that it runs once for each set of arguments."""
    cached = functools.cache(compile_function)

    def locked(*arguments: Hashable) -> T:
        with _loading:
            return cached(*arguments)

    return locked


def compile_cached(decorator: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """`decorator(cache=...)(function)` must compile at once."""
    from darknet_py.device.numba_private import forget_cached  # numba is slow to import

    with contextlib.suppress(Exception):  # a damaged file raises whatever its bytes make of the reader
        return decorator(cache=True)(function)
    with contextlib.suppress(Exception):
        forget_cached(function)
        return decorator(cache=True)(function)
    return decorator(cache=False)(function)
