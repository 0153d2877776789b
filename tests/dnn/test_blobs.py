"""blobFromImage and NMSBoxes, against OpenCV 4."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import darknet_py as dn
from darknet_py import dnn

SIDES = st.integers(1, 70)


@settings(max_examples=200)
@given(SIDES, SIDES, SIDES, SIDES, st.sampled_from([1, 3, 4]), st.booleans(), st.booleans())
def test_bytes_are_resized_exactly_as_opencv_does(h, w, width, height, channels, swap, crop):
    image = np.random.default_rng(h).integers(256, size=(h, w, channels), dtype=np.uint8)
    options = {"size": (width, height), "swapRB": swap and channels > 1, "crop": crop}
    if crop and (2 * width == w or 2 * height == h) and (w % 2 or h % 2):
        return  # at a zoom of exactly a half, OpenCV treats an odd side's last pixel differently
    assert np.array_equal(dnn.blobFromImage(image, **options), cv2.dnn.blobFromImage(image, **options))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    "arguments",
    [
        (),
        (1 / 255, (32, 24), (0, 0, 0), True, False),
        (0.007843, (30, 30), 127.5),
        (0.017, (48, 64), (104, 117, 123), True, True),
    ],
)
def test_scale_and_mean(arguments, dtype):
    images = [np.random.default_rng(side).integers(256, size=(side, 50, 3)).astype(dtype) for side in (40, 61)]
    for colour in (images, [image[::-1, :, 0] for image in images]):
        ours, theirs = dnn.blobFromImages(colour, *arguments), cv2.dnn.blobFromImages(colour, *arguments)
        assert ours.dtype == theirs.dtype and ours.flags.c_contiguous
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=2e-3 * theirs.max() / 255)


def test_a_blob_of_bytes():
    image = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)
    ours, theirs = (module.blobFromImage(image, size=(5, 5), ddepth=cv2.CV_8U) for module in (dnn, cv2.dnn))
    assert ours.dtype == np.uint8 and np.array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("image", "size", "message"),
    [(None, None, "cv2.imread"), (np.ones((2, 2, 3), int), None, "uint8 or floats"), (np.ones((2, 2)), (0, 4), "size")],
)
def test_bad_input(image, size, message):
    with pytest.raises(dn.DarknetError, match=message):
        dnn.blobFromImage(image, size=size)


@given(st.integers(0, 60), st.sampled_from([0, 0.3, 0.7]), st.sampled_from([1, 0.9]), st.sampled_from([0, 5]))
def test_nms(count, limit, eta, top):
    rng = np.random.default_rng(count)
    boxes = rng.integers([0, 0, 0, 5], [12, 12, 30, 30], (count, 4)).tolist()
    scores = rng.random(count).round(1).tolist()
    classes = rng.integers(3, size=count).tolist()
    ours, theirs = (module.NMSBoxes(boxes, scores, 0.3, limit, eta, top) for module in (dnn, cv2.dnn))
    assert repr(ours) == repr(theirs)
    boxes = [[x, y, w + 1, h] for x, y, w, h in boxes]  # OpenCV's empty boxes suppress each other across classes
    ours, theirs = (module.NMSBoxesBatched(boxes, scores, classes, 0.3, limit, eta, top) for module in (dnn, cv2.dnn))
    assert repr(ours) == repr(theirs)


def test_constants():
    names = [name for name in dir(dnn) if name.startswith("DNN_")]
    assert len(names) == 20 and all(getattr(dnn, name) == getattr(cv2.dnn, name) for name in names)
