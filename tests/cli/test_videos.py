"""Videos, the frames of image files, streams and cameras, through the command line."""

import contextlib
import errno
import http.server
import importlib.util
import io
import itertools
import json
import re
import socketserver
import struct
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.cli import main
from darknet_py.data.live import newest
from tests.support.media import quarter, quarters_found, records, write_detector, write_video

av = pytest.importorskip("av")
FRAMES = [quarter(i) for i in range(20)]
QUARTERS = [0, 1, 2, 3] * 5
TRIALS = 10


@pytest.fixture
def model(run):
    return write_detector(".")


def packets(path):
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def frame_times(path):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)]


@pytest.mark.parametrize(
    ("name", "codec", "container_format"),
    [
        ("a.mp4", "h264", None),
        ("a.avi", "h264", None),
        ("a.MKV", "mpeg4", "matroska"),
        ("a.MTS", "h264", "mpegts"),
        ("camera.h264", "h264", None),
        ("camera.mjpeg", "mjpeg", None),
    ],
)
def test_every_frame_is_answered_and_drawn(name, codec, container_format, run, model):
    write_video(name, FRAMES, codec, container_format=container_format)
    output = run("detect", *model, name, "--json", "--out", "o", "--labels")
    assert quarters_found(output) == QUARTERS and [r["frame"] for r in records(output)] == list(range(20))
    assert "damaged" not in output.err and len(list(Path("o").glob("*.txt"))) == 20
    drawn = f"o/{Path(name).stem}.mp4"
    assert quarters_found(run("detect", *model, drawn, "--json")) == QUARTERS
    if not name.startswith("camera"):  # a raw stream has no times
        assert np.ptp(frame_times(drawn)) == pytest.approx(1.9, abs=0.25)


def test_a_damaged_packet_costs_one_frame(run, model):
    write_video("a.mp4", FRAMES, "mjpeg")
    start, size = packets("a.mp4")[5]
    data = bytearray(Path("a.mp4").read_bytes())
    data[start : start + size] = bytes(size)
    Path("a.mp4").write_bytes(data)
    output = run("detect", *model, "a.mp4", "--json", "--out", "o")
    assert quarters_found(output) == QUARTERS[:5] + QUARTERS[6:] and "a.mp4 is damaged" in output.err
    assert frame_times("o/a.mp4") == pytest.approx([i / 10 for i in range(20) if i != 5])


@pytest.mark.parametrize(("name", "into_packet"), [("a.mp4", 0), ("a.mp4", 7), ("a.mkv", 0), ("a.avi", 20)])
def test_a_video_that_is_cut_off_gives_what_opencv_reads(name, into_packet, run, model):
    cv2 = pytest.importorskip("cv2")
    write_video(name, FRAMES * 2, options={"movflags": "faststart"} if name == "a.mp4" else {})
    Path(name).write_bytes(Path(name).read_bytes()[: packets(name)[17][0] + into_packet])
    capture = cv2.VideoCapture(name)
    count = sum(capture.grab() for _ in range(60))
    capture.release()
    output = run("detect", *model, name, "--json", "--out", "o")
    assert 15 <= count <= len(records(output)) == len(frame_times("o/a.mp4")) <= 18
    assert quarters_found(output)[:12] == QUARTERS[:12] and "damaged or cut off" in output.err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_random_damage_gives_a_drawing_of_every_answer_or_a_message(name, run, model, capsys):
    write_video(name, FRAMES[:12], tone="aac")
    whole = np.fromfile(name, np.uint8)
    rng = np.random.default_rng(0)
    answered = 0
    for trial in range(TRIALS):
        damaged = whole.copy()
        damaged[rng.integers(len(whole), size=12)] = rng.integers(256, size=12)
        damaged.tofile(name)
        status = main(["detect", *map(str, model), name, "--json", "--out", f"o{trial}"])
        output = capsys.readouterr()
        if status == 0:
            answered += 1
            assert len(frame_times(f"o{trial}/a.mp4")) == len(records(output))
        else:
            assert status == 2 and name in output.err and "cannot write" not in output.err
    assert answered > TRIALS / 2


