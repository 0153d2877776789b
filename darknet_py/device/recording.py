"""Recording a device's launches, and the arrays that exist only between them. Both devices share this."""

import threading
from collections.abc import Callable
from typing import Any

from darknet_py.device import WeightCache
from darknet_py.device.backend import Recording
from darknet_py.device.tensor import Tensor


class Recorder(threading.local):
    """A device appends its launches to `recording` while there is one, and otherwise runs them at once."""

    recording: Recording | None = None

    def __init__(self, allocate: Callable[[tuple[int, ...]], Any]) -> None:
        self.allocate = allocate

    def record(self, work: Callable[[], None]) -> Recording:
        outer, recording = self.recording, Recording()
        try:
            self.recording = recording
            work()
            self.recording = outer  # not in a `finally`, which Ctrl-C could cut short
        except BaseException:
            self.recording = outer
            raise
        return recording

    def workspace(self, floats: int) -> Any:
        """An array for results that pass between the launches of one operation. It starts with any values."""
        if self.recording is None:
            return self.allocate((floats,))
        tensor = Tensor(None, (floats,), transient=True)
        self.recording.workspaces.append(tensor)
        return tensor

    def packed_weights(
        self, cache: WeightCache | None, key: tuple[Any, ...], floats: int, pack: Callable[[Any], None]
    ) -> Any:
        """From the cache if there is one, or else packed anew in every pass."""
        packed = cache(key, floats, pack) if cache else None
        if packed is None:
            packed = self.workspace(floats)
            pack(packed)
        return packed
