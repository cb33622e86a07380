"""Normal vectors from their precisions, by both methods, against NumPy."""

import jax
import numpy as np
import pytest

from gibbsdsl.random.gaussian import from_precision


@pytest.mark.parametrize("seldom", [False, True])
def test_the_mean_the_covariance_and_the_least_pivot(seldom):
    rng, size, count = np.random.default_rng(0), 4, 300
    half, shift = rng.normal(size=(size, 9)), rng.normal(size=size)
    precision = half @ half.T
    # The sites take each unit vector as their noise, and then none.
    batch = np.dstack([precision] * count), np.stack([shift] * count, 1), np.eye(size, count)
    with jax.enable_x64(True):
        drawn, pivot = map(np.asarray, from_precision(*batch, seldom=seldom))
    root = drawn[:, :size] - drawn[:, -1:]
    np.testing.assert_allclose(drawn[:, -1], np.linalg.solve(precision, shift))
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(precision))
    shares = np.diag(np.linalg.cholesky(precision)) ** 2 / np.diag(precision)
    np.testing.assert_allclose(pivot, shares.min())
