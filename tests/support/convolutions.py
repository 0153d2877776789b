"""A device's three convolution passes against float64."""

import numpy as np

from darknet_py.arrays import Shape
from darknet_py.device import Conv, Epilogue, Slices, Window, cpu
from tests.support import reference
from tests.support.checks import close, on_device


def make_conv(n, h, w, channels, filters, size, stride, pad, groups):
    out = [(side + 2 * pad - size) // stride + 1 for side in (h, w)]
    return Conv(Shape(n, h, w, channels), Shape(n, *out, filters), Window(size, stride, stride, pad), groups)


def fresh_cache(dev):
    """A WeightCache that packs at once."""

    def cache(key, floats, pack):
        packed = dev.allocate((floats,))
        pack(packed)
        return packed

    return cache


def check(dev, conv):
    rng, (size, stride, _, pad, *_), groups = np.random.default_rng(0), conv.window, conv.groups
    shapes = conv.input, (size, size, conv.input.c // groups, conv.output.c), conv.output
    x, w, delta = values = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    planes, d = x.transpose(0, 3, 1, 2).astype(float), delta.reshape(*conv.output[:3], groups, -1).astype(float)
    y = reference.convolve(planes, w.transpose(3, 2, 0, 1), (stride, stride), pad, 1, groups).transpose(0, 2, 3, 1)
    x_delta, updates = np.pad(np.zeros(x.shape), [(0, 0), (pad, pad), (pad, pad), (0, 0)]), np.zeros(w.shape)
    for (i, j), cell in reference.cells(planes, size, (stride, stride), pad, conv.output[1:3]).items():
        cell, tap = cell.reshape(len(x), groups, -1, *cell.shape[2:]), w[i, j].reshape(len(w[i, j]), groups, -1)
        updates[i, j] = np.einsum("ngchw,nhwgf->cgf", cell, d, optimize=True).reshape(w[i, j].shape)
        part = x_delta[:, i::stride, j::stride][:, : conv.output.h, : conv.output.w]
        part += np.einsum("nhwgf,cgf->nhwgc", d, tap, optimize=True).reshape(part.shape)
    x_delta = x_delta[:, pad : pad + conv.input.h, pad : pad + conv.input.w]

    def run(kernel, first, second, old, *more):
        arrays = [on_device(dev, array) for array in (first, second, old)]
        kernel(*arrays, conv, *more)
        return dev.download(arrays[2], old.shape)()

    nan = [np.full_like(array, np.nan) for array in values]  # what is only written must not be read
    close(run(dev.convolve, x, w, nan[2]), y)
    close(run(dev.convolve, x, w, nan[2], None, None, fresh_cache(dev)), y)
    if conv.output.h % 2 == conv.output.w % 2 == 0:
        halved = y.reshape(len(y), -1, 2, conv.output.w // 2, 2, conv.output.c).max((2, 4))
        close(run(dev.convolve, x, w, np.full(halved.shape, np.nan, np.float32), Epilogue(maxpool=True)), halved)
    if "slices" in dev.fusions():  # between the middles of wider arrays
        wide_x, wide_y = (np.pad(a, [(0, 0)] * 3 + [(3, 2)], constant_values=7) for a in (x, nan[2]))
        wide_y = run(dev.convolve, wide_x, w, wide_y, None, Slices(3, wide_x.shape[3], 3, wide_y.shape[3]))
        close(wide_y, np.pad(y, [(0, 0)] * 3 + [(3, 2)], constant_values=7))
    close(run(dev.convolve_backward, delta, w, nan[0], False), x_delta)
    close(run(dev.convolve_backward, delta, w, x, True), x_delta + x)
    close(run(dev.convolve_updates, x, delta, w), updates + w)


INPUTS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "bytes": lambda rng, shape: rng.integers(256, size=shape),
    "zeros": lambda rng, shape: np.zeros(shape),
    "outliers": lambda rng, shape: rng.normal(size=shape) * np.where(rng.random(shape) < 1e-3, 1e4, 1),
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-22,
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e22,
}


def relative_error(ours, theirs):
    return np.linalg.norm(ours - theirs) / max(np.linalg.norm(theirs), 1e-300)


def convolution_error(conv, x, weights, int16=False):
    x, weights = x.astype(np.float32), weights.astype(np.float32)
    y = on_device(cpu, np.full(conv.output, np.nan, np.float32))
    cpu.convolve_fused(on_device(cpu, x), on_device(cpu, weights), y, conv, cache=fresh_cache(cpu), int16=int16)
    planes, filters = x.transpose(0, 3, 1, 2).astype(float), weights.transpose(3, 2, 0, 1)
    expected = reference.convolve(planes, filters, conv.window[1:3], conv.window.pad, 1, conv.groups)
    return relative_error(y.transpose(0, 3, 1, 2), expected)


def uneven_channels(conv):
    """An input whose channels differ by twelve powers of ten, and weights that make up for it."""
    rng = np.random.default_rng(0)
    sizes = 10 ** rng.uniform(-6, 6, conv.input.c)
    by_filter = np.repeat(sizes.reshape(conv.groups, -1).T, conv.output.c // conv.groups, axis=1)
    return rng.normal(size=conv.input) * sizes, rng.normal(size=conv.weights) / by_filter
