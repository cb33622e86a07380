"""What a report says of draws whose faults are known, because they were put there."""

import pickle

import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

import gibbsdsl as gd

pytestmark = pytest.mark.filterwarnings("ignore:Found chain dimension to be longer")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def sticky(time, *shape, seed=0):
    """Stationary draws with this integrated autocorrelation time."""
    rho = (time - 1) / (time + 1)
    shocks = noise(*shape, seed=seed) * np.sqrt(1 - rho**2)
    shocks[:, 0] /= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], shocks, axis=1)


def report(**arrays):
    return gd.report(az.from_dict({"posterior": arrays}))


def test_the_summary_is_arviz_own():
    draws = az.from_dict({"posterior": {"a": sticky(3, 4, 1000), "b": noise(4, 1000, 2, 3)}})
    found = gd.report(draws)
    assert found.ok
    assert found.problems == []
    assert str(found).startswith("The chains look converged")
    expected = az.summary(draws, round_to="none")
    assert list(found.summary.index) == list(expected.index)
    np.testing.assert_allclose(found.summary, expected[found.summary.columns])


@pytest.mark.parametrize("shape", [(4, 1000, 3000), (1, 2000, 5), (2000, 6, 3), (64, 200, 100)])
def test_chance_alone_is_no_problem(shape):
    assert report(x=sticky(1.1, *shape)).ok


def test_how_much_longer_is_enough_and_not_absurd():
    (problem,) = report(fine=noise(4, 1000), slow=sticky(40, 4, 1000, seed=1)).problems
    assert problem.variables == ("slow",)
    assert "slow" in problem
    assert "fine" not in problem
    options = eval(problem.fix.replace("draws = gd.sample(model, data, init=draws,", "dict("))
    assert 400 <= 4 * options["draws"] * options.get("thin", 1) / 40 <= 2000
    assert pickle.loads(pickle.dumps(problem)).fix == problem.fix


def test_only_tied_variables_are_blocked():
    ridge, other = sticky(200, 4, 1000), sticky(200, 4, 1000, seed=1)
    tied, alone = report(a=ridge, b=0.1 * noise(4, 1000, seed=2) - ridge, c=other).problems
    assert tied.variables == ("a", "b")
    assert 'updates=[gd.Slice("a", "b")]' in tied.fix
    assert alone.variables == ("c",)


def test_a_scale_is_tied_to_the_spread_below_it():
    scale = np.exp(sticky(100, 4, 1000))
    problem = report(scale=scale, effect=scale[..., None] * noise(4, 1000, 50, seed=1)).problems[0]
    assert 'gd.NUTS("scale", "effect")' in problem.fix


def test_modes_labels_and_drift_are_told_apart():
    centres = np.array([[0, 9], [9, 0], [0, 9], [9, 0]])[:, None]
    assert "different orders" in report(mu=centres + noise(4, 500, 2)).problems[0]
    assert "different modes" in report(mu=centres[..., 0] + noise(4, 500)).problems[0]
    assert "warm-up" in report(mu=np.linspace(9, 0, 500) + noise(4, 500)).problems[0]


def test_one_bad_element_of_many_is_found():
    field = noise(4, 200, 150, 150).astype(np.float32)
    field[2, :, 37, 101] += 3
    found = report(field=field)
    assert "field[37, 101]" in found.problems[0]
    assert "12 of the 22,500 elements of field: the worst" in str(found)


def test_a_few_stuck_sites_need_only_time():
    spins = noise(4, 200, 500) > 0
    spins[:, :, 7] = np.array([[0], [1], [1], [0]])
    assert "init=draws" in report(spins=spins).problems[0].fix


def test_a_file_too_large_to_read_is_judged_by_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("gibbsdsl.reporting.calls._SURVEY_BUDGET", 2**18)
    monkeypatch.setattr("gibbsdsl.reporting.result._LARGEST_LOADED", 0)
    field = noise(4, 160, 4000).astype(np.float32)
    az.from_dict({"posterior": {"x": field}}).to_netcdf(tmp_path / "good.nc")
    assert gd.report(tmp_path / "good.nc").ok
    assert "a sample of the 640 draws: 64 for x" in " ".join(
        str(gd.report(tmp_path / "good.nc")).split()
    )
    field[1, :, 123] += 9
    az.from_dict({"posterior": {"x": field}}).to_netcdf(tmp_path / "bad.nc")
    assert "x[123]" in gd.report(tmp_path / "bad.nc").problems[0]


