import jax
import numpy as np
import pytest
from scipy import sparse

from gibbsdsl.ir.products import product_with
from gibbsdsl.random.cholesky import Cholesky, TooDense


def chain(n):
    return sparse.eye_array(n, k=1)


def sheet(n):
    return sparse.kronsum(chain(n), chain(n))


def with_hubs(graph):
    ones = np.ones((graph.shape[0], 3))
    return sparse.block_array([[graph, ones], [None, np.ones((3, 3))]])


def scattered(n):
    return sparse.random_array((n, n), density=2 / n, rng=0)


@pytest.mark.parametrize(
    "graph",
    [chain(1), chain(7), with_hubs(chain(150)), sheet(11), with_hubs(scattered(120))],
    ids=["one", "short", "chain", "sheet", "scattered"],
)
@pytest.mark.slow
def test_factors_agree_with_numpy(graph):
    rng, graph = np.random.default_rng(0), sparse.coo_array(graph).toarray()
    half = (graph != 0) * rng.normal(size=graph.shape)
    matrix = half + half.T + np.diag(1 + np.abs(half + half.T).sum(0))
    vector, (rows, columns) = rng.normal(size=len(matrix)), np.nonzero(np.triu(matrix))
    with jax.enable_x64(True):
        schedule = Cholesky(sparse.csr_array(matrix != 0), np.inf)
        entries = np.zeros(schedule.entries)
        entries[schedule.slots(rows, columns)] = matrix[rows, columns]

        @jax.jit
        def solve(entries):
            factor = schedule.factor(entries)
            white = schedule.forward(factor, vector)
            solved = schedule.backward(factor, white)
            return solved, schedule.whiten(factor, solved) - white, factor.log_det, factor.sound

        solved, residual, log_det, sound = jax.device_get(solve(entries))
    assert sound
    np.testing.assert_allclose(solved, np.linalg.solve(matrix, vector), atol=1e-11)
    np.testing.assert_allclose(residual, 0, atol=1e-11)
    np.testing.assert_allclose(2 * log_det, np.linalg.slogdet(matrix)[1], rtol=1e-11)


def test_a_long_chain_is_cheap_and_a_tangle_is_refused():
    assert Cholesky(sparse.csr_array(chain(10_000) + chain(10_000).T), np.inf).cost < 20 * 10_000
    tangle = sparse.random_array((3000, 3000), density=0.01, rng=0)
    with pytest.raises(TooDense):
        Cholesky(sparse.csr_array(tangle + tangle.T), 1e6)


def test_products_with_ragged_matrices():
    rng = np.random.default_rng(0)
    filled = rng.random((300, 2000)) < rng.choice(
        [0, 1e-3, 0.05, 0.9], (300, 1), p=[0.3, 0.6, 0.08, 0.02]
    )
    matrix, right = filled * rng.normal(size=filled.shape), rng.normal(size=(2000, 2))
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.jit(product_with(matrix))(right), matrix @ right, atol=1e-12)
