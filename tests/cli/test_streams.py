"""Streams and cameras, through the command line."""

import contextlib
import http.server
import io
import itertools
import json
import re
import socketserver
import struct
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from darknet_py.data.live import newest
from tests.support.media import (
    FRAMES,
    QUARTERS,
    frame_times,
    quarter,
    quarters_found,
    records,
    write_detector,
    write_video,
)

av = pytest.importorskip("av")


@pytest.fixture
def model(run):
    return write_detector(".")


def test_newest_drops_what_the_caller_was_too_busy_for_and_then_raises():
    taken, finished = threading.Event(), threading.Event()

    def camera():
        yield 0
        taken.wait(10)
        yield from range(1, 50)
        finished.set()
        raise ConnectionError

    frames = newest(camera())
    assert next(frames) == 0
    taken.set()
    finished.wait(10)
    assert next(frames) == 49
    with pytest.raises(ConnectionError):
        next(frames)


@contextlib.contextmanager
def serving(send, kind):
    """A server on the loopback address, whose every answer is what `send` writes. Gives its host and port."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                send(self.wfile)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, pytest.MonkeyPatch.context() as patch:
        patch.delenv("http_proxy", raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


MJPEG = "multipart/x-mixed-replace; boundary=frame"


def part(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG")
    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {file.tell()}\r\n\r\n"
    return head.encode() + file.getvalue() + b"\r\n"


def test_detect_keeps_up_with_a_stream(run, model, monkeypatch):
    """While the first answer is being printed, the camera sends 200 frames and a last one that differs."""
    answering, sent = threading.Event(), threading.Event()

    def send(file):
        while not answering.wait(0.005):
            file.write(part(quarter(0)))
        file.write(part(quarter(1)) * 200 + part(quarter(2)) + b"--frame--\r\n")
        sent.set()

    def slow_print(record):
        answering.set()
        sent.wait(10)
        for thread in threading.enumerate():
            if thread.name == "live source":
                thread.join(10)
        print(json.dumps(record))

    monkeypatch.setattr("darknet_py.cli.detect.print_json", slow_print)
    with serving(send, MJPEG) as address:
        output = run("detect", *model, f"http://me:secret@{address}/video?a=b.mjpg", "--json", "--out", "o")
    assert quarters_found(output) == [0, 2] and records(output)[0]["file"] == f"http://{address}/video?a=b.mjpg"
    assert len(frame_times("o/stream.mp4")) == 2 and "secret" not in output.out + output.err


def test_ctrl_c_keeps_what_demo_has_made_of_a_stream(run, model, monkeypatch):
    stopped = threading.Event()
    printed = []

    def send(file):
        while not stopped.wait(0.005):
            file.write(part(quarter(1)))

    def interrupt_the_fourth(objects, extended):
        printed.append(objects)
        if len(printed) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr("darknet_py.cli.darknet_detector._print_objects", interrupt_the_fourth)
    with serving(send, MJPEG) as address:
        outputs = "-out_filename", "a.mp4", "-json_file_output", "a.json"
        run("detector", "demo", "obj.data", *model, f"http://{address}/", *outputs, status=130)
        stopped.set()
    assert len(frame_times("a.mp4")) == len(json.loads(Path("a.json").read_text())) == 3
    assert "live source" not in [thread.name for thread in threading.enumerate()]


class RtspCamera(socketserver.StreamRequestHandler):
    """Answers RTSP's requests, then sends camera.h264 over the same connection, a NAL unit to an RTP packet."""

    def handle(self):
        description = "v=0\r\ns=test\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track\r\n"
        request = ""
        while not request.startswith("PLAY"):
            request = b"".join(itertools.takewhile(bytes.strip, self.rfile)).decode()
            body = description if request.startswith("DESCRIBE") else ""
            headers = [re.search(r"CSeq: \d+", request)[0], "Session: 1", "Transport: RTP/AVP/TCP;interleaved=0-1"]
            lines = ["RTSP/1.0 200 OK", *headers, f"Content-Length: {len(body)}", "", body]
            self.wfile.write("\r\n".join(lines).encode())
        frame = 0
        for number, unit in enumerate(re.split(b"\0?\0\0\1", Path("camera.h264").read_bytes())[1:]):
            is_picture = unit[0] & 31 in (1, 5)
            packet = struct.pack(">BBHII", 0x80, 96 + 128 * is_picture, number, 9000 * frame, 1) + unit
            self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
            frame += is_picture


def test_an_rtsp_camera(run, model):
    write_video("camera.h264", [quarter(1)] * 30 + [quarter(2)])
    with socketserver.TCPServer(("127.0.0.1", 0), RtspCamera) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        output = run("detect", *model, f"rtsp://127.0.0.1:{server.server_address[1]}/live", "--json", "--out", "o")
    assert quarters_found(output)[-1] == 2 and len(frame_times("o/stream.mp4")) == len(records(output))


def test_a_recording_at_a_url_loses_no_frame(run, model):
    write_video("a.mkv", FRAMES)
    with serving(lambda file: file.write(Path("a.mkv").read_bytes()), "video/x-matroska") as address:
        assert quarters_found(run("detect", *model, f"http://{address}/a.mkv", "--json", "--out", "o")) == QUARTERS


def test_a_stream_that_falls_silent_is_an_error_after_its_results(run, model, monkeypatch):
    monkeypatch.setattr("darknet_py.data.video.TIMEOUT", 1.0)
    done = threading.Event()

    def send(file):
        file.write(part(quarter(1)) * 60)
        done.wait(20)

    with serving(send, MJPEG) as address:
        output = run("detect", *model, f"http://{address}/", "--json", status=2)
        done.set()
    assert set(quarters_found(output)) == {1} and "sent nothing for 1 seconds" in output.err


@pytest.mark.parametrize(
    ("platform", "device"),
    [("linux", ("/dev/video1", "v4l2")), ("darwin", ("1:none", "avfoundation")), ("win32", ("video=back", "dshow"))],
)
def test_a_camera_is_opened_as_its_platform_names_it(platform, device, run, model, monkeypatch):
    """A raw H.264 file stands in for the camera."""
    write_video("camera.h264", [quarter(2)] * 3)
    opened = []
    open_file = av.open
    kinds = {"front": "video", "microphone": "audio", "back": "video"}
    devices = [SimpleNamespace(name=name, media_types=[kind]) for name, kind in kinds.items()]

    def open_camera(name, format, **options):
        opened.append((name, format))
        return open_file("camera.h264")

    monkeypatch.setattr("darknet_py.data.video.sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: devices)
    monkeypatch.setattr(av, "open", open_camera)
    output = run("detect", *model, "-c", 1, "--json")
    assert set(quarters_found(output)) == {2} and records(output)[0]["file"] == "camera 1"
    assert "red: " in run("detector", "demo", "obj.data", *model, "-c", 1).out and opened == [device] * 2
