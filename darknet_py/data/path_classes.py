"""The class of a listed image that has no label but its path, as in Darknet."""

import functools
import os
import re

from darknet_py.data.tree import is_split_name
from darknet_py.errors import DarknetError
from darknet_py.files import folded

Words = tuple[str, ...]


@functools.lru_cache(1 << 16)
def _words(text: str) -> Words:
    return tuple(re.findall(r"\d+|[^\W\d_]+", folded(text))) or (text,)


class PathClasses:
    """An image's own folder names its class, else whole words of its name, else a folder further up. Part of a word
    never does, though it would in Darknet."""

    def __init__(self, labels: list[str], source: object) -> None:
        self.labels = labels
        self.classes = {_words(label): i for i, label in enumerate(labels)}
        if len(self.classes) < len(labels):
            raise DarknetError(
                f"{source} has names that differ only in case or punctuation, so paths cannot tell them apart"
            )
        self.longest = max(map(len, self.classes))

    def _in_name(self, name: str) -> set[int]:
        """A class within a longer one does not count: hot_dog_1.jpg shows no dog."""
        words = _words(os.path.splitext(name)[0])
        spans = []
        for start in range(len(words)):
            for end in range(start + 1, min(start + self.longest, len(words)) + 1):
                if words[start:end] in self.classes:
                    spans.append((start, end))
        found = set()
        for start, end in spans:
            around = [(first, last) for first, last in spans if first <= start and end <= last]
            if around == [(start, end)]:
                found.add(self.classes[words[start:end]])
        return found

    def _matches(self, file: str) -> set[int]:
        *folders, name = file.replace(os.sep, "/").split("/")
        if folders and _words(folders[-1]) in self.classes and not is_split_name(folders[-1]):
            return {self.classes[_words(folders[-1])]}
        in_name = self._in_name(name)
        if in_name:
            return in_name
        for folder in reversed(folders):
            if _words(folder) in self.classes:
                return {self.classes[_words(folder)]}
        return set()

    def number(self, file: str) -> int:
        """Raises ValueError unless the path names exactly one class."""
        matches = self._matches(file)
        if len(matches) != 1:
            which = " and ".join(self.labels[i] for i in sorted(matches)) or "no class"
            raise ValueError(f"{file} names {which}. Its folder, or a word of its name, must name one")
        return matches.pop()
