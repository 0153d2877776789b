"""Launches the tiled matrix product."""

from darknet_py.arrays import Gpu, Shape, ceil_div
from darknet_py.device.opencl.patches import Epilogue, Job, curve, plainly
from darknet_py.device.opencl.runtime import Kernel, Runtime
from darknet_py.device.opencl.tiles import Tile


def sum_parts(rt: Runtime, partial: Gpu, y: Gpu, parts: int, block: Shape, finish: Epilogue) -> None:
    """Sums across work-items run in two stages and in a fixed order, without atomics, so results repeat exactly."""
    arguments = partial, y, parts, block, *finish
    rt.teams("blas.sum_parts", block.size, parts, *arguments, width=rt.width(block.c), defines=curve(finish.activation))


def product_kernel(rt: Runtime, job: Job, tile: Tile, activation: int) -> Kernel:
    knobs = {name.upper(): value for name, value in tile._asdict().items()}
    knobs |= {"UPDATES": int(job.updates), "WHOLE": int(job.sizes[1] % tile.width == 0)}
    knobs["GATHER"] = 4 if tile.stages and job.patches.weights.w % 4 == 0 else 1
    return rt.kernel("product.product", tile.width, (*knobs.items(), *curve(activation)))


def multiply(rt: Runtime, a: Gpu, b: Gpu, c: Gpu, job: Job, tile: Tile, splits: int, finish: Epilogue) -> None:
    rows, columns, depth = job.sizes
    span = ceil_div(depth, splits * tile.depth) * tile.depth
    splits, zeros = ceil_div(depth, span), rt.reuse("zeros", job.patches.weights.w)
    groups = ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns) * job.patches.groups * splits
    target = rt.workspace(splits * job.result.size) if splits > 1 else c
    first = plainly(target, job.result) if splits > 1 else finish
    kernel = product_kernel(rt, job, tile, first.activation)
    rt.launch(kernel, groups, tile.items, a, b, target, zeros, job.patches, *job.sizes, span, *first)
    if splits > 1:
        sum_parts(rt, target, c, splits, job.result, finish)
