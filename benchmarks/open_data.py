"""The CPU time and peak memory of opening large data sets. The files are made up, and their images are empty.

python benchmarks/open_data.py coco|list|labels [IMAGES]
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BOXES = 7  # for each image, as in COCO
POINTS = 28  # of an outline, which gives as many bytes for each image as instances_train2017.json has


def make_images(folder: Path, count: int) -> list[str]:
    names = [f"{i:012}.jpg" for i in range(count)]
    folder.mkdir()
    for name in names:
        (folder / name).touch()
    return names


def make_coco(root: Path, count: int) -> Path:
    rng = random.Random(0)
    names = make_images(root / "train", count)
    images = [{"id": i, "file_name": name, "width": 640, "height": 480} for i, name in enumerate(names)]
    categories = [{"id": i, "name": f"class {i}"} for i in range(80)]
    outline = json.dumps([[round(rng.uniform(100, 400), 2) for _ in range(2 * POINTS)]])
    path = root / "instances_train.json"
    with path.open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "categories": {json.dumps(categories)}, "annotations": [')
        for i in range(BOXES * count):
            box = [round(rng.uniform(1, 240), 2) for _ in range(4)]
            ids = f'"id": {i}, "image_id": {rng.randrange(count)}, "category_id": {i % 80}'
            comma = "," if i else ""
            file.write(f'{comma}{{"segmentation": {outline}, "area": 702.1057, "iscrowd": 0, "bbox": {box}, {ids}}}')
        file.write("]}")
    return path


def make_list(root: Path, count: int) -> Path:
    names = make_images(root / "train", count)
    (root / "list.txt").write_text("".join(f"train/{name} {i % 1000}\n" for i, name in enumerate(names)))
    return root / "list.txt"


def make_labels(root: Path, count: int) -> Path:
    names = make_images(root / "train", count)
    for name in names:
        (root / "train" / name).with_suffix(".txt").write_text("0 0.5 0.5 0.2 0.3\n1 0.3 0.6 0.1 0.1\n")
    (root / "list.txt").write_text("".join(f"train/{name}\n" for name in names))
    return root / "list.txt"


def measure(kind: str, path: str) -> None:
    from darknet_py.data.reader import read_box_dataset, read_dataset, training_splits

    start = time.process_time()
    train, valid = training_splits((read_dataset if kind == "list" else read_box_dataset)(path, True))
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    images = train.size + (valid.size if valid else 0)
    print(
        f"{kind}: {images} images, {Path(path).stat().st_size >> 20} MB: {seconds:.1f} s of CPU, {peak} MB at the peak"
    )


def main() -> None:
    if sys.argv[1] == "measure":
        measure(*sys.argv[2:])
        return
    kind = sys.argv[1]
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 100_000
    with tempfile.TemporaryDirectory() as folder:
        path = {"coco": make_coco, "list": make_list, "labels": make_labels}[kind](Path(folder), count)
        subprocess.run([sys.executable, __file__, "measure", kind, str(path)], check=True)  # for a peak of its own


if __name__ == "__main__":
    main()
