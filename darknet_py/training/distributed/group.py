"""What a rank does about the others: sharing a host, keeping quiet, and ending the job if it fails."""

import contextlib
import logging
import os
import platform
import time
from collections.abc import Iterator, Sequence

from darknet_py.device.threads import share_cores
from darknet_py.errors import DarknetError, extra, log
from darknet_py.network.ranks import Ranks, join_ranks

GRACE = 3  # seconds in which rank 0 reports a mistake that every rank has met


class ProcessGroup(logging.Filter):
    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self.ranks, self.held, self.said = ranks, list[str](), set[str]()
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        places = ranks.gather(here := (platform.node(), cores))
        self.local_rank = sum(host == here[0] for host, _ in places[: ranks.rank])
        self.sharers = places.count(here)

    def filter(self, record: logging.LogRecord) -> bool:
        """Rank 0 speaks for all, and gives each warning once."""
        message = record.getMessage()
        if record.levelno < logging.WARNING or message in self.said:
            return self.ranks.rank == 0 and message not in self.said
        self.said.add(message)
        self.held += [message] * (self.ranks.rank > 0)
        return self.ranks.rank == 0

    def agree_to_stop(self, wanted: bool) -> bool:
        """After each update. It also hands the warnings to rank 0."""
        held, self.held = self.held, []
        answers = self.ranks.gather((wanted, held))
        for message in (message for _, messages in answers if self.ranks.rank == 0 for message in messages):
            log.warning("%s", message)
        return any(stop for stop, _ in answers)

    def own_device(self, device: int | Sequence[int] | None) -> int | None:
        if not isinstance(device, Sequence):
            return device
        if not device or (len(device) > 1 and self.ranks.count == 1):
            raise DarknetError(f"{len(device)} devices need as many processes: start the program with mpiexec")
        return device[self.local_rank % len(device)]


@contextlib.contextmanager
def process_group() -> Iterator[ProcessGroup]:
    group = ProcessGroup(join_ranks())
    if group.ranks.count == 1:
        yield group
        return
    share_cores(group.sharers)
    log.addFilter(group)
    try:
        yield group
    except Exception:
        extra("mpi4py.run", "mpi").set_abort_status(2)  # this process's end then ends the others, which wait for it
        time.sleep(GRACE * (group.ranks.rank > 0))
        raise
    except KeyboardInterrupt:
        extra("mpi4py.run", "mpi").set_abort_status(130)
        raise
    finally:
        log.removeFilter(group)
