"""The processes that train one network together. MPI connects them; without `mpiexec` there is one."""

import os
from typing import Any, TypeVar

from darknet_py.arrays import Host
from darknet_py.errors import DarknetError, extra

T = TypeVar("T")
SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"  # what the launchers tell a process


class Ranks:
    def __init__(self, world: Any = None) -> None:
        self.world = world
        self.rank: int = world.rank if world else 0
        self.count: int = world.size if world else 1

    def all_gather(self, value: T) -> list[T]:
        """Every rank's, to every rank."""
        return list(self.world.allgather(value)) if self.world else [value]

    def broadcast(self, value: T) -> T:
        """Rank 0's value, to every rank."""
        found: T = self.world.bcast(value) if self.world else value
        return found

    def broadcast_array(self, array: Host) -> None:
        """Overwrite each rank's array with rank 0's."""
        if self.world:
            self.world.Bcast(array)

    def barrier(self) -> None:
        """Wait until every rank has got here."""
        if self.world:
            self.world.Barrier()


ALONE = Ranks()


def launched() -> bool:
    """As one of several. Slurm's srun counts only when it speaks to MPI."""
    names = SIZES + ("SLURM_STEP_NUM_TASKS",) * ("PMIX_RANK" in os.environ)
    return any(os.environ.get(name, "1") != "1" for name in names)


def join_ranks() -> Ranks:
    if not launched():
        return ALONE
    if (world := extra("mpi4py.MPI", "mpi").COMM_WORLD).size == 1:
        raise DarknetError("mpi4py sees no other rank, so this mpiexec belongs to another MPI library than its own")
    return Ranks(world)
