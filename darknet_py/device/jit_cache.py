"""Compiling through numba's cache, which may be damaged or have nowhere to live."""

import contextlib
from collections.abc import Callable
from typing import Any


def compile_cached(decorator: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """`decorator(cache=...)(function)` must compile at once."""
    from numba.core.caching import FunctionCache

    with contextlib.suppress(Exception):  # a damaged file raises whatever its bytes make of the reader
        return decorator(cache=True)(function)
    with contextlib.suppress(Exception):
        FunctionCache(function).flush()
        return decorator(cache=True)(function)
    return decorator(cache=False)(function)
