"""How a .weights file fits a cfg. The file has no names or shapes, so its length is all there is to go by."""

import itertools
from pathlib import Path
from typing import NamedTuple

from darknet_py.errors import DarknetError
from darknet_py.layers.convolutional import CONVOLUTIONAL, ConvolutionalLayer
from darknet_py.network import Network, class_layers

COLOURS = 3


class WeightsFit(NamedTuple):
    """An explanation of a file's length."""

    layers: int  # the file holds this many, from the first
    skipped: dict[int, int]  # by index, the bytes of each layer that was made for another number of classes
    colour_stem: ConvolutionalLayer | None  # the first convolution, if the file's is for RGB and the cfg's is not


def _other_classes(net: Network, sizes: list[int], length: int) -> dict[int, int]:
    """If another number of classes explains the length: the bytes that the file has for each layer that differs."""
    bytes_per_class = {}
    class_counts = [head.classes for head in net.heads]
    for l, filters_per_class in class_layers(net):
        bytes_per_class[l.index] = sizes[l.index] // l.filters * filters_per_class
        class_counts.append(l.filters // filters_per_class)
    step = sum(bytes_per_class.values())
    if not step:
        return {}
    more_classes, rest = divmod(length - sum(sizes), step)
    if rest or min(class_counts) + more_classes < 1:
        return {}
    return {index: sizes[index] + more_classes * size for index, size in bytes_per_class.items()}


def _adaptable_stem(net: Network) -> ConvolutionalLayer | None:
    """The first convolution of a network for grey images, or for colour and more, such as RGB and depth."""
    l = next((l for l in net.layers if l.params), None)
    if not isinstance(l, ConvolutionalLayer) or l.type is not CONVOLUTIONAL or l.groups > 1 or l.dontload:
        return None
    channels = net.shape.c
    return l if l.in_shape.c == channels and (channels == 1 or channels > COLOURS) else None


def explain_length(net: Network, sizes: list[int], length: int) -> WeightsFit | None:
    """The simplest reason for `length` bytes of weights, where the cfg's layers take `sizes` bytes each."""
    variants: list[tuple[list[int], ConvolutionalLayer | None]] = [(sizes, None)]
    stem = _adaptable_stem(net)
    if stem:
        in_colour = sizes.copy()
        in_colour[stem.index] += stem.weights.nbytes // net.shape.c * (COLOURS - net.shape.c)
        variants.append((in_colour, stem))
    for layer_sizes, colour_stem in variants:
        ends = list(itertools.accumulate(layer_sizes))
        if length == ends[-1] or (length and length in ends):
            return WeightsFit(sum(end <= length for end in ends), {}, colour_stem)
    for layer_sizes, colour_stem in variants:
        skipped = _other_classes(net, layer_sizes, length)
        if skipped:
            return WeightsFit(len(sizes), skipped, colour_stem)
    return None


def is_exact(net: Network, fit: WeightsFit) -> bool:
    """Any other file can only start a training run."""
    return fit.layers == len(net.layers) and not fit.skipped and not fit.colour_stem


def misfit(net: Network, path: Path, sizes: list[int], length: int) -> DarknetError:
    """Why a file with `length` bytes of weights cannot be used."""
    fit = explain_length(net, sizes, length)
    problem = f"{path} has {length:,} bytes of weights, but {net.section.path} needs {sum(sizes):,}"
    if fit and fit.colour_stem:
        channels = f"They are for {COLOURS} channels, not channels={net.shape.c}"
        return DarknetError(f"{problem}. {channels}, and can only start a training run")
    if fit and fit.skipped:
        problem += ". They are for another number of classes, and can only start a training run"
        return DarknetError(f"{problem}. To run them, give the cfg that they were trained with")
    if length > sum(sizes):
        return DarknetError(f"{problem}. They belong to another cfg")
    l = net.layers[sum(end <= length for end in itertools.accumulate(sizes))]
    where = f"{l.section.where()}, layer {l.index}, [{l.section.name}]"
    if fit:
        return DarknetError(f"{problem}. They stop before {where}: a partial file can only start a training run")
    return DarknetError(f"{problem}. They stop inside {where}: the file is cut off, or belongs to another cfg")
