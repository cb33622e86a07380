"""Every update on every space that it serves, against closed forms."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import stats

import gibbsdsl as gd
from tests.harness import assert_mean, assert_moments, build, enumerated, run

COVARIANCE = np.array([[1.0, 0.6], [0.6, 2.0]])


@pytest.mark.parametrize("update", [gd.Metropolis, gd.Slice])
@pytest.mark.slow
def test_continuous_supports(update):
    model = build(
        lambda below: below,
        lambda ordered: -(ordered**2) / 2,
        real=dist.Normal(np.array([1e6, -3.0]), np.array([1e3, 1e-3])),
        positive=dist.Gamma(0.3, 2.0),
        unit=dist.Beta(0.5, 3.0),
        between=dist.Uniform(np.array([2.0, -5.0]), np.array([3.0, 7.0])),
        above=dist.Pareto(2.0, 9.0),
        below=gd.Interval(None, 3.0),
        simplex=dist.Dirichlet(np.array([[0.5, 1.0, 2.5], [4.0, 4.0, 2.0]])),
        ordered=gd.Ordered(2),
        rows=dist.MultivariateNormal(np.arange(6.0).reshape(3, 2), COVARIANCE),
        wishart=dist.Wishart(5.0, COVARIANCE),
        correlation=dist.LKJCholesky(2, 2.0),
    )
    draws = run(model, updates=[update(d.name) for d in model.declared("variable")], draws=10_000)
    assert_moments(draws["real"], [1e6, -3], [1e6, 1e-6])
    assert_mean(draws["positive"], 0.15)
    assert_mean(draws["unit"], 1 / 7)
    assert_moments(draws["between"], [2.5, 1], [1 / 12, 12])
    assert_mean(draws["above"], 2.25)
    assert_moments(draws["below"], 2, 1)
    assert_mean(draws["simplex"], [[0.125, 0.25, 0.625], [0.4, 0.4, 0.2]])
    assert_mean(draws["ordered"], np.array([-1, 1]) / np.sqrt(np.pi))
    assert_moments(draws["rows"], np.arange(6.0).reshape(3, 2), [1, 2])
    assert_mean(draws["wishart"], 5 * COVARIANCE)
    assert_moments(draws["correlation"][..., 1, 0], 0, 1 / 5)


def test_metropolis_on_spaces_without_coordinates():
    cost = np.random.default_rng(0).normal(size=(4, 4))
    model = build(
        lambda order: jnp.asarray(cost)[np.arange(4), order],
        lambda signed: -jnp.abs(signed + 2) / 3,
        lambda direction: 2 * direction[2],
        count=dist.Poisson(np.array([0.5, 1e4])),
        signed=gd.Integer(None, None),
        wide=dist.Binomial(1000, 0.3),
        few=dist.Categorical(np.array([0.1, 0.6, 0.3])),
        order=gd.Permutation(4),
        split=dist.Multinomial(30, np.array([0.2, 0.3, 0.5])),
        direction=gd.Constrained(constraints.sphere, 3),
    )
    draws = run(model, updates=[gd.Metropolis("wide"), gd.Metropolis("few")], draws=10_000)
    assert_moments(draws["count"], [0.5, 1e4], [0.5, 1e4])
    assert_mean(draws["signed"], -2)
    assert_moments(draws["wide"], 300, 210)
    assert_mean(draws["few"][..., None] == np.arange(3), [0.1, 0.6, 0.3])
    assert_moments(draws["split"], [6, 9, 15], [4.8, 6.3, 7.5])
    assert_mean(draws["direction"], [0, 0, 1 / np.tanh(2) - 1 / 2])
    orders = np.array(list(itertools.permutations(range(4))))
    odds = np.exp(cost[np.arange(4), orders].sum(1))
    assert_mean(draws["order"], odds @ orders / odds.sum())


def test_slice_reaches_heavy_tails():
    x = run(build(x=dist.Cauchy(0.0, 1.0)), draws=20_000)["x"]
    limits = np.array([1, 10, 100])
    assert_mean(np.abs(x)[..., None] > limits, 2 * stats.cauchy.sf(limits))


@pytest.mark.parametrize("update", [gd.Metropolis, gd.Slice])
def test_a_block_learns_its_covariance(update):
    model = build(a=dist.Normal(0.0, 100.0), b=lambda a: dist.Normal(a / 100, 0.01))
    draws = run(model, updates=[update("a", "b")])
    assert_moments(draws["a"], 0, 1e4, within=0.04)
    assert_moments(draws["b"] - draws["a"] / 100, 0, 1e-4, within=0.04)


def test_like_shaped_variables_pair_up_by_element():
    model = build(a=dist.Normal(np.arange(5.0), 1.0), b=lambda a: dist.Normal(a, 0.05))
    updates = [gd.Metropolis("a", "b")]
    assert gd.plan(model, updates=updates)["a"].sites == 5
    assert_moments(run(model, updates=updates)["b"], np.arange(5), 1.0025)


def test_a_block_may_mix_spaces():
    model = build(k=dist.Bernoulli(0.3), x=lambda k: dist.Gamma(2.0 + k, 1.0))
    draws = run(model, updates=[gd.Metropolis("k", "x")], draws=10_000)
    assert_mean(draws["k"], 0.3)
    assert_mean(draws["x"], 2.3)


def test_joint_and_overlapping_enumeration():
    def terms(a, b, c):
        return 8.0 * (a[0] == b) + 0.5 * a[1] * c - 0.3 * b * c + 0.2 * a.sum()

    states, odds = enumerated(lambda s: terms(s[:2], s[2], s[3]), [0, 1, 2], 4)
    model = build(terms, a=gd.Finite(3, 2), b=gd.Finite(3), c=gd.Finite(3))
    draws = run(model, updates=[gd.Gibbs("a", "b"), gd.Gibbs("b", "c")])
    assert_mean(np.dstack([draws["a"], draws["b"], draws["c"]]), odds @ states)


def test_a_finite_bound_may_move():
    draws = run(
        build(
            n=dist.DiscreteUniform(2, 40),
            k=lambda n: dist.Binomial(n, 0.25),
            m=dist.Poisson(4.0),
            j=lambda m: dist.Binomial(m, 0.5),
        )
    )
    assert_mean(draws["k"], 21 / 4)
    assert_moments(draws["j"], 2, 2)


def test_a_mixture_with_sampled_labels():
    y = np.array([-2.1, -1.7, 0.1, 1.9, 2.4])
    centres = np.array([-2.0, 2.0])
    model = build(
        mu=dist.Normal(centres, 1.0),
        z=dist.Categorical(np.array([0.4, 0.6])).expand([5]),
        y=lambda mu, z: dist.Normal(mu[z], 1.0),
    )

    def log_density(z):
        covariance = np.eye(5) + (z[:, None] == z)
        return (
            stats.multivariate_normal(centres[z], covariance).logpdf(y)
            + np.log([0.4, 0.6])[z].sum()
        )

    states, odds = enumerated(log_density, [0, 1], 5)
    assert gd.plan(model, {"y": y})["mu"].colours == 1
    assert_mean(run(model, {"y": y})["z"], odds @ states)


def test_a_regression_keeps_its_running_sum():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 12)), rng.normal(size=60)
    covariance = np.linalg.inv(x.T @ x + np.eye(12))
    model = build(
        beta=dist.Normal(0.0, 1.0).expand([12]), y=lambda beta, x: dist.Normal(x @ beta, 1.0)
    )
    assert_moments(run(model, {"x": x, "y": y})["beta"], covariance @ x.T @ y, np.diag(covariance))


@pytest.mark.slow
def test_single_precision():
    model = build(
        lambda s: 0.5 * s[1:] * s[:-1],
        s=gd.Finite([-1, 1], 300),
        x=dist.Gamma(3.0, 2.0),
        n=dist.Poisson(3.0),
        p=dist.Dirichlet(np.ones(3)),
    )
    draws = run(model, dtype="float32", updates=[gd.Metropolis("p")], chains=16, draws=1000)
    assert draws["x"].dtype == np.float32
    assert_moments(draws["x"], 1.5, 0.75)
    assert_mean(draws["n"], 3)
    assert_mean(draws["p"], 1 / 3)
    assert_mean((draws["s"][..., 1:] * draws["s"][..., :-1]).mean(-1), np.tanh(0.5))


def test_distributions_with_separate_parts():
    halves = dist.Categorical(np.array([0.5, 0.5]))
    model = build(
        inflated=dist.ZeroInflatedPoisson(0.3, 20.0),
        nested=dist.MixtureGeneral(halves, [dist.Uniform(0.0, 1.0), dist.Uniform(0.0, 10.0)]),
        alike=dist.MixtureSameFamily(halves, dist.Gamma(np.array([2.0, 9.0]), 1.0)),
        single=dist.Dirichlet(np.ones(1)),
    )
    draws = run(model, draws=20_000)
    for name, truth in {"inflated": 14, "nested": 2.75, "alike": 5.5, "single": 1}.items():
        assert_mean(draws[name], truth)
