"""Small images, videos and models for the tests of decoding and of the command line."""

import json
import struct
import zlib
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import darknet_py as dn
from darknet_py.data.video_writer import AAC_OPTIONS

# Its one convolution reads each quarter of the input, and reports red or blue where that colour fills it.
COLOUR_DETECTOR = """[net] batch=2 width=16 height=16 channels=3 learning_rate=0.0001 max_batches=4
[convolutional] filters=7 size=8 stride=8 activation=linear [yolo] mask=0 anchors=12,12 classes=2 num=1"""


def write_detector(folder):
    """Writes det.cfg, det.weights, det.names and obj.data. Returns the cfg and the weights."""
    cfg, weights = Path(folder, "det.cfg"), Path(folder, "det.weights")
    cfg.write_text("\n".join(COLOUR_DETECTOR.split()))
    filters = np.zeros((7, 3, 8, 8), "<f4")
    filters[5, 0] = filters[6, 2] = 12 / 64
    filters[5:, 1] = -12 / 64
    biases = np.array([0, 0, 0, 0, 9, -8, -8], "<f4")
    weights.write_bytes(struct.pack("<3iQ", 0, 2, 0, 0) + biases.tobytes() + filters.tobytes())
    Path(folder, "det.names").write_text("red\nblue\n")
    Path(folder, "obj.data").write_text("classes=2\nnames=det.names\ntrain=train.txt\nvalid=train.txt\n")
    return cfg, weights


def load_detector(folder):
    return dn.load_network(*write_detector(folder))


def quarter(index, colour=(255, 0, 0), side=64):
    """A black image with one quarter filled. They count from the top left, row by row."""
    pixels = np.zeros((side, side, 3), np.uint8)
    row, column = divmod(index % 4, 2)
    half = side // 2
    pixels[row * half : (row + 1) * half, column * half : (column + 1) * half] = colour
    return pixels


FRAMES = [quarter(i) for i in range(20)]
QUARTERS = [0, 1, 2, 3] * 5  # those that FRAMES show


def quarter_of(box, side=64):
    left, top, width, height = box
    return 2 * (top + height / 2 > side / 2) + (left + width / 2 > side / 2)


def records(output):
    return [json.loads(line) for line in output.out.splitlines()]


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def write_video(path, frames, codec="h264", times=None, tone=None, container_format=None, options=None):
    """At 10 frames a second, or at `times` in hundredths. `tone` is the codec of a 440 Hz tone in the second half."""
    av = pytest.importorskip("av")
    with av.open(str(path), "w", container_format, container_options=options or {}) as container:
        stream = container.add_stream(codec, 10)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if times:
            stream.cctx.time_base = Fraction(1, 100)
        sound = container.add_stream(tone, 16000, AAC_OPTIONS if tone == "aac" else {}, layout="mono") if tone else None
        for i, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = times[i] if times else i
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if sound:
            wave = np.sin(2 * np.pi * 440 * np.arange(16000 * len(frames) // 10) / 16000, dtype=np.float32) / 2
            wave[: len(wave) // 2] = 0
            frame = av.AudioFrame.from_ndarray(wave[None], "flt", "mono")
            frame.rate, frame.pts = 16000, 0
            container.mux([*sound.encode(frame), *sound.encode()])


def quarters_found(output):
    """The quarter of each box that `detect --json` printed."""
    return [quarter_of(d["box"]) for record in records(output) for d in record["detections"]]


def frame_times(path):
    av = pytest.importorskip("av")
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)]
