"""Choosing a run's batch, and cutting it into passes."""

from darknet_py.arrays import ceil_div
from darknet_py.errors import DarknetError
from darknet_py.memory import fewest_subdivisions, fitting_rows, largest_shape
from darknet_py.network import Network, purpose
from darknet_py.notices import log

PASS_BYTES = 3 << 30  # of activations, where we choose the subdivisions
BATCH, TIME_STEPS = 64, 64  # in place of a 1 that was meant for testing


def fitting_subdivisions(net: Network, batch: int) -> int:
    """The fewest that divide the batch and keep a pass within PASS_BYTES, at the largest random size too."""
    shape = largest_shape(net, net.shape._replace(n=batch * net.time_steps))
    return fewest_subdivisions(batch, fitting_rows(net, shape, PASS_BYTES))


def set_batch(net: Network, batch: int | None) -> None:
    """A cfg with subdivisions keeps about as many rows in a pass, since its author chose them to fit memory."""
    solver, section = net.solver, net.section
    if purpose(net) == "text model" and net.time_steps == 1:
        net.time_steps = TIME_STEPS
        log.warning("%s: time_steps=1 is for generating, so this run uses %d", section.where("time_steps"), TIME_STEPS)
    if batch is not None and batch < 1:
        raise DarknetError(f"the batch must be at least 1, not {batch}")
    if solver.batch == 1:
        if batch is None:
            batch = BATCH
            log.warning(
                "%s: batch=1 is for testing, so this run uses %d. --batch chooses", section.where("batch"), BATCH
            )
        solver.subdivisions = fitting_subdivisions(net, batch)
    elif batch is None:
        return
    else:
        most = ceil_div(batch, solver.rows) if solver.subdivisions > 1 else 1
        solver.subdivisions = next(count for count in range(most, 0, -1) if batch % count == 0)
    solver.rows = batch // solver.subdivisions
