"""Lets the tests use PyPI's build of PoCL 3.0 on CPUs newer than its LLVM, such as AMD's Zen 5.

That LLVM calls such a CPU "generic" and then refuses the name, so every build fails, and PoCL has no setting
for it. The name is a string that the device's struct points to. We replace it with the name of the CPU that
PoCL's own kernel library was built for. That is no thing to do in a user's process, so the product only says
which PoCL to install.
"""

import contextlib
import os
import struct
import sys
from pathlib import Path

STRUCT_BYTES = 2048  # to search
TARGETS = (("avx512f", b"skx\0"), ("avx2", b"haswell\0"), ("sse2", b"x86-64\0"))  # none longer than "generic"


def name_unknown_cpu(device):
    flags = Path("/proc/cpuinfo").read_text().split()
    target = next(name for flag, name in TARGETS if flag in flags)
    with Path("/proc/self/mem").open("r+b", buffering=0) as memory:  # here a bad address is an error, not a crash
        for (address,) in struct.iter_unpack("P", os.pread(memory.fileno(), STRUCT_BYTES, device.int_ptr)):
            with contextlib.suppress(OSError, OverflowError):
                if os.pread(memory.fileno(), 8, address) == b"generic\0":
                    os.pwrite(memory.fileno(), target, address)


class ImportWatcher:
    """It finds no module, but notices when the OpenCL device is imported. So other processes load no driver."""

    def find_spec(self, name, path, target=None):
        if name == "darknet_py.device.opencl.buffers":
            from darknet_py.device.opencl.platforms import is_old_pocl, list_devices

            for device in filter(is_old_pocl, list_devices()):
                name_unknown_cpu(device)


def repair_at_first_use():
    sys.meta_path.insert(0, ImportWatcher())


def repair_here_and_in_subprocesses():
    repair_at_first_use()
    startup = str(Path(__file__).with_name("startup"))
    sys.path.append(startup)  # some tests make a subprocess's PYTHONPATH from this
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), startup]))
