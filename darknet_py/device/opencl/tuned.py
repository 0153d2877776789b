"""What was measured on a device, in the user's cache: files for each device, driver and version of the kernels."""

import hashlib
import json
from pathlib import Path
from typing import Any

import platformdirs

from darknet_py.device.opencl.costs import ConvChoice
from darknet_py.device.opencl.problems import Problem
from darknet_py.device.opencl.programs import sources
from darknet_py.device.opencl.runtime import Runtime
from darknet_py.files import replacing, reporting


def folder() -> Path:
    return platformdirs.user_cache_path("darknet_py", appauthor=False) / "tuned"


def path_for(rt: Runtime, subject: str) -> Path:
    """`subject` is "choices", from `tune`, or "tiles", from calibration."""
    digest = hashlib.sha256(repr((rt.describe(), rt.device.version, sources())).encode()).hexdigest()
    return folder() / f"{digest[:16]}-{subject}.json"


def key(record: Any) -> str:
    """The numbers in a nest of tuples."""
    return " ".join(map(key, record)) if isinstance(record, tuple) else str(int(record))


def read_table(rt: Runtime, subject: str) -> dict[str, Any]:
    """A missing or damaged file has no entries."""
    try:
        return dict(json.loads(path_for(rt, subject).read_bytes())[subject])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def write_table(rt: Runtime, subject: str, table: dict[str, Any]) -> None:
    path = path_for(rt, subject)
    with reporting(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(json.dumps({"device": rt.describe(), subject: table}, indent=1).encode())


def read_choices(rt: Runtime) -> dict[str, str]:
    """From a problem's key to a choice's."""
    return read_table(rt, "choices")


def add_choice(rt: Runtime, problem: Problem, choice: ConvChoice) -> None:
    write_table(rt, "choices", read_choices(rt) | {key(problem): key(choice)})
