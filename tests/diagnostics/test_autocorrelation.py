import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

import gibbsdsl as gd
from gibbsdsl.diagnostics import elements
from tests.diagnostics.test_targets import tied


def autoregression(phis, draws=20_000):
    noise = np.random.default_rng(0).normal(size=(4, draws + 1000, len(phis)))
    return np.dstack([lfilter([1], [1, -p], noise[..., i])[:, 1000:] for i, p in enumerate(phis)])


def test_the_times_of_autoregressions_are_those_of_theory_and_of_arviz(monkeypatch):
    monkeypatch.setattr(elements, "_BLOCK_VALUES", 4 * 20_000 * 2)
    phis = np.array([-0.5, 0.0, 0.3, 0.5, 0.8, 0.9])
    draws = autoregression(phis)
    times = gd.autocorrelation_time(1e9 + draws.reshape(4, -1, 2, 3))["x"].to_numpy().ravel()
    # The estimate's relative variance is about 4 M / N, for a window of M < 100 lags.
    np.testing.assert_allclose(times, (1 + phis) / (1 - phis), rtol=0.15)
    theirs = [80_000 / az.ess(draws[..., i], method="mean") for i in range(6)]
    np.testing.assert_allclose(times, theirs, rtol=1e-4)


def test_the_thinning_of_a_gibbs_sampler_counts_sweeps():
    squared_correlation = 1 / (1 + 0.25**2)
    truth = (1 + squared_correlation) / (1 - squared_correlation)
    times = gd.autocorrelation_time(tied(0.25, draws=50_000, thin=4))
    assert times.thin == pytest.approx(truth, rel=0.1)
    assert float(times["a"]) == pytest.approx(truth / 4, rel=0.1)
    assert times.table["reliable"].all() and "reliable, " not in repr(times)


def test_constants_and_short_runs_are_not_trusted():
    apart = np.arange(4)[:, None] + np.zeros((4, 200))
    draws = {"slow": autoregression([0.99], 200), "still": np.ones((4, 200), bool), "apart": apart}
    times = gd.autocorrelation_time(draws)
    assert not times.table["reliable"].any()
    assert np.isnan(times["still"]) and "still" not in times.thinning
    assert "far longer" in repr(times)


def test_labels_are_kept_and_stay_text():
    array = xr.DataArray(
        autoregression([0.0, 0.5], 500).T, {"k": ["u", "v"]}, ("k", "draw", "chain"), "<b>"
    )
    times = gd.autocorrelation_time(array)
    assert times["<b>"].sel(k="v") > 2 > times["<b>"].sel(k="u")
    assert "<b>" not in times._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((4, 3)),), "at least 4 draws"),
        (({},), "`keep` it"),
        (({"rate": np.ones((4, 9))}, "rates"), "Did you mean 'rate'"),
    ],
)
def test_bad_draws(arguments, message):
    with pytest.raises(gd.ModelError, match=message):
        gd.autocorrelation_time(*arguments)
