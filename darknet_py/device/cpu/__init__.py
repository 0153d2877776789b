"""The CPU device. This module itself is the table of kernels that `device.Device` describes."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from darknet_py.arrays import Gpu, Host, zeros
from darknet_py.device import MemoryLimits
from darknet_py.device.cpu.codegen.simd import LANES
from darknet_py.device.cpu.conv.dispatch import convolve, convolve_backward, convolve_updates
from darknet_py.device.cpu.ops.batchnorm import batchnorm_backward, batchnorm_gain, batchnorm_roll, moments
from darknet_py.device.cpu.ops.bias_activation import activate, activate_backward
from darknet_py.device.cpu.ops.blas import copy, fill, multiply, transpose
from darknet_py.device.cpu.ops.blending import blend, blend_backward
from darknet_py.device.cpu.ops.cells import gru, gru_backward, gru_reset, gru_reset_backward, lstm, lstm_backward
from darknet_py.device.cpu.ops.dropout import dropout
from darknet_py.device.cpu.ops.functions import function, prelu
from darknet_py.device.cpu.ops.iou import nms
from darknet_py.device.cpu.ops.layout import get_nchw, set_nchw
from darknet_py.device.cpu.ops.losses import loss, softmax
from darknet_py.device.cpu.ops.lrn import lrn
from darknet_py.device.cpu.ops.optimizers import update
from darknet_py.device.cpu.ops.peak import spin
from darknet_py.device.cpu.ops.pooling import avgpool, maxpool, maxpool_backward
from darknet_py.device.cpu.ops.region_loss import detection_loss, region_loss
from darknet_py.device.cpu.ops.yolo_loss import yolo_loss
from darknet_py.device.cpu.runtime.launch import record
from darknet_py.device.machine import usable_memory
from darknet_py.device.threads import get_threads


def describe() -> str:
    return f"CPU, {get_threads()} thread{'s' * (get_threads() > 1)}, {LANES} floats to a vector"


@functools.cache
def memory_limits() -> MemoryLimits:
    memory = usable_memory()
    return MemoryLimits(memory, memory)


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
