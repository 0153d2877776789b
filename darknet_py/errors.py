"""What the user is told: errors are raised, and notices go to the `darknet_py` logger."""

import functools
import importlib
import logging
import sys
from typing import Any

EXTRAS = {  # what each installs
    "caffe": "protobuf lmdb h5py",
    "heif": "pillow-heif",
    "hub": "huggingface-hub safetensors",
    "mpi": "mpi4py impi-rt" if sys.platform == "win32" else "mpi4py mpich",
    "video": "av",
}

log = logging.getLogger("darknet_py")
log.addHandler(logging.NullHandler())  # silent until a program gives it a handler


class DarknetError(Exception):
    """Bad input. The message names the cause, and the file and line where there is one."""


class ShapeError(DarknetError):
    """A layer cannot take its input at this size."""


class FileInUseError(DarknetError):
    """Windows cannot replace or move a file that another program has open."""

    @classmethod
    def of(cls, path: object) -> "FileInUseError":
        return cls(f"cannot write {path}: it is open in another program, or read-only")


def install_command(extra_name: str) -> str:
    return f"pip install {EXTRAS.get(extra_name, extra_name)}"


def extra(module: str, name: str) -> Any:
    """A module that one of the package's extras installs."""
    try:
        return importlib.import_module(module)
    except (ImportError, RuntimeError):  # the second is mpi4py's, if it finds no MPI
        raise DarknetError(f"this needs the `{name}` extra: {install_command(name)}") from None


@functools.cache
def compiling() -> None:
    """Say, once, why a first run is slow to start."""
    log.info("Compiling kernels for this machine. Later runs load them from the cache.")
