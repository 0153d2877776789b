"""Videos and the frames of image files, through the command line."""

import errno
import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.cli import main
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
TRIALS = 10


@pytest.fixture
def model(run):
    return write_detector(".")


def packets(path):
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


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
