"""What an imported model does in the library's calls, and what cannot be imported."""

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import deterministic, handlers, plate, sample
from numpyro.contrib.control_flow import cond, scan

import gibbsdsl as gd
from gibbsdsl.ir.nodes import Call, walk
from tests.harness import assert_moments, build, run
from tests.importing import tutorials
from tests.importing.tutorials import TUTORIALS

X, Y = np.array([0.0, 1.0, 3.0, 4.0]), np.array([0.3, 1.1, 3.9, 9.5])


def imported(function):
    return gd.from_numpyro(function, *TUTORIALS[function])


def assert_same_plan(model, native, data):
    plans = gd.plan(model), gd.plan(native, data)
    ours, theirs = (
        sorted((sorted(s.variables), s.update, s.exact, s.colours) for s in plan.steps)
        for plan in plans
    )
    assert ours == theirs


def test_a_scan_has_the_plan_of_shifted_reads():
    def walk_terms(start, level, drift):
        before = jnp.concatenate([start[None], level[:-1]])
        return gd.logp(dist.Normal(0.9 * before, drift**-0.5), level)

    (y,) = TUTORIALS[tutorials.state_space]
    native = build(
        walk_terms,
        drift=dist.Gamma(4.0, 1.0),
        noise=dist.Gamma(4.0, 1.0),
        start=dist.Normal(),
        level=gd.Real(len(y)),
        y=lambda level, noise: dist.Normal(level, noise**-0.5),
    )
    model = imported(tutorials.state_space)
    assert_same_plan(model, native, {"y": y})
    plan = gd.plan(model, updates=[gd.Gibbs("level", sites="colours")])
    assert plan["level"].colours == 2 and plan["level"].exact and plan["noise"].exact


def test_discrete_sites_have_the_plan_of_native_ones():
    (y,) = TUTORIALS[tutorials.mixture]
    native = build(
        weights=dist.Dirichlet(np.ones(2)),
        sd=dist.LogNormal(0.0, 1.0),
        centres=dist.Normal(np.array([-2.0, 2.0]), 0.5),
        label=lambda weights: dist.Categorical(weights).expand([60]),
        y=lambda centres, label, sd: dist.Normal(centres[label], sd),
    )
    assert_same_plan(imported(tutorials.mixture), native, {"y": y})


def test_a_hidden_markov_model_is_conjugate_and_has_two_colours():
    updates = [gd.Gibbs("state", sites="colours"), gd.Gibbs("moves"), gd.Gibbs("means")]
    plan = gd.plan(imported(tutorials.hidden_markov), updates=updates)
    assert plan["state"].colours == 2 and all(step.exact for step in plan.steps)


def test_a_window_of_draws_and_a_counter_leave_no_loop():
    def model(y):
        def step(carry, _):
            t, window = carry
            x = sample("x", dist.Normal(0.3 * window.sum()))
            sample("y", dist.Normal(x), obs=y[t])
            return (t + 1, jnp.append(window[1:], x)), None

        scan(step, (0, jnp.zeros(2)), None, length=len(y))

    plan = gd.plan(gd.from_numpyro(model, np.arange(30.0)), updates=gd.Gibbs("x", sites="colours"))
    assert plan["x"].colours == 3
    assert not any(isinstance(n, Call) for n in walk(t.node for t in plan.graph.terms))


def test_precision_matrices_and_scales_stay_conjugate():
    def model(y):
        precision = sample("precision", dist.Wishart(4.0, jnp.eye(2)))
        with plate("rows", len(y)), handlers.scale(scale=jnp.arange(1.0, 5.0)):
            sample("y", dist.MultivariateNormal(0.0, precision_matrix=precision), obs=y)

    assert gd.plan(gd.from_numpyro(model, np.c_[X, Y]))["precision"].exact


def test_padding_gaps_and_scales_give_the_exact_posterior():
    seen = np.array([True, True, False, True])

    def model(y):
        mu = sample("mu", dist.Normal())
        with plate("rows", 4):
            with handlers.mask(mask=seen):
                sample("a", dist.Normal(sample("effect", dist.Normal(mu))), obs=y)
            sample("b", dist.Normal(mu), obs=y, obs_mask=seen)
        with handlers.scale(scale=0.5):
            sample("c", dist.Normal(mu), obs=2.0)

    draws = run(gd.from_numpyro(model, np.where(seen, Y, np.nan)))
    precision = 1 + 3 / 2 + 3 + 0.5
    mean = (1.5 * Y[seen].sum() + 1) / precision
    assert_moments(draws["mu"], mean, 1 / precision)
    assert_moments(draws["b"][..., 2], mean, 1 + 1 / precision)
    assert (draws["b"][..., seen] == Y[seen]).all()


def test_a_masked_variable_keeps_to_its_moving_support():
    def model():
        sample("x", dist.Uniform(0.0, sample("high", dist.Gamma(2.0, 1.0))).mask(False))

    # The flat density on (0, high) has the mass `high`.
    assert_moments(run(gd.from_numpyro(model), thin=5)["high"], 3.0, 3.0)


@pytest.mark.slow
def test_steps_past_the_end_of_the_data_are_forecasts():
    def model(y):
        def step(previous, _):
            return sample("y", dist.Normal(previous + drift)), None

        drift = sample("drift", dist.Normal())
        with handlers.condition(data={"y": y}):
            scan(step, 0.0, None, length=len(y) + 2)

    ahead = np.array([1, 2])
    draws = run(gd.from_numpyro(model, Y))
    assert_moments(draws["y_missing"], Y[-1] * (1 + ahead / 5), ahead + ahead**2 / 5)


