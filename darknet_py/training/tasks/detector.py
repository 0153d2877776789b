"""Training a detector."""

import dataclasses
import itertools
from contextlib import closing

import numpy as np

from darknet_py.arrays import Host
from darknet_py.boxes import pad_boxes
from darknet_py.data.jitter import Jitter, augment_boxes
from darknet_py.data.loader import Batch, shuffled
from darknet_py.data.reader import Source, read_box_dataset
from darknet_py.inference.detector import detector_fit
from darknet_py.inference.metrics.classes import check_count, check_room
from darknet_py.inference.metrics.mean_ap import measure_mean_ap
from darknet_py.network import Network
from darknet_py.network.budget import random_shape, total_stride
from darknet_py.network.resize import resize_network
from darknet_py.training.batch import schedule
from darknet_py.training.tasks.images import ImageTask
from darknet_py.training.tasks.task import EarlierTraining, Passes, Sample

HOLD = 10  # updates at one random size
SETTLE = 100  # the last updates, or the last tenth, are at the cfg's size, so that batch norm's statistics fit that


class BoxTask(ImageTask):
    metrics: tuple[str, ...] = "map50", "map50_95"

    def __init__(self, net: Network, data: Source, earlier: EarlierTraining) -> None:
        dataset = read_box_dataset(data, training=True, format_1=earlier.format_1)
        if earlier.is_resumed:
            check_room(net, dataset)
        else:
            check_count(net, dataset)
        super().__init__(dataset, earlier)

    def passes(self, net: Network) -> Passes:
        self.shape = net.shape  # which random= changes, and validation goes back to
        head = net.heads[-1]
        fit = detector_fit(net)
        jitter = Jitter(head.jitter, head.resize)
        unmixed = dataclasses.replace(net.augmentation, mosaic=False, cutmix=False, mixup=False)
        stride = total_stride(net)
        steps = net.time_steps
        seed = net.solver.seed
        settled = net.solver.max_batches - min(SETTLE, net.solver.max_batches // 10)
        to_load, to_train = itertools.tee(schedule(net))  # the loader runs a few passes ahead

        def batch(update: int, seen: int, own: range) -> Batch[Host]:
            # The steps of one sequence are neighbours in the list, as frames of a video would be.
            firsts = shuffled(self.train.size, seed, seen // steps + own.start, len(own))
            rows = (np.arange(steps)[:, None] + firsts).ravel().tolist()
            shape = self.shape._replace(n=len(own) * steps)

            def fill(i: int, out: Host) -> Host:
                rng = np.random.default_rng([seed, seen + own[i % len(own)], 1])
                others = rng.integers(self.train.size, size=4) + i // len(own)  # for a mosaic's other quarters

                def fetch(quarter: int) -> tuple[Host, Host]:
                    row, image = self.readable_image(net, others[quarter] if quarter else rows[i])
                    return image, self.train.labels[row]

                if update >= net.augmentation.jitter_until * net.solver.max_batches:
                    return augment_boxes(fetch, out, fit, unmixed, Jitter(0, 1), rng)
                return augment_boxes(fetch, out, fit, net.augmentation, jitter, rng)

            if not head.random or update >= settled:
                return Batch(shape, fill)
            rng = np.random.default_rng([seed, update // HOLD, 3])
            return Batch(random_shape(shape, head.random, stride, rng.random(), int(rng.choice([-1, 1]))), fill)

        with closing(self.load(net, itertools.starmap(batch, to_load))) as batches:
            for (x, boxes), (_, _, own) in zip(batches, to_train, strict=False):
                yield Sample(x, pad_boxes(boxes), first=own.start * steps)

    def validate(self, net: Network) -> list[float]:
        if not self.valid:
            return []
        steps = net.time_steps
        resize_network(net, self.shape.w, self.shape.h)
        scores = measure_mean_ap(net, self.valid)
        resize_network(net, time_steps=steps)
        return [scores.map50, scores.map50_95]
