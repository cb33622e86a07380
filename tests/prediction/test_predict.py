import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import gibbsdsl as gd
from tests.harness import assert_moments, build

X = np.array([1.0, 2.0, 4.0, 7.0, 11.0])
Y = np.array([-2.0, -1.0, 0.0, 1.5, 2.5])
PRECISION = 1 + ((X - 5) ** 2).sum()
SLOPE = (X - 5) @ Y / PRECISION


def sample(model, data, **options):
    return gd.sample(model, data, seed=1, progress=False, warmup=200, **options)


def predict(*arguments, **options):
    return gd.predict(*arguments, seed=1, **options).posterior_predictive


def regression(**deterministics):
    model = gd.Model()
    model.declare(slope=dist.Normal())
    functions = {"x_mean": lambda x: x.mean(), "z": lambda x, x_mean: x - x_mean}
    for name, function in (functions | deterministics).items():
        model.deterministic(function, name=name)
    model.observed(lambda slope, z: dist.Normal(slope * z, 1.0), name="y", dims="row")
    return model


@pytest.fixture(scope="module")
def draws():
    return sample(regression(), {"x": X, "y": Y}, coords={"row": list("abcde")})


@pytest.mark.parametrize("x", [None, [20.0], [0.0, 9.0], X + 10])
def test_predictive_moments_with_the_training_mean(draws, x):
    y = predict(regression(), draws, None if x is None else {"x": x})["y"]
    z = (X if x is None else np.array(x)) - 5
    assert y.shape == (4, 1000, len(z))
    assert_moments(y, SLOPE * z, 1 + z**2 / PRECISION)
    assert list(y["row"]) == (list("abcde") if x is None else list(range(len(z))))


@pytest.mark.parametrize(
    ("summary", "value"),
    [
        (lambda x: jnp.median(x), 4),
        (lambda x: x.max(), 11),
        (lambda x: x[0], 1),
        (lambda x: np.mean(np.asarray(x)), 5),
        (lambda x: x.mean(keepdims=True), 5),
        (lambda y: y.sum(), 1),
    ],
)
def test_summaries_stay_as_trained(draws, summary, value):
    found = predict(regression(x_mean=summary), draws, {"x": [0.0, 1.0]}, names=["z", "x_mean"])
    np.testing.assert_allclose(found["z"][0, 0], [-value, 1 - value])
    np.testing.assert_allclose(found["x_mean"], value)


@pytest.mark.parametrize(
    "inline",
    [
        lambda x: x - x.mean(),
        lambda x: x / x.max(),
        lambda x: x - x[0],
        lambda x: jnp.argsort(x) * 1.0,
        lambda x: x - np.mean(np.asarray(x)),
        lambda x, slope: slope * (x - x.mean()),
    ],
)
@pytest.mark.parametrize("x", [[3.0], X + 1])
def test_an_inline_summary_is_refused_on_new_data(draws, inline, x):
    with pytest.raises(gd.ModelError, match=r"'z'.*deterministic of its own"):
        predict(regression(z=inline), draws, {"x": x})


def test_an_inline_summary_is_allowed_on_the_training_data(draws):
    model = build(slope=dist.Normal(), y=lambda slope, x: dist.Normal(slope * (x - x.mean())))
    assert predict(model, draws, {"x": list(X)})["y"].shape == (4, 1000, 5)
    with pytest.raises(gd.ModelError, match="the observed 'y' combines rows"):
        predict(model, draws, {"x": X * 2})


def test_a_summary_that_reads_variables_warns(draws):
    model = regression(z=lambda x, slope: x - (x * slope).mean())
    with pytest.warns(UserWarning, match="taken over the new rows"):
        predict(model, draws, {"x": [1.0, 2.0]})


def test_column_summaries_stay_and_row_summaries_move():
    model = build(b=dist.Normal().expand([3]), y=lambda b, design: dist.Normal(design @ b))
    model.deterministic(lambda table: table.mean(0), name="centre")
    model.deterministic(
        lambda table, centre: jnp.column_stack([table - centre, table.sum(1)]), name="design"
    )
    table = np.column_stack([X, X**2 % 3])
    fitted = sample(model, {"table": table, "y": Y}, updates=gd.Gibbs("b"))
    for new in (table + 1, table[:2], table[:1]):
        found = predict(model, fitted, {"table": new}, names=["design", "y"])
        expected = np.column_stack([new - table.mean(0), new.sum(1)])
        np.testing.assert_allclose(found["design"][0, 0], expected)


