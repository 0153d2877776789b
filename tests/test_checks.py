"""The comparison that most tests rest on."""

import numpy as np
import pytest

from tests.support.checks import close


@pytest.mark.parametrize("values", [[1, 1e-4, 2e-4, 3e-4], [1e-7, 2e-7, 3e-7]], ids=["beside a large one", "alone"])
def test_close_sees_an_error_in_a_small_value(values):
    right = np.array(values)
    close(right.astype(np.float32), right)
    wrong = right.copy()
    wrong[1] *= 1.05
    with pytest.raises(AssertionError):
        close(wrong, right)
