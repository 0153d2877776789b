"""Native code stays within its arrays, at every width of vector. Each test needs a process of its own."""

import os
import re
import subprocess
import sys

import pytest

from darknet_py.device.cpu.codegen import simd
from tests.support.checks import ROOT

pytestmark = pytest.mark.slow
VECTORS = {"+neon": (4, 32), "+avx": (8, 16), "+avx512f": (16, 32)}  # lanes and registers


def python(*words, **variables):
    return subprocess.run(
        [sys.executable, *words], cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )


@pytest.mark.parametrize("features", VECTORS)
def test_kernels_between_guard_pages(features):
    """Every width runs the convolutions and the golden cases. This CPU's own is compiled already, and runs more."""
    lanes, registers = VECTORS[features]
    kinds = "", "_winograd", "_winograd_wide", "_winograd_on_the_fly"
    words = [f"tests/device/test_convolution.py::test_cpu{kind}" for kind in kinds]
    words += ["tests/device/test_int16.py", "tests/device/test_fast_inner_product.py"]
    words += ["tests/plan/test_blocks.py", "tests/network/test_golden.py"]
    if (lanes, registers) == (simd.LANES, simd.REGISTERS):
        words += [f"tests/layers/test_{name}.py" for name in ("layers", "recurrent", "heads")]
    else:
        words += [f"--features={features}"]
    options = ["-n0", "-x", "--capture=sys", "-p", "no:cacheprovider", "-p", "tests.support.guard_pages"]
    result = python("-m", "pytest", *options, "-k", "not opencl", *words)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[:3000]
    guarded = re.search(rf"^{lanes} lanes, {registers} registers, (\d+) guarded arrays", result.stdout, re.MULTILINE)
    assert guarded and int(guarded[1]) > 1000, result.stdout[-3000:]


STRAY_KERNEL = """
import sys
from tests.support import guard_pages
guard_pages.install()
from darknet_py import arrays
from darknet_py.device.cpu.codegen.jit import Floats
from darknet_py.device.cpu.runtime.launch import Kernel, Task

@Kernel
def move_one_float(task: Task, x: Floats, source: int, target: int) -> None:
    x[target] = x[source]

both_sides = [arrays.zeros((16,)), arrays.zeros((16,))]
move_one_float(1, both_sides[0], 0, 15)
print("within bounds", flush=True)
for x in both_sides:
    move_one_float(1, x, int(sys.argv[1]), int(sys.argv[2]))
"""


@pytest.mark.parametrize(
    ("source", "target", "symptom"),
    [
        pytest.param(31, 15, None, id="reading the spare cache line is allowed"),
        pytest.param(32, 0, "fatal", id="reading past it"),
        pytest.param(-1, 0, "fatal", id="reading before the start"),
        pytest.param(0, 16, "a kernel wrote outside", id="writing one past the end"),
    ],
)
def test_a_kernel_that_strays_is_caught(source, target, symptom):
    result = python("-X", "faulthandler", "-c", STRAY_KERNEL, str(source), str(target))
    assert "within bounds" in result.stdout, result.stderr
    if symptom:
        assert result.returncode != 0 and symptom in result.stderr.lower()
    else:
        assert result.returncode == 0, result.stderr


RANDOM_WARPS = """
import numba
import numpy as np
from darknet_py.data.warp import Colour, warp

assert numba.config.BOUNDSCHECK
rng = np.random.default_rng(0)
for _ in range(3000):
    channels = rng.choice([1, 3])
    image = np.zeros((*rng.integers(1, 6, 2), rng.choice([1, channels])), np.uint8)
    out = np.zeros((*rng.integers(1, 9, 2), channels), np.float32)
    matrix = rng.integers(-2, 5, 6) / 2 + rng.choice([0, 1e-5, -1e-5], 6)  # on the image's edges, and just off them
    warp(image, out, tuple(matrix), 0.5, Colour(hue=rng.choice([0, 0.1])))
"""


def test_warping_with_numbas_own_checks(tmp_path):
    result = python("-c", RANDOM_WARPS, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert result.returncode == 0, result.stderr
