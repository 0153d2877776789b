"""What the user is told: errors are raised, and notices go to the `darknet_py` logger."""

import functools
import importlib
import logging
from typing import Any

EXTRAS = {"caffe": "protobuf lmdb", "hub": "huggingface-hub safetensors", "mpi": "mpi4py mpich", "video": "av"}

log = logging.getLogger("darknet_py")
log.addHandler(logging.NullHandler())  # silent until a program gives it a handler


class DarknetError(Exception):
    """Bad input. The message names the cause, and the file and line where there is one."""


class ShapeError(DarknetError):
    """A layer cannot take its input at this size."""


def extra(module: str, name: str) -> Any:
    """A module that one of the package's extras installs."""
    try:
        return importlib.import_module(module)
    except (ImportError, RuntimeError):  # the second is mpi4py's, if it finds no MPI
        raise DarknetError(f"this needs the `{name}` extra: pip install {EXTRAS.get(name, name)}") from None


@functools.cache
def compiling() -> None:
    """Say, once, why a first run is slow to start."""
    log.info("Compiling kernels for this machine. Later runs load them from the cache.")