def line(x, y=None):
    slope = sample("slope", dist.Normal(0.0, 10.0))
    centre = deterministic("centre", x.mean())
    with plate("obs", len(x)):
        sample("obs", dist.Normal(deterministic("mean", slope * (x - centre)), 0.5), obs=y)


@pytest.fixture(scope="module")
def fit():
    model = gd.from_numpyro(line, jnp.asarray(X), y=Y)
    return model, gd.sample(model, seed=1, progress=False)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_plates_are_dims_and_the_likelihood_is_pointwise(fit):
    model, draws = fit
    assert draws.posterior["mean"].dims == ("chain", "draw", "obs_dim")
    np.testing.assert_array_equal(draws.observed_data["obs"], Y)
    scored = gd.log_likelihood(model, draws)
    expected = dist.Normal(draws.posterior["mean"].values, 0.5).log_prob(Y)
    np.testing.assert_allclose(scored.log_likelihood["obs"], expected, rtol=1e-4)
    assert az.loo(scored).n_data_points == 4


def test_predictions_take_new_arguments(fit):
    model, draws = fit
    slope = draws.posterior["slope"].values[..., None]
    new = gd.predict(model, draws, {"x": [3.0, 7.0]}, names=["mean", "obs"], seed=1)
    mean = new.posterior_predictive["mean"].values
    np.testing.assert_allclose(mean, slope * [1.0, 5.0])
    assert_moments(new.posterior_predictive["obs"].values - mean, 0.0, 0.25)
    scored = gd.log_likelihood(model, draws, pd.DataFrame({"x": [3.0], "y": [1.0]}))
    expected = dist.Normal(slope, 0.5).log_prob(1.0)
    np.testing.assert_allclose(scored.log_likelihood["obs"], expected, rtol=1e-4)


def test_a_covariate_that_numpy_reads_is_not_dropped_from_a_prediction(fit):
    def model(x, offset, y):
        mean = sample("slope", dist.Normal()) * x + (0 if offset is None else np.log(offset))
        sample("obs", dist.Normal(mean), obs=y)

    with pytest.raises(gd.ModelError, match="has no 'offset'"):
        gd.predict(gd.from_numpyro(model, X, X + 1, Y), fit[1], {"x": [1.0]})


@pytest.mark.slow
def test_simulation_float32_and_added_declarations():
    model = gd.from_numpyro(line, X, Y)
    prior = gd.simulate(model, fix={"slope": 2.0}, seed=1, draws=4000)
    assert_moments(prior.prior_predictive["obs"].values, 2 * (X - 2), 0.25)
    model.logdensity(lambda slope, pull: -0.5 * pull * slope**2, name="extra")
    precision = 5.01 + 4 * ((X - 2) ** 2).sum()
    draws = run(model, {"pull": 5.0}, dtype="float32")
    assert_moments(draws["slope"], 4 * (X - 2) @ Y / precision, 1 / precision)


def test_bound_data_is_not_silently_kept_or_replaced():
    with pytest.raises(gd.ModelError, match=r"'y'.*from_numpyro again"):
        gd.plan(gd.from_numpyro(line, X, Y), {"y": X})


def test_the_callers_handlers_and_precision_are_untouched():
    with handlers.trace() as sites, handlers.scale(scale=2.0):
        model = gd.from_numpyro(line, X, Y)
    assert not sites and list(model) == ["slope", "centre", "mean", "obs"]
    assert not jax.config.jax_enable_x64


def subsampled():
    with plate("rows", 10, subsample_size=3):
        sample("x", dist.Normal())


def branching():
    branch = lambda _: sample("x", dist.Normal())  # noqa: E731
    cond(sample("z", dist.Bernoulli(0.5)) == 1, branch, branch, None)


def indexed_from_one(group):
    sample("y", dist.Normal(sample("x", dist.Normal(jnp.zeros(2)))[group]), obs=Y)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (subsampled, "'rows' subsamples"),
        (branching, "'x' is inside a `cond`"),
        (lambda: numpyro.param("w", 1.0), "'w' is a numpyro.param"),
        (lambda: numpyro.primitives.mutable("w", 1.0), "'w' is a numpyro.mutable"),
        (lambda: sample("x", dist.Delta(1.0)), "numpyro.deterministic"),
        (lambda: [sample("x", dist.Normal()) for _ in "ab"], "two sites named 'x'"),
        (handlers.block(lambda: sample("x", dist.Normal())), "under `block`"),
        (lambda: 1 if sample("x", dist.Normal()) > 0 else 0, "no Python `if`"),
        (lambda: jax.vmap(lambda m: sample("x", dist.Normal(m)))(X), "JAX's own scan, vmap"),
        (lambda: jax.lax.map(lambda m: sample("x", dist.Normal(m)), X), "JAX's own scan, vmap"),
        (lambda: indexed_from_one(np.array([1, 2, 1, 2])), "index 2 is out of range"),
        (lambda: sample("y", dist.Normal(sample("x", dist.Normal()) * X), obs=Y[:, None]), "shape"),
        (lambda: sample("y", dist.Normal(), obs=Y), "nothing to sample"),
        (None, "needs the model's function"),
    ],
)
def test_what_has_no_counterpart_is_refused(function, words):
    with pytest.raises(gd.ModelError, match=words):
        gd.plan(gd.from_numpyro(function))
