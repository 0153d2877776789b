"""The class of a listed image that has no label but its path, as in Darknet."""

import os
import re

from darknet_py.data.tree import is_split_name
from darknet_py.errors import DarknetError
from darknet_py.files import folded

Words = tuple[str, ...]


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
        self.folders: dict[str, tuple[int | None, int | None]] = {}  # by path: what `_in_folder` found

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

    def _in_folder(self, folder: str) -> tuple[int | None, int | None]:
        """The class that the folder itself names, and that of the nearest folder on its path that names one."""
        names = folder.split("/")[::-1]
        numbers = [self.classes.get(_words(name)) for name in names]
        own = None if is_split_name(names[0]) else numbers[0]
        return own, next((number for number in numbers if number is not None), None)

    def _matches(self, file: str) -> set[int]:
        folder, _, name = file.replace(os.sep, "/").rpartition("/")
        if folder not in self.folders:
            self.folders[folder] = self._in_folder(folder) if folder else (None, None)
        own, nearest = self.folders[folder]
        if own is not None:
            return {own}
        return self._in_name(name) or (set() if nearest is None else {nearest})

    def number(self, file: str) -> int:
        """Raises ValueError unless the path names exactly one class."""
        matches = self._matches(file)
        if len(matches) != 1:
            which = " and ".join(self.labels[i] for i in sorted(matches)) or "no class"
            raise ValueError(f"{file} names {which}. Its folder, or a word of its name, must name one")
        return matches.pop()
