"""Mixup, cutmix, mosaics and blur. Images of one flat colour show in the pixels what share each one has."""

import cv2
import numpy as np
import pytest
from PIL import Image

import darknet_py as dn
from darknet_py.data.jitter import Jitter, augment_boxes
from darknet_py.data.mixing import blur_scene, gaussian_blur, mix_truths
from darknet_py.data.settings import Augmentation
from darknet_py.training.tasks.classifier import Classification

NOISE = np.random.default_rng(0).random((64, 96, 3), np.float32)


@pytest.mark.parametrize(
    ("keys", "most_classes"), [("mixup=1", 2), ("cutmix=1", 2), ("mosaic=1", 3), ("mixup=4", 3), ("blur=1", 1)]
)
def test_a_classifiers_truth_is_mixed_as_its_pixels_are(keys, most_classes, write, tmp_path, monkeypatch):
    for channel in range(3):
        (tmp_path / f"set/{channel}").mkdir(parents=True)
        for i in range(6):
            Image.new("RGB", (20 + i, 20), tuple(255 * np.eye(3, dtype=int)[channel])).save(
                tmp_path / f"set/{channel}/{i}.png"
            )
    samples, passes = [], Classification.passes

    def watched(task, net):
        for sample in passes(task, net):
            samples.append(sample)
            yield sample

    monkeypatch.setattr(Classification, "passes", watched)
    cfg = write(f"[net] batch=32 width=20 height=20 channels=3 max_batches=3 {keys} [avg] [connected] output=3 [soft]")
    dn.train(cfg, data=tmp_path / "set", out=tmp_path / "run")
    x, truth = (np.concatenate([getattr(sample, name) for sample in samples]) for name in ("x", "truth"))
    np.testing.assert_allclose(x.mean((2, 3)), truth, atol=1e-5)
    classes = (truth > 0).sum(1)
    assert classes.max() == most_classes and np.mean(classes == 1) > 0.4


def test_a_masked_class_is_left_to_the_images_that_know_it():
    truths = np.float32([[1, 0, -1234, -1234, -1234], [0, 1, 0, 1, -1234], [1, 0, 1, 0, 1]])
    mixed = mix_truths(truths, [[(7, 0.75), (8, 0.25)], [(9, 1.0)]])
    assert mixed.tolist() == [[0.75, 0.25, 0, 1, -1234], [1, 0, 1, 0, 1]]


@pytest.mark.parametrize("size", [11, 15, 17])
def test_blur_is_opencvs(size):
    np.testing.assert_allclose(gaussian_blur(NOISE, size), cv2.GaussianBlur(NOISE, (size, size), 0), atol=1e-5)


def test_a_detectors_blur_spares_or_suits_its_boxes():
    inside = np.s_[8:56, 24:72]
    background = gaussian_blur(NOISE, 17).copy()
    background[inside] = NOISE[inside]
    kinds = [NOISE, background, gaussian_blur(NOISE, 48 // 8)]
    seen = set()
    for seed in range(12):
        out = NOISE.copy()
        blur_scene(out, np.float32([[0.5, 0.5, 0.5, 0.75, 0]]), 21, np.random.default_rng(seed))
        seen.add([np.array_equal(out, kind) for kind in kinds].index(True))
    assert seen == {0, 1, 2}


def test_a_detectors_mixup_has_the_boxes_of_both_images():
    def fetch(number):
        return np.full((8, 8, 3), 255 * number, np.uint8), np.float32([[0.5, 0.5, 0.5, 0.5, number]])

    mixup = Augmentation((1, 1), 1, 0, False, 0, 1, 1, 0, False, mixup=True)
    seen = set()
    for seed in range(8):
        out = np.empty((8, 8, 3), np.float32)
        boxes = augment_boxes(fetch, out, "stretch", mixup, Jitter(0, 1), np.random.default_rng(seed))
        seen.add((round(float(out.mean()), 4), *sorted(boxes[:, 4].tolist())))
    assert seen == {(0, 0), (0.5, 0, 1)}
