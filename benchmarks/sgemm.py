"""Our tuned matrix product beside CLBlast's, on one queue and the same buffers."""

import ctypes
import ctypes.util
import time
from ctypes import c_float, c_size_t, c_void_p

from darknet_py.device.opencl.kernels import OpenCL
from darknet_py.device.opencl.problems import matrix_product
from darknet_py.device.opencl.trial import Trial
from darknet_py.device.opencl.tuner import tune_problem

ROW_MAJOR, AS_IT_IS = 101, 111  # CLBlast's enums
SIZES = (1024, 1024, 1024), (2048, 2048, 2048), (3136, 200, 1150)  # rows, columns, depth


def clblast_seconds(library: str, rt: OpenCL, trial: Trial) -> float:
    (rows, columns, depth), sgemm = trial.problem.sizes, ctypes.CDLL(library).CLBlastSgemm
    a, b, c = (
        (c_void_p(buffer.int_ptr), c_size_t(0), c_size_t(pitch))
        for buffer, pitch in zip((*trial.inputs, trial.result), (depth, columns, columns), strict=True)
    )
    sizes, queue, times = map(c_size_t, (rows, columns, depth)), ctypes.byref(c_void_p(rt.queue.int_ptr)), []
    arguments = ROW_MAJOR, AS_IT_IS, AS_IT_IS, *sizes, c_float(1), *a, *b, c_float(0), *c, queue, None
    rt.fill(trial.result, rows * columns, 0.0)
    for _ in range(4):
        start = time.perf_counter()
        assert sgemm(*arguments) == 0
        rt.finish()
        times.append(time.perf_counter() - start)
    assert trial.result_error() < 1e-4, "CLBlast's result differs"
    return min(times)


def compare_sgemm(rt: OpenCL) -> None:
    library = ctypes.util.find_library("clblast")
    print("\n| SGEMM | ours, GFLOP/s | CLBlast, GFLOP/s | ratio |\n|---|---|---|---|")
    for rows, columns, depth in SIZES:
        problem = matrix_product(rows, columns, depth)
        work, ours = 2e-9 * rows * columns * depth, tune_problem(rt, problem, False).seconds
        theirs = clblast_seconds(library, rt, Trial(rt, problem)) if library else 0
        peer = f"{work / theirs:,.0f} | {theirs / ours:.2f}x" if theirs else "|"
        print(f"| {rows} x {columns} x {depth} | {work / ours:,.0f} | {peer} |", flush=True)
