"""Making up for the defaults of Open MPI's mpiexec."""

import contextlib
import os
import re
import sys

WORLD_SIZE = "OMPI_COMM_WORLD_SIZE"
# mpiexec's options that place ranks, and their forms as environment variables.
PLACEMENT = r"-(bind-to|map-by|cpu-set|cpu-list|cpus-per|rankfile|rf\b)|(binding|mapping)_policy"


def is_open_mpi() -> bool:
    """Whether its mpiexec started this process."""
    return WORLD_SIZE in os.environ


def unbind_rank() -> None:
    """Open MPI binds each of up to two ranks to a single core. Take all of mpiexec's, unless the user placed them."""
    if sys.platform != "linux" or os.environ.get(WORLD_SIZE) not in ("1", "2"):
        return
    import psutil

    with contextlib.suppress(psutil.Error, StopIteration):  # mpiexec is out of sight, as from inside a container
        mpiexec = next(parent for parent in psutil.Process().parents() if WORLD_SIZE not in parent.environ())
        if not re.search(PLACEMENT, " ".join([*mpiexec.cmdline(), *mpiexec.environ()])):
            os.sched_setaffinity(0, os.sched_getaffinity(mpiexec.pid))
