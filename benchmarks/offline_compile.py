"""Compiles the kernels that the standard networks use with each GPU vendor's own tool chain, which needs no GPU.

    python benchmarks/offline_compile.py [--targets sm_86 gfx900] [--only gemm] [--only-tiles]

Intel    ocloc, from Debian's intel-opencl-icd
NVIDIA   clang with libclc (libclc-15), then ptxas (PyPI's nvidia-cuda-nvcc-cu12). The driver has its own front end
AMD      clang with rocm-device-libs

It prints a row for each kernel: the worst of its variants, and for the GEMM one row for each tile. It ends with status
1 if any kernel spills, keeps variables in memory, or was compiled again without unrolling.
"""

import argparse
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from tool_chains import Stats, amd, intel, nvidia

from darknet_py.arrays import Shape
from darknet_py.cfg import read_cfg
from darknet_py.conversion.named import find_cfg
from darknet_py.device import Conv, Window
from darknet_py.device.opencl import programs
from darknet_py.device.opencl.costs import ConvChoice, tiles_for
from darknet_py.device.opencl.kernels import OpenCL
from darknet_py.device.opencl.platforms import Limits, choose_device
from darknet_py.device.opencl.problems import Problem, plain_output
from darknet_py.device.opencl.programs import Defines
from darknet_py.device.opencl.runtime import BuiltKernel
from darknet_py.device.opencl.tiles import GemmTile, default_tiles
from darknet_py.network import output_layers
from darknet_py.network.parser import parse_network
from darknet_py.network.passes import Mode, inference_plan, training_plan

NETWORKS = "alexnet", "vgg-16", "darknet19", "resnet18", "yolov4-tiny", "yolo-depthwise", "char-lstm"
COLUMNS = "target", "kernel", "variants", "registers", "spilt", "private", "recompiled", "work-groups", "FMAs"


class Target(NamedTuple):
    limits: Limits
    compile: Any


def card(vendor: str, units: int, items: int, local_kb: int) -> Limits:
    return Limits("GPU", 4, units, items, local_kb << 10, 2 << 30, 8 << 30, vendor, sub_groups=vendor == "Intel")


TARGETS = {
    "kbl": Target(card("Intel", 3, 256, 64), intel),  # Gen9: UHD 620
    "tgllp": Target(card("Intel", 6, 256, 64), intel),  # Xe-LP: Iris Xe
    "dg2": Target(card("Intel", 32, 1024, 64), intel),  # Arc A770
    "sm_75": Target(card("NVIDIA", 30, 1024, 48), nvidia),  # RTX 2060
    "sm_86": Target(card("NVIDIA", 28, 1024, 48), nvidia),  # RTX 3060
    "sm_90": Target(card("NVIDIA", 132, 1024, 48), nvidia),  # H100
    "gfx900": Target(card("AMD", 56, 256, 64), amd),  # Vega 56
    "gfx1030": Target(card("AMD RDNA", 30, 256, 64), amd),  # RX 6800, which reports pairs of CUs
}


class StandIn(OpenCL):
    """Has a card's limits, and notes the kernels that it is asked for instead of building them."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(choose_device(None), limits, 0)
        self.tuned = {}
        self.wanted: defaultdict[tuple[str, Defines], set[str]] = defaultdict(set)

    def build_kernel(self, file: str, function: str, defines: Defines) -> BuiltKernel:
        self.wanted[file, defines].add(function)
        unbuilt: Any = None
        return BuiltKernel(function, unbuilt, unbuilt, self.limits.items, False)

    def clear(self, buffer: Any) -> None:
        self.kernel("layout.clear", 1)


def plan_networks(dev: StandIn) -> None:
    for name in NETWORKS:
        for train in (False, True):
            net = parse_network(read_cfg(find_cfg(name)), train, gpu=True)
            net.memory.dev = dev
            if train:
                training_plan(net, Mode(train=True))
            else:
                inference_plan(net, tuple(l.index for l in output_layers(net)), Mode(train=False))
    for function in ("bytes_to_floats", "transpose"):  # which take in the input
        dev.kernel(f"layout.{function}", 1)
    dev.kernel("optimizers.update_arena", dev.limits.width)


def plan_every_tile(dev: StandIn) -> None:
    """Calibration and `tune` may choose tiles that the estimate does not."""
    conv = Conv(Shape(1, 16, 16, 64), Shape(1, 16, 16, 64), Window(3, 1, 1, 1), 1)
    for updates in (False, True):
        problem = Problem(conv, updates)
        for tile in tiles_for(default_tiles(dev.limits), problem):
            y = plain_output(None, problem.result)
            dev.record(lambda: dev.run(problem, None, None, y, ConvChoice(0, tile, 1), [tile]))  # noqa: B023 (called at once)


def row_name(function: str, defines: dict[str, Any]) -> str:
    if function == "gemm":
        return f"gemm {GemmTile(*(defines[field.upper()] for field in GemmTile._fields))}"
    return f"{function} {defines['SIDE']}x{defines['SIDE']}" if "SIDE" in defines else function


def items_of(function: str, defines: dict[str, Any]) -> int:
    if function == "gemm":
        return GemmTile(*(defines[field.upper()] for field in GemmTile._fields)).items
    return int(defines["MAX_ITEMS"])


def compile_target(name: str, args: argparse.Namespace) -> bool:
    """Prints its rows, and returns whether all is well."""
    dev = StandIn(TARGETS[name].limits)
    if not args.only_tiles:
        plan_networks(dev)
    plan_every_tile(dev)

    def compile_program(wanted: tuple[tuple[str, Defines], set[str]]) -> list[tuple[str, dict[str, Any], Stats]]:
        (file, pairs), functions = wanted
        defines = dict(programs.DEFAULTS + pairs)
        items = {function: items_of(function, defines) for function in functions}
        if not any(args.only in row_name(function, defines) for function in functions):
            return []
        found = TARGETS[name].compile(programs.source(file, pairs), name, items)
        return [(row_name(function, defines), defines, found[function]) for function in functions]

    rows = defaultdict(list)
    with ThreadPoolExecutor(args.jobs) as threads:
        for results in threads.map(compile_program, dev.wanted.items()):
            for row, defines, stats in results:
                rows[row].append(stats)
                if not stats.clean:
                    variant = {key: defines.get(key) for key in ("UPDATES", "ALIGNED", "GATHER", "ACTIVATION", "SPLIT")}
                    print(f"{name}: {row} {variant}: {stats}", file=sys.stderr)
    for row, variants in sorted(rows.items()):
        registers, spills, private, retried, _, _ = np.max(variants, 0)
        _, _, _, _, work_groups, fma_share = np.min(variants, 0)
        cells = f"{registers:.0f} | {spills:.0f} | {private:.0f} | {'yes' if retried else 'no'} | {work_groups:.0f}"
        share = f"{fma_share:.0%}" if row.startswith("gemm") else ""
        print(f"| {name} | {row} | {len(variants)} | {cells} | {share} |", flush=True)
    return all(stats.clean for variants in rows.values() for stats in variants)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--only", default="", help="the kernels whose row has this text")
    parser.add_argument("--only-tiles", action="store_true", help="two variants of each tile, and no network's kernels")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |")
    print("|---" * len(COLUMNS) + "|")
    results = [compile_target(name, args) for name in args.targets]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
