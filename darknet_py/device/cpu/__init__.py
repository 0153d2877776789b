"""The CPU device. This module itself is the table of kernels that `backend.Backend` describes."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from darknet_py.arrays import Gpu, Host, zeros
from darknet_py.device.backend import MemoryLimits
from darknet_py.device.cpu.codegen.simd import LANES
from darknet_py.device.cpu.conv import int16
from darknet_py.device.cpu.conv.block import convolve_block, is_worth_fusing
from darknet_py.device.cpu.conv.dispatch import convolve, convolve_backward, convolve_fused, convolve_updates
from darknet_py.device.cpu.ops.batchnorm import batchnorm_backward, batchnorm_gain, batchnorm_roll, moments
from darknet_py.device.cpu.ops.bias_activation import activate, activate_backward
from darknet_py.device.cpu.ops.blas import add, copy, fill, multiply, transpose
from darknet_py.device.cpu.ops.blending import blend, blend_backward
from darknet_py.device.cpu.ops.cells import gru, gru_backward, gru_reset, gru_reset_backward, lstm, lstm_backward
from darknet_py.device.cpu.ops.dropout import dropout
from darknet_py.device.cpu.ops.functions import function, prelu
from darknet_py.device.cpu.ops.iou import nms
from darknet_py.device.cpu.ops.layernorm import layernorm, layernorm_backward
from darknet_py.device.cpu.ops.layout import get_nchw, set_nchw
from darknet_py.device.cpu.ops.losses import loss, softmax
from darknet_py.device.cpu.ops.lrn import lrn
from darknet_py.device.cpu.ops.optimizers import update
from darknet_py.device.cpu.ops.peak import spin
from darknet_py.device.cpu.ops.pooling import avgpool, maxpool, maxpool_backward
from darknet_py.device.cpu.ops.region_loss import detection_loss, region_loss
from darknet_py.device.cpu.ops.yolo_loss import yolo_loss
from darknet_py.device.cpu.runtime.launch import link, record
from darknet_py.device.machine import usable_memory
from darknet_py.device.threads import get_threads


def describe() -> str:
    return f"CPU, {get_threads()} thread{'s' * (get_threads() > 1)}, {LANES} floats to a vector"


@functools.cache
def memory_limits() -> MemoryLimits:
    memory = usable_memory()
    return MemoryLimits(total=memory, buffer=memory, cache=memory)


def fusions() -> frozenset[str]:
    return frozenset({"slices", "blocks", "int16"} if int16.AVAILABLE else {"slices", "blocks"})


allocate = zeros


def _start(storage: Host, shape: tuple[int, ...], dtype: DTypeLike) -> Host:
    """A block of the memory plan may be larger than its tensor, and of another type."""
    return np.ndarray(shape, dtype, storage)


def upload(values: Host, storage: Host) -> None:
    _start(storage, values.shape, values.dtype)[...] = values  # NumPy skips an array's copy onto itself


def download(storage: Host, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Callable[[], Host]:
    return functools.partial(_start, storage, shape, dtype)


def finish() -> None:
    """Every kernel is done when it returns."""
