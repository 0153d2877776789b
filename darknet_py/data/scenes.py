"""A detection data set made from a classifier's: a few of its images, scattered over a black square."""

from dataclasses import replace

import numpy as np
from PIL import Image

from darknet_py.arrays import Host
from darknet_py.data.dataset import Dataset, Split, box_split

CELL = 64  # pixels in the side of a cell, which holds one image
CELLS = 2  # in the side of a scene


class Scenes:
    def __init__(self, split: Split) -> None:
        self.split = split
        count = split.size // CELLS**2
        rng = np.random.default_rng(0)
        self.sides = rng.integers(CELL // 3, CELL + 1, (count, CELLS**2, 1))
        cells = CELL * np.array(list(np.ndindex(CELLS, CELLS)))
        self.corners = cells + rng.integers(0, CELL + 1 - self.sides, (count, CELLS**2, 2))

    def __len__(self) -> int:
        return len(self.sides)

    def __getitem__(self, index: int) -> Image.Image:
        scene = Image.new("L", (CELL * CELLS,) * 2)
        for i, ((side,), (x, y)) in enumerate(zip(self.sides[index], self.corners[index], strict=True)):
            image = Image.fromarray(np.asarray(self.split.picture(index * CELLS**2 + i)))
            scene.paste(image.resize((side, side)), (x, y))
        return scene

    def boxes(self) -> list[Host]:
        boxes = np.concatenate([self.corners + self.sides / 2, self.sides, self.sides], 2) / (CELL * CELLS)
        labels = self.split.labels[: self.sides.size].reshape(self.sides.shape)
        return list(np.concatenate([boxes, labels], 2, dtype=np.float32))


def _scene_split(split: Split | None) -> Split | None:
    if split is None:
        return None
    made = Scenes(split)
    return box_split(made, made.boxes())


def scenes(data: Dataset) -> Dataset:
    return replace(data, train=_scene_split(data.train), valid=_scene_split(data.valid))
