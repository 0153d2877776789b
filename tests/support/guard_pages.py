"""A pytest plugin that checks the bounds of the CPU's kernels, which work on raw pointers that numba does not check.

    python -m pytest -n0 -p tests.support.guard_pages [--features=+neon] tests/network/test_golden.py

Every array of the device lies against an unreadable page: by turns at its start and at its end. The rest of its pages
holds a canary, which shows a write that falls short of the guard page. It is NaN, so it shows in any result too.
"""

import ctypes
import itertools
import math
import mmap
import os
import sys
import weakref

import numpy as np

from darknet_py import arrays

PAGE = mmap.PAGESIZE
CANARY = 0xFF
ACCESS_VIOLATION = 0xC0000005
_numbers = itertools.count()


def _forbid(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(PAGE)
    if sys.platform == "win32":
        page_noaccess = 1
        assert ctypes.windll.kernel32.VirtualProtect(*page, page_noaccess, ctypes.byref(ctypes.c_ulong()))
    else:
        prot_none = 0
        assert ctypes.CDLL(None).mprotect(*page, prot_none) == 0


def _check_canary(memory, start, end, description):
    around = memory[PAGE:start] + memory[end:-PAGE]
    if around.count(CANARY) != len(around):
        print(f"a kernel wrote outside {description}", file=sys.__stderr__, flush=True)
        os._exit(1)  # an exception in a finalizer would be ignored


def guarded_zeros(shape, dtype=np.float32):
    """As `arrays.zeros`, with no more room after the end than that promises."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    readable = (arrays.ceil_div(size, arrays.CACHE_LINE) + 1) * arrays.CACHE_LINE
    inside = arrays.ceil_div(readable, PAGE) * PAGE
    memory = mmap.mmap(-1, PAGE + inside + PAGE)
    block = np.frombuffer(memory, np.uint8)
    start = PAGE + inside - readable if next(_numbers) % 2 else PAGE
    end = start + size
    block[PAGE:start] = CANARY
    block[end:-PAGE] = CANARY
    _forbid(block.ctypes.data)
    _forbid(block.ctypes.data + PAGE + inside)
    description = f"an array of shape {shape}, made in {os.environ.get('PYTEST_CURRENT_TEST')}"
    weakref.finalize(block, _check_canary, memory, start, end, description)
    return block[start:end].view(dtype).reshape(shape)


def _exit_on_access_violation():
    """Windows would look for a handler up the stack, and can loop for ever in code that has no unwinding tables."""

    @ctypes.WINFUNCTYPE(ctypes.c_long, ctypes.POINTER(ctypes.POINTER(ctypes.c_ulong)))
    def handler(exception):
        if exception[0][0] == ACCESS_VIOLATION:
            os._exit(1)
        return 0  # try the next handler

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(handler))  # it must outlive this module
    ctypes.windll.kernel32.AddVectoredExceptionHandler(0, handler)


def install():
    if sys.platform == "win32":
        _exit_on_access_violation()
    unguarded = arrays.zeros
    for name, module in list(sys.modules.items()):
        if name.startswith("darknet_py") and vars(module).get("zeros") is unguarded:
            module.zeros = guarded_zeros


def pytest_addoption(parser):
    parser.addoption("--features", help="size the vectors as for a CPU with these. LLVM fits them to the real one")


def pytest_configure(config):
    from darknet_py.device import numba_private

    install()
    if config.getoption("features"):
        numba_private.cpu_features = lambda: config.getoption("features").split(",")


def pytest_terminal_summary(terminalreporter):
    """What this process really ran with. It counts no arrays if the tests ran in other processes."""
    from darknet_py.device.cpu.codegen import simd

    terminalreporter.line(f"{simd.LANES} lanes, {simd.REGISTERS} registers, {next(_numbers)} guarded arrays")
