"""The package inside other people's programs."""

import gc
import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import darknet_py as dn
from tests.support.checks import ROOT

CLASSIFY = """
import darknet_py as dn, numpy as np, sys
print(dn.classify(dn.load_network(sys.argv[1]), np.arange(48, dtype=np.uint8).reshape(4, 4, 3), 1))
"""
AFTER_A_FORK = """
import darknet_py as dn, numpy as np, os, sys
net, x = dn.load_network("small-conv", gpu=sys.argv[1] == "True"), np.ones((2, 3, 32, 32))
before = [dn.network_predict(net, x)[0] for _ in range(3)][0]
if os.fork() == 0:
    try:
        print((dn.network_predict(net, x)[0] == before).all(), flush=True)
    except dn.DarknetError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print((dn.network_predict(net, x)[0] == before).all())
"""


def python(script, *words, cwd=ROOT, **environment):
    command = [sys.executable, "-W", "ignore", "-c", script, *map(str, words)]
    result = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=240)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")
def test_after_a_fork(gpu):
    child, parent = python(AFTER_A_FORK, gpu).splitlines()
    assert parent == "True" and child.startswith("OpenCL does not survive a fork" if gpu else "True")


@pytest.mark.slow
def test_a_damaged_compile_cache_is_mended(write, tmp_path):
    cfg, cache = write("[net] width=4 height=4 channels=3 [avgpool]"), tmp_path / "cache"
    expected = python(CLASSIFY, cfg, NUMBA_CACHE_DIR=str(cache))
    files = sorted(cache.rglob("*.nb?"))
    for i, path in enumerate(files):
        data = path.read_bytes()
        path.write_bytes([data[: len(data) // 2], data, data, b"", bytes(len(data))][i % 5])
    assert len(files) >= 6 and python(CLASSIFY, cfg, NUMBA_CACHE_DIR=str(cache)) == expected
    assert "saved" not in python(CLASSIFY, cfg, NUMBA_CACHE_DIR=str(cache), NUMBA_DEBUG_CACHE="1")


@pytest.mark.slow
def test_an_install_with_nowhere_to_write(write, tmp_path):
    """Files stand where the caches would go, which stops root too."""
    cfg, package = write("[net] width=4 height=4 channels=3 [avgpool]"), tmp_path / "site/darknet_py"
    shutil.copytree(ROOT / "darknet_py", package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [package, *package.glob("*/**/")]:
        (folder / "__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(cfg))
    assert python(CLASSIFY, cfg, cwd=package.parent, PYTHONPATH="", **nowhere) == python(CLASSIFY, cfg)


def test_a_returned_array_is_never_overwritten(gpu):
    net, rng = dn.load_network("small-conv", gpu=gpu), np.random.default_rng(0)
    outputs = [y for _ in range(4) for y in dn.network_predict(net, rng.random((1, 3, 32, 32)), [0, -1])]
    assert all(not np.shares_memory(a, b) for i, a in enumerate(outputs) for b in outputs[:i])
    assert len({y.tobytes() for y in outputs}) == 8


@pytest.mark.parametrize(
    "image",
    [np.ones((8, 8, 3)), np.ones((8, 8, 3), np.int32), np.ones((3, 8, 8), np.uint8), np.ones((1, 8, 8, 3), np.uint8)],
)
def test_an_image_array_of_another_type_range_or_order_is_refused(image, tiny):
    with pytest.raises(dn.DarknetError, match=r"RGB uint8 \(H, W, 3\)"):
        dn.classify(dn.load_network(tiny), image)


@pytest.mark.slow
def test_memory_is_flat_over_calls_and_loads(write):
    cfg = write("[net] width=32 height=32 channels=3 [conv] filters=6 size=3 stride=4 [yolo] classes=1 anchors=9,9")
    dn.save_weights(dn.load_network(cfg), weights := cfg.with_suffix(".weights"))
    net, rng = dn.load_network(cfg, weights), np.random.default_rng(0)

    def use(count):
        for i in range(count):
            dn.resize_network(net, *[32 + 8 * (i // 10 % 5)] * 2)
            image = np.zeros((*rng.integers(1, 99, 2), 3), np.uint8)
            dn.detect(net if i % 20 else dn.load_network(cfg, weights), image, 0.01)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    use(100)
    tracemalloc.start()
    before, after = use(100), use(2000)
    tracemalloc.stop()
    assert after < before + 100_000
