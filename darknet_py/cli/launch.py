"""`--device 0,1`: the command starts again under mpiexec, with a rank for each device."""

import argparse
import os
import re
import shutil
import sys
from pathlib import Path

from darknet_py.errors import DarknetError, extra
from darknet_py.network.ranks import launched


def device_list(text: str) -> int | list[int]:
    if not re.fullmatch(r"-?\d{1,4}|\d{1,4}(,\d{1,4})+", text):
        raise argparse.ArgumentTypeError(f"expected a device's number, or several such as 0,1, not {text!r}")
    return [int(number) for number in text.split(",")] if "," in text else int(text)


def launch_ranks(args: argparse.Namespace) -> None:
    """Returns only if there is nothing to launch."""
    if not isinstance(devices := getattr(args, "device", None), list) or launched():
        return
    extra("mpi4py", "mpi")
    if not (mpiexec := shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")):
        raise DarknetError("several devices need mpiexec: pip install mpich")
    os.execv(mpiexec, [mpiexec, "-n", str(len(devices)), sys.executable, *sys.orig_argv[1:]])
