"""A network's class names: finding them beside its weights, and holding them to its number of classes."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from darknet_py.cfg import Section
from darknet_py.data.lists import data_names, named_file, stated_classes
from darknet_py.data.names import is_run_names, match_names, read_names, same_classes
from darknet_py.errors import DarknetError, log
from darknet_py.files import PathLike
from darknet_py.network import Network, output_layers


def class_count(net: Network) -> int:
    """A detector's classes, or any other network's outputs."""
    return max(l.classes for l in net.heads) if net.heads else output_layers(net)[0].out_shape.flat.c


def count_statement(net: Network) -> str:
    """For a message: where the cfg gives its number of classes."""
    if net.heads:
        head = max(net.heads, key=lambda l: l.classes)
        return f"{head.section.where('classes')} has classes={head.classes}"
    return f"{net.section.path} has {class_count(net)} outputs"


def _check_count(net: Network, count: int, statement: str, may_be_fewer: bool = False) -> None:
    """A classifier may have more outputs than names, as AlexNet has when it is trained on ten classes."""
    if count > class_count(net) or (count < class_count(net) and net.heads and not may_be_fewer):
        raise DarknetError(f"{statement}, but {count_statement(net)}. They belong to different models")


def _read_for(net: Network, path: Path) -> list[str]:
    names = read_names(path, class_count(net))
    # A detector that was trained on the sample has more classes than its run has names.
    _check_count(net, len(names), f"{path} has {len(names)} names", may_be_fewer=is_run_names(path))
    return names


def _run_name(weights: Path) -> str:
    return re.sub(r"_(last|best|final|\d+)$", "", weights.stem)


def state_beside(weights: Path) -> Path:
    return weights.absolute().with_name(f"{_run_name(weights)}_last.state")


def names_beside(weights: Path, cfg: Path) -> Path | None:
    """The file that a run left with these weights, or that shares their name or the cfg's."""
    stems = weights.stem, _run_name(weights), cfg.stem
    paths = [weights.with_name(f"{stem}.names") for stem in stems]
    return next((path for path in paths if path.is_file()), None)


def _only_names(net: Network, folder: Path) -> list[str]:
    """Of the folder's only names file, if it has a name for each class and is not another run's."""
    paths = list(folder.glob("[!.]*.names"))
    if len(paths) == 1 and not is_run_names(paths[0]):
        with contextlib.suppress(DarknetError):  # nobody asked for that file
            names = read_names(paths[0], class_count(net))
            if len(names) == class_count(net):
                log.info("Class names are from %s.", paths[0])
                return names
    return []


def _in_trained_order(names: list[str], source: Path, trained: list[str]) -> list[str]:
    """Names that the user gave. If the weights have the same ones, their order is the true one."""
    numbers = match_names(trained, names)
    if not same_classes(trained, names) or numbers == sorted(numbers):
        return names
    log.info("%s has the classes of the weights in another order, so they are matched by name.", source)
    return [names[number] for number in numbers]


def load_names(net: Network, weights: PathLike | None, names: PathLike | None, published: Sequence[str] = ()) -> None:
    """From the file `names`; or else those that the weights were `published` with, or those in a file beside them."""
    if published and not names and class_count(net) == len(published):
        net.names = list(published)
        return
    beside = names_beside(Path(weights), net.section.path) if weights else None
    if names:
        net.names = _read_for(net, Path(names))
        with contextlib.suppress(DarknetError):  # a bad file there may be why another was given
            net.names = _in_trained_order(net.names, Path(names), read_names(beside) if beside else [])
    elif beside:
        net.names = _read_for(net, beside)
    elif weights:
        net.names = _only_names(net, Path(weights).parent)


def use_data_names(net: Network, options: Section) -> None:
    """Give the network the names of a .data file."""
    names = data_names(options, "names", "labels")
    path = named_file(options, "names") or named_file(options, "labels")
    count = len(names) or stated_classes(options)
    if count:
        statement = f"{path} has {count} names" if path else f"{options.where('classes')} has classes={count}"
        _check_count(net, count, statement, may_be_fewer=count == len(net.names))
    if path:
        net.names = _in_trained_order(names, path, net.names)
