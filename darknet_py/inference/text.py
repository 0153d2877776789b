"""Text models. They read and predict UTF-8, one byte at a time, as one-hot rows."""

import codecs
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host, ceil_div
from darknet_py.errors import DarknetError
from darknet_py.inference.predict import network_predict, reset_state
from darknet_py.network import Network, require
from darknet_py.network.resize import resize_network

STREAMS, STEPS = 32, 32  # in validation: parts of the text that are read side by side, and bytes of each in a pass
STREAM_BYTES = 512  # at least, since each part starts from a blank state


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


def measure_cross_entropy(net: Network, text: Host) -> CrossEntropy:
    streams = min(STREAMS, max(1, len(text) // STREAM_BYTES))
    parts, steps = text[: len(text) // streams * streams].reshape(streams, -1).T, net.time_steps
    if (count := len(parts) - 1) < 1:
        raise DarknetError("a text needs at least two bytes")
    padded, losses = np.resize(parts, (ceil_div(count, STEPS) * STEPS + 1, streams)), []
    try:
        resize_network(net, batch=STEPS * streams, time_steps=STEPS)
        reset_state(net)
        for start in range(0, count, STEPS):
            (p,) = network_predict(net, one_hot(net, padded[start : start + STEPS]))
            right = p[np.arange(len(p)), padded[start + 1 : start + STEPS + 1].ravel(), 0, 0]
            losses.append(-np.log(right[: (count - start) * streams].clip(1e-37)).sum(dtype=float))
    finally:
        resize_network(net, batch=1, time_steps=steps)
    shares = np.unique(text, return_counts=True)[1] / len(text)
    return CrossEntropy(count * streams, float(sum(losses) / (count * streams)), float(-shares @ np.log(shares)))


def generate_pieces(net: Network, prompt: str, length: int, temperature: float, seed: int | None) -> Iterator[str]:
    """The caller holds the lock."""
    require(net, "text model")
    if not temperature >= 0 or length < 0 or (seed or 0) < 0:
        raise DarknetError("the temperature, the length and the seed must be 0 or more")
    text = np.frombuffer((prompt or "\n").encode(errors="surrogateescape"), np.uint8)
    check_bytes(net, text, "the prompt")
    rng, decoder, steps = np.random.default_rng(seed), codecs.getincrementaldecoder("utf-8")("replace"), net.time_steps
    try:
        resize_network(net, batch=1, time_steps=1)
        reset_state(net)
        for _ in range(length):
            for byte in text:
                p = network_predict(net, one_hot(net, np.array([byte])))[0].ravel()[:256]
            # The largest of these is a draw from p ** (1 / temperature).
            text = np.argmax(np.log(p.clip(1e-37)) + temperature * rng.gumbel(size=len(p)), keepdims=True)
            yield decoder.decode(bytes(text.tolist()))
    finally:
        resize_network(net, time_steps=steps)


def generate(net: Network, prompt: str = "", length: int = 1000, temperature: float = 0.7, seed: int | None = 0) -> str:
    """The `length` bytes of text that follow the prompt. At temperature 0, each is the likeliest."""
    with net.lock:
        return "".join(generate_pieces(net, prompt, length, temperature, seed))
