"""What may change between a checkpoint and --resume, and what may not."""

import contextlib
import shutil
from pathlib import Path

import pytest
from PIL import Image

import darknet_py as dn
from tests.support.checks import logged
from tests.support.datasets import put, put_image, put_images

STORED = Path(__file__).parents[1] / "stored"
LAST = Path("backup/tiny_last.weights")


@pytest.fixture
def resume(run, tiny, colours, monkeypatch):
    """Goes on with a run of two updates. Returns what it says."""
    monkeypatch.setattr("darknet_py.training.checkpointer.draw_chart", lambda *_: None)
    run("train", tiny, "--data", colours, "--max-batches", 2)
    return lambda *words, status=0: run("train", tiny, "--resume", "--max-batches", 4, *words, status=status).err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("leaky", "relu", "activation is relu, and was leaky"),
        ("output=3", "output=4", "output is 4, and was 3"),
        ("size=3", "size=3\nstride=2", "stride is 2, and was not set"),
        ("[avgpool]", "[maxpool]\nsize=1\n[avgpool]", "has 6 layers, and had 5"),
        ("[net]", "[net]\nbgr=1", "bgr is 1"),
    ],
)
def test_another_network_is_refused(old, new, message, resume, tiny):
    before = {path: path.read_bytes() for path in Path("backup").glob("tiny*")}
    tiny.write_text(tiny.read_text().replace(old, new))
    assert message in resume(status=2)
    assert {path: path.read_bytes() for path in Path("backup").glob("tiny*")} == before


def test_the_way_of_training_may_change(resume, tiny):
    text = tiny.read_text().replace("0.05", "0.01").replace("=.1", "=.2").replace("filters=8", "Filters = 8.0 # eight")
    tiny.write_text(text)
    said = resume()
    assert "learning_rate is 0.01, and was 0.05" in said and "probability is 0.2" in said and "filters" not in said


def test_images_may_come_and_go(resume, colours):
    put_image(colours / "red/a.png")
    (colours / "blue/0.png").unlink()
    assert "The data set has changed" in resume()


def test_a_data_set_may_move(resume, colours):
    assert "changed" not in resume("--data", colours.rename(colours.with_name("moved")))


def test_another_data_set_is_refused(resume, colours):
    put_images(10, "other/red", "other/green", "other/blue")
    assert "most of what was trained on is not in this data set" in resume("--data", "other", status=2)
    (colours / "red").rename(colours / "pink")
    assert "had other classes" in resume(status=2)


def test_another_split_is_refused(resume, colours):
    for i in range(5):
        Path("colours/val/red").mkdir(parents=True, exist_ok=True)
        (colours / f"red/{i}.png").rename(f"colours/val/red/{i}.png")
    assert "that were trained on are now in the validation set" in resume(status=2)


def test_classes_in_another_order_keep_their_numbers(run, tiny, colours):
    put("all.txt", "\n".join(map(str, sorted(colours.glob("*/*")))))
    put("a.data", "train=all.txt\nlabels=a.names")
    put("a.names", "red\ngreen\nblue")
    run("train", tiny, "--data", "a.data", "--max-batches", 4, "--out", "whole")
    run("train", tiny, "--data", "a.data", "--max-batches", 2)
    put("a.names", "blue\nred\ngreen")
    run("train", tiny, "--resume", "--max-batches", 4)
    assert Path("backup/tiny_final.weights").read_bytes() == Path("whole/tiny_final.weights").read_bytes()


def test_a_text_may_grow_but_not_be_another(run, write):
    cfg = write("[net] batch=2 inputs=256 time_steps=3 [gru] output=256 [softmax]")
    put("story.txt", "".join(f"{i} " for i in range(3000)))
    run("train", cfg, "--data", "story.txt", "--max-batches", 1)
    put("story.txt", "".join(f"{i} " for i in range(4000)))
    run("train", cfg, "--resume", "--max-batches", 2)
    put("story.txt", "another " * 2000)
    assert "is not in this data set" in run("train", cfg, "--resume", "--max-batches", 3, status=2).err


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_stored_run_keeps_its_split_however_often_it_stops(version, run, colours):
    shutil.copytree(STORED / version, "backup")
    if version == "2":  # it knows its images by their sizes, which PNG's compressors do not agree on
        as_bitmaps(colours)
    assert (
        "Resuming after update 7"
        in run("train", "backup/tiny.cfg", "--data", colours, "--resume", "--max-batches", 9).err
    )
    said = run("train", "backup/tiny.cfg", "--resume", "--max-batches", 40).err
    assert "changed" not in said and "No state" not in said
    losses = [float(row[3]) for row in logged("backup/tiny.csv")]
    assert losses == pytest.approx([float(row[3]) for row in logged("backup/whole.csv")], rel=1e-3)


def as_bitmaps(folder):
    for path in folder.glob("*/*.png"):
        with Image.open(path) as image:
            image.save(path.with_suffix(".bmp"))
        path.unlink()


@pytest.fixture
def go_on(tiny, colours, tmp_path, monkeypatch):
    """Trains as Darknet's commands do, from the run's checkpoint if there is one. Returns the updates' numbers."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("darknet_py.training.checkpointer.draw_chart", lambda *_: None)

    def train(stop=None, **options):
        numbers = []

        def callback(net, update):
            numbers.append(update.number)
            if update.number == stop:
                raise BrokenPipeError

        with contextlib.suppress(BrokenPipeError):
            dn.train(tiny, LAST if LAST.exists() else None, data=colours, keep_seen=True, callback=callback, **options)
        return numbers

    return train


@pytest.mark.parametrize("has_state", [True, False])
@pytest.mark.parametrize(
    ("stop", "batches", "expected"), [(3, (8, 4), [4, 5]), (5, (4, 8), [1, 2, 3, 4, 5])], ids=["unfinished", "finished"]
)
def test_another_batch_does_not_change_whether_a_run_is_finished(stop, batches, expected, has_state, go_on):
    go_on(stop, max_batches=5, batch=batches[0])
    if not has_state:
        LAST.with_suffix(".state").unlink()
    assert go_on(max_batches=5, batch=batches[1]) == expected
    assert Path("backup/tiny_run1").exists() == (stop == 5)


def test_epochs_say_whether_a_run_is_finished(go_on, tiny):
    epochs = 5.5 * 8 / 27  # 6 updates
    tiny.write_text(tiny.read_text().replace("max_batches=40", "max_batches=2"))
    go_on(3, epochs=epochs)
    text = tiny.read_text()
    tiny.write_text(text.replace("leaky", "relu"))
    with pytest.raises(dn.DarknetError, match="activation is relu, and was leaky"):
        go_on(epochs=epochs)
    tiny.write_text(text)
    assert go_on(epochs=epochs) == [4, 5, 6]
    tiny.write_text(text.replace("max_batches=2", "max_batches=99").replace("leaky", "relu"))
    assert go_on(1, epochs=epochs) == [1]
