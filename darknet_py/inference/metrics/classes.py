"""Making a data set's classes agree with a network's. Where both have names, they are matched by name."""

import re
from collections.abc import Iterable

import numpy as np

from darknet_py.data.dataset import Dataset, Split, renumber
from darknet_py.data.names import UNKNOWN, match_names, shown
from darknet_py.data.reader import sample_names, sample_names_file, untrained, validation_split
from darknet_py.errors import DarknetError, log
from darknet_py.network import Network, class_layers, output_layers
from darknet_py.network.class_names import class_count, count_statement

IDENTIFIER = re.compile(r"n?\d+")  # a class folder that is a number, or one of ImageNet's synsets
SYNONYMS = 0.1  # the share of names that may differ in two lists of one model: Darknet calls COCO's couch a sofa


def check_room(net: Network, data: Dataset) -> None:
    """The network must have an output for each class."""
    classes = f"the {data.classes} classes of {data.class_source or data.path}"
    for head in net.heads:
        if head.classes < data.classes:
            raise head.section.error("classes", f"is too few for {classes}. `new` writes a cfg that fits them")
    if not net.heads and class_count(net) < data.classes:
        l = next((l for l, _ in class_layers(net)), None) or output_layers(net)[0]
        key = "output" if "output" in l.section.options else "filters"
        raise l.section.error(key, f"is too few for {classes}. Set {key}={data.classes}")


def check_count(net: Network, data: Dataset) -> None:
    """A detector must have just the classes that the data set states. The sample is for trying out any cfg."""
    check_room(net, data)
    if net.heads and data.class_source and not data.is_sample and class_count(net) != data.classes:
        raise DarknetError(
            f"{data.class_source} has {data.classes} classes, but {count_statement(net)}. `new` writes a cfg that fits"
        )


def _are_synonyms(data: Dataset, numbers: list[int], names: list[str]) -> bool:
    """Whether two lists of names are the same list, but for a few that are spelt otherwise."""
    in_place = all(number in (i, UNKNOWN) for i, number in enumerate(numbers))
    are_few = numbers.count(UNKNOWN) <= SYNONYMS * len(numbers)
    return len(names) == data.classes and in_place and are_few and not data.sorted_names


def _numbers_by_name(net: Network, data: Dataset, split: Split) -> list[int]:
    numbers = match_names(data.names, net.names)
    unknown = [i for i, number in enumerate(numbers) if number == UNKNOWN]
    if unknown and _are_synonyms(data, numbers, net.names):
        log.info("Taken to be the same: %s.", shown([f"{data.names[i]} and {net.names[i]}" for i in unknown]))
        return list(range(data.classes))
    if len(unknown) == data.classes == len(net.names) and all(map(IDENTIFIER.fullmatch, data.names)):
        log.info("The classes of %s are numbers, so they stand for the network's in ascending order.", data.path)
        order = sorted(range(data.classes), key=lambda i: int(data.names[i].lstrip("n")))
        return [int(number) for number in np.argsort(order)]
    used = set(np.unique(split.class_numbers()).tolist())
    strangers = [data.names[i] for i in unknown if i in used]
    if strangers:
        raise DarknetError(
            f"{data.class_source or data.path} has classes that the network does not know: {shown(strangers)}. It has "
            f"{shown(net.names)}. If those are the same classes, give --names with the data set's names in that order"
        )
    return numbers


def _check_unnamed(net: Network, data: Dataset) -> None:
    """With no names on one side, only the counts can show that the numbers mean the same."""
    if data.sorted_names and data.classes != class_count(net):
        raise DarknetError(
            f"{data.path} has {data.classes} classes, but {count_statement(net)}, and the weights have no names to "
            "match them by. Give --names, with the classes in the order of training"
        )
    if data.classes == len(net.names):
        check_room(net, data)
    else:
        check_count(net, data)


def check_for_sample(net: Network) -> None:
    """Scores on the sample mean nothing for a network that learnt something else."""
    if UNKNOWN in match_names(sample_names(), net.names):
        raise DarknetError(
            "no data set was given, and the network does not have the class names of the Fashion-MNIST sample. Give "
            f"--data, or if it was trained on the sample, --names {sample_names_file()}"
        )


def scored_split(net: Network, data: Dataset) -> tuple[Split, list[str]]:
    """The validation images with the network's class numbers, and the names of those numbers."""
    split = validation_split(data)
    if not (net.names and data.names):
        _check_unnamed(net, data)
        return untrained(data, split, net.run_state), net.names or data.names
    scored = renumber(Dataset(data.path, None, split, data.classes), _numbers_by_name(net, data, split), net.names)
    check_room(net, scored)
    assert scored.valid
    return untrained(data, scored.valid, net.run_state), net.names


def name_of(names: list[str], number: int) -> str:
    return names[number] if number < len(names) else str(number)


def class_keys(numbers: Iterable[int], names: list[str]) -> dict[int, str]:
    """A name for each class that no other has."""
    keys = {}
    taken = set()
    for number in numbers:
        name = name_of(names, number)
        keys[number] = f"{name} ({number})" if name in taken else name
        taken.add(name)
    return keys
