"""Choosing a run's batch, and cutting it into passes."""

import itertools
from collections.abc import Iterator

from darknet_py.arrays import ceil_div
from darknet_py.errors import DarknetError, log
from darknet_py.network import Network, purpose
from darknet_py.network.budget import fewest_subdivisions, fitting_rows, largest_shape

PASS_BYTES = 3 << 30  # of activations, where we choose the subdivisions
BATCH = 64  # in place of a batch=1 that was meant for testing
TIME_STEPS = 64  # in place of a time_steps=1 that was meant for generating


def fitting_subdivisions(net: Network, batch: int) -> int:
    """The fewest that divide the batch and keep a pass within PASS_BYTES, at the largest random size too."""
    shape = largest_shape(net, net.shape._replace(n=batch * net.time_steps))
    return fewest_subdivisions(batch, fitting_rows(net, shape, PASS_BYTES))


def set_batch(net: Network, batch: int | None) -> None:
    """A cfg with subdivisions keeps about as many rows in a pass, since its author chose them to fit memory."""
    solver = net.solver
    section = net.section
    if purpose(net) == "text model" and net.time_steps == 1:
        net.time_steps = TIME_STEPS
        log.warning("%s: time_steps=1 is for generating, so this run uses %d", section.where("time_steps"), TIME_STEPS)
    if batch is not None and batch < 1:
        raise DarknetError(f"the batch must be at least 1, not {batch}")
    if solver.batch == 1:
        if batch is None:
            batch = BATCH
            where = section.where("batch")
            log.warning("%s: batch=1 is for testing, so this run uses %d. --batch chooses", where, BATCH)
        solver.subdivisions = fitting_subdivisions(net, batch)
    elif batch is None:
        return
    else:
        most = ceil_div(batch, solver.rows) if solver.subdivisions > 1 else 1
        solver.subdivisions = next(count for count in range(most, 0, -1) if batch % count == 0)
    solver.rows = batch // solver.subdivisions


def own_passes(net: Network) -> list[range]:
    """This rank's rows of the batch, in passes of at most the size that the subdivisions give."""
    batch = net.solver.batch
    rank = net.ranks.rank
    ranks = net.ranks.count
    if batch < ranks:
        raise DarknetError(f"a batch of {batch} is too small for {ranks} ranks. Raise --batch")
    rows = range(batch * rank // ranks, batch * (rank + 1) // ranks)
    count = ceil_div(len(rows), net.solver.rows)
    return [rows[len(rows) * i // count : len(rows) * (i + 1) // count] for i in range(count)]


def schedule(net: Network) -> Iterator[tuple[int, int, range]]:
    """For each of this rank's passes from here on: the updates before it, the rows that those saw, and its rows."""
    updates = itertools.count(net.updates)
    seen_before = itertools.count(net.seen, net.solver.batch * net.time_steps)
    passes = own_passes(net)
    return ((update, seen, rows) for update, seen in zip(updates, seen_before, strict=True) for rows in passes)
