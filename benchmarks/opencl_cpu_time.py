"""CPU time (user and system) of passes on an OpenCL device that is the CPU, for comparing checkouts.

    python benchmarks/opencl_cpu_time.py OLD_CHECKOUT .

It says nothing about a GPU. Each checkout runs in its own process, and the figure is its best pass.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

# The network, whether it trains, the batch and the image's side.
JOBS = (
    ("yolov4-tiny", False, 1, 416),
    ("darknet19", False, 1, 256),
    ("yolo-depthwise", False, 1, 320),
    ("yolov4-tiny", True, 4, 224),
    ("small-conv", True, 64, 32),
)
PASSES = 8


def measure() -> None:
    import darknet_py as dn

    for name, train, batch, side in JOBS:
        net = dn.load_network(name, gpu=True, train=train, size=(side, side))
        net.solver.subdivisions = 1
        x = np.random.default_rng(0).random((batch, 3, side, side), np.float32)
        truth = [[[0.5, 0.5, 0.3, 0.3, 0]]] * batch if net.heads else np.eye(10)[[0] * batch]
        times = []
        for _ in range(PASSES):
            start = time.process_time()
            if train:
                dn.train_batch(net, x, truth)
            else:
                dn.network_predict(net, x)
            net.dev.finish()
            times.append(time.process_time() - start)
        print(1000 * min(times))


def main(checkouts: list[str]) -> None:
    columns = []
    for checkout in checkouts:
        environment = os.environ | {"PYTHONPATH": str(Path(checkout).resolve())}
        columns.append(subprocess.check_output([sys.executable, __file__], env=environment, text=True).split())
    print(f"| CPU ms | {' | '.join(checkouts)} |")
    for (name, train, batch, _), *times in zip(JOBS, *columns, strict=True):
        cells = " | ".join(f"{float(ms):.1f}" for ms in times)
        print(f"| {name}, {'training' if train else 'inference'} at batch {batch} | {cells} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        main(sys.argv[1:])
    else:
        measure()
