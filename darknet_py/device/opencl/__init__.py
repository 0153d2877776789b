"""The OpenCL device. Its kernels are the files in `cl/`."""

from darknet_py.device.opencl import platforms
from darknet_py.device.opencl.kernels import OpenCL


def open_gpu(index: int | None, workspace_images: int = 0, local_rank: int = 0) -> OpenCL:
    """Each network has its own queue and workspaces."""
    device = platforms.choose_device(index, local_rank)
    return OpenCL(device, platforms.read_limits(device), workspace_images)
