"""Video files, through PyAV."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from darknet_py.arrays import Host
from darknet_py.errors import DarknetError, extra
from darknet_py.files import PathLike, replacing, reporting

SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".ts", ".ogv"}
# FFmpeg's other formats include playlists, which would open other files and addresses.
FORMATS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,ogg,h264,hevc"


def is_video(path: PathLike) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


@contextlib.contextmanager
def _using_av(path: PathLike, verb: str) -> Iterator[Any]:
    av = extra("av", "video")
    with reporting(path, verb):
        try:
            yield av
        except av.FFmpegError as error:
            raise DarknetError(f"cannot {verb} the video {path}: {error.strerror}") from None


@contextlib.contextmanager
def _opening(path: PathLike) -> Iterator[Any]:
    options = {"format_whitelist": FORMATS}
    with (
        _using_av(path, "read") as av,
        Path(path).open("rb") as file,
        av.open(file, container_options=options) as video,
    ):
        if not video.streams.video:
            raise DarknetError(f"{path} has no video in it")
        yield video.streams.video[0]


def read_video(path: PathLike) -> Generator[Host]:
    """Each frame, upright, as an RGB uint8 (H, W, 3) array."""
    with _opening(path) as stream:
        for frame in stream.container.decode(stream):
            yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))


def frame_rate(path: PathLike) -> Fraction:
    with _opening(path) as stream:
        return Fraction(stream.average_rate or 25).limit_denominator(1001)


@contextlib.contextmanager
def writing_video(path: Path, rate: Fraction) -> Iterator[Callable[[Image.Image], None]]:
    """An MP4 file, as a function that adds a frame."""
    with _using_av(path, "write") as av, replacing(path) as file, av.open(file, "w", "mp4") as container:
        stream, numbers = container.add_stream("h264", rate, {"preset": "veryfast"}), itertools.count()

        def add(image: Image.Image) -> None:
            frame = av.VideoFrame.from_image(image)
            if (number := next(numbers)) == 0:  # H.264's sides are even
                stream.width, stream.height = (side + side % 2 for side in image.size)
            frame.pts = number
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode())
