"""Class hierarchies. A tree file has a line `name parent` per class, where a root's parent is -1."""

import re
from typing import NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.cfg import Section
from darknet_py.device import MASKED_TRUTH
from darknet_py.errors import DarknetError
from darknet_py.files import read_lines


class Tree(NamedTuple):
    parents: Host
    starts: Host  # of each run of siblings, which share one softmax, and the end of the last


def read_tree(section: Section) -> Tree | None:
    path = section.file("tree")
    if not path:
        return None
    if not path.is_file():
        raise section.error("tree", "is not there. This network needs that file of its class hierarchy")
    parents: list[int] = []
    for number, line in read_lines(path):
        parent = re.fullmatch(r"\S.*\s(-1|\d{1,9})", line)
        if not parent or int(parent[1]) >= len(parents):
            raise DarknetError(f"{path}:{number}: expected a name, then -1 or the number of an earlier class")
        parents.append(int(parent[1]))
    starts = np.flatnonzero(np.diff(parents, prepend=-2, append=-2))  # where the parent changes. None is -2
    return Tree(np.array(parents), starts)


def path_products(tree: Tree, scores: Host) -> Host:
    """Turn scores[..., class] among siblings into probabilities, by multiplying down from the roots."""
    scores = scores.copy()
    for start, end in zip(tree.starts[:-1], tree.starts[1:], strict=True):
        if tree.parents[start] >= 0:
            scores[..., start:end] *= scores[..., tree.parents[start], None]
    return scores


def families(tree: Tree) -> Host:
    """int32 [class][its parent, its first sibling, the end of its siblings]."""
    sizes = np.diff(tree.starts)
    return np.stack([tree.parents, tree.starts[:-1].repeat(sizes), tree.starts[1:].repeat(sizes)], 1).astype(np.int32)


def tree_truth(tree: Tree, labels: Host) -> Host:
    """[label][class]: 1 along the path to the label, 0 for that path's siblings, and masked elsewhere."""
    truth = np.full((len(labels), len(tree.parents)), MASKED_TRUTH, np.float32)
    table = families(tree)
    for row, node in zip(truth, labels, strict=True):
        while node >= 0:
            parent, first_sibling, end = table[node]
            row[first_sibling:end] = 0
            row[node] = 1
            node = parent
    return truth
