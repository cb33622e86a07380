"""Models on which a joint move could go wrong, or crowd out an update that is needed."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from tests.harness import assert_mean, assert_moments, build, run

slow = pytest.mark.slow
Normal = dist.Normal


def updates(model, data=None):
    return [step.update for step in gd.plan(model, data).steps]


def test_an_infinite_term_in_a_forbidden_state():
    model = build(
        lambda n, k: jnp.where(k < n, -jnp.log(n), -jnp.inf), n=gd.Finite(5), k=gd.Finite(5)
    )
    chain = gd.exact_chain(model)
    np.testing.assert_allclose(chain.stationary() @ chain.values["n"], 2.5)


def test_an_indicator_keeps_its_ties():
    model = build(
        a=dist.Bernoulli(0.5),
        c=lambda a: dist.Bernoulli(jnp.where(a, 1.0, 0.0)),
        x=lambda c: Normal(c, 1.0),
        y=lambda x: Normal(x, 1.0),
    )
    assert_mean(run(model, {"y": 0.5})["a"], 0.5)


@pytest.mark.parametrize("limit", [100.0, pytest.param(1e5, marks=slow)])
@pytest.mark.filterwarnings("ignore::gibbsdsl.ConvergenceWarning")
def test_a_field_stays_behind_its_wall(limit):
    x = np.column_stack([np.ones(20), np.linspace(0, 1, 20)])
    model = build(
        lambda b: jnp.where(b[0] < limit, 0.0, -jnp.inf),
        b=Normal(0.0, 10 * limit).expand([2]),
        y=lambda b: Normal(x @ b, limit / 20),
    )
    assert run(model, {"y": np.full(20, 1.3 * limit)}, draws=200)["b"][..., 0].max() < limit


def test_a_field_that_nuts_takes_only_part_of_is_kept():
    model = build(
        a=Normal().expand([20, 2]),
        b=Normal().expand([20, 2]),
        d=Normal().expand([20]),
        c=dist.Gamma(2.0, 1.0).expand([20]),
        y1=lambda a, d: Normal(a.sum(1) * d, 1.0),
        y2=lambda b, d: Normal(b.sum(1) * d, 1.0),
        y3=lambda a, c: dist.Bernoulli(logits=a[:, 0] * c),
    )
    assert gd.plan(model, dict.fromkeys(["y1", "y2", "y3"], np.ones(20)))["b"].variables


def test_terms_of_one_size_and_different_shapes():
    model = build(mu=Normal(), y1=lambda mu: Normal(mu, 1.0), y2=lambda mu: Normal(mu, 1.0))
    data = {"y1": np.arange(12.0).reshape(2, 6), "y2": np.arange(12.0).reshape(3, 4)}
    assert gd.plan(model, data)["mu"].exact


def test_padding_counts_towards_the_size_of_an_elimination():
    model = build(
        change=gd.Finite(600),
        z=lambda change: dist.Bernoulli(jnp.where(np.arange(600) < change, 0.2, 0.8)),
    )
    assert "Gibbs by elimination" not in updates(model)


def test_a_funnel_keeps_its_slices_beside_nuts():
    model = build(
        tau=dist.HalfCauchy(5.0),
        theta=lambda tau: dist.StudentT(4.0, 0.0, tau).expand([8]),
        y=lambda theta: Normal(theta, 10.0),
    )
    assert sorted(updates(model, {"y": np.arange(8.0)})) == ["NUTS", "slice", "slice"]


def test_a_censored_regression_is_a_field():
    x = np.column_stack([np.ones(20), np.linspace(0, 1, 20)])
    model = build(
        b=Normal().expand([2]),
        y=lambda b, y: dist.LeftCensoredDistribution(Normal(x @ b, 1.0), y == 0),
    )
    assert updates(model, {"y": np.maximum(x[:, 1] - 0.5, 0)}) == ["Newton-guided Hamiltonian"]


@pytest.mark.filterwarnings("ignore::gibbsdsl.ConvergenceWarning")
def test_an_ill_conditioned_field_still_draws_what_is_identified():
    group, y = np.arange(2000) % 200, np.random.default_rng(0).normal(3, 1, 2000)
    model = build(
        mu=Normal(0.0, 100.0),
        a=Normal(0.0, 100.0).expand([200]),
        y=lambda mu, a: Normal(mu + a[group], 1.0),
    )
    draws = run(model, {"y": y}, dtype="float32", draws=1000)
    assert_moments(draws["mu"] + draws["a"][..., 0], y[::200].mean(), 0.1)


def test_a_start_for_the_centres_alone_decides_the_labels():
    y = np.random.default_rng(0).normal(np.repeat([-6.0, 0.0, 6.0], 100))
    model = build(
        centre=Normal(0.0, 10.0).expand([3]),
        label=gd.Finite(3, 300),
        y=lambda centre, label: Normal(centre[label], 1.0),
    )
    draws = run(model, {"y": y}, init={"centre": [6.0, -6.0, 0.0]}, keep="centre", draws=200)
    assert np.abs(draws["centre"] - [6, -6, 0]).max() < 1


def test_a_term_of_many_indicators_is_not_tabulated_in_every_sweep():
    x = np.random.default_rng(0).normal(size=(4, 18))
    model = build(
        b=Normal().expand([18]),
        on=dist.Bernoulli(0.5).expand([18]),
        y=lambda b, on: Normal(x @ (b * on), 1.0),
    )
    assert "Gibbs by elimination" not in updates(model, {"y": np.ones(4)})


@slow
def test_nuts_says_that_it_diverged_on_a_sharp_bend():
    model = build(lambda x: -(x[0] ** 2) / 2 - 50 * (x[1] - x[0] ** 2) ** 2, x=gd.Real(2))
    with pytest.warns(gd.ConvergenceWarning, match="diverged"):
        draws = run(model, updates=gd.NUTS("x"), draws=8000)
    assert_mean(draws["x"], [0, 1])
