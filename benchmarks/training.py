"""Times a classifier's training step beside PyTorch's: python benchmarks/training.py alexnet:128 resnet18:32

Both start from the same weights, take the same NumPy batch and use the same threads. PyTorch gets the faster of its
two memory formats, and its fused optimiser.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from torch_model import TorchModel

import darknet_py as dn
from darknet_py.threads import get_threads

ROUNDS = 5


def seconds(step: Callable[[], object]) -> float:
    """Of one step. A short one is repeated, after a pause in which the other side's threads go to sleep."""
    time.sleep(0.3)
    start, count = time.perf_counter(), 0
    while time.perf_counter() < start + 0.5:
        step()
        count += 1
    return (time.perf_counter() - start) / count


def compare(cfg: str, batch: int) -> None:
    net = dn.load_network(cfg, train=True)
    net.solver.subdivisions, net.solver.learning_rate = 1, 1e-6
    rng, classes = np.random.default_rng(0), net.truth.shape[1]
    x, labels = (
        rng.random((batch, net.shape.c, net.shape.h, net.shape.w), np.float32),
        rng.integers(classes, size=batch),
    )
    truth = np.eye(classes, dtype=np.float32)[labels]

    def torch_step(layout: torch.memory_format) -> Callable[[], object]:
        model = TorchModel(net).to(memory_format=layout)
        with torch.no_grad():
            theirs = model.eval()(torch.from_numpy(x[:2])).softmax(1).numpy()
        assert abs(dn.network_predict(net, x[:2])[0][:, :, 0, 0] - theirs).max() <= 1e-4 * theirs.max()
        optimizer = torch.optim.SGD(model.train().parameters(), 1e-6, momentum=0.9, weight_decay=5e-4, fused=True)

        def step() -> object:
            optimizer.zero_grad()
            logits = model(torch.from_numpy(x).contiguous(memory_format=layout))
            torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels)).backward()
            return optimizer.step()

        return step

    steps = [lambda: dn.train_batch(net, x, truth), *map(torch_step, (torch.contiguous_format, torch.channels_last))]
    rounds = [[seconds(step) for step in steps] for _ in range(1 + ROUNDS)][1:]  # in turns, so that drift hits all
    ours, *theirs = (1000 * statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"| {cfg} | {batch} | {ours:,.1f} | {min(theirs):,.1f} | {min(theirs) / ours:.2f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["alexnet:128"], metavar="CFG:BATCH")
    jobs = parser.parse_args().jobs
    torch.set_num_threads(get_threads())
    print(f"PyTorch {torch.__version__}, {get_threads()} threads\n")
    print("| network | batch | ours, ms | PyTorch, ms | ratio |\n|---|---|---|---|---|")
    for cfg, _, batch in (job.rpartition(":") for job in jobs):
        compare(cfg, int(batch))


if __name__ == "__main__":
    main()
