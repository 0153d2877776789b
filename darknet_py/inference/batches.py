"""Taking many images through a network, while the next ones are decoded."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, TypeVar

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.dataset import Split
from darknet_py.data.images import Picture, open_image
from darknet_py.data.loader import Batch, load_ahead
from darknet_py.data.prepare import Fit, Placement, prepare, resample
from darknet_py.errors import DarknetError, log
from darknet_py.inference.predict import batch_for, reset_state, run_network
from darknet_py.network import Network, output_layers
from darknet_py.network.resize import resize_network

T = TypeVar("T")


class Shown(NamedTuple):
    """An image's own size, and where it lay on the network's input."""

    width: int
    height: int
    placement: Placement


Reader = Callable[[Sequence[Host], Host, Shown], T]  # takes an image's outputs and input, as (h, w, c) views


def _show(net: Network, picture: Picture, out: Host, fit: Fit) -> Shown:
    image = open_image(picture, out.shape[2])
    seen = resample(image, out, fit, net.preprocessing, cut=True) if not net.heads else image
    return Shown(image.shape[1], image.shape[0], prepare(seen, out, fit))


def _outputs(net: Network, x: Host, batch: int, carry: bool) -> list[tuple[Host, ...]]:
    """Of each row. They are views, which last while the lock is held."""
    resize_network(net, x.shape[3], x.shape[2], batch, time_steps=1)
    if not carry:
        reset_state(net)
    layers = run_network(net, x, batch, output_layers(net), images=True)
    return list(zip(*(net.dev.pull(l.output, l.output_gpu)[: len(x)] for l in layers), strict=True))


def run_image(net: Network, picture: Picture, fit: Fit, read: Reader[T]) -> T:
    with net.lock:
        x = np.empty(net.shape._replace(n=1), np.float32)
        shown = _show(net, picture, x[0], fit)
        return read(_outputs(net, x.transpose(0, 3, 1, 2), 1, False)[0], x[0], shown)


def run_images(
    net: Network, pictures: Iterable[Picture], count: int, fit: Fit, read: Reader[T], video: bool = False
) -> Generator[T | DarknetError]:
    """What `read` makes of each of about `count` images, or why it could not be opened.

    A recurrent network carries its state through the frames of a video.
    """
    carry = video and bool(net.stateful)
    shape, pictures = net.shape._replace(n=1 if carry else batch_for(net, max(count, 1))), iter(pictures)

    def batch(chunk: list[Picture]) -> Batch[Shown | DarknetError]:
        def fill(i: int, out: Host) -> Shown | DarknetError:
            try:
                return _show(net, chunk[i], out, fit)
            except DarknetError as error:
                out[...] = 0
                return error

        return Batch(shape._replace(n=len(chunk)), fill)

    chunks = iter(lambda: list(itertools.islice(pictures, shape.n)), [])
    with closing(load_ahead(map(batch, chunks))) as batches:
        for number, (x, images) in enumerate(batches):
            with net.lock:
                rows = zip(
                    _outputs(net, x, shape.n, carry and number > 0), x.transpose(0, 2, 3, 1), images, strict=True
                )
                results = [shown if isinstance(shown, DarknetError) else read(y, row, shown) for y, row, shown in rows]
            yield from results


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
    shares = net.ranks.gather(list(results))
    return readable(shares[i % ranks][i // ranks] for i in range(split.size))
