"""The quick special functions, against SciPy."""

import jax
import numpy as np
import pytest

from gibbsdsl.ir.operations import OPERATIONS


@pytest.mark.parametrize("name", ["softplus", "log_ndtr"])
@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-12), (np.float32, 3e-5)])
def test_values_and_slopes(name, dtype, error):
    x = np.r_[np.linspace(-80, 10, 9001), -1e6, -np.inf, np.inf].astype(dtype)
    quick, truth = OPERATIONS[name][:2]
    near, step = np.linspace(-200, 6, 104), 1e-5
    with jax.enable_x64(True):
        found, slopes = jax.jit(quick)(x), jax.jit(jax.vmap(jax.grad(quick)))(near.astype(dtype))
    np.testing.assert_allclose(found, truth(x.astype(float)), rtol=error)
    differences = (truth(near + step) - truth(near - step)) / (2 * step)
    np.testing.assert_allclose(slopes, differences, rtol=max(1e-6, 300 * error), atol=1e-30)
