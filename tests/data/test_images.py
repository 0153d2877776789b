import colorsys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import darknet_py as dn
from darknet_py.data.images import open_image
from darknet_py.data.pixels import eight_bit
from darknet_py.data.prepare import DRAWS, augment, prepare
from darknet_py.data.settings import Augmentation
from darknet_py.data.warp import Colour, warp

GOLDEN = np.load(Path(__file__).parents[1] / "golden" / "preprocess.npz")
FITS = {"resize": "stretch", "letterbox": "letterbox", "mincrop": "crop"}
OFF = Augmentation((1, 1), 1, 0, False, 0, 1, 1, 0, False)
PIXELS = np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8)


def prepared(image, w, h, fit="crop"):
    prepare(image, out := np.full((h, w, 3), np.nan, np.float32), fit)
    return out


def augmented(image, w, h, draws, **changes):
    augment(image, out := np.full((h, w, 3), np.nan, np.float32), "crop", replace(OFF, **changes), draws)
    return out


@pytest.mark.parametrize("name", [name for name in GOLDEN if "_" in name and name.split("_")[1] in FITS])
def test_against_c_darknet(name):
    image, fit, size = name.split("_")
    ours = prepared(GOLDEN[image], *map(int, size.split("x")), FITS[fit])
    np.testing.assert_allclose(ours.transpose(2, 0, 1), GOLDEN[name], atol=1e-5)


@given(*[st.integers(1, 60)] * 4, st.sampled_from(["crop", "stretch"]))
def test_a_plain_image_stays_plain_to_the_last_row(w, h, net_w, net_h, fit):
    assert abs(prepared(np.full((h, w, 1), 255, np.uint8), net_w, net_h, fit) - 1).max() < 1e-6


@given(st.integers(1, 40), st.lists(st.floats(0, 1, exclude_max=True), min_size=DRAWS, max_size=DRAWS))
def test_training_without_augmentation_sees_what_inference_sees(size, draws):
    np.testing.assert_allclose(augmented(PIXELS, size, size, draws), prepared(PIXELS, size, size), atol=1e-6)


def test_flip_rotation_and_crop():
    plain, zeros = PIXELS / 255, [0.0] * DRAWS
    np.testing.assert_allclose(augmented(PIXELS, 9, 9, zeros, flip=True), plain[:, ::-1], atol=1e-6)
    np.testing.assert_allclose(augmented(PIXELS, 9, 9, zeros, angle=90), np.rot90(plain, -1), atol=1e-6)
    np.testing.assert_allclose(
        augmented(PIXELS, 6, 6, [0, 0, 0.99, 0.3, *zeros], zoom=(1.5, 2)), plain[1:7, 3:], atol=1e-6
    )


@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([np.uint8, np.uint16]))
def test_any_affine_map_against_the_bilinear_formula(seed, channels, dtype):
    rng = np.random.default_rng(seed)
    h, w = rng.integers(2, 40, 2)
    image = rng.integers(np.iinfo(dtype).max, size=(h, w, channels)).astype(dtype)
    m = np.round(rng.normal(size=(2, 3)) * [0.6, 0.6, 5] * 1024) / 1024  # so that no point is only just outside
    out = np.empty((9, 70, channels), np.float32)
    warp(image, out, tuple(m.ravel()), 0.25)
    y, x = np.mgrid[:9, :70]
    sx, sy = np.tensordot(m, [x, y, np.ones_like(x)], 1)[..., None]
    tent_x, tent_y = (np.maximum(0, 1 - abs(at - np.arange(size))) for at, size in ((sx, w), (sy, h)))
    expected = np.einsum("yxh,yxw,hwc->yxc", tent_y, tent_x, image / np.iinfo(dtype).max)
    inside = (sx >= 0) & (sx <= w - 1) & (sy >= 0) & (sy <= h - 1)
    np.testing.assert_allclose(out, np.where(inside, expected, 0.25), atol=1e-5)


@given(st.floats(-0.5, 0.5), st.floats(0.5, 2), st.floats(0.5, 2))
def test_colour_against_colorsys(hue, saturation, exposure):
    warp(PIXELS, out := np.empty((9, 9, 3), np.float32), (1, 0, 0, 0, 1, 0), 0, Colour(hue, saturation, exposure))
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in PIXELS.reshape(-1, 3) / 255]
    expected = [colorsys.hsv_to_rgb((h + hue + 1) % 1, s * saturation, v * exposure) for h, s, v in hsv]
    np.testing.assert_allclose(out.reshape(-1, 3), np.clip(expected, 0, 1), atol=1e-5)


@pytest.mark.parametrize("form", ["L", "LA", "P", "RGB", "RGBA", "CMYK", "16-bit", "rotated"])
@pytest.mark.parametrize("channels", [1, 3])
def test_forms_of_one_picture(form, channels, tmp_path):
    grey, path = PIXELS[:6, :, 0], tmp_path / ("a.TIF" if form == "CMYK" else "a.PNG")
    if form == "16-bit":
        Image.fromarray(grey.astype(np.uint16) * 257).save(path)
    elif form == "rotated":
        (exif := Image.Exif())[0x0112] = 6
        Image.fromarray(np.rot90(grey)).save(path, exif=exif)
    else:
        Image.fromarray(grey).convert(form).save(path)
    assert (eight_bit(open_image(path, channels)) == grey[:, :, None]).all()


def test_classify_takes_paths_pil_images_and_arrays(tiny, tmp_path):
    dn.save_weights(dn.load_network(tiny), tmp_path / "w")
    net, image = dn.load_network(tiny, tmp_path / "w"), Image.fromarray(PIXELS)
    image.save(tmp_path / "a.png")
    results = [dn.classify(net, form) for form in (tmp_path / "a.png", str(tmp_path / "a.png"), image, PIXELS)]
    assert results == [results[0]] * 4 and sum(p.score for p in results[0]) == pytest.approx(1)
    for wrong in (PIXELS / 255, PIXELS.transpose(2, 0, 1), PIXELS[None], 7, tiny, tmp_path / "missing.png"):
        with pytest.raises(dn.DarknetError):
            dn.classify(net, wrong)
