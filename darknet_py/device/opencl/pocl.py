"""Lets PyPI's build of PoCL 3.0 compile on CPUs newer than its LLVM, such as AMD's Zen 5.

That LLVM calls such a CPU "generic" and then refuses the name, so every build fails, and PoCL has no setting
for it. The name is a string that the device's struct points to. We replace it with the name of the CPU that
PoCL's own kernel library was built for.
"""

import contextlib
import os
import struct
from pathlib import Path

import pyopencl as cl

STRUCT_BYTES = 2048  # to search
TARGETS = (("avx512f", b"skx\0"), ("avx2", b"haswell\0"), ("sse2", b"x86-64\0"))  # none longer than "generic"


def name_unknown_cpu(device: cl.Device) -> None:
    if "PoCL 3.0" not in device.platform.version or not device.version.endswith("x86_64-unknown-linux-gnu-generic"):
        return
    flags = Path("/proc/cpuinfo").read_text().split()
    target = next(name for flag, name in TARGETS if flag in flags)
    with Path("/proc/self/mem").open("r+b", buffering=0) as memory:  # here a bad address is an error, not a crash
        for (address,) in struct.iter_unpack("P", os.pread(memory.fileno(), STRUCT_BYTES, device.int_ptr)):
            with contextlib.suppress(OSError, OverflowError):
                if os.pread(memory.fileno(), 8, address) == b"generic\0":
                    os.pwrite(memory.fileno(), target, address)