def test_labels_keep_their_training_codes_through_a_file(tmp_path):
    model = gd.Model()
    model.variable(lambda: dist.Normal(), name="effect", dims="site")
    model.deterministic(lambda effect, site, gain=1.0: gain * effect[site], name="mean", dims="row")
    model.observed(lambda mean: dist.Normal(mean), name="y", dims="row")
    data = {"site": list("abcab"), "y": Y, "gain": 2.0}
    sample(model, data, coords="site").to_netcdf(tmp_path / "draws.nc")
    fitted = xr.load_datatree(tmp_path / "draws.nc").sel(draw=slice(10, 19))
    new = pd.DataFrame({"site": ["c", "b"]})
    for coords in ({"row": ["p", "q"]}, {"row": ["p", "q"], "site": None}):
        found = predict(model, fitted, new, names="mean", coords=coords)["mean"]
        np.testing.assert_allclose(found, 2 * fitted.posterior["effect"].sel(site=["c", "b"]))
        assert list(found["row"]) == ["p", "q"] and found["draw"][0] == 10
    with pytest.raises(gd.ModelError, match=r"'d' at position \[1\].*trained with"):
        predict(model, fitted, {"site": ["a", "d"]})


@pytest.mark.slow
def test_a_variable_for_each_row_is_reused_or_redrawn():
    model = gd.Model()
    model.variable(lambda: dist.Gamma(2.0, 1.0), name="rate", dims="pump")
    model.observed(lambda rate, hours: dist.Poisson(rate * hours), name="y", dims="pump")
    fitted = sample(model, {"hours": [1.0, 2.0, 3.0], "y": [0, 4, 9]})
    a, b = np.array([2, 6, 11]), np.array([2, 3, 4])
    assert_moments(predict(model, fitted, {"hours": np.ones(3)})["y"], a / b, a / b + a / b**2)
    for hours in ([1.0], [1.0, 1.0]):
        with pytest.raises(gd.ModelError, match=r"redraw=\['rate'\]"):
            predict(model, fitted, {"hours": hours})
        y = predict(model, fitted, {"hours": hours}, redraw="rate")["y"]
        assert y.shape[2:] == (len(hours),)
        assert_moments(y, 2, 4)


@pytest.fixture(scope="module")
def imputed():
    model = build(
        m=dist.Normal(), y1=lambda m: dist.Normal(m, 1.0), y2=lambda y1: dist.Normal(y1, 1.0)
    )
    return model, sample(model, {"y1": [1.0, np.nan, 2.0], "y2": [np.nan, 1.0, 0.0]})


def test_an_observed_input_is_its_data_or_else_a_draw(imputed):
    # The posterior of m has precision 3.5 and mean 1; the missing y1 is (m + 1) / 2 plus noise.
    assert_moments(predict(*imputed)["y2"], [1, 1, 2], [1, 1.5 + 1 / 14, 1])
    assert_moments(predict(*imputed, {"y1": [9.0, np.nan]})["y2"], [9, 1], [1, 2 + 1 / 3.5])
    assert_moments(predict(*imputed, {})["y2"], [1, 1, 1], 2 + 1 / 3.5)


def test_faults_are_named(draws):
    model = regression()
    unkept = draws.copy()
    unkept["posterior"] = draws.posterior.to_dataset().rename(slope="other")
    for words, arguments, options in [
        ("no 'slope'.*`keep`", (unkept,), {}),
        ("whole result", (draws.posterior,), {}),
        ("Did you mean 'x_mean'", (draws,), {"names": "xmean"}),
        ("got the variable 'slope'", (draws,), {"names": "slope"}),
        ("reads 'x'", (draws, {"y": [1.0, 2.0]}), {}),
        ("NaN", (draws, {"x": [1.0, np.nan]}), {}),
    ]:
        with pytest.raises(gd.ModelError, match=words):
            predict(model, *arguments, **options)
    model.logdensity(lambda y: -(y**2), name="penalty")
    with pytest.raises(gd.ModelError, match="ignore the logdensity 'penalty'"):
        predict(model, draws)


