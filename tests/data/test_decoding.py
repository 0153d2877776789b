"""Images as users' cameras and programs save them. OpenCV is the independent reader."""

import io
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import darknet_py as dn
from darknet_py.data.decode import HAS_HEIF, has_sixteen_bits
from darknet_py.data.images import open_image
from darknet_py.data.pixels import Decoding, fit_channels, measure_range
from darknet_py.training.tasks import bit_depth
from tests.support.media import png_chunk, quarter, quarter_of, records, write_detector

RNG = np.random.default_rng(0)
NOISE = RNG.integers(0, 256, (40, 60, 3), np.uint8)
DEEP = RNG.integers(0, 65536, (6, 8, 4), np.uint16)
CONV = "[convolutional] batch_normalize=1 size=3 stride=2 pad=1 activation=leaky"
SMALL = f"""[net] batch=8 width=16 height=16 channels=1 learning_rate=0.02 max_batches=100 flip=0 max_crop=16
{CONV} filters=8 {CONV} filters=16 [convolutional] filters=2 activation=linear [avgpool] [softmax]"""


def encoded(pixels, kind, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def png_with(chunk, pixels):
    data = encoded(pixels, "PNG")
    return data[:33] + chunk + data[33:]  # after the header


def turned_with_bad_tag(tag, pixels):
    """A JPEG on its side, whose EXIF also has text where a number belongs."""
    entries = b"\x01\x12\0\3\0\0\0\1\0\6\0\0" + tag.to_bytes(2) + b"\0\2\0\0\0\3" + b"72\0\0"
    return encoded(np.rot90(pixels), "JPEG", exif=b"Exif\0\0MM\0*\0\0\0\x08\0\2" + entries + bytes(4))


ODD = {
    "exif.png": lambda p: png_with(png_chunk(b"eXIf", b"garbage!"), p),
    "exif.webp": lambda p: encoded(p, "WEBP", exif=b"garbage!", lossless=True),
    "raw-exif.png": lambda p: png_with(png_chunk(b"tEXt", b"Raw profile type exif\0\nexif\n4\nzzzz"), p),
    "xmp.png": lambda p: png_with(
        png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(bytes(2 << 20))), p
    ),
    "profile.png": lambda p: png_with(png_chunk(b"iCCP", b"p\0\0" + zlib.compress(bytes(2 << 20))), p),
    "checksum.png": lambda p: png_with(png_chunk(b"tEXt", b"a\0b")[:-4] + bytes(4), p),
    "resolution.jpg": lambda p: turned_with_bad_tag(282, p),
    "unit.jpg": lambda p: turned_with_bad_tag(296, p),
    "no-end.jpg": lambda p: encoded(p, "JPEG")[:-2],
    "no-end-progressive.jpg": lambda p: encoded(p, "JPEG", progressive=True)[:-2],
}


@pytest.mark.parametrize("name", ODD)
def test_whole_pixels_with_bad_metadata_are_read_as_opencv_reads_them(name, run):
    Path(name).write_bytes(ODD[name](quarter(1)))
    (record,) = records(run("detect", *write_detector("."), name, "--json"))
    assert [quarter_of(d["box"]) for d in record["detections"]] == [1]
    Path(name).write_bytes(ODD[name](NOISE))
    expected = pytest.importorskip("cv2").imread(name)[:, :, ::-1]
    np.testing.assert_array_equal(open_image(name, 3), expected)


