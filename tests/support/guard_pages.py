"""Importing this puts an unreadable page against each CPU array, since numba checks no bounds on raw pointers.

It must come before the kernels are imported. Arrays take turns at being fenced before and after.
"""

import ctypes
import itertools
import math
import mmap

import numpy as np

from darknet_py import arrays

PAGE, turns = mmap.PAGESIZE, itertools.count()
protect = ctypes.CDLL(None).mprotect
protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def zeros(shape, dtype=np.float32):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    allowed = -(-size // arrays.CACHE_LINE) * arrays.CACHE_LINE + arrays.CACHE_LINE
    inside = -(-allowed // PAGE) * PAGE
    block = np.frombuffer(mmap.mmap(-1, inside + 2 * PAGE), np.uint8)
    assert protect(block.ctypes.data, PAGE, 0) == protect(block.ctypes.data + PAGE + inside, PAGE, 0) == 0
    start = PAGE + (inside - allowed) * (next(turns) % 2)
    return block[start : start + size].view(dtype).reshape(shape)


arrays.zeros = zeros
