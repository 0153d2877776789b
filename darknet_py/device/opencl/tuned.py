"""The choices that `tune` found fastest, in the user's cache: one file for each device, driver and kernel source."""

import hashlib
import json
from pathlib import Path

import platformdirs

from darknet_py.device.opencl.patches import Job
from darknet_py.device.opencl.programs import sources
from darknet_py.device.opencl.runtime import Runtime, ints
from darknet_py.device.opencl.tiles import Choice
from darknet_py.files import replacing, reporting


def folder() -> Path:
    return platformdirs.user_cache_path("darknet_py", appauthor=False) / "tuned"


def path_for(rt: Runtime) -> Path:
    digest = hashlib.sha256(repr((rt.describe(), rt.device.version, sources())).encode()).hexdigest()
    return folder() / f"{digest[:16]}.json"


def key(record: Job | Choice) -> str:
    return " ".join(map(str, ints(record)))


def read_tuned(rt: Runtime) -> dict[str, str]:
    """From a job's key to a choice's. A missing or damaged file has none."""
    try:
        return dict(json.loads(path_for(rt).read_bytes())["choices"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def write_tuned(rt: Runtime, winners: dict[Job, Choice]) -> None:
    """Add to what the file holds."""
    path, stored = path_for(rt), read_tuned(rt) | {key(job): key(choice) for job, choice in winners.items()}
    with reporting(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(json.dumps({"device": rt.describe(), "choices": stored}, indent=1).encode())
