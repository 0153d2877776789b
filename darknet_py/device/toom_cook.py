"""The matrices of Winograd's convolution F(m, r), which gives m outputs of an r-tap filter in m + r - 1 products.

    y = A' [(G w) * (B' x)]        and for the weights' gradient        dw = G' [(A dy) * (B' x)]

where ' transposes. In two dimensions each matrix is applied along both axes.
"""

import numpy as np

from darknet_py.arrays import Host

# The finite points, by their number. Rounding errors grow with the sum of (|A[i]| * |G[i]| * |B'[i]|)**2, and these
# eighths make that least, or nearly. Pairs of opposite sign halve the transforms' arithmetic.
POINTS = {
    2: (0.0, 1.0),
    3: (0.0, 1.0, -1.0),
    4: (0.375, -0.375, 1.25, -1.25),
    5: (0.0, 0.625, -0.625, 1.5, -1.5),
    6: (0.25, -0.25, 0.875, -0.875, 1.75, -1.75),
    7: (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5),
    8: (0.25, -0.25, 0.625, -0.625, 1.125, -1.125, 2.25, -2.25),  # with more, one layer's error passes 1e-4
}
# The largest n for outputs. Above it errors reach 1e-5 and more in one layer, which only gradients can bear.
PRECISE = 8


def toom_cook(m: int, r: int) -> tuple[Host, Host, Host]:
    """A [n][m], G [n][r] and B' [n][n], with n = m + r - 1: polynomials evaluated at some points and infinity."""
    n = m + r - 1
    points = np.array(POINTS[n - 1])
    a, g = (np.vstack([np.vander(points, k, increasing=True), np.eye(k)[-1]]) for k in (m, r))
    b = np.zeros((n, n))
    b[-1] = np.poly(points)[::-1]
    for i, point in enumerate(points):  # Lagrange's polynomials, with the divisions in G so that B' is exact
        others = np.delete(points, i)
        b[i, :-1] = np.poly(others)[::-1]
        g[i] /= np.prod(point - others)
    return a, g, b


def polyphase(m: int, r: int, stride: int) -> tuple[Host, Host, Host]:
    """The same with a stride: every `stride`-th input meets every `stride`-th tap in a convolution of its own."""
    parts = []
    for phase in range(stride):
        taps, inputs = np.eye(r)[phase::stride], np.eye(stride * (m - 1) + r)[phase::stride]
        a, g, b = toom_cook(m, len(taps)) if len(taps) > 1 else (np.eye(m), np.ones((m, 1)), np.eye(m))
        parts.append((a, g @ taps, b @ inputs))
    a, g, b = map(np.vstack, zip(*parts, strict=True))
    return a, g, b
