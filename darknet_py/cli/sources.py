"""What `classify` and `detect` run on: files, folders, lists, videos, streams and cameras."""

import contextlib
import functools
import importlib.util
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

from PIL import Image

from darknet_py.arrays import Host
from darknet_py.data import images, video
from darknet_py.data.decode import count_frames, decode_frames
from darknet_py.data.image_lists import read_image_list
from darknet_py.data.images import complain, images_in, name_left_out, suffix_of
from darknet_py.data.outputs import is_ours
from darknet_py.data.prepare import Fit
from darknet_py.data.video import Frame, Source, Video, is_file, is_video, open_video, source_name
from darknet_py.data.video_writer import writing_video
from darknet_py.errors import DarknetError, install_command
from darknet_py.inference.batches import Reader, run_images
from darknet_py.network import Network

T = TypeVar("T")
LISTS = {".txt", ".list", ".csv"}
PAGED = {".gif", ".tif", ".tiff", ".webp"}  # image files that may have several frames
VIDEO_BATCH = 8  # frames, at most


def _files_in(folder: Path, out: Path | None) -> list[str]:
    files = images_in(folder, images.SUFFIXES | video.SUFFIXES)
    if not importlib.util.find_spec("av"):
        name_left_out(list(filter(is_video, files)), f"videos need the `video` extra ({install_command('video')})")
        files = [file for file in files if not is_video(file)]
    if out and folder.resolve() in out.resolve().parents:  # what an earlier run drew there is no input
        drawn = {file for file in files if out.resolve() in Path(file).resolve().parents and is_ours(Path(file))}
        files = [file for file in files if file not in drawn]
    if not files:
        raise DarknetError(f"there are no images or videos in {folder}")
    return files


def expand(words: Sequence[str], camera: int | None = None, out: Path | None = None) -> list[Source]:
    """With each folder and list replaced by its files. `out` is the folder that results go into."""
    sources, problems = list[Source](), list[str]()
    for word in words:
        if is_file(word) and Path(word).is_dir():
            sources += _files_in(Path(word), out)
        elif is_file(word) and suffix_of(word) in LISTS:
            entries = read_image_list(Path(word), problems)
            if not entries and not problems:
                raise DarknetError(f"{word} lists no images")
            sources += [entry.file for entry in entries]
        else:
            sources.append(word)
    complain(problems)
    if camera is not None:
        sources.append(camera)
    if not sources:
        raise DarknetError("give an image, a folder, a list, a video, a stream's URL, or a camera as -c 0")
    return sources


def is_still(source: Source) -> bool:
    """Whether it is one picture, as against a video or a GIF or TIFF with several frames."""
    return not is_video(source) and (suffix_of(str(source)) not in PAGED or count_frames(str(source)) == 1)


def where(source: Source, frame: int | None) -> dict[str, str | int]:
    """The first keys of a JSON result."""
    if frame is None:
        return {"file": source_name(source)}
    return {"file": source_name(source), "frame": frame}


def heading(source: Source, frame: int | None) -> str:
    return source_name(source) if frame is None else f"{source_name(source)}, frame {frame}"


def _open_frames(source: Source) -> contextlib.AbstractContextManager[Video]:
    if is_video(source) or suffix_of(str(source)) not in PAGED:
        return open_video(source)
    pages = decode_frames(str(source), count_frames(str(source)))
    frames = (Frame(pixels, None) for pixels in pages)
    return contextlib.nullcontext(Video(frames, Fraction(video.DEFAULT_RATE), live=False))


def watch(
    net: Network, source: Source, fit: Fit, read: Reader[T], target: Path | None = None
) -> Generator[tuple[Host, T, Callable[[Image.Image], None] | None]]:
    """For each frame: its pixels, what `read` makes of them, and with a `target` a function that puts a picture
    in its place in that video. Closing the generator finishes that video."""
    with contextlib.ExitStack() as stack:
        clip = stack.enter_context(_open_frames(source))
        add: Callable[..., None] | None = None
        if target:
            has_sound = is_video(source) and not clip.live
            add = stack.enter_context(writing_video(target, clip.rate, source if has_sound else None))
        waiting = deque[Frame]()  # for their results

        def pixels() -> Iterator[Host]:
            for frame in clip.frames:
                waiting.append(frame)
                yield frame.pixels

        results = run_images(net, pixels(), 1 if clip.live else VIDEO_BATCH, fit, read, video=True)
        for result in stack.enter_context(contextlib.closing(results)):
            if isinstance(result, DarknetError):
                raise result
            frame = waiting.popleft()
            yield frame.pixels, result, functools.partial(add, seconds=frame.time) if add else None


def run_stills(
    net: Network, sources: Sequence[Source], fit: Fit, read: Reader[T]
) -> Iterator[tuple[Source, T | DarknetError | None]]:
    """Each source in order, with a still's result or error. One with frames comes with None, for `watch`."""
    stills = list(map(is_still, sources))
    files = list(map(str, itertools.compress(sources, stills)))
    results = run_images(net, files, len(files), fit, read)
    for source, still in zip(sources, stills, strict=True):
        yield source, next(results) if still else None
