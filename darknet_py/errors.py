"""What a user's mistake raises."""

import importlib
from typing import Any

EXTRAS = {"caffe": "protobuf lmdb", "hub": "huggingface-hub safetensors", "mpi": "mpi4py mpich", "video": "av"}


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