@pytest.mark.parametrize(("kind", "options"), [("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {})])
def test_a_picture_that_is_cut_off_is_refused(kind, options):
    data = encoded(NOISE, kind, **options)
    with pytest.raises(dn.DarknetError, match="truncated"):
        open_image(data[: len(data) * 9 // 10], 3)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_every_orientation(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(NOISE).save(tmp_path / f"a.{suffix}", exif=exif)
    Image.fromarray(NOISE).save(tmp_path / "b.png", exif=exif)
    expected = pytest.importorskip("cv2").imread(str(tmp_path / "b.png"))[:, :, ::-1]
    np.testing.assert_array_equal(open_image(tmp_path / f"a.{suffix}", 3), expected)


@pytest.mark.parametrize("kind", ["PPM", "BMP", "TIFF", "AVIF"])
def test_bytes_and_file_objects(kind):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    data = encoded(NOISE, kind)
    at_its_end = io.BytesIO()
    at_its_end.write(data)
    for form in (data, bytearray(data), memoryview(data), io.BytesIO(data), Pipe(data), at_its_end):
        np.testing.assert_array_equal(open_image(form, 3), Image.open(io.BytesIO(data)))
    assert not at_its_end.closed
    for wrong in (b"", data[:9], io.StringIO("a.png")):
        with pytest.raises(dn.DarknetError, match="cannot read"):
            open_image(wrong, 3)


@pytest.mark.parametrize(
    ("suffix", "channels", "compression"),
    [("png", 1, 1), ("png", 3, 1), ("png", 4, 1), ("pgm", 1, 1), ("tif", 1, 1), ("tif", 3, 1), ("tif", 3, 5)],
)
def test_all_sixteen_bits_reach_the_network(suffix, channels, compression, write, tmp_path):
    cv2 = pytest.importorskip("cv2")
    pixels = DEEP[:, :, :channels]
    blue_first = pixels[:, :, [2, 1, 0, 3][:channels]] if channels > 1 else pixels
    path = str(tmp_path / f"a.{suffix}")
    cv2.imwrite(path, blue_first, [cv2.IMWRITE_TIFF_COMPRESSION, compression] if suffix == "tif" else [])
    assert has_sixteen_bits(path) and not has_sixteen_bits(cv2.imencode(f".{suffix}", np.uint8(pixels))[1].tobytes())
    for keys in ("", "interpolation=bicubic"):
        net = dn.load_network(write(f"[net] width=8 height=6 channels={channels} {keys} [avgpool]"))
        for x in dn.prepare(net, [path, pixels]):
            np.testing.assert_allclose(x.transpose(1, 2, 0) * 65535, pixels, atol=0.02)


def test_values_beyond_sixteen_bits_are_refused_and_not_clipped():
    with pytest.raises(dn.DarknetError, match="from -1000 to 400"):
        open_image(encoded(np.int32([[-1000, 400]]), "TIFF"), 1)


@given(st.integers(1, 30000), st.integers(1, 30000))
def test_a_measured_range_keeps_every_value_distinct(low, span):
    values = np.arange(low, low + span + 1).astype(np.uint16)
    dead = np.uint16([[[0], [65535]]])
    pixel_range = measure_range([values[None, :, None], dead])
    stretched = fit_channels(values[None, :, None], 1, Decoding(pixel_range=pixel_range)).ravel().astype(int)
    assert (np.diff(stretched) > 0).all() and np.ptp(stretched) >= 65535 // 3


def write_thermal(folder, level=6850):
    """Backgrounds just above this level, of 65535. Half have a patch that is 140 warmer."""
    rng = np.random.default_rng(1)
    for name in ("empty", "warm"):
        Path(folder, name).mkdir(parents=True)
        for i in range(20):
            pixels = np.full((16, 16), level + rng.integers(40), np.uint16)
            if name == "warm":
                x, y = rng.integers(10, size=2)
                pixels[y : y + 6, x : x + 6] += 140
            Image.fromarray(pixels).save(Path(folder, name, f"{i}.png"))


@pytest.mark.slow
def test_a_narrow_band_is_learnt_and_travels_with_the_weights(run, write, gpu):
    write_thermal("thermal")
    cfg = write(SMALL)
    output = run("train", cfg, "--data", "thermal", "--json", *["--gpu"] * gpu)
    assert "pixel_range" in output.err and records(output)[0]["top1"] == 1
    Path("backup/net_final.weights").rename("alone.weights")
    answers = records(run("classify", cfg, "alone.weights", "thermal", "--json"))
    assert [a["predictions"][0]["class_id"] for a in answers] == [0] * 20 + [1] * 20
    dn.save_weights(dn.load_network(cfg, "alone.weights"), "again.weights")
    assert Path("again.weights").read_bytes() == Path("alone.weights").read_bytes()


def test_training_on_either_device_sees_the_lowest_bit(run, write, gpu):
    """An autoencoder whose weights are all 0 has the mean square of its input as its loss."""
    Path("deep").mkdir()
    for i in range(12):
        Image.fromarray(np.full((2, 2), 100, np.uint16)).save(f"deep/{i}.png")
    net = "[net] batch=2 width=2 height=2 channels=1 max_crop=2 max_batches=1 pixel_range=0,65535"
    cfg = write(f"{net} [convolutional] filters=1 activation=linear [cost]")
    Path("zero.weights").write_bytes(bytes(4) + b"\2" + bytes(15) + bytes(8))
    result = dn.train(cfg, "zero.weights", data="deep", gpu=gpu)
    assert result.loss == pytest.approx(4 * (100 / 65535) ** 2, rel=1e-3)
    assert result.weights.stat().st_size == 28


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_a_few_sixteen_bit_images_among_many_give_the_range(suffix, run, write):
    for name in "ab":
        Path("mixed", name).mkdir(parents=True)
        for i in range(150):
            Image.new("L", (2, 2), i).save(f"mixed/{name}/{i:03}.png")
    for i in range(3):
        Image.fromarray(np.uint16([[7000, 7800]])).save(f"mixed/a/050-{i}.{suffix}")
    cfg = write(SMALL)
    weights = dn.train(cfg, data="mixed", max_batches=1).weights
    deep, plain = dn.prepare(dn.load_network(cfg, weights), [np.uint16([[7400]]), np.uint8([[51]])])
    assert deep.mean() == pytest.approx(0.5, abs=1e-3) and plain.mean() == pytest.approx(0.2)


def test_the_range_covers_a_rare_class(run, write, monkeypatch):
    monkeypatch.setattr(bit_depth, "MEASURED", 2)
    write_thermal("thermal")
    Path("thermal/fire").mkdir()
    Image.fromarray(np.uint16([[9000]])).save("thermal/fire/0.png")
    cfg = write(SMALL.replace("filters=2", "filters=3"))
    weights = dn.train(cfg, data="thermal", max_batches=1).weights
    assert 0.8 < dn.prepare(dn.load_network(cfg, weights), "thermal/fire/0.png").max() < 1


def test_a_stopped_run_keeps_its_range_and_one_without_gets_none(run, write):
    write_thermal("thermal")
    cfg = write(SMALL)
    run("train", cfg, "--data", "thermal", "--max-batches", 4, "--out", "whole")
    run("train", cfg, "--data", "thermal", "--max-batches", 2, "--out", "parts")
    run("train", cfg, "--max-batches", 4, "--out", "parts", "--resume")
    assert Path("parts/net_final.weights").read_bytes() == Path("whole/net_final.weights").read_bytes()
    run("train", cfg, "--data", "thermal", "--max-batches", 2, "--out", "old")
    last = Path("old/net_last.weights")
    last.write_bytes(last.read_bytes()[:-16])
    assert (
        "pixel_range" not in run("train", cfg, "--data", "thermal", "--max-batches", 4, "--out", "old", "--resume").err
    )


def test_fine_tuning_measures_the_new_data(run, write):
    write_thermal("cold")
    write_thermal("hot", level=20000)
    cfg = write(SMALL)
    first = dn.train(cfg, data="cold", max_batches=2, out="first").weights
    second = dn.train(cfg, first, data="hot", max_batches=2, out="second").weights
    x = dn.prepare(dn.load_network(cfg, second), Path("hot").glob("*/*.png"))
    assert 0 < x.min() < 0.2 and 0.8 < x.max() < 1


@pytest.mark.parametrize("form", ["RGBA", "LA", "palette", "key colour", "GIF", "array"])
@pytest.mark.parametrize("channels", [1, 3])
def test_what_is_transparent_is_grey(form, channels):
    rgba = np.uint8([[[0, 0, 0, 255], [255, 255, 255, 255], [9, 9, 9, 0]]])
    picture = {
        "RGBA": encoded(rgba, "PNG"),
        "LA": encoded(rgba[:, :, 2:], "PNG"),
        "palette": Image.fromarray(rgba).quantize(),
        "key colour": encoded(rgba[:, :, :3], "PNG", transparency=(9, 9, 9)),
        "GIF": encoded(rgba, "GIF"),
        "array": rgba,
    }[form]
    assert (open_image(picture, channels)[0].T == [0, 255, 128]).all()


def test_compositing_agrees_with_pillow_and_alpha_may_be_kept_or_dropped(write):
    rgba = RNG.integers(0, 256, (6, 8, 4), np.uint8)
    expected = Image.alpha_composite(Image.new("RGBA", (8, 6), (128, 128, 128, 255)), Image.fromarray(rgba))
    np.testing.assert_array_equal(open_image(rgba, 3), expected.convert("RGB"))
    np.testing.assert_array_equal(open_image(rgba, 4), rgba)
    net = dn.load_network(write("[net] width=8 height=6 channels=3 alpha=drop [avgpool]"))
    np.testing.assert_allclose(dn.prepare(net, rgba)[0].transpose(1, 2, 0) * 255, rgba[:, :, :3], atol=1e-4)


def test_a_fourth_byte_of_zeros_is_padding_unless_the_image_is_blank():
    np.testing.assert_array_equal(open_image(np.dstack([NOISE, 0 * NOISE[:, :, 0]]), 3), NOISE)
    assert (open_image(np.zeros((4, 4, 4), np.uint8), 3) == 128).all()


def test_black_ink_on_a_transparent_ground_is_learnt(run, write):
    for name in ("across", "down"):
        Path("ink", name).mkdir(parents=True)
        for i in range(20):
            pixels = np.zeros((16, 16, 4), np.uint8)
            pixels[2 + i % 11 : 4 + i % 11, 2:14, 3] = 255
            Image.fromarray(pixels if name == "across" else pixels.transpose(1, 0, 2)).save(f"ink/{name}/{i}.png")
    assert records(run("train", write(SMALL), "--data", "ink", "--json"))[0]["top1"] == 1


@pytest.mark.skipif(not HAS_HEIF, reason="needs the `heif` extra")
def test_heic_is_read_with_its_plug_in(run):
    pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(quarter(2))).save("IMG_2.HEIC")
    (record,) = records(run("detect", *write_detector("."), ".", "--json"))
    assert [quarter_of(d["box"]) for d in record["detections"]] == [2]


@pytest.mark.parametrize("channels", [1, 3])
def test_every_value_under_every_alpha_is_rounded_to_the_nearest(channels):
    value, alpha = np.mgrid[:256, :256]
    pixels = np.dstack([value] * channels + [alpha]).astype(np.uint8)
    expected = np.rint((value * alpha + 128 * (255 - alpha)) / 255)
    np.testing.assert_array_equal(fit_channels(pixels, channels), np.dstack([expected] * channels))
