"""The `detect` verb."""

import itertools
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from darknet_py.cli.common import open_network, print_json
from darknet_py.cli.sources import expand, heading, run_stills, watch, where
from darknet_py.data import images, video
from darknet_py.data.images import Picture, complain
from darknet_py.data.outputs import file_name_for, is_foreign, make_folder, write_jpeg
from darknet_py.data.video import Source, is_file, is_video, source_name
from darknet_py.errors import DarknetError, log
from darknet_py.files import folded, reporting, write_keeping
from darknet_py.inference.batches import Reader
from darknet_py.inference.detector import Detection, Found, clipped, detections, detector_fit, finder
from darknet_py.inference.drawing import crops, draw_detections
from darknet_py.network import Network


def _refuse_input_folder(sources: Sequence[Source], out: Path) -> None:
    files = [Path(str(source)) for source in sources if is_file(source)]
    folders = {file.parent for file in files} | {file.resolve().parent for file in files if file.is_symlink()}
    if out.resolve() in {folder.resolve() for folder in folders}:
        raise DarknetError(f"{out} holds some of the inputs, which would be overwritten. Give another folder")


def _stem(source: Source) -> str:
    if isinstance(source, int):
        return f"camera{source}"
    return Path(source).stem if is_file(source) else "stream"


def _output_names(sources: Sequence[Source], out: Path) -> Iterator[Path]:
    """For each source, a path without a suffix. It shares it with no other, nor with a picture or video of the user's,
    which a label file of that name would seem to belong to."""
    _refuse_input_folder(sources, out)
    make_folder(out)
    present = defaultdict[str, list[Path]](list)
    with reporting(out):
        for path in out.iterdir():
            if path.suffix.lower() in images.SUFFIXES or path.suffix.lower() in video.SUFFIXES:
                present[folded(path.stem)].append(path)

    def is_users(stem: str) -> bool:
        return any(map(is_foreign, present.get(folded(stem), ())))

    stems = list(map(_stem, sources))
    wanted = set(map(folded, stems))
    given = set[str]()
    numbers = defaultdict[str, Iterator[int]](lambda: itertools.count(2))
    for stem in stems:
        name = stem
        while folded(name) in given or is_users(name) or (name != stem and folded(name) in wanted):
            name = f"{stem}-{next(numbers[folded(stem)])}"
        if is_users(stem):
            log.warning("%s has a %s that darknet-py did not write, so the results are named %s.", out, stem, name)
        given.add(folded(name))
        yield out / name


def label_text(found: Found) -> bytes:
    """A label file that training accepts: the boxes are cut to the image."""
    found = clipped(found)
    rows = zip(found.classes, found.boxes, strict=True)
    return "".join(f"{class_id} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for class_id, (x, y, w, h) in rows).encode()


def explain_nothing(name: str, best: float, thresh: float) -> None:
    if best <= thresh:
        log.info("%s: nothing is above the threshold of %g. The best score is %.3g.", name, thresh, best)


def _report(args: Namespace, found: Found, objects: list[Detection], source: Source, frame: int | None = None) -> None:
    if args.json:
        size = {"width": found.width, "height": found.height}
        print_json({**where(source, frame), **size, "detections": [d._asdict() for d in objects]})
        return
    lines = [heading(source, frame)]
    for _, name, score, (left, top, width, height) in objects:
        lines.append(f"{score:8.2%}  {name}  at {left:.0f},{top:.0f} size {width:.0f}x{height:.0f}")
    print(*lines, sep="\n", flush=True)


def _save_labels_and_crops(
    args: Namespace, picture: Picture, found: Found, objects: list[Detection], name: Path
) -> None:
    if args.labels:
        write_keeping(Path(f"{name}.txt"), label_text(found))
    if args.crops and objects:
        for number, (d, crop) in enumerate(zip(objects, crops(picture, objects), strict=True), 1):
            folder = name.parent / "crops" / file_name_for(d.name)
            make_folder(folder)
            write_jpeg(folder / f"{name.name}-{number}.jpg", crop)


def _answer_still(net: Network, args: Namespace, file: str, found: Found, name: Path | None) -> None:
    objects = detections(net, found, clip=True)
    _report(args, found, objects, file)
    explain_nothing(file, found.best, args.thresh)
    if name:
        write_jpeg(Path(f"{name}.jpg"), draw_detections(file, objects))
        _save_labels_and_crops(args, file, found, objects, name)


def _answer_frames(net: Network, args: Namespace, source: Source, read: Reader[Found], name: Path | None) -> None:
    """A video is drawn as a video, and the frames of an image file as a picture each, since their sizes may differ."""
    target = Path(f"{name}.mp4") if name and is_video(source) else None
    best = 0.0
    with closing(watch(net, source, detector_fit(net, args.letterbox), read, target)) as frames:
        for number, (pixels, found, record) in enumerate(frames):
            objects = detections(net, found, clip=True)
            _report(args, found, objects, source, number)
            best = max(best, found.best)
            if not name:
                continue
            frame_name = Path(f"{name}.{number:06}") if target or number else name
            if record:
                record(draw_detections(pixels, objects))
            else:
                write_jpeg(Path(f"{frame_name}.jpg"), draw_detections(pixels, objects))
            _save_labels_and_crops(args, pixels, found, objects, frame_name)
    explain_nothing(source_name(source), best, args.thresh)


def detect(args: Namespace) -> None:
    """Find the objects in images and videos."""
    if (args.labels or args.crops) and not args.out:
        raise DarknetError("--labels and --crops need --out, the folder to write them into")
    out = Path(args.out) if args.out else None
    if out and out.suffix.lower() in images.SUFFIXES | video.SUFFIXES and not out.is_dir():
        raise DarknetError(
            f"--out takes a folder, not a file such as {out}. Each result there is named after its source"
        )
    sources = expand(args.sources, args.camera, out)
    net = open_network(args)
    read = finder(net, args.thresh, args.nms, args.classes, args.agnostic_nms)
    names = list(_output_names(sources, out)) if out else [None] * len(sources)
    results = run_stills(net, sources, detector_fit(net, args.letterbox), read)
    problems = []
    for (source, found), name in zip(results, names, strict=True):
        try:
            if isinstance(found, DarknetError):
                raise found
            if found is None:
                _answer_frames(net, args, source, read, name)
            else:
                _answer_still(net, args, str(source), found, name)
        except DarknetError as error:
            problems.append(str(error))  # the other sources still get their answers
    complain(problems)
