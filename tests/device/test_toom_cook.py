"""Winograd's matrices, against NumPy's correlation."""

import numpy as np
import pytest

from darknet_py.device.cpu.conv.transforms import VARIANTS, matrices
from darknet_py.device.toom_cook import toom_cook


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: str(tuple(variant)))
def test_the_matrices_correlate(variant):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=variant.n), rng.normal(size=variant.r)
    a, g, bt = matrices(variant)
    expected = np.correlate(x, weights)[:: variant.stride]
    assert a.T @ ((g @ weights) * (bt @ x)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("m", "most"), [(2, 1.7), (4, 4.8), (5, 9.7), (6, 20.7), (7, 49.3)])
def test_the_points_amplify_rounding_little(m, most):
    """The factor is the variance of an output's error over that of a direct sum's, along one axis."""
    a, g, bt = (np.square(matrix).sum(1) for matrix in toom_cook(m, 3))
    assert (a * g * bt).sum() / (3 * m) < most
