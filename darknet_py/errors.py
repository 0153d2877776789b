"""What a user's mistake raises."""

import importlib
from typing import Any

PACKAGES = {"google": "protobuf", "huggingface_hub": "huggingface-hub", "mpi4py": "mpi4py mpich"}


class DarknetError(Exception):
    """Bad input. The message names the cause, and the file and line where there is one."""


class ShapeError(DarknetError):
    """A layer cannot take its input at this size."""


def extra(module: str, name: str) -> Any:
    """A module that one of the package's extras installs."""
    try:
        return importlib.import_module(module)
    except (ImportError, RuntimeError):  # the second is mpi4py's, if it finds no MPI
        packages = PACKAGES.get(top := module.split(".")[0], top)
        raise DarknetError(f"this needs the `{name}` extra: pip install {packages}") from None
