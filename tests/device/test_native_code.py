"""What the CPU's code is compiled for, and how it is cached."""

import ast
import importlib.util
import threading
from concurrent.futures import ThreadPoolExecutor
from enum import EnumType
from pathlib import Path

import llvmlite.binding
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import darknet_py as dn
from darknet_py import device
from darknet_py.arrays import Shape
from darknet_py.device import arguments, cpu, numba_private, threads
from darknet_py.device.cpu.codegen import jit
from darknet_py.device.cpu.runtime import thread_pool


def test_apple_silicon_lists_no_features_but_has_neon(monkeypatch):
    monkeypatch.setattr(numba.config, "CPU_FEATURES", None)
    monkeypatch.setattr(llvmlite.binding, "get_host_cpu_features", llvmlite.binding.FeatureMap)
    monkeypatch.setattr(llvmlite.binding, "get_process_triple", lambda: "arm64-apple-darwin24.0.0")
    assert numba_private.architecture() == "aarch64"
    assert "+neon" in numba_private.cpu_features()  # test_bounds.py shows that this means 32 registers


def test_kernels_flush_denormals_and_leave_the_callers_mode_alone(write):
    net = dn.load_network(write("[net] inputs=2 [activation] activation=relie"))  # 0.01 x, below 0
    x = np.float32([[-1e-37, -1]])
    assert dn.network_predict(net, x)[0].ravel().tolist() == [0, pytest.approx(-0.01)]
    assert x[0, 0] * np.float32(0.01) < 0


def test_the_cache_key_covers_every_module_that_kernels_import():
    only_python = {"errors.py"}
    only_python |= {
        f"device/{name}.py"
        for name in ("__init__", "backend", "jit_cache", "machine", "recording", "tensor", "threads")
    }
    imported = set()
    for path in jit.PACKAGE.glob("device/cpu/**/*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("darknet_py."):
                imported.add(Path(importlib.util.find_spec(node.module).origin))
    assert jit.PACKAGE / "device/toom_cook.py" in imported
    assert {path.relative_to(jit.PACKAGE).as_posix() for path in imported - set(jit.COMPILED_IN)} <= only_python
    # device/__init__.py only passes on the constants and enums of device/arguments.py.
    constants = {name for name, value in vars(device).items() if isinstance(value, int | float | tuple | EnumType)}
    assert constants - set(vars(arguments)) <= {"TYPE_CHECKING"}


def test_the_cache_fits_in_a_windows_path():
    """The Microsoft Store's Python has the deepest site-packages, and a user's name has up to 20 characters."""
    packages = rf"C:\Users\{'u' * 20}\AppData\Local\Packages\PythonSoftwareFoundation.Python.3.11_qbz5n2kfra8p0"
    packages += r"\LocalCache\local-packages\Python311\site-packages"
    folder = Path(jit.__file__).parent.relative_to(jit.PACKAGE.parent) / "__pycache__"
    stem = jit.load(thread_pool._work)._cache._impl.filename_base
    assert len(f"{packages}/{folder}/{stem}.1.nbc.tmp.{'0' * 16}") < 260  # the name that numba writes under


def test_networks_in_different_threads_run_side_by_side_where_the_cores_have_room(monkeypatch):
    monkeypatch.setattr(threads, "_machine_threads", lambda: 4)
    monkeypatch.setattr(threads, "_count", 2)
    nets = [dn.load_network("lenet", seed=seed) for seed in range(2)]
    x = np.random.default_rng(0).random((3, 1, 28, 28), np.float32)
    expected = [dn.network_predict(net, x)[0] for net in nets]
    inside = [threading.Event(), threading.Event()]
    run = thread_pool._Pool.run

    def meeting(pool, *arguments):
        """The first pass to enter waits here for the other."""
        inside[inside[0].is_set()].set()
        assert inside[1].wait(60)
        run(pool, *arguments)

    monkeypatch.setattr(thread_pool._Pool, "run", meeting)
    with ThreadPoolExecutor(2) as callers:
        first = callers.submit(dn.network_predict, nets[0], x)
        inside[0].wait(60)
        second = callers.submit(dn.network_predict, nets[1], x)
        assert np.array_equal(first.result()[0], expected[0])
        assert np.array_equal(second.result()[0], expected[1])


@given(st.tuples(*[st.sampled_from([1, 2, 3, 17])] * 3, st.sampled_from([1, 3, 16, 255])), st.data())
def test_outputs_change_their_layout_and_any_value_that_is_not_finite_is_noticed(sizes, data):
    shape = Shape(*sizes)
    x = cpu.allocate(shape)
    x[...] = np.random.default_rng(0).normal(size=shape) * 1e37
    y, finite = cpu.get_nchw(x, shape)
    assert finite and np.array_equal(y, x.transpose(0, 3, 1, 2))
    x.flat[data.draw(st.integers(0, x.size - 1))] = data.draw(st.sampled_from([np.nan, np.inf, -np.inf]))
    assert not cpu.get_nchw(x, shape)[1]
