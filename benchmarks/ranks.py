"""Times training on one-thread ranks, and models larger clusters: python benchmarks/ranks.py [CFG [BATCH [RANKS]]]

The model: a ring all-reduce sends 2 (N - 1) / N times the gradients' bytes through each node's link, with 2 (N - 1)
hops of latency for each bucket. It may overlap the last backward pass, which is two thirds of a pass. Each node is
like this computer, and takes the cfg's batch.
"""

import argparse
import csv
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import darknet_py as dn
from darknet_py.arrays import ceil_div
from darknet_py.files import shipped
from darknet_py.training.distributed.all_reduce import BUCKET, parts_of

RUN = [sys.executable, str(Path(__file__).parents[1] / "run.py")]
UPDATES, LATENCY = 12, 20e-6  # seconds for a hop
CLUSTERS = [(nodes, gigabits) for gigabits in (10, 100) for nodes in (8, 64)]


def update_seconds(cfg: str, batch: int, ranks: int) -> float:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    with tempfile.TemporaryDirectory() as folder:
        words = ["train", cfg, "--batch", batch, "--max-batches", UPDATES, "--threads", 1, "--out", folder]
        subprocess.run([mpiexec, "-n", str(ranks), *RUN, *map(str, words)], check=True, capture_output=True)
        rows = list(csv.DictReader(next(Path(folder).glob("*.csv")).read_text().splitlines()))
    return float(np.median(np.diff([float(row["seconds"]) for row in rows[2:-1]])))


def modelled_row(cfg: Path) -> str:
    net = dn.load_network(cfg, train=True)
    batch, size = net.solver.batch, sum(part.tensor.nbytes for l in net.layers for part in parts_of(l, 1))
    x, times = np.random.default_rng(0).random((net.shape.n, net.shape.c, *net.shape[1:3]), np.float32), []
    net.solver.learning_rate, passes, net.solver.subdivisions = 0, net.solver.subdivisions, 1
    for _ in range(4):
        start = time.perf_counter()
        dn.train_batch(net, x, np.zeros((len(x), 1, 5)) if net.heads else np.zeros(net.pass_inputs.truth.shape))
        times.append(time.perf_counter() - start)
    one, cells = statistics.median(times[1:]), []
    for nodes, gigabits in CLUSTERS:
        sending = 2 * (nodes - 1) * (size * 8e-9 / gigabits / nodes + ceil_div(size, 4 * BUCKET) * LATENCY)
        cells.append(f"{passes * one / (passes * one + max(0, sending - one * 2 / 3)):.0%}")
    return f"| {cfg.stem} | {batch} | {size / 1e6:,.2f} | {1e3 * passes * one:,.1f} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, usual in (("cfg", "darknet19"), ("batch", 128), ("ranks", 2)):
        parser.add_argument(name, nargs="?", type=type(usual), default=usual)
    args = parser.parse_args()
    one, many = (update_seconds(args.cfg, args.batch, ranks) for ranks in (1, args.ranks))
    print(f"{args.cfg}, batch {args.batch}: {one:.2f} s on one rank, {many:.2f} s on {args.ranks}: {one / many:.2f}x\n")
    columns = ["network", "batch of a node", "MB per update", "ms", *(f"{n} nodes, {g} Gbit/s" for n, g in CLUSTERS)]
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    for cfg in sorted(shipped("cfg").glob("*.cfg")):
        print(modelled_row(cfg), flush=True)


if __name__ == "__main__":
    main()
