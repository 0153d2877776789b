"""`--device 0,1`: the command starts again under mpiexec, with a rank for each device.

Most mpiexecs answer Ctrl-C by killing their ranks, before a checkpoint can be written. So this process stays, and keeps
such signals from mpiexec. It asks for a stop by closing rank 0's standard input, which also happens if it is killed.
"""

import _thread
import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

from darknet_py.errors import DarknetError, extra, install_command
from darknet_py.network.ranks import join_ranks
from darknet_py.training.signals import deferred_signals

OUR_RANKS = "DARKNET_PY_LAUNCHED"  # set in their environment
POLL = 0.1  # seconds


def device_list(text: str) -> int | list[int]:
    if not re.fullmatch(r"-?\d{1,4}|\d{1,4}(,\d{1,4})+", text):
        raise argparse.ArgumentTypeError(f"expected a device's number, or several such as 0,1, not {text!r}")
    return [int(number) for number in text.split(",")] if "," in text else int(text)


def find_mpiexec() -> str | None:
    """First where pip and conda put it, since the environment need not be active."""
    folders = [sysconfig.get_path("scripts"), str(Path(sys.prefix, "Library", "bin")), os.environ.get("PATH", "")]
    return shutil.which("mpiexec", path=os.pathsep.join(folders))


def launch_ranks(count: int) -> int:
    """Returns mpiexec's exit status."""
    extra("mpi4py", "mpi")
    mpiexec = find_mpiexec()
    if not mpiexec:
        raise DarknetError(f"several devices need mpiexec: {install_command('mpi')}")
    with deferred_signals() as signals:
        job = subprocess.Popen(
            [mpiexec, "-n", str(count), sys.executable, *sys.orig_argv[1:]],
            stdin=subprocess.PIPE,
            env=os.environ | {OUR_RANKS: "1"},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
        )
        try:
            while job.poll() is None and not signals:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    job.wait(POLL)
            job.communicate()  # closes its input, and waits
        except KeyboardInterrupt:  # a second one
            job.terminate()
            raise
    return job.returncode


def follow_launcher() -> None:
    """In rank 0 of a job that `launch_ranks` started, the end of the standard input acts as Ctrl-C."""

    def wait_for_end() -> None:
        os.read(0, 1)
        _thread.interrupt_main()

    if OUR_RANKS in os.environ and join_ranks().rank == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        threading.Thread(target=wait_for_end, daemon=True).start()
