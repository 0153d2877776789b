"""Taking many images through a network, while the next ones are decoded."""

import itertools
import operator
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, TypeVar

import numpy as np

from darknet_py.arrays import Host, Shape
from darknet_py.data.dataset import Split
from darknet_py.data.images import Picture, is_one_picture, open_image, read_pixels
from darknet_py.data.loader import AHEAD, Batch, load_ahead
from darknet_py.data.prepare import Fit, Placement, prepare, resample
from darknet_py.errors import DarknetError, log
from darknet_py.inference.predict import FrameState, batch_for, predict_images
from darknet_py.network import Network

T = TypeVar("T")


class Shown(NamedTuple):
    """An image's own size, and where it lay on the network's input."""

    width: int
    height: int
    placement: Placement


class Fitted(NamedTuple):
    """An image that is at the network's size already."""

    values: Host  # (h, w, c), as `_show` leaves them
    shown: Shown


Reader = Callable[[Sequence[Host], Host, Shown], T]  # takes an image's outputs and input, as (h, w, c) views


def _place(net: Network, image: Host, out: Host, fit: Fit) -> Placement:
    if not net.heads or net.preprocessing.interpolation == "OPENCV":
        image = resample(image, out, fit, net.preprocessing, cut=True)
    return prepare(image, out, fit)


def _show(net: Network, picture: Picture | Fitted, out: Host, fit: Fit) -> Shown:
    """Fill `out`, (h, w, c), with values from 0 to 1, less any mean image."""
    if isinstance(picture, Fitted):
        out[...] = picture.values
        return picture.shown
    image = open_image(picture, out.shape[2], net.preprocessing.decoding)
    height, width, _ = image.shape
    placement = _place(net, image, out, fit)
    if net.preprocessing.mean_image is not None:
        mean = np.empty_like(out)
        _place(net, net.preprocessing.mean_image, mean, fit)
        out -= mean
    return Shown(width, height, placement)


def input_for(net: Network, pictures: Iterable[Picture], fit: Fit) -> Host:
    """(N, C, H, W), after the network's preprocessing."""
    out = np.empty(net.shape[1:], np.float32)
    rows = []
    for picture in pictures:
        _show(net, picture, out, fit)
        rows.append(net.preprocessing.apply(out).transpose(2, 0, 1).copy())
    return np.array(rows, np.float32)


def _outputs(net: Network, x: Host, batch: int, state: FrameState | None = None) -> list[tuple[Host, ...]]:
    """Of each row. They are views, which last while the lock is held."""
    return list(zip(*predict_images(net, x, batch, state), strict=True))


def run_image(net: Network, picture: Picture, fit: Fit, read: Reader[T]) -> T:
    with net.lock:
        x = np.empty(net.shape._replace(n=1), np.float32)
        shown = _show(net, picture, x[0], fit)
        (outputs,) = _outputs(net, x.transpose(0, 3, 1, 2), 1)
        return read(outputs, x[0], shown)


def _until_failure(items: Iterable[T], failures: list[Exception]) -> Generator[T]:
    """Ends where `items` raises, and keeps the exception until the results before it are delivered."""
    try:
        for item in items:  # noqa: UP028 (`yield from` would close the caller's generator with this one)
            yield item
    except Exception as error:
        failures.append(error)


def run_images(
    net: Network, pictures: Iterable[Picture | Fitted], count: int, fit: Fit, read: Reader[T], video: bool = False
) -> Generator[T | DarknetError]:
    """What `read` makes of each of about `count` images, or why it could not be opened.

    With a count of 1, an image is answered before the next is asked for, as a live source needs.
    A recurrent network carries its state through the frames of a video.
    """
    state = FrameState() if video and net.stateful else None
    shape = net.shape._replace(n=1 if state else batch_for(net, max(count, 1)))
    source_failures, read_failures = list[Exception](), list[Exception]()
    source = _until_failure(pictures, source_failures)

    def batch(chunk: list[Picture | Fitted]) -> Batch[Shown | DarknetError]:
        def fill(i: int, out: Host) -> Shown | DarknetError:
            try:
                return _show(net, chunk[i], out, fit)
            except DarknetError as error:
                out[...] = 0
                return error

        return Batch(shape._replace(n=len(chunk)), fill)

    chunks = iter(lambda: list(itertools.islice(source, shape.n)), [])
    with closing(load_ahead(map(batch, chunks), ahead=AHEAD if count > 1 else 0)) as batches:
        for x, images in batches:
            with net.lock:
                outputs = _outputs(net, x, shape.n, state)
                rows = zip(outputs, x.transpose(0, 2, 3, 1), images, strict=True)
                answers = (shown if isinstance(shown, DarknetError) else read(y, row, shown) for y, row, shown in rows)
                results = list(_until_failure(answers, read_failures))
            yield from results
            if read_failures:
                raise read_failures[0]
    if source_failures:
        raise source_failures[0]


def _snapshot(net: Network, picture: Picture, shape: Shape, fit: Fit) -> Picture | Fitted:
    """What a picture shows now. A camera's driver refills its array, and Pillow moves one image through a GIF.

    Three batches are held at a time, so a picture that is larger than the network's input is resized at once.
    """
    if isinstance(picture, str | os.PathLike | bytes):
        return picture
    pixels = read_pixels(picture)
    values = np.empty(shape[1:], np.float32)
    if pixels.nbytes > values.nbytes:
        return Fitted(values, _show(net, pixels, values, fit))
    return pixels.copy() if isinstance(picture, np.ndarray) else pixels


def run_many(
    net: Network, images: Iterable[Picture], batch: int | None, fit: Fit, read: Reader[T], video: bool = False
) -> Generator[T]:
    """`run_images` for a caller's own iterable. One that has no length may be live, so it is not read ahead."""
    if is_one_picture(images) or not isinstance(images, Iterable):
        raise DarknetError(f"images must be a list or an iterator of images, not one {type(images).__name__}")
    if batch is not None and batch < 1:
        raise DarknetError(f"batch must be at least 1, not {batch}")
    count = batch or operator.length_hint(images, 1)
    shape = net.shape
    snapshots = (_snapshot(net, image, shape, fit) for image in images)
    for result in run_images(net, snapshots, count, fit, read, video):
        if isinstance(result, DarknetError):
            raise result
        yield result


def readable(results: Iterable[T | DarknetError]) -> Iterator[tuple[int, T]]:
    """For validation: the results of the images that could be opened, with their numbers."""
    found = False
    for i, result in enumerate(results):
        if isinstance(result, DarknetError):
            log.warning("Skipped: %s", result)
        else:
            found = True
            yield i, result
    if not found:
        raise DarknetError("none of the validation images could be read")


def run_split(net: Network, split: Split, fit: Fit, read: Reader[T]) -> Iterator[tuple[int, T]]:
    """`readable` for a data set. The ranks take a share each, and all get every result."""
    rank, ranks = net.ranks.rank, net.ranks.count
    own = split.subset(np.arange(rank, split.size, ranks))
    results = run_images(net, own.pictures(), own.size, fit, read)
    if ranks == 1:
        return readable(results)
    shares = net.ranks.all_gather(list(results))
    return readable(shares[i % ranks][i // ranks] for i in range(split.size))