def test_log_likelihood_gives_the_exact_leave_one_out_score(draws):
    found = gd.log_likelihood(regression(), draws)
    assert "log_likelihood" not in draws.children
    slope, z = draws.posterior["slope"].to_numpy()[..., None], X - 5
    np.testing.assert_allclose(found.log_likelihood["y"], stats.norm.logpdf(Y, slope * z))
    assert list(found.log_likelihood["row"]) == list("abcde")
    precision = PRECISION - z**2
    mean = (z @ Y - z * Y) / precision * z
    exact = stats.norm.logpdf(Y, mean, np.sqrt(1 + z**2 / precision)).sum()
    assert az.loo(found).elpd == pytest.approx(exact, abs=0.1)

    flat = build(level=dist.Normal(0.0, 1.0), y=lambda level: dist.Normal(level, 1.0))
    rival = gd.log_likelihood(flat, sample(flat, {"y": Y}, draws=4000))
    table = az.compare({"flat": rival, "line": found}, round_to="none")
    assert list(table.index) == ["line", "flat"]
    exact = stats.norm.logpdf(Y, (Y.sum() - Y) / 5, 1.2**0.5).sum()
    assert table.loc["flat", "elpd"] == pytest.approx(exact, abs=0.15)


def test_log_likelihood_of_held_out_data(draws):
    found = gd.log_likelihood(regression(), draws, {"x": [6.0, 8.0], "y": [0.5, 1.0]})
    slope = draws.posterior["slope"].to_numpy()[..., None]
    np.testing.assert_allclose(
        found.log_likelihood["y"], stats.norm.logpdf([0.5, 1], slope * [1, 3])
    )
    with pytest.raises(gd.ModelError, match="has no 'y'"):
        gd.log_likelihood(regression(), draws, {"x": [6.0]})


def test_missing_cells_are_not_observations(imputed):
    found = gd.log_likelihood(*imputed)
    terms, y1 = found.log_likelihood, found.posterior["y1_missing"][..., 0]
    assert list(terms["y1_observed_cell"]) == [0, 2]
    np.testing.assert_allclose(terms["y2"].sel(y2_observed_cell=1), stats.norm.logpdf(1, y1))
    assert az.loo(found, var_name="y1").n_data_points == 2
    with pytest.raises(gd.ModelError, match="cells that the new data lacks"):
        gd.log_likelihood(*imputed, {"y1": [1.0, np.nan], "y2": [1.0, 1.0]})


def test_log_likelihood_of_events_and_masks(draws):
    y = np.array([[0.0, 1.0], [2.0, np.nan], [1.0, 1.0]])
    each = stats.norm.logpdf(y, draws.posterior["slope"].to_numpy()[..., None, None])

    def terms(law):
        model = build(slope=dist.Normal(), y2=law)
        return gd.log_likelihood(model, draws, {"y2": y}).log_likelihood["y2"]

    joined = terms(lambda slope: dist.Normal(slope).expand([2]).to_event(1))
    np.testing.assert_allclose(joined, np.nansum(each, -1))
    masked = terms(lambda slope: dist.Normal(slope).mask(np.array([True, False])))
    np.testing.assert_allclose(masked, each[..., 0])
    with pytest.warns(UserWarning, match="partly missing"):
        rows = terms(lambda slope: dist.MultivariateNormal(slope * jnp.ones(2), jnp.eye(2)))
    np.testing.assert_allclose(rows, each[:, :, [0, 2]].sum(-1))


@pytest.mark.slow
def test_observations_from_a_loop_each_have_their_log_likelihood():
    laws = {f"y{i}": lambda mu: dist.Normal(mu, 1.0) for i in range(4)}
    model, data = build(mu=dist.Normal(0.0, 1.0), **laws), {f"y{i}": i / 2 for i in range(4)}
    draws = gd.sample(model, data, seed=1)
    found, mu = gd.log_likelihood(model, draws).log_likelihood, draws.posterior["mu"]
    for name, y in data.items():
        np.testing.assert_allclose(found[name], -((y - mu) ** 2) / 2 - np.log(2 * np.pi) / 2)
