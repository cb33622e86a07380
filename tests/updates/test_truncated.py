import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import gibbsdsl as gd
from tests.harness import assert_moments, build, run


def by_quadrature(log_density, low, high):
    x = np.linspace(low, high, 400_001)
    x = (x[1:] + x[:-1]) / 2
    weights = np.exp(log_density(x) - log_density(x).max())
    mean = np.average(x, weights=weights)
    return mean, np.average((x - mean) ** 2, weights=weights)


def test_truncated_families_are_drawn_exactly_even_far_in_a_tail():
    y = np.array([1.0, -2.0, 0.5, 3.0, -1.5])
    model = build(
        lambda tail: gd.logp(dist.Gamma(3.0, 2.0), tail),
        lambda above: gd.logp(dist.InverseGamma(30.0, 2.0), above),
        lambda chance: gd.logp(dist.Beta(2.0, 900.0), chance),
        lambda spiked: gd.logp(dist.Beta(0.5, 3.0), spiked),
        tail=gd.Interval(500.0, 600.0, 2),
        above=gd.Constrained(dist.constraints.greater_than(5.0)),
        chance=gd.Interval(0.6, 0.9),
        spiked=gd.Interval(0.0, 0.3),
        sd=dist.Uniform(0.0, 4.0),
        y=lambda sd: dist.Normal(0.0, sd),
    )
    plan = gd.plan(model, {"y": y})
    assert all(step.exact and "truncated" in step.update for step in plan.values())
    draws = run(model, {"y": y})
    for name, log_density, ends in [
        ("tail", stats.gamma(3, scale=0.5).logpdf, (500, 600)),
        ("above", stats.invgamma(30, scale=2).logpdf, (5, 50)),
        ("chance", stats.beta(2, 900).logpdf, (0.6, 0.9)),
        ("sd", lambda sd: stats.norm.logpdf(y[:, None], 0, sd).sum(0), (0, 4)),
    ]:
        assert_moments(draws[name], *by_quadrature(log_density, *ends))
    root = by_quadrature(lambda r: 2 * np.log1p(-r * r), 0, 0.3**0.5)
    assert_moments(np.sqrt(draws["spiked"]), *root)


@pytest.mark.parametrize("term", [lambda x: 3 * x + jnp.log(x), lambda x: -x + jnp.log(x - 1)])
def test_near_misses_are_not_taken_for_truncated_gammas(term):
    assert "truncated" not in gd.plan(build(term, x=gd.Interval(1.0, 2.0)))["x"].update


def test_a_site_without_data_keeps_its_prior():
    model = build(
        sd=dist.Uniform(0.0, 100.0).expand([2]), y=lambda sd: dist.Normal(0.0, sd[np.zeros(3, int)])
    )
    assert_moments(run(model, {"y": [1.0, -2.0, 3.0]})["sd"][..., 1], 50, 100**2 / 12)
