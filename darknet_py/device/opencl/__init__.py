"""The OpenCL device. Its kernels are the files in `cl/`.

platforms    finding devices, and their limits
programs     building the files
buffers      memory, and copies to and from it
runtime      launching kernels
problems     a pass of a convolution as a GEMM, and where its arrays lie
tiles        the GEMM's tiles for each vendor
costs        the ways to run a convolution, and what each should cost
gemm         launching the GEMM
winograd     Winograd's transforms around it
convolution  the three passes of a convolution
kernels      the rest of the table
trial        checking and timing one convolution
calibration  timing the tiles at a GPU's first use
tuner        timing every way to run one convolution
tuned        the files that keep those timings
"""

from darknet_py.device.opencl import platforms
from darknet_py.device.opencl.calibration import calibrated_tiles
from darknet_py.device.opencl.kernels import OpenCL


def open_gpu(index: int | None, workspace_images: int = 0, local_rank: int = 0) -> OpenCL:
    """Each network has its own queue and workspaces."""
    device = platforms.choose_device(index, local_rank)
    dev = OpenCL(device, platforms.read_limits(device), workspace_images)
    if dev.limits.calibrates:
        dev.efficiencies = calibrated_tiles(dev)
    return dev
