"""The picture of a run: its loss, and its validation metrics."""

import numpy as np

from darknet_py.arrays import Host, ceil_div
from darknet_py.training.folder import COLUMNS, RunFolder

POINTS = 250  # on the loss curve
LOG_SCALE_RATIO = 30  # of the highest loss to the lowest, above which the axis is logarithmic


def _loss_curve(run: RunFolder) -> Host:
    """(points, 2): the update and the loss, each as the mean over a stretch of the run."""
    losses = np.array([(row[0], row[COLUMNS.index("loss")]) for row in run.rows])
    updates_per_point = ceil_div(len(losses), POINTS)
    stretches = np.array_split(losses, ceil_div(len(losses), updates_per_point))
    return np.array([stretch.mean(0) for stretch in stretches])


def draw_chart(run: RunFolder, max_batches: int) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure((8, 6), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True)
    updates, losses = _loss_curve(run).T
    upper.plot(updates, losses, marker="." if len(losses) < 20 else "")
    upper.set(ylabel="training loss", yscale="log" if 0 < LOG_SCALE_RATIO * losses.min() < losses.max() else "linear")
    upper.set_title(run.name, parse_math=False)
    validated = np.array([row for row in run.rows if len(COLUMNS) < len(row) == len(run.columns)])
    if len(validated):
        for i in range(len(COLUMNS), len(run.columns)):
            lower.plot(validated[:, 0], validated[:, i], marker="o", label=f"{run.columns[i]} {validated[-1, i]:.3f}")
        lower.legend()
    lower.set(xlabel="update", ylabel="validation", xlim=(0, max_batches * 1.01))
    for axes in (upper, lower):
        axes.grid(alpha=0.3)
    with run.own.writing(run.chart) as file:
        figure.savefig(file, format="png")
