"""What the tasks on images share."""

import itertools
import zlib
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import TypeVar

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.dataset import Dataset, renumber
from darknet_py.data.images import open_image
from darknet_py.data.loader import Batch, load_ahead, shuffled
from darknet_py.data.mixing import Mixture, mix_images, mixes
from darknet_py.data.names import match_names, same_classes, shown
from darknet_py.data.prepare import DRAWS, augment, resample
from darknet_py.data.reader import training_splits
from darknet_py.data.splits import image_hashes
from darknet_py.errors import DarknetError, log
from darknet_py.inference.classifier import classifier_fit
from darknet_py.network import Network
from darknet_py.training.batch import schedule
from darknet_py.training.tasks.bit_depth import fit_pixel_range, sixteen_bit_images
from darknet_py.training.tasks.task import DataHashes, EarlierTraining

T = TypeVar("T")


def _in_known_order(dataset: Dataset, earlier: EarlierTraining) -> Dataset:
    """A resumed run keeps its class numbers. So do the weights of a new one, unless the data set has its own order."""
    if not earlier.names or not dataset.names or not (earlier.is_resumed or dataset.sorted_names):
        return dataset
    if same_classes(dataset.names, earlier.names):
        return renumber(dataset, match_names(dataset.names, earlier.names), list(earlier.names))
    if earlier.is_resumed:
        raise DarknetError(
            f"the run to resume had other classes: {shown(earlier.names)}. {dataset.path} has {shown(dataset.names)}. "
            "Give the same --data as before"
        )
    return dataset


class ImageTask:
    unit = "images"

    def __init__(self, dataset: Dataset, earlier: EarlierTraining) -> None:
        dataset = _in_known_order(dataset, earlier)
        self.train, self.valid = training_splits(dataset, earlier.format_1)
        self.classes = dataset.classes
        self.names = dataset.names
        self.inputs = dataset.inputs
        self.validation_rows = self.valid.size if self.valid else 0
        self.broken: set[int] = set()  # the training images that could not be read

    def hashes(self) -> DataHashes:
        labels = 0
        for split in filter(None, (self.train, self.valid)):
            values = np.concatenate(list(split.labels)) if split.has_boxes else split.labels
            labels = zlib.crc32(values.astype("<f4").tobytes(), labels)
        return DataHashes(image_hashes(self.train), image_hashes(self.valid), labels)

    def merit(self, score: float) -> float:
        return score

    def load(self, net: Network, batches: Iterable[Batch[T]]) -> Generator[tuple[Host, list[T]]]:
        """A GPU takes 8-bit images as bytes, which upload four times as fast as floats."""
        sixteen_bit = sixteen_bit_images(self.train)
        if sixteen_bit.size:
            fit_pixel_range(net, sixteen_bit)
        fits_bytes = not sixteen_bit.size and net.preprocessing.mean_image is None
        return load_ahead(batches, as_bytes=net.gpu and fits_bytes)

    def readable_image(self, net: Network, first: int) -> tuple[int, Host]:
        """Image `first`, or the next one that can be read: one bad file must not end a long run."""
        for step in range(self.train.size):
            i = (first + step) % self.train.size
            if i not in self.broken:
                try:
                    return i, open_image(self.train.picture(i), net.shape.c, net.preprocessing.decoding)
                except DarknetError as error:
                    self.broken.add(i)
                    if len(self.broken) > self.train.size // 2:
                        raise DarknetError(f"most of the training images are unreadable. The latest: {error}") from None
                    log.warning("Skipped: %s", error)
        raise DarknetError("none of the training images could be read")

    def crops(self, net: Network) -> Generator[tuple[Host, list[Mixture], int]]:
        """The input of every pass with a classifier's augmentation, the images that it shows, and its first row."""
        shape = net.shape
        fit = classifier_fit(net)
        seed = net.solver.seed
        to_load, to_train = itertools.tee(schedule(net))  # the loader runs a few passes ahead
        if net.time_steps > 1:
            raise net.section.error("time_steps", "needs sequences. [rows] makes one of an image; or use train_batch")

        def place(image: Host, out: Host, draws: list[float]) -> None:
            augment(resample(image, out, fit, net.preprocessing, cut=False), out, fit, net.augmentation, draws)

        def draw(wanted: int, out: Host, draws: list[float]) -> int:
            row, image = self.readable_image(net, wanted)
            place(image, out, draws)
            if net.preprocessing.mean_image is not None:  # it is cropped and mirrored along, as in Caffe
                mean = np.empty_like(out)
                place(net.preprocessing.mean_image, mean, draws)
                out -= mean
            return row

        def batch(_: int, seen: int, own: range) -> Batch[Mixture]:
            rows = shuffled(self.train.size, seed, seen + own.start, len(own))
            draws = np.random.default_rng([seed, seen, 1]).random((own.stop, DRAWS))[own.start :].tolist()

            def fill(i: int, out: Host) -> Mixture:
                first = draw(rows[i], out, draws[i])
                if not mixes(net.augmentation):
                    return [(first, 1.0)]
                rng = np.random.default_rng([seed, seen + own[i], 4])

                def draw_another(out: Host) -> int:
                    return draw(int(rng.integers(self.train.size)), out, rng.random(DRAWS).tolist())

                return mix_images(out, first, draw_another, net.augmentation, rng)

            return Batch(shape._replace(n=len(own)), fill)

        with closing(self.load(net, itertools.starmap(batch, to_load))) as batches:
            for (x, rows), (_, _, own) in zip(batches, to_train, strict=False):
                yield x, rows, own.start
