"""The picture of a run: its loss, and its validation metrics."""

import numpy as np

from darknet_py.arrays import ceil_div
from darknet_py.files import replacing
from darknet_py.training.folder import COLUMNS, RunFolder

POINTS = 250  # on the loss curve; each is the mean of its updates


def draw_chart(run: RunFolder, max_batches: int) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure((8, 6), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True)
    losses = np.array([(row[0], row[COLUMNS.index("loss")]) for row in run.rows])
    curve = np.array(
        [part.mean(0) for part in np.array_split(losses, ceil_div(len(losses), ceil_div(len(losses), POINTS)))]
    )
    upper.plot(*curve.T, marker="." if len(curve) < 20 else "")
    upper.set(ylabel="training loss", yscale="log" if 0 < 30 * curve[:, 1].min() < curve[:, 1].max() else "linear")
    upper.set_title(run.name, parse_math=False)
    scored = np.array([row for row in run.rows if len(row) == len(run.columns)]).reshape(-1, len(run.columns))
    for i in range(len(COLUMNS), len(run.columns)) if len(scored) else ():
        lower.plot(scored[:, 0], scored[:, i], marker="o", label=f"{run.columns[i]} {scored[-1, i]:.3f}")
        lower.legend()
    lower.set(xlabel="update", ylabel="validation", xlim=(0, max_batches * 1.01))
    for axes in (upper, lower):
        axes.grid(alpha=0.3)
    with replacing(run.chart) as file:
        figure.savefig(file, format="png")
