"""Sums over data are taken once, and the density stays what it was."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from gibbsdsl.ir.nodes import walk
from gibbsdsl.tracing.builder import trace
from tests.harness import assert_mean, build, run

RNG = np.random.default_rng(0)
ROWS = 2000
G, H = np.minimum(RNG.geometric(0.2, ROWS) - 1, 9), RNG.integers(3, size=ROWS)
X, Y, W = RNG.normal(size=(ROWS, 10)), RNG.normal(size=ROWS), RNG.random(ROWS) + 0.1
WIDE = RNG.normal(size=(ROWS, 100))


def normal(mean, scale, y=Y):
    return gd.logp(dist.Normal(mean, scale), y)


@pytest.mark.parametrize(
    ("terms", "shortens"),
    [
        (lambda a, b, s: normal(a[G] + b[G] * X[:, 0], s[0]), True),
        (lambda a, b, s: normal(a[G] * b[H] - 2, s[H] * W), True),
        (
            lambda a, b, s: normal(
                a[:, None] + b[:, None] * W[:200], s[:, None], Y.reshape(10, -1)
            ),
            True,
        ),
        (lambda a, b, s: normal(X @ a + b[H], jnp.sqrt(s[0])), True),
        (lambda a, b, s: normal(a[0] + (X[:, :3] * b[np.stack([G, H, H], 1)]).sum(1), 1.0), False),
        (lambda a, b, s: normal(s[H] * (X @ (a * b)) - X[:, :2] @ b[:2], W), True),
        (lambda a, b, s: normal(WIDE @ jnp.outer(a, b).ravel(), s[0]), False),
        (lambda a, b, s: normal((X @ a) * (X @ b), 1.0), False),
        (lambda a, b, s: Y * (X @ a + b[G]), True),
        (lambda a, b, s: (X @ a) * (Y - b[H]) ** 2, False),
        (lambda a, b, s: -W * s[0] * (Y - a[G]) * (Y - a[G]), True),
        (lambda a, b, s: Y * (Y - a[G]) ** 2, False),
        (lambda a, b, s: gd.logp(dist.Poisson(s[G] * W), H), True),
        (lambda a, b, s: gd.logp(dist.Bernoulli(logits=a[G] * Y), H > 0), False),
        (lambda a, b, s: gd.logp(dist.StudentT(4.0, a[G], s[0]), Y), False),
    ],
)
def test_the_density_is_unchanged(terms, shortens):
    standard = dist.Normal(0.0, 1.0).expand([10])
    model = build(terms, a=standard, b=standard, s=dist.Gamma(2.0, 1.0).expand([10]))
    values = {name: RNG.normal(size=10) for name in "abs"}
    with jax.enable_x64(True):
        graphs = trace(model), gd.plan(model).graph
        before, after = (
            jax.jit(lambda v, g=g: g.scope(v)(g.log_density()))(values) for g in graphs
        )
        largest = max(node.size for node in walk([graphs[1].log_density()]))
    assert after.item() == pytest.approx(before.item(), rel=1e-11)
    assert largest < ROWS / 2 or not shortens


def test_sums_of_squares_are_centred():
    y = 1e9 + np.tile([-1.0, 0.0, 1.0], 100)
    model = build(
        mu=gd.Real(), tau=dist.Gamma(1.0, 1.0), y=lambda mu, tau: dist.Normal(mu, tau**-0.5)
    )
    assert_mean(run(model, {"y": y})["tau"], (1 + 299 / 2) / 101)


def test_a_wide_regression_costs_its_coefficients_and_not_its_rows():
    model = build(
        beta=dist.Normal(0.0, 1.0).expand([100]), y=lambda beta: dist.Normal(WIDE @ beta, 1.0)
    )
    with jax.enable_x64(True):
        density = gd.plan(model, {"y": Y}).graph.log_density()
    assert max(node.size for node in walk([density])) <= 101**2
