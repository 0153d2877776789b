"""Reading videos through PyAV: files, streams and cameras."""

import contextlib
import errno
import os
import re
import sys
import time
from collections.abc import Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.data.live import newest
from darknet_py.errors import DarknetError, extra, log
from darknet_py.files import PathLike, reporting
from darknet_py.scalars import plain_numbers

Source = PathLike | int  # a file, a stream's URL, or a camera's number
SUFFIXES = {".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".ogv"}
SUFFIXES |= {".ts", ".mts", ".m2ts", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
# FFmpeg's other formats include playlists, with which a file would open other files and addresses.
FILE_FORMATS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,m4v,asf,flv,ogg,h264,hevc,mjpeg,jpeg_pipe,mpjpeg"
STREAM_OPTIONS = {
    "format_whitelist": f"{FILE_FORMATS},live_flv,rtsp,rtp",
    "protocol_whitelist": "http,https,httpproxy,tcp,tls,udp,rtp,srtp,rtmp,rtmps",  # and so no local file
    "analyzeduration": "500000",  # microseconds of the stream that pass before its first frame. FFmpeg's own is 5 s
}
RTSP_OPTIONS = STREAM_OPTIONS | {"rtsp_flags": "prefer_tcp"}  # UDP loses packets, which smears the frames
URL = re.compile(r"(https?|rtsps?|rtmps?|rtp|tcp|udp)://", re.IGNORECASE)
TIMEOUT = 15.0  # seconds that a stream may be silent
DEFAULT_RATE = 25  # frames a second, where a source states none
LEAST_RATE = Fraction(1, 1001)  # an encoder wants a small denominator. Slower frames keep their own times
MAX_FAILURES = 100  # in a row, after which the rest of a file is given up


class Frame(NamedTuple):
    pixels: Host  # upright, (H, W, C)
    time: float | None  # seconds from the start, if the source says


class Video(NamedTuple):
    frames: Iterator[Frame]
    rate: Fraction
    live: bool  # it does not wait, so frames are dropped while the caller is busy


def is_file(source: Source) -> bool:
    return not isinstance(source, int) and not URL.match(os.fspath(source))


def is_video(source: Source) -> bool:
    return not is_file(source) or Path(str(source)).suffix.lower() in SUFFIXES


def source_name(source: Source) -> str:
    """For results and messages, so a URL is without its user and password."""
    if isinstance(source, int):
        return f"camera {source}"
    return os.fspath(source) if is_file(source) else re.sub(r"(?<=://)[^/]*@", "", str(source), count=1)


@contextlib.contextmanager
def using_av(name: object, verb: str) -> Iterator[Any]:
    """PyAV, with its errors turned into ours."""
    av = extra("av", "video")
    with reporting(str(name), verb):
        try:
            yield av
        except av.ExitError:
            raise DarknetError(f"cannot {verb} the video {name}: it sent nothing for {TIMEOUT:g} seconds") from None
        except av.FFmpegError as error:
            raise DarknetError(f"cannot {verb} the video {name}: {error.strerror}") from None


def _open_camera(av: Any, number: int) -> Any:
    platform: str = sys.platform
    if platform == "darwin":  # whose cameras refuse FFmpeg's default of 29.97 frames a second
        return av.open(f"{number}:none", format="avfoundation", container_options={"framerate": "30"})
    if platform != "win32":
        return av.open(f"/dev/video{number}", format="v4l2")
    cameras = [device.name for device in av.enumerate_input_devices("dshow") if "video" in device.media_types]
    if not 0 <= number < len(cameras):
        raise DarknetError(f"there is no camera {number}: this computer has {len(cameras)}")
    return av.open(f"video={cameras[number]}", format="dshow")


@contextlib.contextmanager
def open_container(av: Any, source: Source) -> Iterator[Any]:
    with contextlib.ExitStack() as stack:
        if isinstance(source, int):
            container = _open_camera(av, source)
        elif is_file(source):
            file = stack.enter_context(Path(source).open("rb"))
            container = av.open(file, container_options={"format_whitelist": FILE_FORMATS})
        else:
            options = RTSP_OPTIONS if str(source).lower().startswith("rtsp") else STREAM_OPTIONS
            container = av.open(source, container_options=options, timeout=TIMEOUT)
        yield stack.enter_context(container)


def decode_skipping(av: Any, stream: Any, damage: set[str]) -> Generator[Any]:
    """PyAV's frames of a video or sound stream. A damaged packet is skipped, and its error noted in `damage`."""
    failures = 0
    while failures < MAX_FAILURES:
        try:
            for packet in stream.container.demux(stream):
                if not packet.size:  # it would tell the decoder that the stream has ended
                    continue
                failures = 0
                try:
                    yield from stream.decode(packet)
                except av.FFmpegError as error:
                    damage.add(error.strerror)
            break
        except av.BlockingIOError:  # a camera has no frame yet
            time.sleep(0.005)
        except (av.ExitError, OSError) as error:  # the source has failed, and not its data
            if isinstance(error, av.FFmpegError) and error.errno == errno.EIO:  # FFmpeg's word for a server's close
                break
            yield from _flush(av, stream)
            raise
        except av.FFmpegError as error:
            failures += 1
            damage.add(error.strerror)
    yield from _flush(av, stream)


def _flush(av: Any, stream: Any) -> Iterator[Any]:
    """The frames that a decoder still holds back."""
    with contextlib.suppress(av.FFmpegError):
        yield from stream.decode(None)


def seconds_into(stream: Any, frame: Any) -> float | None:
    if frame.pts is None:
        return None
    return float(frame.pts * stream.time_base) - (stream.container.start_time or 0) / 1e6


def _upright(frame: Any) -> Host:
    pixels: Host = frame.to_ndarray(format="rgb24")
    try:
        return np.rot90(pixels, round(frame.rotation / 90))
    except ValueError:  # a display matrix that scales an axis to zero has no angle
        return pixels


def _stated_seconds(stream: Any) -> float:
    """The container's length counts only without other streams, since sound may outlast the pictures."""
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (stream.container.duration or 0) / 1e6 if len(stream.container.streams) == 1 else 0


def _recorded_frames(av: Any, stream: Any, name: str, rate: Fraction) -> Generator[Frame]:
    damage = set[str]()
    count = 0
    seconds = None
    for frame in decode_skipping(av, stream, damage):
        seconds = seconds_into(stream, frame)
        count += 1
        yield Frame(_upright(frame), seconds)
    if not count:
        raise DarknetError(f"cannot read the video {name}: {min(damage, default='it has no frames')}")
    ends_early = seconds is not None and seconds + 1 / rate < _stated_seconds(stream) - 1
    if damage or ends_early:
        log.warning("%s is damaged or cut off. The %d frames that could be read were used.", name, count)


def _live_frames(latest: Iterator[Any], name: str) -> Generator[Frame]:
    """Timed by the clock, since a camera's own times may be made up."""
    start = None
    for frame in latest:
        now = time.perf_counter()
        start = now if start is None else start
        yield Frame(_upright(frame), now - start)
    if start is None:
        raise DarknetError(f"cannot read the video {name}: it has no frames")


@contextlib.contextmanager
def open_video(source: Source) -> Iterator[Video]:
    """A URL whose video states a length is a recording, of which no frame is dropped."""
    name = source_name(source)
    with using_av(name, "read") as av, open_container(av, source) as container:
        if not container.streams.video:
            raise DarknetError(f"{name} has no video in it")
        stream = container.streams.video[0]
        true_rate = Fraction(stream.average_rate or DEFAULT_RATE)
        rate = max(true_rate, LEAST_RATE).limit_denominator(LEAST_RATE.denominator)
        if is_file(source) or container.duration:
            yield Video(_recorded_frames(av, stream, name, true_rate), rate, live=False)
        else:
            with contextlib.closing(newest(decode_skipping(av, stream, set()))) as latest:
                yield Video(_live_frames(latest, name), rate, live=True)


@plain_numbers
def read_video(source: Source) -> Generator[Host]:
    """Each frame, upright, as an RGB uint8 (H, W, 3) array. Damaged packets are skipped.

    The source is a file, a stream's URL or a camera's number. A live one gives its newest frame each time.
    """
    with open_video(source) as video:
        for frame in video.frames:
            yield frame.pixels
