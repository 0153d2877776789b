"""Building the files in `cl/`. Networks on one device share the programs, and pyopencl or the driver caches them."""

import functools
import threading
import warnings

import pyopencl as cl

from darknet_py import device as table
from darknet_py.boxes import ANCHOR_PULL_IMAGES, TRUTH, BoxLoss
from darknet_py.device.arena import ARENA_PAGE
from darknet_py.device.opencl.platforms import describe
from darknet_py.errors import DarknetError, compiling
from darknet_py.files import shipped

Defines = tuple[tuple[str, int | str], ...]
TRANSPOSE_SIDE = 16  # of transpose_tiled's squares. A row of 16 floats is a whole transaction on every GPU
PRELUDE = "common", "activations", "epilogue"  # the files that go before every other
INCLUDES = {"yolo_loss": ("boxes",), "region_loss": ("boxes",)}
ENUMS = table.Activation, table.Loss, table.Blend, table.Method, table.Formula, BoxLoss
RAMP_SLOPE = "(" + "".join(f"(kind) == {kind.value} ? {slope}f : " for kind, slope in table.RAMPS.items()) + "0.0f)"
DEFAULTS: Defines = (
    *((f"{enum.__name__.upper()}_{member.name}", member.value) for enum in ENUMS for member in enum),
    *((name, f"{getattr(table, name)}f") for name in ("BATCHNORM_EPSILON", "BLEND_EPSILON", "MASKED_TRUTH")),
    ("RAMP_SLOPE(kind)", RAMP_SLOPE),
    ("TRUTH", TRUTH),
    ("ANCHOR_PULL_IMAGES", ANCHOR_PULL_IMAGES),
    ("ARENA_PAGE", ARENA_PAGE),
    ("TRANSPOSE_SIDE", TRANSPOSE_SIDE),
    ("ALIGNED", 1),
    ("ACTIVATION", 0),
    ("SECOND_OUTPUT", 0),
)
_building = threading.RLock()


def activation_defines(activation: int) -> Defines:
    """All the ramps share one program, and each other activation has its own. See cl/epilogue.cl."""
    if not activation or activation in table.RAMPS:
        return ()
    return (("ACTIVATION", int(activation)),)


@functools.cache
def sources() -> dict[str, str]:
    return {path.stem: path.read_text() for path in sorted(shipped("cl").glob("*.cl"))}


@functools.cache
def _context(device: cl.Device) -> cl.Context:
    return cl.Context([device])


def context(device: cl.Device) -> cl.Context:
    with _building:
        return _context(device)


def source(file: str, defines: Defines) -> str:
    lines = [f"#define {name} {value}" for name, value in dict(DEFAULTS + defines).items()]
    return "\n".join(lines + [sources()[name] for name in (*PRELUDE, *INCLUDES.get(file, ()), file)])


@functools.cache
def _build(device: cl.Device, file: str, defines: Defines) -> cl.Program:
    slow = threading.Timer(0.25, compiling)  # drivers do not say whether their cache has the program
    slow.start()
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program: cl.Program = cl.Program(context(device), source(file, defines)).build(["-cl-std=CL1.2", "-w"])
            return program
    except cl.Error as error:
        raise DarknetError(f"{describe(device)} could not build {file}.cl:\n{error}") from None
    finally:
        slow.cancel()


def build(device: cl.Device, file: str, defines: Defines) -> cl.Program:
    with _building:
        return _build(device, file, defines)
