"""Scoring a run's weights on a data set that has no validation set."""

import shutil

import pytest

import darknet_py as dn

HELD_OUT = 3  # of the 30 images in `colours`


@pytest.fixture
def result(tiny, colours, tmp_path):
    return dn.train(tiny, data=colours, out=tmp_path / "run", max_batches=2)


def test_the_score_is_that_of_the_run_even_after_a_move(result, tiny, colours, tmp_path):
    scores = dn.validate(dn.load_network(tiny, result.weights), colours.rename(tmp_path / "moved"))
    assert (scores.images, scores.top1) == (HELD_OUT, result.metrics["top1"])


def test_images_that_were_added_since_are_scored(result, tiny, colours):
    shutil.copy(colours / "red/0.png", colours / "red/new.png")
    assert dn.validate(dn.load_network(tiny, result.best), colours).images == HELD_OUT + 1


def test_another_data_set_is_scored_whole(result, tiny, colours):
    for file in colours.glob("*/[3-9].png"):
        file.unlink()
    assert dn.validate(dn.load_network(tiny, result.weights), colours).images == 9


@pytest.mark.parametrize("state", [None, b"damaged"])
def test_without_a_state_all_are_scored(state, result, tiny, colours):
    path = result.weights.with_name("tiny_last.state")
    path.unlink()
    if state:
        path.write_bytes(state)
    assert dn.validate(dn.load_network(tiny, result.weights), colours).images == 30


def test_an_autoencoder_too(write, colours, tmp_path):
    for file in list(colours.glob("*/*.png")):  # without a class, only its name and size tell an image from another
        file.rename(file.with_stem(file.parent.name + file.stem))
    cfg = write("[net] batch=2 width=4 height=4 channels=3 [convolutional] filters=3 activation=linear [cost]")
    result = dn.train(cfg, data=colours, out=tmp_path / "run", max_batches=1)
    assert dn.validate(dn.load_network(cfg, result.weights), colours).mse == pytest.approx(result.metrics["mse"])
