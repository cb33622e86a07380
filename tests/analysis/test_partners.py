"""Sums over partners give the same conditionals as the dense density, from smaller arrays."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from gibbsdsl.ir.nodes import Read, walk
from gibbsdsl.lowering.local import local_graphs
from tests.analysis.test_algebra import assert_ratios
from tests.harness import assert_moments, build, run

RNG = np.random.default_rng(0)
ROWS, USERS, ITEMS = 1500, 23, 31
# Some users and items have no rows, and one user has a third of them.
HEAVY, EVEN = np.minimum(RNG.zipf(1.5, ROWS), USERS - 2), RNG.permutation(ROWS) % USERS
ITEM, Y, W = RNG.integers(1, ITEMS - 2, size=ROWS), RNG.normal(size=ROWS), RNG.random(ROWS) + 0.5


def vectors(count, rank):
    return dist.MultivariateNormal(np.zeros((count, rank)), np.eye(rank))


def normal(mean, scale=1.0):
    return gd.logp(dist.Normal(mean, scale), Y)


def dot(x, v, user=HEAVY):
    return (x[user] * v[ITEM]).sum(-1)


CASES = {
    "weights and offsets": (3, lambda x, v, s: normal(dot(x, v) + s[ITEM], W * s[HEAVY])),
    "plain": (3, lambda x, v, s: normal(dot(x, v, EVEN))),
    "matrix products": (29, lambda x, v, s: normal(dot(x, v), W)),
    "matrix products, unchunked": (29, lambda x, v, s: normal(dot(x, v, EVEN), s[0])),
    "masked": (2, lambda x, v, s: jax.numpy.where(W > 0.7, normal(dot(x, v * s[:, None])), 0)),
    "unlike sides": (3, lambda x, v, s: (Y - dot(x, v)) * (dot(x, v + 1) - W)),
    "scaled components": (3, lambda x, v, s: normal((x[HEAVY] * (v[ITEM] * s[:3] + 1)).sum(-1))),
    "two tables": (3, lambda x, v, s: normal((x[HEAVY] * v[ITEM] * v[EVEN]).sum(-1))),
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (i > 0)) for i, name in enumerate(CASES)],
)
def test_conditionals_match_the_dense_density(name):
    rank, terms = CASES[name]
    scales = dist.LogNormal(0.0, 1.0).expand([ITEMS])
    plan = assert_ratios(build(terms, x=vectors(USERS, rank), v=vectors(ITEMS, rank), s=scales))
    assert plan["x"].update == "Gibbs, multivariate normal"
    with jax.enable_x64(True):
        roots = local_graphs(plan["x"].structure)[0][0].roots("natural")
    # A table has a row for each item up to the last that is read, and one that pads.
    tabulated = any(isinstance(n, Read) and ITEMS - 1 in n.source.shape for n in walk(roots))
    assert tabulated == (name != "two tables")


@pytest.mark.slow
def test_a_block_of_vectors_and_their_offsets():
    model = build(
        lambda x, b, v: normal(dot(x, v) + b[HEAVY]),
        x=vectors(USERS, 3),
        b=dist.Normal(0.0, 1.0).expand([USERS]),
        v=vectors(ITEMS, 3),
    )
    assert assert_ratios(model, [gd.Gibbs("x", "b")])["x"].sites == USERS


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_draws_match_the_closed_form_given_the_partners(dtype):
    v = np.random.default_rng(1).normal(size=(ITEMS, 3))
    model = build(
        lambda x, v: normal(dot(x, v), W),
        x=vectors(USERS, 3),
        # Too narrow to move, yet latent, so that no sum over it is taken in advance.
        v=dist.MultivariateNormal(v, 1e-10 * np.eye(3)),
    )
    designs = [(v[ITEM] / W[:, None]) * (user == HEAVY)[:, None] for user in range(USERS)]
    covariances = np.linalg.inv([np.eye(3) + d.T @ d for d in designs])
    means = [c @ d.T @ (Y / W) for c, d in zip(covariances, designs, strict=True)]
    draws = run(model, dtype=dtype, draws=1000, warmup=20, keep="x", init={"v": v})["x"]
    assert_moments(draws, means, np.diagonal(covariances, 0, 1, 2))
