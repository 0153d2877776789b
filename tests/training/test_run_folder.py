"""A run shares its folder with the user's files, and its files with other programs."""

import contextlib
import shutil
from pathlib import Path

import pytest
from PIL import Image

import darknet_py as dn
from darknet_py import files
from darknet_py.training import checkpointer, loop
from darknet_py.training.tasks.classifier import Classification
from tests.support.checks import logged, stop_after
from tests.support.open_files import held_open

LOG, CHART = Path("backup/tiny.csv"), Path("backup/tiny.png")
LAST, STATE = Path("backup/tiny_last.weights"), Path("backup/tiny_last.state")
BEST, FINAL = Path("backup/tiny_best.weights"), Path("backup/tiny_final.weights")


@pytest.fixture
def train(tiny, colours, tmp_path, monkeypatch):
    """Charts are slow to draw, so these are only the start of one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "REPLACE_SECONDS", 0)

    def draw_chart(run, _):
        with run.own.writing(run.chart) as file:
            file.write(b"Matplotlib %d" % len(run.rows))

    monkeypatch.setattr(checkpointer, "draw_chart", draw_chart)
    return lambda weights=None, **options: dn.train(tiny, weights, data=colours, **options)


def contents(folder="backup"):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*") if path.is_file()}


def updates(path):
    return [int(row[0]) for row in logged(path)]


def holding(stack, schedule):
    """A callback that opens files after the given updates, and closes them all at None."""

    def callback(net, update):
        if update.number in schedule:
            paths = schedule[update.number]
            stack.enter_context(held_open(*paths)) if paths else stack.close()

    return callback


def test_200_quick_updates_with_the_log_and_chart_open(run, tiny, colours):
    run("train", tiny, "--data", colours, "--max-batches", 2)
    with held_open(LOG, CHART):
        errors = run("train", tiny, "--data", colours, "--max-batches", 200).err
    assert f"Its new version is {LOG}.new" in errors and f"Its new version is {CHART}.new" in errors
    assert updates(f"{LOG}.new") == list(range(1, 201))
    assert Image.open(f"{CHART}.new").size == (800, 600)
    assert updates("backup/tiny_run1/tiny.csv") == [1, 2]
    run("train", tiny, "--resume", "--max-batches", 201)
    assert updates(LOG) == list(range(1, 202)) and not list(Path("backup").glob("*.new"))


@pytest.mark.parametrize("closed_at", [30, None])
@pytest.mark.parametrize("path", [LOG, CHART, LAST, STATE, BEST], ids=lambda path: path.name)
def test_an_open_file_loses_nothing(path, closed_at, train, tiny, monkeypatch):
    tiny.write_text(tiny.read_text().replace("[net]", "[net]\ntest_interval=2"))
    monkeypatch.setattr(Classification, "validate", lambda task, net: [net.updates, 0])  # each is the best so far
    train(out="whole")
    monkeypatch.setattr(checkpointer, "SAVE_SECONDS", 0)
    monkeypatch.setattr(checkpointer, "CHART_SECONDS", 0)
    with contextlib.ExitStack() as stack:
        with stop_after(35) as stop:
            hold = holding(stack, {3: [path], closed_at: None})
            train(callback=lambda *args: (hold(*args), stop(*args)))
        assert Path(f"{path}.new").exists() == (closed_at is None)
        if path == LAST and closed_at is None:
            with pytest.raises(dn.DarknetError, match="open in another program"):
                train(resume=True)
            stack.close()
        result = train(resume=True)
    assert result.weights.read_bytes() == Path("whole/tiny_final.weights").read_bytes()
    assert result.best.read_bytes() == Path("whole/tiny_best.weights").read_bytes()
    assert logged(max(Path("backup").glob("tiny.csv*"))) == logged("whole/tiny.csv")


@pytest.mark.parametrize("path", [LOG, CHART, LAST, STATE], ids=lambda path: path.name)
def test_the_new_version_may_be_opened_too(path, train, monkeypatch):
    monkeypatch.setattr(checkpointer, "SAVE_SECONDS", 0)
    monkeypatch.setattr(checkpointer, "CHART_SECONDS", 0)
    with contextlib.ExitStack() as stack:
        train(max_batches=9, callback=holding(stack, {2: [path], 4: [f"{path}.new"], 7: None}))
    assert updates(LOG) == list(range(1, 10)) and LAST.read_bytes() == FINAL.read_bytes()
    assert not list(Path("backup").glob("*.new"))


def test_an_earlier_run_is_moved_whole_or_not_at_all(train):
    train(max_batches=2)
    before = contents()
    with held_open(FINAL), pytest.raises(dn.DarknetError, match="weights: it is open in another program"):
        train(max_batches=2)
    assert contents() == before and not Path("backup/tiny_run1").exists()


@pytest.mark.parametrize("ending", [".png", ".csv", ".names", ".png.new", "_last.weights", "_final.weights"])
def test_a_users_file_in_the_way_is_left_alone(ending, train):
    Path("backup").mkdir()
    Path(f"backup/tiny{ending}").write_text("mine")
    with pytest.raises(dn.DarknetError, match=f"tiny{ending} is in this run's way"):
        train()
    assert contents() == {f"tiny{ending}": b"mine"}


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("path", [LOG, CHART], ids=lambda path: path.name)
def test_so_is_one_that_was_saved_over_a_runs_own(path, resume, train):
    train(max_batches=2)
    path.write_text("mine")
    before = contents()
    with pytest.raises(dn.DarknetError, match="in this run's way"):
        train(max_batches=4, resume=resume)
    assert contents() == before


def test_files_that_only_look_like_a_runs_stay_in_place(train, tiny):
    tiny.write_text(tiny.read_text().replace("[net]", "[net]\nsnapshot=2"))
    mine = {"tiny_416.weights": b"a", "tiny_4.weights": b"b", ".lock": b"c", ".tiny-notes.txt.1.part": b"d"}
    mine["tiny.names"] = b"blue\r\ngreen\r\nred"  # what the run would write, but for its line ends
    Path("backup").mkdir()
    for name, data in mine.items():
        Path("backup", name).write_bytes(data)
    for _ in range(2):
        train(max_batches=4)
    assert {name: Path("backup", name).read_bytes() for name in mine} == mine
    assert "tiny_2.weights" in contents("backup/tiny_run1") and not set(mine) & set(contents("backup/tiny_run1"))
    assert Path("backup/tiny_4.weights.new").read_bytes() == FINAL.read_bytes()


def test_an_emptied_folder_forgets_its_run(train):
    train(max_batches=2)
    for name in contents():  # as `rm backup/*` does, which leaves hidden files
        Path("backup", name).unlink()
    FINAL.write_text("mine")
    with pytest.raises(dn.DarknetError, match="in this run's way"):
        train()


def test_a_run_of_the_first_release_is_known_as_one(train):
    shutil.copytree(Path(__file__).parents[1] / "stored/1", "backup")
    train(max_batches=2)
    assert set(contents("backup/tiny_run1")) == {"tiny.csv", "tiny.names", "tiny_last.state", "tiny_last.weights"}


def test_going_on_from_c_darknets_weights_keeps_a_copy(train):
    theirs = train(max_batches=3, out="other").weights.read_bytes()
    Path("backup").mkdir()
    for path in (LAST, BEST):
        path.write_bytes(theirs)
    assert train(LAST, keep_seen=True, max_batches=5).best == BEST
    assert updates(LOG) == [4, 5] and contents("backup/tiny_run1") == {LAST.name: theirs, BEST.name: theirs}


def test_a_deleted_log_is_written_again(train):
    train(max_batches=5, callback=lambda net, update: update.number == 3 and LOG.unlink())
    assert updates(LOG) == [1, 2, 3, 4, 5]


def test_a_callback_that_raises_leaves_a_checkpoint(train):
    def stop_early(net, update):
        if update.number == 6:
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        train(callback=stop_early)
    numbers = []
    train(resume=True, max_batches=8, callback=lambda net, update: numbers.append(update.number))
    assert numbers == [7, 8]


def test_the_time_left_leaves_out_compiling(train, monkeypatch):
    clock = [0.0]
    train_passes = loop.train_passes

    def slow_at_first(net, *args, **options):
        clock[0] += 2 if net.updates else 1000
        return train_passes(net, *args, **options)

    monkeypatch.setattr(loop, "train_passes", slow_at_first)
    monkeypatch.setattr(loop.time, "perf_counter", lambda: clock[0])
    left = []
    train(max_batches=4, callback=lambda net, update: left.append(update.seconds_left))
    assert left == [None, 4, 2, 0]