def test_a_file_that_is_no_video_is_named_and_leaves_nothing(run, model):
    write_video("good.mp4", FRAMES[:2])
    Path("playlist.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    Path("empty.mp4").touch()
    output = run(
        "detect", *model, "playlist.mp4", "empty.mp4", "lost.mp4", "good.mp4", "--json", "--out", "o", status=2
    )
    assert all(f"{name}.mp4" in output.err for name in ("playlist", "empty", "lost"))
    assert quarters_found(output) == [0, 1] and [path.name for path in Path("o").iterdir()] == ["good.mp4"]


def test_a_full_disk_is_a_message_and_leaves_no_file(run, model, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_video("a.mp4", FRAMES)
    monkeypatch.setattr("darknet_py.data.video_writer._Pictures.encode", fail)
    assert "No space left" in run("detect", *model, "a.mp4", "--out", "o", status=2).err
    assert not list(Path("o").iterdir())


def test_a_title_that_is_not_utf8_does_no_harm(run, model):
    write_video("a.avi", FRAMES[:2], "mpeg4")
    Path("a.avi").write_bytes(Path("a.avi").read_bytes().replace(b"Lavf", b"L\xe4vf"))
    assert quarters_found(run("detect", *model, "a.avi", "--json")) == [0, 1]


@pytest.mark.parametrize(("name", "tone"), [("a.mp4", "aac"), ("a.avi", "pcm_s16le")])
def test_a_drawn_video_keeps_its_sound(name, tone, run, model):
    write_video(name, FRAMES, "mpeg4", tone=tone)
    run("detect", *model, name, "--out", "o")
    with av.open("o/a.mp4") as container:
        frames = list(container.decode(audio=0))
    wave = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    rate = frames[0].rate
    assert frames[0].time + np.argmax(abs(wave) > 0.2) / rate == pytest.approx(1, abs=0.02)
    assert abs(np.fft.rfft(wave[rate : 2 * rate], rate)).argmax() == 440 and len(frame_times("o/a.mp4")) == 20


def test_a_drawn_video_keeps_uneven_times_and_its_colours(run, model):
    times = [0, 3, 6, 9, 50, 90, 93]
    write_video("a.mp4", [quarter(0, (40, 200, 90), 62)] * 7, times=times)
    run("detect", *model, "a.mp4", "--out", "o")
    assert frame_times("o/a.mp4") == pytest.approx(np.divide(times, 100), abs=0.006)
    assert next(dn.read_video("o/a.mp4"))[10, 10].tolist() == pytest.approx([40, 200, 90], abs=6)


def test_bt709_colours(tmp_path):
    """Pure red is Y 63, Cb 102 and Cr 240 in BT.709. Read as BT.601, it would come out as 232."""
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("h264", 10, width=16, height=16)
        stream.cctx.colorspace = 1
        planes = np.repeat(np.uint8([63, 102, 240]), [256, 64, 64]).reshape(24, 16)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")), *stream.encode()])
    assert next(dn.read_video(tmp_path / "a.mp4"))[8, 8].tolist() == pytest.approx([255, 0, 0], abs=4)


@pytest.mark.parametrize("name", ["a.gif", "a.tif", "a.webp"])
def test_each_frame_of_an_image_file_is_answered(name, run, model):
    first, *others = map(Image.fromarray, FRAMES[:3])
    first.save(name, save_all=True, append_images=others, lossless=True)
    assert quarters_found(run("detect", *model, name, "--json", "--out", "o")) == [0, 1, 2]
    assert sorted(path.name for path in Path("o").iterdir()) == ["a.000001.jpg", "a.000002.jpg", "a.jpg"]


def test_a_folders_videos_are_run_and_what_is_left_out_is_named(run, model, monkeypatch):
    Path("phone").mkdir()
    Image.fromarray(quarter(3)).save("phone/IMG_1.jpg")
    write_video("phone/IMG_3.MOV", FRAMES[:2], container_format="mov")
    for name in ("IMG_2.HEIC", "IMG_4.DNG", "notes.txt"):
        Path("phone", name).write_bytes(b"a stub")
    status = 2 if importlib.util.find_spec("pillow_heif") else 0  # which takes the stub for a damaged image
    output = run("detect", *model, "phone", "--json", status=status)
    assert quarters_found(output) == [3, 0, 1]
    assert "IMG_2.HEIC" in output.err and "IMG_4.DNG" in output.err and "notes" not in output.err
    monkeypatch.setitem(sys.modules, "av", None)
    output = run("detect", *model, "phone", "--json", status=status)
    assert quarters_found(output) == [3] and "IMG_3.MOV" in output.err


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.txt", "a b.png\nat 10.30 AM.mp4\n"),
        ("a.txt", "a b.png 3\nat 10.30 AM.mp4 0\n"),
        ("a.csv", "sep=;\nMy photos;\n;\nfile;label\na b.png;red\nat 10.30 AM.mp4;red\n"),
        ("a.csv", "label;file\r\nred;a b.png\r\nred;at 10.30 AM.mp4\r\n"),
    ],
)
def test_a_list_of_sources_is_read_as_one_for_training_is(name, text, run, model):
    Image.fromarray(quarter(3)).save("a b.png")
    write_video("at 10.30 AM.mp4", FRAMES[:2])
    Path(name).write_bytes(text.encode())
    assert quarters_found(run("detect", *model, name, "--json")) == [3, 0, 1]
    Path(name).write_text("\n")
    assert "lists no images" in run("detect", *model, name, status=2).err


def test_classify_takes_videos(run, write):
    cfg = write("[net] width=4 height=4 channels=3 [avgpool] [softmax]")
    dn.save_weights(dn.load_network(cfg), "a.weights")
    write_video("a.mp4", [quarter(0, colour) for colour in 255 * np.eye(3)])
    answers = records(run("classify", cfg, "a.weights", "a.mp4", "--json"))
    assert [(a["frame"], a["predictions"][0]["class_id"]) for a in answers] == [(0, 0), (1, 1), (2, 2)]
    Path("c.data").write_text("top=1\n")
    lines = run("classifier", "demo", "c.data", cfg, "a.weights", "a.mp4").out.splitlines()
    assert [line[-4:] for line in lines[::2]] == ["%: 0", "%: 1", "%: 2"]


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


def test_a_time_lapse_with_hours_between_its_frames(tmp_path, caplog):
    write_video(tmp_path / "slow.mp4", [quarter(i) for i in range(4)], "mjpeg", times=[720_000 * i for i in range(4)])
    assert len(list(dn.read_video(tmp_path / "slow.mp4"))) == 4 and not caplog.text


def test_a_display_matrix_without_an_angle_is_ignored(tmp_path):
    write_video(tmp_path / "a.mp4", FRAMES[:2])
    data = bytearray((tmp_path / "a.mp4").read_bytes())
    matrix = data.index(b"tkhd") + 44
    assert data[matrix : matrix + 4] == b"\0\1\0\0"  # its first element, 1 in 16.16 fixed point
    data[matrix : matrix + 4] = bytes(4)
    (tmp_path / "flat.mp4").write_bytes(data)
    assert np.array_equal(list(dn.read_video(tmp_path / "flat.mp4")), list(dn.read_video(tmp_path / "a.mp4")))
