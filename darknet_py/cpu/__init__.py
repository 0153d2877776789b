"""The CPU device. This module itself is the table of kernels that `device.Device` describes."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import DTypeLike

from darknet_py.arrays import Gpu, Host, zeros
from darknet_py.cpu.activations import activate, activate_backward
from darknet_py.cpu.batchnorm import batchnorm_backward, batchnorm_gain, batchnorm_roll, moments
from darknet_py.cpu.blas import copy, fill, multiply, transpose
from darknet_py.cpu.blending import blend, blend_backward
from darknet_py.cpu.cells import gru, gru_backward, gru_reset, gru_reset_backward, lstm, lstm_backward
from darknet_py.cpu.convolution import convolve, convolve_backward, convolve_updates
from darknet_py.cpu.functions import function, prelu
from darknet_py.cpu.losses import loss, softmax
from darknet_py.cpu.masking import dropout
from darknet_py.cpu.normalization import lrn
from darknet_py.cpu.optimizers import update
from darknet_py.cpu.overlap import suppress
from darknet_py.cpu.parallel import record
from darknet_py.cpu.peak import spin
from darknet_py.cpu.planes import get_planes, set_planes
from darknet_py.cpu.pooling import avgpool, maxpool, maxpool_backward
from darknet_py.cpu.region_loss import detection_loss, region_loss
from darknet_py.cpu.simd import LANES
from darknet_py.cpu.yolo_loss import yolo_loss
from darknet_py.device import Room
from darknet_py.threads import get_threads


def describe() -> str:
    return f"CPU, {get_threads()} thread{'s' * (get_threads() > 1)}, {LANES} floats to a vector"


@functools.cache
def room() -> Room:
    """The machine's memory, or less if a container or `ulimit -v` says so."""
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if hasattr(psutil, "RLIMIT_AS") and (most := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(max(0, most - psutil.Process().memory_info().vms))
    return Room(min(limits), min(limits))


def mirror(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> tuple[Host, None]:
    return zeros(shape, dtype), None


def constant(values: Host) -> tuple[Host, None]:
    host = zeros(values.shape, values.dtype)
    host[...] = values
    return host, None


def pick(host: Host, gpu: "Gpu | None") -> Host:
    return host


pull = pick


def fetch(host: Host, gpu: "Gpu | None") -> Callable[[], Host]:
    return lambda: host


def push(host: Host, gpu: "Gpu | None") -> None:
    """There is only one copy."""


def finish() -> None:
    """Every kernel is done when it returns."""
