"""Training a detector."""

import itertools
from contextlib import closing

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import pad_boxes
from darknet_py.data.jitter import Jitter, augment_boxes
from darknet_py.data.loader import Batch, shuffled
from darknet_py.data.reader import read_box_dataset
from darknet_py.files import PathLike
from darknet_py.inference.detector import detector_fit
from darknet_py.inference.metrics.mean_ap import check_classes, measure_mean_ap
from darknet_py.network import Network
from darknet_py.network.budget import random_shape, total_stride
from darknet_py.network.resize import resize_network
from darknet_py.training.batch import schedule
from darknet_py.training.tasks.images import ImageTask
from darknet_py.training.tasks.task import Passes, Sample

HOLD = 10  # updates at one random size
SETTLE = 100  # the last updates, or the last tenth, are at the cfg's size, so that batch norm's statistics fit that


class BoxTask(ImageTask):
    metrics: tuple[str, ...] = "map50", "map50_95"

    def __init__(self, net: Network, data: PathLike | None) -> None:
        check_classes(net, dataset := read_box_dataset(data, training=True))
        super().__init__(dataset)

    def passes(self, net: Network) -> Passes:
        solver, head, fit, steps = net.solver, net.heads[-1], detector_fit(net), net.time_steps
        self.shape = shape = net.shape
        stride = total_stride(net)
        jitter, settled = Jitter(head.jitter, head.resize), solver.max_batches - min(SETTLE, solver.max_batches // 10)
        seed, (passes, again) = solver.seed, itertools.tee(schedule(net))

        def batch(update: int, seen: int, own: range) -> Batch[Host]:
            # The steps of one sequence are neighbours in the list, as frames of a video would be.
            firsts = shuffled(self.train.size, seed, seen // steps + own.start, len(own))
            rows, part = (np.arange(steps)[:, None] + firsts).ravel().tolist(), shape._replace(n=len(own) * steps)

            def fill(i: int, out: Host) -> Host:
                rng = np.random.default_rng([seed, seen + own[i % len(own)], 1])
                others = rng.integers(self.train.size, size=4) + i // len(own)

                def fetch(quarter: int) -> tuple[Host, Host]:
                    row, image = self.readable_image(net, others[quarter] if quarter else rows[i])
                    return image, self.train.labels[row]

                return augment_boxes(fetch, out, fit, net.augmentation, jitter, rng)

            if not head.random or update >= settled:
                return Batch(part, fill)
            rng = np.random.default_rng([seed, update // HOLD, 3])
            return Batch(random_shape(part, head.random, stride, rng.random(), rng.choice([-1, 1])), fill)

        with closing(self.load(net, itertools.starmap(batch, passes))) as batches:
            for (x, boxes), (*_, own) in zip(batches, again, strict=False):
                yield Sample(x, pad_boxes(boxes), first=own.start * steps)

    def validate(self, net: Network) -> list[float]:
        if not self.valid:
            return []
        steps = net.time_steps
        resize_network(net, self.shape.w, self.shape.h)
        scores = measure_mean_ap(net, self.valid)
        resize_network(net, time_steps=steps)
        return [scores.map50, scores.map50_95]
