"""Terms on fewer rows, against the dense evaluator."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

from gibbsdsl.analysis.compaction import with_fewer_rows, with_moments_matched
from gibbsdsl.analysis.terms import split
from gibbsdsl.ir.build import substitute
from gibbsdsl.ir.nodes import data, walk
from gibbsdsl.tracing.builder import trace
from tests.harness import build

RNG = np.random.default_rng(0)
X, LEVELS = RNG.normal(size=(300, 3)), RNG.integers(2, size=(300, 3)) * 1.0
GROUP, REAL, COUNT = RNG.integers(3, size=300), RNG.normal(size=300), RNG.poisson(2, 300)


def assert_same_sum(model, y, rewrite):
    """Gives the share of the numbers that is left to compute."""
    with jax.enable_x64(True):
        graph = trace(model, y and {"y": y[0]}, None, None)
        leaves = [x.leaf for x in graph.latents]
        terms = split(graph.terms, leaves)
        fewer = rewrite(terms)
        state = {x: data(RNG.normal(size=x.shape), x.dtype, True) for x in leaves}
        whole, short = (
            sum(substitute(t, state, lambda n: bool(n.inputs)).value.sum() for t in own)
            for own in (terms, fewer)
        )
    np.testing.assert_allclose(short, whole, rtol=1e-11)
    before, after = (sum(n.size for n in walk(own) if n.inputs) for own in (terms, fewer))
    return after / before


@pytest.mark.parametrize(
    ("likelihood", "y", "share"),
    [
        (
            lambda b, s, y: dist.LeftCensoredDistribution(dist.Normal(X @ b, s), y == 0),
            REAL.clip(0),
            0.9,
        ),
        (lambda b, s: dist.NegativeBinomial2(jnp.exp(X @ b), s), COUNT, 0.9),
        (lambda b: dist.Bernoulli(logits=LEVELS @ b), REAL > 0, 0.1),
        (lambda b, s: dist.StudentT(4.0, b[GROUP], s), COUNT * 1.0, 0.2),
        (lambda b: dist.Poisson(jnp.exp(b)), COUNT.reshape(100, 3), 1),
        (lambda b, s: dist.Cauchy(b, s).mask(X > 0.5), X**2, 0.9),
        (lambda b: dist.Bernoulli(logits=X @ b), REAL > 0, 1),
    ],
)
def test_masked_and_equal_rows(likelihood, y, share):
    model = build(b=dist.Normal().expand([3]), s=dist.Exponential(), y=likelihood)
    assert assert_same_sum(model, [y], lambda t: with_fewer_rows(t, lambda t: t)) <= share


@pytest.mark.parametrize(
    ("term", "shortened"),
    [
        (lambda b: (1e4 + X - b * ((X - b) @ jnp.exp(b))[:, None]) ** 2, True),
        (lambda b: (X.T - b[:, None]) * LEVELS.T * b[0], True),
        (lambda b: (X @ b) ** 3, False),
        (lambda b: (REAL - b[GROUP]) ** 2, False),
        (lambda b: jnp.where(X > 0, b, b**2), False),
    ],
)
def test_only_quadratics_keep_just_their_moments(term, shortened):
    model = build(term, b=dist.Normal().expand([3]))
    share = assert_same_sum(model, None, lambda terms: list(map(with_moments_matched, terms)))
    assert (share < 0.2) if shortened else (share == 1)
