"""Compiling through numba's cache, which may be damaged or have nowhere to live."""

import contextlib
from collections.abc import Callable
from typing import Any


def compile_cached(decorator: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """`decorator(cache=...)(function)` must compile at once."""
    from darknet_py.device.numba_private import forget_cached  # numba is slow to import

    with contextlib.suppress(Exception):  # a damaged file raises whatever its bytes make of the reader
        return decorator(cache=True)(function)
    with contextlib.suppress(Exception):
        forget_cached(function)
        return decorator(cache=True)(function)
    return decorator(cache=False)(function)