def test_one_lost_chain_of_thousands_is_found():
    draws = noise(2000, 100)
    draws[77] += 9
    (problem,) = report(x=draws).problems
    assert "chain 77" in problem


def test_a_sample_of_chains_gives_the_error_of_all():
    found = report(x=sticky(4, 1000, 500, 6))
    assert "of the 1,000 chains" in str(found)
    np.testing.assert_allclose(found.summary["ess_bulk"], 1000 * 500 / 4, rtol=0.1)
    np.testing.assert_allclose(found.summary["mcse_mean"], (4 / 1000 / 500) ** 0.5, rtol=0.1)


def test_short_chains_in_groups_get_nested_r_hat():
    draws = az.from_dict({"posterior": {"x": sticky(20, 1024, 5)}})
    assert not gd.report(draws).ok
    ids = np.arange(1024) // 64
    draws.attrs = {"superchains": 16, "superchain_ids": ids.tolist()}
    found = gd.report(draws)
    assert found.ok
    centred = draws.posterior["x"].to_numpy()
    assert found.summary["r_hat"].item() == pytest.approx(
        az.rhat_nested(centred, superchain_ids=ids, method="identity")
    )
    draws["posterior/x"] += xr.DataArray(ids, dims="chain")
    assert "nested R-hat" in gd.report(draws).problems[0]


def test_constants_rare_events_and_frequencies():
    found = report(
        c=np.ones((4, 1000)), rare=noise(4, 1000) > 3, die=np.arange(4000).reshape(4, -1) % 4
    )
    assert found.ok
    assert "No draw of c differs" in found.notes[0]
    assert np.isnan(found.summary.loc["c", "ess_bulk"])
    assert "0: 25.0%, 1: 25.0%, 2: 25.0%, 3: 25.0%" in str(found)


@pytest.mark.parametrize("draws", [noise(4, 1), noise(1, 3), np.full((4, 500), np.nan)])
def test_what_cannot_be_judged_is_not_ok(draws):
    assert report(x=draws).problems[0].variables == ("x",)


def test_names_select_and_bad_arguments_are_refused():
    draws = az.from_dict({"posterior": {"good": noise(4, 500), "bad": sticky(500, 4, 500)}})
    assert gd.report(draws, "good").ok
    assert not gd.report(draws, names=["bad"]).ok
    for arguments, message in [
        ((draws, "god"), "Did you mean 'good'"),
        (({"x": [1.0]},), "but got dict"),
        ((draws.sel(chain=0),), "select from it by lists"),
        ((draws.isel(draw=slice(0)),), "no draws"),
    ]:
        with pytest.raises(gd.ModelError, match=message):
            gd.report(*arguments)


def sampled(updates, **arrays):
    """Draws with the record of their updates that `gd.sample` leaves."""
    draws = az.from_dict({"posterior": arrays})
    ends = {f"value {n}": ("chain", a[:, -1], {"space": "Continuous"}) for n, a in arrays.items()}
    draws["sampler_state"] = xr.Dataset(ends, attrs={"updates": updates})
    return draws


def test_a_joint_move_that_was_made_is_not_advised_again():
    tied = {f"x{i}": sticky(200, 4, 1000) + noise(4, 1000, seed=i) / 100 for i in range(9)}
    assert "gd.NUTS" in gd.report(sampled("slice of x0: 1 sites", **tied)).problems[0].fix
    joint = sampled(f"NUTS of {' '.join(tied)}: 1 sites, 1 colours", **tied)
    assert "init=draws" in gd.report(joint).problems[0].fix


def test_divergences_and_forbidden_states_are_problems():
    draws = sampled("NUTS of x: 1 sites", x=noise(4, 1000), y=noise(4, 1000, seed=1))
    draws.attrs["faults"] = '{"NUTS": "4.0% of its trajectories diverged"}'
    (problem,) = gd.report(draws).problems
    assert problem.variables == ("x",) and "4.0%" in problem and "warmup=10000" in problem.fix
    lp = np.where(np.arange(1000) == 7, -np.inf, noise(4, 1000))
    draws = az.from_dict({"posterior": {"x": noise(4, 1000)}, "sample_stats": {"lp": lp}})
    assert gd.report(draws).problems[0].variables == ("lp",)
