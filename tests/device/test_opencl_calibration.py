"""The first use of a GPU, with the test device posing as a small one."""

import json

import numpy as np
import pytest

import darknet_py as dn
from darknet_py.device.opencl import calibration, costs, open_gpu, runtime, tiles, tuned
from darknet_py.device.opencl.trial import Trial
from tests.support.checks import LIMITS, force_limits

pytestmark = pytest.mark.usefixtures("opencl")
FIRST, SECOND = tiles.SMALL, tiles.TINY


@pytest.fixture
def seconds(monkeypatch, tmp_path):
    """For each tile, what timing it gives. The list "timed" has those that were."""
    force_limits(monkeypatch, **LIMITS["small"] | {"units": 1, "vendor": ""}, calibrates=True)
    monkeypatch.setitem(tiles.TILES, "GPU", {FIRST: 0.38, SECOND: 0.01})
    monkeypatch.setattr(tuned, "folder", lambda: tmp_path / "tuned")
    monkeypatch.setattr(calibration, "measure_peak", lambda rt: 1e9)
    build = runtime.Runtime.build_kernel  # a CPU's driver counts all variables as private memory
    monkeypatch.setattr(runtime.Runtime, "build_kernel", lambda *a: build(*a)._replace(spills=False))
    seconds = {FIRST: 1.0, SECOND: 2.0, "timed": []}
    monkeypatch.setattr(Trial, "seconds", lambda _, c, training: seconds["timed"].append(c.tile) or seconds[c.tile])
    yield seconds
    costs.choices.cache_clear()


def test_tiles_are_timed_once_and_the_fastest_is_used_without_changing_a_result(seconds, write, tmp_path):
    cfg = write("[net] batch=4 width=9 height=9 channels=16 [conv] filters=32 size=3 activation=leaky [cost]")
    x = np.random.default_rng(0).normal(size=(4, 16, 9, 9))
    results = []
    for fastest, slowest in ((FIRST, SECOND), (SECOND, FIRST)):
        seconds |= {fastest: 1.0, slowest: 9.0, "timed": []}
        open_gpu(None)
        net = dn.load_network(cfg, gpu=True, train=True)
        assert seconds["timed"] == [FIRST, SECOND]
        assert net.dev.choose(calibration.typical_problem(net.dev))[0].tile == fastest
        dn.train_batch(net, x, np.ones(net.pass_inputs.truth.shape))
        results.append(net.layers[0].weights.read().tobytes())
        [path] = (tmp_path / "tuned").iterdir()
        path.write_text(json.dumps({"tiles": {tuned.key(FIRST): "damaged"}}))
    assert results[0] == results[1]


def test_timings_do_not_choose_among_tiles_that_round_differently(seconds, monkeypatch):
    error = Trial.error

    def rounded_otherwise(trial, choice):
        result = error(trial, choice)
        trial.rt.fill(trial.result, 1, choice.tile.rows)
        return result

    monkeypatch.setattr(Trial, "error", rounded_otherwise)
    seconds[FIRST] = 9.0
    assert open_gpu(None).efficiencies == tiles.TILES["GPU"]


def test_a_wrong_tile_is_never_used(seconds, monkeypatch, caplog):
    error = Trial.error
    monkeypatch.setattr(Trial, "error", lambda trial, choice: np.nan if choice.tile == FIRST else error(trial, choice))
    for _ in range(2):  # measured, then read
        rt = open_gpu(None)
        assert rt.choose(calibration.typical_problem(rt))[1] == [SECOND]
    assert "wrong by" in caplog.text


def test_a_device_with_no_right_tile_is_refused(seconds, monkeypatch):
    monkeypatch.setattr(Trial, "error", lambda trial, choice: 1.0)
    with pytest.raises(dn.DarknetError, match="no right matrix product"):
        open_gpu(None)


def test_a_cache_that_cannot_be_written_only_costs_time(seconds, tmp_path):
    (tmp_path / "tuned").write_text("a file where the folder should be")
    assert list(open_gpu(None).efficiencies) == [FIRST, SECOND]
