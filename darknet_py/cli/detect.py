import contextlib
import itertools
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from darknet_py.cli.common import open_network, print_json
from darknet_py.data.images import Picture, complain, expand
from darknet_py.data.video import frame_rate, is_video, read_video, writing_video
from darknet_py.errors import DarknetError, log
from darknet_py.files import replacing, reporting, write_keeping
from darknet_py.inference.batches import run_images
from darknet_py.inference.detector import Detection, Found, detections, detector_fit, finder
from darknet_py.inference.drawing import draw_detections
from darknet_py.network import Network

VIDEO_BATCH = 8  # frames, at most


def _output_names(files: list[str], out: Path) -> Iterator[Path]:
    """For each file, a path without a suffix that is its own."""
    folders = {
        path.parent for file in map(Path, files) for path in (file, file.resolve() if file.is_symlink() else file)
    }
    if out.resolve() in {folder.resolve() for folder in folders}:
        raise DarknetError(f"{out} holds some of the inputs, which would be overwritten. Give another folder")
    with reporting(out, "write to"):
        out.mkdir(parents=True, exist_ok=True)
    stems = [Path(file).stem for file in files]
    taken, used, numbers = {stem.casefold() for stem in stems}, set(), itertools.count(2)
    for stem in stems:
        if stem.casefold() in used:
            stem = next(name for i in numbers if (name := f"{stem}-{i}").casefold() not in taken)
        used.add(stem.casefold())
        yield out / stem


def save_picture(picture: Picture, objects: list[Detection], path: Path) -> None:
    with replacing(path) as file:
        draw_detections(picture, objects).save(file, "JPEG", quality=90)


def label_text(found: Found) -> bytes:
    """A label file that training accepts: the boxes are cut to the image."""
    low, high = ((found.boxes[:, :2] + side * found.boxes[:, 2:] / 2).clip(0, 1) for side in (-1, 1))
    rows = zip(found.classes, *((low + high) / 2).T, *(high - low).T, strict=True)
    return "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in rows).encode()


def explain_nothing(source: str, found: Found, thresh: float) -> None:
    if not len(found.scores):
        log.info("%s: nothing is above the threshold of %g. The best score is %.3g.", source, thresh, found.best)


def _report(net: Network, args: Namespace, found: Found, file: str, **frame: int) -> list[Detection]:
    objects, source = (
        detections(net, found, clip=True),
        file + "".join(f", frame {number}" for number in frame.values()),
    )
    if args.json:
        size = {"width": found.width, "height": found.height}
        print_json({"file": file, **frame, **size, "detections": [d._asdict() for d in objects]})
    else:
        boxes = (f"{d.score:8.2%}  {d.name}  at {'{:.0f},{:.0f} size {:.0f}x{:.0f}'.format(*d.box)}" for d in objects)
        print(source, *boxes, sep="\n")
    if not frame:
        explain_nothing(source, found, args.thresh)
    return objects


def find_all(
    net: Network, args: Namespace, pictures: Iterable[Picture], count: int, video: bool
) -> Iterator[Found | DarknetError]:
    return run_images(
        net, pictures, count, detector_fit(net, args.letterbox), finder(net, args.thresh, args.nms), video
    )


def watch(net: Network, args: Namespace, file: str, target: Path | None) -> Iterator[Found]:
    """What is found in each frame of a video. With a target, the frames are drawn into it."""
    frames, originals = itertools.tee(read_video(file))
    best = None
    with writing_video(target, frame_rate(file)) if target else contextlib.nullcontext() as add:
        for found, frame in zip(find_all(net, args, frames, VIDEO_BATCH, True), originals, strict=True):
            if isinstance(found, DarknetError):
                raise found
            if add:
                add(draw_detections(frame, detections(net, found)))
            best = found if not best or found.best > best.best else best
            yield found
    if best:
        explain_nothing(file, best, args.thresh)


def detect(args: Namespace) -> None:
    """Find the objects in images and videos."""
    if args.labels and not args.out:
        raise DarknetError("--labels needs --out, the folder to write them into")
    files, net, problems = expand(args.sources), open_network(args), []
    names = list(_output_names(files, Path(args.out))) if args.out else [None] * len(files)
    images = [file for file in files if not is_video(file)]
    results = find_all(net, args, images, len(images), False)
    for file, name in zip(files, names, strict=True):
        try:
            if is_video(file):
                for number, found in enumerate(watch(net, args, file, name and Path(f"{name}.mp4"))):
                    _report(net, args, found, file, frame=number)
                    if args.labels:
                        write_keeping(Path(f"{name}.{number:06}.txt"), label_text(found))
                continue
            if isinstance(result := next(results), DarknetError):
                raise result
            objects = _report(net, args, result, file)
            if name:
                save_picture(file, objects, Path(f"{name}.jpg"))
            if args.labels:
                write_keeping(Path(f"{name}.txt"), label_text(result))
        except DarknetError as error:
            problems.append(str(error))  # the other files still get their answers
    complain(problems)
