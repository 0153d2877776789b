"""The GPU vendors' offline compilers, for offline_compile.py. Each function takes OpenCL C, the target's name, and
the work-items in a group of each kernel wanted. It returns each of those kernels' Stats."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

CLANG = os.environ.get("CLANG", "clang-15")
LIBCLC = os.environ.get("LIBCLC", "/usr/lib/clc")
ROCM_DEVICE_LIBS = os.environ.get("ROCM_DEVICE_LIBS", "/usr/lib/x86_64-linux-gnu/amdgcn/bitcode")
CLANG_OPTIONS = "-x", "cl", "-cl-std=CL1.2", "-w", "-O3", "-S", "-o", "-", "-"
# For each unit: bytes of local memory, and work-items (NVIDIA) or hardware threads (Intel).
NVIDIA_UNITS = {"sm_75": (64 << 10, 1024), "sm_86": (100 << 10, 1536), "sm_90": (228 << 10, 2048)}
INTEL_UNITS = {"kbl": (64 << 10, 56), "tgllp": (64 << 10, 112), "dg2": (128 << 10, 128)}


class Stats(NamedTuple):
    registers: int  # for a work-item. Intel has 128 for each thread, which its work-items share: there, the SIMD width
    spilt_bytes: int
    private_bytes: int
    recompiled: bool  # Intel's compiler tries again without unrolling when a kernel spills
    work_groups: int  # that fit a compute unit
    fma_share: float  # of the instructions of the loop with the most FMAs. For NVIDIA those are PTX's

    @property
    def clean(self) -> bool:
        return not (self.spilt_bytes or self.private_bytes or self.recompiled)


def _run(*command: object, text: str = "", **environment: str) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, input=text, env=os.environ | environment, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout + result.stderr


def _number(pattern: str, text: str) -> int:
    found = re.search(pattern, text)
    return int(found[1]) if found else 0


def _fma_share(assembly: str, fma: str, jump: str) -> float:
    """A loop runs from a label to a jump back to it."""
    labels = {}
    is_fma: list[bool] = []
    loops = [(0, 0.0)]
    for line in assembly.splitlines():
        code = re.split(r"//|;", line)[0].strip()
        if code.endswith(":"):
            labels[code[:-1]] = len(is_fma)
        elif code and not code.startswith("."):
            is_fma.append(bool(re.search(fma, code)))
            targets = [word for word in code.split() if word in labels] if re.search(jump, code) else []
            for label in targets:
                body = is_fma[labels[label] :]
                loops.append((sum(body), sum(body) / len(body)))
    most = max(count for count, _ in loops)
    return max(share for count, share in loops if 2 * count >= most)  # the inner loop, and not the one around it


def intel(source: str, target: str, items: dict[str, int]) -> dict[str, Stats]:
    local_bytes, threads = INTEL_UNITS[target]
    stats = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "source.cl").write_text(source)
        command = "ocloc", "compile", "-file", folder / "source.cl", "-device", target, "-out_dir", folder / "out"
        _run(*command, "-options", "-cl-std=CL1.2 -w", IGC_ShaderDumpEnable="1", IGC_DumpToCustomDir=name)
        for summary in folder.glob("*.cos"):  # only the attempt that is shipped has one
            assembly = summary.with_suffix(".asm").read_text()
            kernel = assembly.split()[1]
            if kernel not in items:
                continue
            tokens = summary.read_text()
            simd = _number(r"_simd(\d+)_", summary.name)
            local = _number(r"TotalInlineLocalMemorySize\s*=\s*(\d+)", tokens)
            stats[kernel] = Stats(
                registers=simd,
                spilt_bytes=_number(r"//\.spill size (\d+)", assembly),
                private_bytes=_number(r"PerThreadPrivateMemorySize\s*=\s*(\d+)", tokens),
                recompiled=bool(re.search(r"_\d_simd", summary.name)),
                work_groups=min(threads * simd // items[kernel], local_bytes // max(local, 1)),
                fma_share=_fma_share(assembly, r"\bmad\b.*:f\b", r"\b(goto|jmpi|while)\b"),
            )
    return stats


def nvidia(source: str, target: str, items: dict[str, int]) -> dict[str, Stats]:
    local_bytes, threads = NVIDIA_UNITS[target]
    library = "-Xclang", "-mlink-builtin-bitcode", "-Xclang", Path(LIBCLC, "nvptx64--nvidiacl.bc")
    ptx = _run(CLANG, "-target", "nvptx64--nvidiacl", "-march=sm_75", *library, *CLANG_OPTIONS, text=source)
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "source.ptx")
        path.write_text(ptx)
        log = _run("ptxas", "-v", "-arch", target, "-e", ",".join(items), "-o", path.with_suffix(""), path)
    stats = {}
    for kernel, count in items.items():
        report = log.split(f"Compiling entry function '{kernel}'")[1].split("Compiling entry")[0]
        code = ptx.split(f".entry {kernel}(")[1].split(".entry")[0]
        registers = _number(r"Used (\d+) registers", report)
        allocated = -(-registers // 8) * 8 * max(count, 32)
        by_local = local_bytes // (_number(r"(\d+) bytes smem", report) + 1024)  # the driver takes 1 KB of each
        stats[kernel] = Stats(
            registers=registers,
            spilt_bytes=_number(r"(\d+) bytes spill stores", report),
            private_bytes=_number(r"(\d+) bytes stack frame", report),
            recompiled=False,
            work_groups=min((1 << 16) // allocated, by_local, threads // count, 16),
            fma_share=_fma_share(code, r"^fma\.rn\.f32", r"\bbra\b"),
        )
    return stats


def amd(source: str, target: str, items: dict[str, int]) -> dict[str, Stats]:
    library = f"--rocm-device-lib-path={ROCM_DEVICE_LIBS}"
    assembly = _run(CLANG, "-target", "amdgcn-amd-amdhsa", f"-mcpu={target}", library, *CLANG_OPTIONS, text=source)
    wave = _number(r"\.wavefront_size: +(\d+)", assembly)
    stats = {}
    for kernel, count in items.items():
        code = re.split(rf"^{kernel}:", assembly, flags=re.M)[1].split("COMPUTE_PGM_RSRC2")[0]
        metadata = assembly.split(f"{kernel}.kd\n")[-1]
        stats[kernel] = Stats(
            registers=_number(r"NumVgprs: (\d+)", code),
            spilt_bytes=4 * _number(r"\.vgpr_spill_count: (\d+)", metadata),
            private_bytes=_number(r"ScratchSize: (\d+)", code),
            recompiled=False,
            work_groups=4 * _number(r"Occupancy: (\d+)", code) // -(-count // wave),  # a unit has four SIMDs
            fma_share=_fma_share(code, r"^v_(fma|fmac|mac|mad)_f32", r"^s_c?branch"),
        )
    return stats
