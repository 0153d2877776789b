"""Writing MP4 videos through PyAV, with the sound of their source."""

import contextlib
import math
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from darknet_py.data.outputs import MP4_ENDING, refuse_foreign
from darknet_py.data.video import Source, decode_skipping, open_container, seconds_into, using_av
from darknet_py.files import replacing

TICKS = 16  # of the video's clock in an average frame, since a phone's frames come at uneven times
SAMPLE_RATE = 48_000
AAC_OPTIONS = {"aac_coder": "twoloop"}  # the default coder of FFmpeg 9.1 can loop for ever on a tone after silence
BT601 = 6  # FFmpeg's number for the colours that PyAV encodes. Unless told, players take HD video for BT.709


class _Pictures:
    def __init__(self, av: Any, container: Any, rate: Fraction) -> None:
        self.av = av
        self.stream = container.add_stream("h264", rate, {"preset": "veryfast"})
        self.stream.cctx.colorspace = BT601
        self.tick = 1 / (rate * TICKS)  # seconds
        self.stream.cctx.time_base = self.tick
        self.last: int | None = None  # the tick of the latest frame

    def add(self, image: Image.Image, seconds: float | None) -> float:
        """Returns the time at which the frame ends."""
        tick = round(seconds / self.tick) if seconds is not None else 0
        if self.last is None:
            self.stream.cctx.width = image.width + image.width % 2  # H.264's sides are even
            self.stream.cctx.height = image.height + image.height % 2
            tick = max(tick, 0)
        elif tick <= self.last:  # the source's times are missing, or out of order
            tick = self.last + TICKS
        frame = self.av.VideoFrame.from_image(image)
        frame.pts = self.last = tick
        frame.time_base = self.tick
        self.encode(frame)
        return float((tick + TICKS) * self.tick)

    def encode(self, frame: Any) -> None:
        """None flushes the encoder."""
        for packet in self.stream.encode(frame):
            packet.duration = TICKS  # only the last frame's counts, which players drop if it has none
            self.stream.container.mux(packet)


class _Sound:
    """A source's first sound track, as AAC in mono or stereo."""

    def __init__(self, av: Any, container: Any, track: Any) -> None:
        self.av = av
        layout = "mono" if track.cctx.layout.nb_channels == 1 else "stereo"
        self.stream = container.add_stream("aac", SAMPLE_RATE, AAC_OPTIONS, layout=layout)
        self.frames = self._resampled(track, layout)
        self.samples = 0  # written so far, gaps included

    def _resampled(self, track: Any, layout: str) -> Generator[tuple[Any, float]]:
        """Frames in the encoder's format, with their times. A track may change its format on the way."""
        resamplers = {}
        for frame in decode_skipping(self.av, track, set()):
            seconds = seconds_into(track, frame) or 0
            key = frame.format.name, frame.layout.name, frame.rate
            if key not in resamplers:
                resamplers[key] = self.av.AudioResampler("fltp", layout, SAMPLE_RATE)
            for resampled in resamplers[key].resample(frame):
                yield resampled, seconds

    def add_until(self, end: float) -> None:
        while self.samples < end * SAMPLE_RATE:
            frame, seconds = next(self.frames, (None, 0.0))
            if frame is None:
                return
            if seconds > self.samples / SAMPLE_RATE + 0.05:  # a late start or a lost packet, and no mere rounding
                self.samples = round(seconds * SAMPLE_RATE)
            frame.pts = self.samples
            frame.time_base = Fraction(1, SAMPLE_RATE)
            self.samples += frame.samples
            self.encode(frame)

    def encode(self, frame: Any) -> None:
        self.stream.container.mux(self.stream.encode(frame))


@contextlib.contextmanager
def _sound_of(av: Any, source: Source | None, container: Any) -> Iterator[_Sound | None]:
    with open_container(av, source) if source is not None else contextlib.nullcontext() as original:
        tracks = [track for track in original.streams.audio if track.cctx] if original else []
        yield _Sound(av, container, tracks[0]) if tracks else None


@contextlib.contextmanager
def writing_video(
    path: Path, rate: Fraction, sound_from: Source | None = None
) -> Iterator[Callable[[Image.Image, float | None], None]]:
    """An MP4 file, as a function that adds a frame at a time in seconds, or with None after the one before.

    Whatever ends the caller's work, Ctrl-C included, the frames that were added are kept.
    """
    refuse_foreign(path)
    failure = None
    with using_av(path, "write") as av, replacing(path) as file:
        with av.open(file, "w", "mp4") as container, _sound_of(av, sound_from, container) as sound:
            pictures = _Pictures(av, container, rate)

            def add(image: Image.Image, seconds: float | None) -> None:
                with using_av(path, "write"):  # the caller may be outside this generator's own blocks
                    end = pictures.add(image, seconds)
                    if sound:
                        sound.add_until(end)

            try:
                yield add
            except BaseException as error:
                if pictures.last is None:
                    raise
                failure = error
            pictures.encode(None)
            if sound:
                sound.add_until(0 if failure else math.inf)
                sound.encode(None)
        file.seek(0, 2)
        file.write(MP4_ENDING)
    if failure:
        raise failure
