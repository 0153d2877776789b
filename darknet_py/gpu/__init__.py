"""The OpenCL device. Its kernels are the files in `cl/`."""

import functools

from darknet_py.gpu.kernels import OpenCL
from darknet_py.gpu.platforms import choose_device

_open = functools.cache(OpenCL)  # networks on one device share its compiled kernels


def open_gpu(index: int | None) -> OpenCL:
    return _open(choose_device(index))
