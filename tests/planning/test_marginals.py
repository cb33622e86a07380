"""Moves of all the top-level parameters at once, and fields that data pin down."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import gibbsdsl as gd
from gibbsdsl.ir.build import substitute
from gibbsdsl.ir.nodes import data
from tests.harness import assert_mean, assert_moments, build, run
from tests.updates.test_joint import updates_of, weighted

slow, Normal = pytest.mark.slow, dist.Normal


def assert_marginal(model, given, truth):
    """The density that the elliptical slice sees is `truth` of the stored values."""
    (step,) = (step for step in gd.plan(model, given).steps if step.then)
    rng, gaps = np.random.default_rng(0), []
    with jax.enable_x64(True):
        for _ in range(3):
            values = {x: rng.normal(size=x.leaf.shape) for x in step.moved}
            state = {x.leaf: data(value, given=True) for x, value in values.items()}
            terms = (
                substitute(t.node, state, lambda n: bool(n.inputs)) for t in step.structure.terms
            )
            expected = truth(**{x.name: value for x, value in values.items()})
            gaps.append(sum(term.value.sum() for term in terms) - expected)
    assert np.ptp(gaps) < 1e-6
    return step


def test_factor_scores_are_integrated_out():
    y = np.random.default_rng(1).normal(size=(100, 4))
    model = build(
        mean=Normal(0.0, 3.0).expand([4]),
        loading=dist.Exponential().expand([4]),
        sd=dist.Exponential().expand([4]),
        score=Normal().expand([100]),
        y=lambda mean, loading, sd, score: Normal(mean + loading * score[:, None], sd),
    )

    def truth(mean, loading, sd):
        loading, sd = np.exp(loading), np.exp(sd)
        rows = stats.multivariate_normal(mean, np.outer(loading, loading) + np.diag(sd**2))
        return rows.logpdf(y).sum() - (mean**2).sum() / 18 - loading.sum() - sd.sum()

    assert assert_marginal(model, {"y": y}, truth).structure.cost < y.size


def test_many_indicators_are_summed_out_beside_a_logistic_regression():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(300, 2)), rng.binomial(1, 0.2, (300, 3))
    model = build(
        a=Normal().expand([2]),
        b=Normal(),
        z=lambda a: dist.Bernoulli(logits=x @ a),
        y=lambda z, b, y: dist.Bernoulli(z[:, None] * jax.nn.sigmoid(b + y.cumsum(1))),
    )

    def truth(a, b):
        there = special.expit(x @ a)
        seen = stats.bernoulli.pmf(y, special.expit(b + y.cumsum(1))).prod(1)
        return np.log(there * seen + (1 - there) * ~y.any(1)).sum() - (a @ a + b * b) / 2

    assert_marginal(model, {"y": y}, truth)


@slow
def test_normal_effects_are_integrated_out_far_from_zero():
    y, sds = 1e7 + np.array([28, 8, -3, 7, -1, 1, 18, 12.0]), np.linspace(9, 18, 8)
    model = build(
        mu=Normal(1e7, 5.0),
        tau=dist.HalfNormal(10.0),
        theta=lambda mu, tau: Normal(mu, tau).expand([8]),
        y=lambda theta: Normal(theta, sds),
    )
    assert "theta integrated out" in gd.plan(model, {"y": y})["tau"].reason
    mu, tau = np.meshgrid(np.linspace(-30, 30, 200), np.arange(0.05, 60, 0.1))
    scales = np.hypot(tau[..., None], sds)
    logs = stats.norm.logpdf(y - 1e7, mu[..., None], scales).sum(-1) - mu**2 / 50 - tau**2 / 200
    draws = run(model, {"y": y})
    assert_moments(draws["mu"] - 1e7, *weighted(mu, logs), within=0.02)
    assert_moments(draws["tau"], *weighted(tau, logs), within=0.02)
    first = mu + (28 - mu) * (tau / scales[..., 0]) ** 2
    assert_mean(draws["theta"][..., 0] - 1e7, weighted(first, logs)[0])


@pytest.mark.parametrize("scan", ["systematic", pytest.param("random", marks=slow)])
def test_slices_stand_by_for_one_move_of_everything(scan):
    y = np.random.default_rng(3).normal(1, 2, 130)
    model = build(mu=Normal(), sd=dist.HalfNormal(3.0), y=lambda mu, sd: Normal(mu, sd))
    assert "elliptical" in updates_of(model, {"y": y})
    mu, sd = np.meshgrid(np.linspace(-1, 3, 150), np.linspace(1, 4, 150))
    logs = stats.norm.logpdf(y, mu[..., None], sd[..., None]).sum(-1) - mu**2 / 2 - sd**2 / 18
    draws = run(model, {"y": y}, scan=scan)
    assert_moments(draws["mu"], *weighted(mu, logs), within=0.03)
    assert_moments(draws["sd"], *weighted(sd, logs), within=0.03)


@pytest.mark.parametrize("rows", [60, 10])
@slow
def test_a_ridge_regression_in_rotated_coordinates(rows):
    rng = np.random.default_rng(4)
    x = rng.normal(size=(rows, 20)) + 1
    y = rng.normal(x @ rng.normal(0, 0.3, 20) + 2)
    model = build(
        a=Normal(0.0, 5.0),
        sd=dist.HalfNormal(1.0),
        b=lambda sd: Normal(0.0, sd).expand([20]),
        y=lambda a, b: Normal(a + x @ b, 1.0),
    )
    assert gd.plan(model, {"y": y})["b"].kernel.reference.cholesky.entries < 100
    sds = np.arange(0.001, 3, 0.002)
    covariances = 25 + sds[:, None, None] ** 2 * (x @ x.T) + np.eye(rows)
    solved = np.linalg.solve(covariances, y)
    logs = -(np.linalg.slogdet(covariances)[1] + solved @ y + sds**2) / 2
    draws = run(model, {"y": y})
    assert_moments(draws["sd"], *weighted(sds, logs), within=0.03)
    assert_mean(draws["b"], special.softmax(logs) @ (sds[:, None] ** 2 * solved @ x), within=0.02)


@slow
def test_a_ridge_regression_with_a_covariate_in_huge_units():
    rng, units = np.random.default_rng(0), np.array([1.0] * 15 + [1e12])
    z = rng.normal(size=(200, 16)) + 0.7 * rng.normal(size=(200, 1))
    y = rng.normal(z @ rng.normal(size=16))
    model = build(
        sd=dist.HalfNormal(2.0),
        b=lambda sd: Normal(0.0, sd).expand([16]),
        y=lambda b: Normal(z * units @ b, 1.0),
    )
    sds = np.linspace(0.2, 4, 400)
    covariances = np.linalg.inv(z.T @ z + np.eye(16) / (sds[:, None, None] * units) ** 2)
    means = covariances @ (y @ z)
    logs = (np.linalg.slogdet(covariances)[1] + means @ (y @ z) - sds**2 / 4) / 2 - 16 * np.log(sds)
    mean, square = special.softmax(logs) @ [means, means**2 + covariances.diagonal(0, 1, 2)]
    assert_moments(run(model, {"y": y})["b"] * units, mean, square - mean**2)


@slow
@pytest.mark.parametrize("updates", ["exact", "Newton"])
def test_every_chain_finds_a_local_level_in_natural_units(updates):
    rng = np.random.default_rng(0)
    y = 40 * rng.normal(size=300).cumsum() + 90 * rng.normal(size=300)
    # A faint quartic is all that keeps the field from being normal.
    terms = [lambda x: -((x / 1e5) ** 4)] * (updates == "Newton")
    model = build(
        *terms,
        q=dist.HalfCauchy(100.0),
        s=dist.HalfCauchy(100.0),
        x=lambda q: dist.GaussianRandomWalk(q, 300),
        y=lambda x, s: Normal(x, s),
    )
    assert gd.plan(model, {"y": y})["x"].exact == (updates == "exact")
    medians = np.median(run(model, {"y": y}, chains=16, draws=500, keep="q")["q"], 1)
    assert np.ptp(np.log(medians)) < 0.3


@pytest.mark.parametrize(
    ("spread", "shift", "centred", "joint"),
    [(1, 0, True, False), (0.05, 0, True, True), (1, 20, True, True), (1, 0, False, True)],
)
def test_a_large_field_moves_jointly_unless_data_pin_it_down(spread, shift, centred, joint):
    rng, group = np.random.default_rng(5), np.repeat(np.arange(300), 16)
    x = rng.normal(shift, size=len(group))
    y = 100 * rng.normal(rng.normal(5, 1, 300)[group] + rng.normal(1, spread, 300)[group] * x)
    model = build(
        m=Normal(0.0, 1e3).expand([2]),
        sd=dist.HalfNormal(1e3).expand([2]),
        noise=dist.HalfNormal(1e3),
        u=lambda m, sd: Normal(m * jnp.array([centred, 1]), sd).expand([300, 2]),
        y=lambda u, m, noise: Normal(
            (0 if centred else m[0]) + u[group, 0] + u[group, 1] * x, noise
        ),
    )
    assert ("sparse" in updates_of(model, {"y": y})) == joint
