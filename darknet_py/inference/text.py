"""Text models. They read and predict UTF-8, one byte at a time, as one-hot rows."""

import codecs
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host, ceil_div
from darknet_py.errors import DarknetError
from darknet_py.inference.predict import check_finite, run_network
from darknet_py.network import Network, output_layers, require
from darknet_py.network.passes import get_output
from darknet_py.network.resize import preserving, set_size
from darknet_py.scalars import plain_numbers

STREAMS = 32  # parts of the text that validation reads side by side
STEPS = 32  # bytes of each part in one pass
STREAM_BYTES = 512  # the least in a part, since each starts from a blank state


class CrossEntropy(NamedTuple):
    bytes: int
    loss: float  # nats per byte
    unigram: float  # the loss of knowing only how often each byte occurs


def one_hot(net: Network, text: Host) -> Host:
    """text is [step][sequence]."""
    x = np.zeros((text.size, net.shape.c), np.float32)
    x[np.arange(text.size), text.ravel()] = 1
    return x


def check_bytes(net: Network, text: Host, source: object) -> None:
    if text.max(initial=0) >= net.shape.c:
        raise net.section.error("inputs", f"is too few for byte {text.max()} of {source}. Set inputs=256")


def _step(net: Network, text: Host) -> Host:
    """The next bytes' probabilities after text[step][sequence], as [row][byte]."""
    l = output_layers(net)[0]
    run_network(net, one_hot(net, text)[:, :, None, None], text.size, [l])
    probabilities = get_output(net, l).reshape(text.size, -1)
    check_finite(l, probabilities)
    return probabilities


def measure_cross_entropy(net: Network, text: Host) -> CrossEntropy:
    streams = min(STREAMS, max(1, len(text) // STREAM_BYTES))
    parts = text[: len(text) // streams * streams].reshape(streams, -1).T
    count = len(parts) - 1  # of predictions in each stream
    if count < 1:
        raise DarknetError("a text needs at least two bytes")
    padded = np.resize(parts, (ceil_div(count, STEPS) * STEPS + 1, streams))

    def total_loss() -> float:
        set_size(net, net.shape._replace(n=STEPS * streams), STEPS)
        total = 0.0
        for start in range(0, count, STEPS):
            p = _step(net, padded[start : start + STEPS])
            right = p[np.arange(len(p)), padded[start + 1 : start + STEPS + 1].ravel()]
            total -= np.log(right[: (count - start) * streams].clip(1e-37)).sum(dtype=float)
        return float(total)

    loss = preserving(net, total_loss) / (count * streams)
    shares = np.unique(text, return_counts=True)[1] / len(text)
    return CrossEntropy(count * streams, loss, float(-shares @ np.log(shares)))


def generate_pieces(
    net: Network, prompt: str, length: int, temperature: float, seed: int | None, write: Callable[[str], object]
) -> None:
    """Hand the text to `write` as it comes."""
    require(net, "text model")
    if not temperature >= 0 or length < 0 or (seed or 0) < 0:
        raise DarknetError("the temperature, the length and the seed must be 0 or more")
    first = np.frombuffer((prompt or "\n").encode(errors="surrogateescape"), np.uint8)
    check_bytes(net, first, "the prompt")
    rng = np.random.default_rng(seed)
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def sample() -> None:
        set_size(net, net.shape._replace(n=1), time_steps=1)
        text: Host = first
        for _ in range(length):
            for byte in text:
                p = _step(net, np.array([byte]))[0, :256]
            # The Gumbel-max trick: the largest of these is a draw from p ** (1 / temperature).
            text = np.argmax(np.log(p.clip(1e-37)) + temperature * rng.gumbel(size=len(p)), keepdims=True)
            write(decoder.decode(bytes(text.tolist())))

    with net.lock:
        preserving(net, sample)


@plain_numbers
def generate(net: Network, prompt: str = "", length: int = 1000, temperature: float = 0.7, seed: int | None = 0) -> str:
    """The `length` bytes of text that follow the prompt. At temperature 0, each is the likeliest."""
    pieces: list[str] = []
    generate_pieces(net, prompt, length, temperature, seed, pieces.append)
    return "".join(pieces)
