"""Parameters side by side in one buffer, so that a GPU can update all of them in one launch."""

from typing import Any, NamedTuple

from darknet_py.arrays import CACHE_LINE, ceil_div

# Floats. Each parameter starts on a page, since a sub-buffer must be aligned, to 4 KB on the strictest drivers.
ARENA_PAGE = 1024


def padded_size(floats: int) -> int:
    """Whole pages, with the room after the end that every array has."""
    return ceil_div(floats + CACHE_LINE // 4, ARENA_PAGE) * ARENA_PAGE


class Arena:
    """It has one buffer for each role, such as "values" and "updates". A parameter has the same place in all."""

    def __init__(self) -> None:
        self.floats = 0
        self.buffers: dict[str, Any] = {}

    def reserve(self, floats: int) -> int:
        """Returns where they start."""
        start = self.floats
        self.floats += padded_size(floats)
        return start

    def __getstate__(self) -> dict[str, Any]:
        return {"floats": self.floats, "buffers": {}}  # each tensor brings its own values


class Slot(NamedTuple):
    """Where a tensor lies in an arena."""

    arena: Arena
    role: str
    start: int

    def storage(self, dev: Any, floats: int) -> Any:
        buffers = self.arena.buffers
        if self.role not in buffers:
            buffers[self.role] = dev.allocate((self.arena.floats,))
        return dev.sub_buffer(buffers[self.role], self.start, floats)
