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
from darknet_py.training.distributed.open_mpi import unbind_rank

GRACE = 3  # seconds in which rank 0 reports a mistake that every rank has met


class ProcessGroup(logging.Filter):
    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self.ranks = ranks
        self.seen_warnings: set[str] = set()
        self.unsent_warnings: list[str] = []  # for rank 0 to give
        host = platform.node()
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        places = ranks.all_gather((host, cores))
        self.local_rank = [name for name, _ in places[: ranks.rank]].count(host)
        self.ranks_on_these_cores = places.count((host, cores))

    def filter(self, record: logging.LogRecord) -> bool:
        """Rank 0 speaks for all, and gives each warning once."""
        message = record.getMessage()
        if message in self.seen_warnings:
            return False
        if record.levelno >= logging.WARNING:
            self.seen_warnings.add(message)
            if self.ranks.rank > 0:
                self.unsent_warnings.append(message)
        return self.ranks.rank == 0

    def agree_to_stop(self, wanted: bool) -> bool:
        """After each update: whether any rank wants to stop. It also hands the warnings to rank 0."""
        warnings = self.unsent_warnings
        self.unsent_warnings = []
        answers = self.ranks.all_gather((wanted, warnings))
        if self.ranks.rank == 0:
            for _, messages in answers:
                for message in messages:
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
    unbind_rank()
    group = ProcessGroup(join_ranks())
    share_cores(group.ranks_on_these_cores)
    if group.ranks.count == 1:
        yield group
        return
    log.addFilter(group)
    try:
        yield group
    except Exception:
        extra("mpi4py.run", "mpi").set_abort_status(2)  # this process's end then ends the others, which wait for it
        if group.ranks.rank > 0:
            time.sleep(GRACE)
        raise
    except KeyboardInterrupt:
        extra("mpi4py.run", "mpi").set_abort_status(130)
        raise
    finally:
        log.removeFilter(group)
