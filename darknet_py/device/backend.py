"""What a device offers besides its kernels, and the choice between the two devices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from numpy.typing import DTypeLike

from darknet_py.arrays import Host, Shape
from darknet_py.cfg import Section
from darknet_py.device import Kernels
from darknet_py.errors import DarknetError

if TYPE_CHECKING:
    from darknet_py.device.tensor import Tensor

Storage = Any  # memory on a device: a NumPy array, or an OpenCL buffer
Program = Callable[[], None]
SOLVER_MODES = {"cpu": False, "gpu": True, "0": False, "1": True}


class MemoryLimits(NamedTuple):
    """Bytes that a network may take."""

    total: int  # for its own arrays
    buffer: int  # for any one of them
    cache: int  # for packed weights, besides


@dataclass
class Recording:
    """The launches that some calls of kernels come to. They name tensors, and no memory yet."""

    launches: list[Any] = field(default_factory=list)
    workspaces: list["Tensor"] = field(default_factory=list)  # for results that pass between those launches


class Backend(Kernels[Any], Protocol):
    """Within `record`, kernels take tensors and do nothing. Outside it they take storage, and run at once."""

    def describe(self) -> str: ...

    def memory_limits(self) -> MemoryLimits: ...

    def fusions(self) -> frozenset[str]:
        """The optional passes of `plan/` whose operations this device runs."""

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike = ...) -> Storage:
        """Zeros."""

    def upload(self, values: Host, storage: Storage) -> None:
        """Write the start of the storage."""

    def download(self, storage: Storage, shape: tuple[int, ...], dtype: DTypeLike = ...) -> Callable[[], Host]:
        """Start to read the start of the storage. The function waits for that, and not for work launched later.

        On the CPU the result is the storage itself.
        """

    def set_nchw(self, x: Host, y: Storage, check: bool) -> bool:
        """The first rows of y = x, which is (N, C, H, W) in any memory order. OpenCL also takes bytes, over 255.

        With `check`, returns whether all of x is finite in float32.
        """

    def get_nchw(self, x: Storage, shape: Shape) -> tuple[Host, bool]:
        """A new (N, C, H, W) array, and whether all of it is finite."""

    def record(self, work: Callable[[], None]) -> Recording: ...

    def link(self, launches: Sequence[Any], storage: Callable[["Tensor"], Storage]) -> Program:
        """Compile the launches and bind them to memory. Ctrl-C cannot split the program: all of it runs, or none."""

    def finish(self) -> None:
        """Wait for all work so far."""

    def spin(self, x: Storage) -> int:
        """Multiply as fast as the device can, and say how often. x is at least 16 zeros."""


class DeviceChoice(NamedTuple):
    gpu: bool = False  # the GPU flag
    number: int | None = None  # of the OpenCL device, or None for the best
    workspace_images: int = 0
    local_rank: int = 0  # MPI ranks on one host take different devices
    asked_at: str = ""  # the line of the cfg, if only that asks for a GPU


def choose_device(net: Section, gpu: bool | None, number: int | None, local_rank: int = 0) -> DeviceChoice:
    """The caller's choice wins over that of [net]."""
    cfg_gpu = net.choice("solver_mode", "cpu", SOLVER_MODES)
    cfg_number = net.integer("device_id", 0) if net.word("device_id") else None
    workspace_images = net.integer("workspace_images", 0)
    if gpu is False and number is not None:
        raise DarknetError("an OpenCL device was named for a network on the CPU")
    asked_at = net.where("solver_mode") if cfg_gpu and not gpu else ""
    if gpu is None:
        gpu = cfg_gpu or number is not None
    return DeviceChoice(bool(gpu), cfg_number if number is None else number, workspace_images, local_rank, asked_at)


def open_device(choice: DeviceChoice) -> Backend:
    """Each device's libraries are imported only if it is used."""
    if not choice.gpu:
        cpu: Backend = host()
        return cpu
    from darknet_py.device.opencl import open_gpu

    try:
        return open_gpu(choice.number, choice.workspace_images, choice.local_rank)
    except DarknetError as error:
        if choice.asked_at:
            raise DarknetError(f"{error}\n{choice.asked_at} asks for a GPU. --cpu overrides that.") from None
        raise


def host() -> Any:
    """The CPU device. Besides the table it has `nms`, which runs there whatever the GPU flag says."""
    from darknet_py.device import cpu

    return cpu
