"""`prepare`, `classify_many`, `detect_many`, and the options of `detect`."""

import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageSequence

import darknet_py as dn
from tests.support.media import load_detector, quarter, quarter_of

PHOTOS = [np.random.default_rng(i).integers(0, 256, (20 + i, 30 - i, 3), np.uint8) for i in range(5)]


def classifier(write, keys=""):
    cfg = write(f"[net] width=8 height=6 channels=3 {keys} [connected] output=4 activation=linear [softmax]")
    dn.save_weights(dn.load_network(cfg), cfg.with_suffix(".weights"))
    return dn.load_network(cfg, cfg.with_suffix(".weights"))


def quarters(results):
    return [quarter_of(d.box) for objects in results for d in objects]


@pytest.mark.parametrize(
    "keys", ["", "letter_box=1", "mean=.4,.5,.6 deviation=.2,.3,.4 bgr=1 interpolation=bicubic crop_fraction=.8"]
)
def test_prepare_gives_the_input_of_classify(write, keys):
    net = classifier(write, keys)
    x = dn.prepare(net, PHOTOS)
    assert x.shape == (5, 3, 6, 8) and x.dtype == np.float32
    np.testing.assert_array_equal(dn.prepare(net, PHOTOS[0]), x[:1])
    scores = dn.network_predict(net, x)[0].reshape(5, 4)
    alone = [dn.classify(net, photo) for photo in PHOTOS]
    for results in (alone, dn.classify_many(net, PHOTOS), dn.classify_many(net, iter(PHOTOS), batch=2)):
        np.testing.assert_allclose([[p.score for p in sorted(best)] for best in results], scores, atol=1e-5)


def test_prepare_stretches_for_a_detector(tmp_path):
    net = load_detector(tmp_path)
    x = dn.prepare(net, quarter(0)[:, ::4])
    np.testing.assert_allclose(x[0].transpose(1, 2, 0), quarter(0, side=16) / 255, atol=1e-6)
    for wrong in ([], 7, [None]):
        with pytest.raises(dn.DarknetError):
            dn.prepare(net, wrong)


@pytest.mark.parametrize("one", ["a.png", b"bytes", io.BytesIO(), PHOTOS[0], Image.fromarray(PHOTOS[0])])
def test_one_image_is_not_taken_for_many(one, tmp_path):
    with pytest.raises(dn.DarknetError, match="not one"):
        next(dn.detect_many(load_detector(tmp_path), one))


@pytest.mark.parametrize("kind", ["GIF", "TIFF"])
@pytest.mark.parametrize("batch", [None, 4])
def test_each_frame_of_one_pil_image_gets_its_own_answer(kind, batch, tmp_path):
    first, *others = (Image.fromarray(quarter(i)) for i in range(6))
    first.save(tmp_path / "frames", kind, save_all=True, append_images=others)
    with Image.open(tmp_path / "frames") as image:
        results = dn.detect_many(load_detector(tmp_path), ImageSequence.Iterator(image), batch=batch)
        assert quarters(results) == [0, 1, 2, 3, 0, 1]


@pytest.mark.parametrize("batch", [None, 4])
def test_results_come_before_the_error_of_their_source(batch, tmp_path):
    def camera():
        frame = quarter(0)
        for i in range(7):
            frame[...] = quarter(i)  # a driver has one buffer
            yield frame
        raise ConnectionError("unplugged")

    results = []
    with pytest.raises(ConnectionError):
        for objects in dn.detect_many(load_detector(tmp_path), camera(), batch=batch):
            results.append(objects)
    assert quarters(results) == [0, 1, 2, 3, 0, 1, 2]


@pytest.mark.parametrize("bad", ["missing.png", np.zeros((4, 4, 3)), None])
def test_results_come_before_the_error_of_a_bad_image(bad, tmp_path):
    results = dn.detect_many(load_detector(tmp_path), [quarter(1), quarter(2), bad, quarter(3)])
    assert quarters([next(results), next(results)]) == [1, 2]
    with pytest.raises(dn.DarknetError):
        next(results)


def test_a_live_source_is_not_read_ahead_and_stays_open(tmp_path):
    camera = (quarter(i) for i in range(100))
    results = dn.detect_many(load_detector(tmp_path), camera)
    assert quarters([next(results)]) == [0]
    results.close()
    assert len(list(camera)) == 99


def test_classes_agnostic_suppression_and_clipping(tmp_path):
    net = load_detector(tmp_path)
    image = quarter(0, (255, 0, 230)) + quarter(3, (0, 0, 255))  # the first quarter is red and, less so, blue

    def found(**options):
        return sorted((quarter_of(d.box), d.name) for d in dn.detect(net, image, **options))

    assert found() == [(0, "blue"), (0, "red"), (3, "blue")]
    assert found(agnostic_nms=True) == [(0, "red"), (3, "blue")]
    assert found(classes="Red") == found(classes=[0]) == [(0, "red")]
    assert found(classes=["blue"], agnostic_nms=True) == [(0, "blue"), (3, "blue")]
    assert found(classes=[]) == []
    for wrong in (["green"], [2], [-1]):
        with pytest.raises(dn.DarknetError, match="neither"):
            found(classes=wrong)
    assert dn.detect(net, quarter(0))[0].box == pytest.approx((0, 0, 40, 40))
    assert dn.detect(net, quarter(3))[0].box == pytest.approx((24, 24, 40, 40))
    assert dn.detect(net, quarter(0), clip=False)[0].box == pytest.approx((-8, -8, 48, 48))


def test_a_batch_of_large_frames_holds_no_copies_of_them(tmp_path):
    net = load_detector(tmp_path)
    frames = [quarter(i, side=1024) for i in range(4)] * 8
    alone = [dn.detect(net, frame)[0].box for frame in frames[:4]]
    list(dn.detect_many(net, [quarter(0)] * len(frames)))  # so that compiling is not counted
    tracemalloc.start()
    boxes = [objects[0].box for objects in dn.detect_many(net, frames)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_allclose(boxes, alone * 8, atol=1e-2)
    assert peak < frames[0].nbytes
