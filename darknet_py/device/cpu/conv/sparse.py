"""Products whose left matrix is mostly zeros, as after a ReLU or in one-hot text. A zero's row is never touched."""

from darknet_py.device.cpu.codegen.jit import Floats, inline, routine
from darknet_py.device.cpu.codegen.simd import LANES, load, splat, store
from darknet_py.device.cpu.conv.epilogue import Epilogue, from_channel
from darknet_py.device.cpu.conv.gemm import PANEL, Matrix, multiply_panel
from darknet_py.device.cpu.ops.blas import clear_floats

SLOWER = 8  # than a dense product, for each multiplication


@inline
def is_sparse(x: Floats, rows: int, depth: int) -> bool:
    """Whether skipping the zeros reads fewer weights than a dense product would, or at least takes less time."""
    count, limit = 0, max(depth, rows * depth // SLOWER)
    for row in range(rows if rows > 1 else 0):
        for k in range(row * depth, (row + 1) * depth):
            count += x[k] != 0
        if count > limit:
            return False
    return True


@inline
def _next(x: Floats, k: int, depth: int) -> int:
    while k < depth and x[k] == 0:
        k += 1
    return k


@routine()
def sparse_product(
    x: Floats, w: Floats, y: Floats, down: int, rows: int, columns: int, depth: int, finish: Epilogue
) -> None:
    """y = x @ w, where the rows of w and of y are `down` apart. Four rows of w at a time keep memory busy."""
    for row in range(rows):
        values, out = x + row * depth, y + row * down
        clear_floats(out, columns)
        k = _next(values, 0, depth)
        while k < depth:
            k1 = _next(values, k + 1, depth)
            k2 = _next(values, k1 + 1, depth)
            k3 = _next(values, k2 + 1, depth)
            v0, w0 = splat(values[k]), w + k * down
            v1, w1 = (splat(values[k1]), w + k1 * down) if k1 < depth else (splat(0.0), w0)
            v2, w2 = (splat(values[k2]), w + k2 * down) if k2 < depth else (splat(0.0), w0)
            v3, w3 = (splat(values[k3]), w + k3 * down) if k3 < depth else (splat(0.0), w0)
            for j in range(0, columns, LANES):
                total = v0 * load(w0 + j) + v1 * load(w1 + j) + v2 * load(w2 + j) + v3 * load(w3 + j)
                store(out + j, load(out + j) + total, columns - j)
            k = _next(values, k3 + 1, depth)
    for j in range(0, columns, PANEL):  # a product of no depth only finishes what is there
        multiply_panel(
            Matrix(x, 0, 0), w, 0, y + j, down, rows, min(PANEL, columns - j), 0, w, from_channel(finish, j, 1)
        )


@routine()
def sparse_updates(
    x: Floats, delta: Floats, sums: Floats, rows: int, depth: int, first: int, last: int, columns: int
) -> None:
    """Rows `first` to `last` of sums += x' @ delta."""
    for row in range(rows):
        k = _next(x + row * depth, first, last)
        while k < last:
            value, total = splat(x[row * depth + k]), sums + k * columns
            for j in range(0, columns, LANES):
                store(total + j, load(total + j) + value * load(delta + row * columns + j), columns - j)
            k = _next(x + row * depth, k + 1, last)
