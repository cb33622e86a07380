"""Clustering, imputation, recommendation, variable selection and topics, end to end."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.special import betaln, gammaln, softmax

import gibbsdsl as gd
from models import imputation, mixture, rats, recommender, spike_and_slab, topics
from tests.harness import LIMIT, assert_mean, enumerated, reference, run

SHORT = {"warmup": 300, "draws": 500, "seed": 1, "progress": False}


def table(path):
    return pd.read_csv(io.StringIO(reference(path)))


def assert_rate(hits, rate):
    allowed = LIMIT * np.sqrt(rate * (1 - rate) / len(hits))
    assert abs(np.mean(hits) - rate) <= allowed, f"{np.mean(hits):.3f} of {len(hits)}"


@pytest.mark.parametrize(
    "example",
    [imputation, mixture, rats, recommender, spike_and_slab, topics],
    ids=lambda example: example.model.name,
)
def test_every_conditional_is_derived(example):
    plan = gd.plan(example.model, example.example_data())
    assert all(step.exact for step in plan.steps), plan


@pytest.mark.slow
def test_spike_and_slab_against_enumeration():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 4)) + rng.normal(size=(30, 1))
    y = rng.normal(x @ [0.6, 0.3, 0.0, 0.0])

    def log_density(included):
        columns, count = x[:, included == 1], included.sum()
        covariance = np.eye(30) + 100 + columns @ columns.T
        return stats.multivariate_normal(cov=covariance).logpdf(y) + betaln(1 + count, 5 - count)

    states, odds = enumerated(log_density, [0, 1], 4)
    draws = run(spike_and_slab.model, {"x": x, "y": y}, fix={"noise_variance": 1.0}, thin=3)
    assert_mean(draws["included"], odds @ states)


def test_topics_against_enumeration():
    document, word = np.array([0, 0, 0, 1, 1, 1]), np.array([0, 0, 1, 1, 2, 2])

    def log_density(assignment):
        chosen = np.eye(2)[assignment]
        blends, usage = np.eye(2)[document].T @ chosen + 0.3, chosen.T @ np.eye(3)[word] + 0.1
        return gammaln(blends).sum() + gammaln(usage).sum() - gammaln(usage.sum(1)).sum()

    states, odds = enumerated(log_density, [0, 1], 6)
    data = {"document": document, "word": word, "documents": 2, "vocabulary": 3, "topics": 2}
    drawn = run(topics.model, data, thin=10)["assignment"]
    assert_mean(drawn[..., 1:] == drawn[..., :-1], odds @ (states[:, 1:] == states[:, :-1]))


@pytest.mark.slow
def test_topics_are_recovered():
    data = topics.example_data()
    usage = run(topics.model, data, init=topics.start(data), keep=["usage"], **SHORT)["usage"]
    found = {frozenset(topics.WORDS[np.argsort(-row)[:8]]) for row in usage.mean((0, 1))}
    assert found == {frozenset(theme.split()) for theme in topics.THEMES}


def test_relabelling_undoes_any_switching():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], 20)
    labels = np.where(rng.random((2, 50, 60)) < 0.1, rng.integers(3, size=(2, 50, 60)), truth)
    orders = rng.permuted(np.tile(np.arange(3), (2, 50, 1)), axis=-1)
    switched = xr.Dataset(
        {
            "label": (("chain", "draw", "point"), np.take_along_axis(orders, labels, -1)),
            "centre": (("chain", "draw", "cluster", "x"), orders.argsort(-1)[..., None] * [1, 10]),
        },
        coords={"cluster": range(3)},
    )
    restored = mixture.relabel(switched)
    original = restored["centre"][0, 0, :, 0].to_numpy()
    assert (restored["centre"] == original[:, None] * [1, 10]).all()
    assert (original[restored["label"]] == labels).all()
    assert (original[mixture.membership(restored).argmax("cluster")] == truth).all()


@pytest.mark.filterwarnings("ignore::gibbsdsl.ConvergenceWarning")
def test_relabelling_reconciles_dispersed_chains():
    durations = table("tables/faithful.csv")["eruptions"]
    fitted = mixture.cluster(durations, 2, init=None, chains=8, **SHORT)
    centres = fitted["centre"].mean("draw").to_numpy()
    assert np.ptp(centres, axis=0).max() < 0.02
    # The maximum-likelihood fit, by EM.
    assert np.sort(centres.mean(0)) == pytest.approx([2.019, 4.273], abs=0.02)


def test_old_faithful():
    points = table("tables/faithful.csv").to_numpy()
    fitted = mixture.cluster(points, 2, **SHORT)
    weight, centre, precision = (fitted[n].to_numpy() for n in ("weight", "centre", "precision"))
    # The maximum-likelihood fit, by EM.
    assert weight.mean((0, 1)) == pytest.approx([0.356, 0.644], abs=0.01)
    assert centre.mean((0, 1)).ravel() == pytest.approx([2.036, 54.48, 4.290, 79.97], rel=0.005)
    shares = mixture.membership(fitted).to_numpy()
    assert (shares[:, 1] > 0.5).sum() in range(174, 177)
    # The labels' frequencies must agree with the chances that the other variables imply.
    gaps = points[:, None, None, None] - centre
    distance = np.einsum("...i,...ij,...j->...", gaps, precision, gaps)
    implied = softmax(np.log(weight) + (np.linalg.slogdet(precision)[1] - distance) / 2, -1)
    assert shares == pytest.approx(implied.mean((1, 2)), abs=0.05)


def masked_and_imputed(original, share):
    """Where known cells were hidden, and each column's imputations as (copy, row)."""
    hidden = original.notna() & (np.random.default_rng(0).random(original.shape) < share)
    masked = original.mask(hidden)
    copies = imputation.impute(masked, copies=200, **SHORT | {"thin": 3})
    for copy in copies[:3]:
        assert copy.notna().all(axis=None)
        pd.testing.assert_frame_equal(copy.mask(masked.isna()), masked)
    return hidden, {name: np.array([copy[name] for copy in copies]) for name in original}


def assert_calibrated(original, hidden, imputed, most_error):
    """Intervals cover at their rates, and errors are under `most_error` of each column's sd."""
    ranks, errors = [], []
    for name in original.select_dtypes("number"):
        truth, drawn = original[name][hidden[name]].to_numpy(), imputed[name][:, hidden[name]]
        ranks.extend((drawn < truth).mean(0))
        errors.extend((drawn.mean(0) - truth) / original[name].std())
    for rate in (0.5, 0.9):
        assert_rate(np.abs(np.array(ranks) - 0.5) <= rate / 2, rate)
    assert np.sqrt(np.mean(np.square(errors))) < most_error


@pytest.mark.slow
def test_airquality():
    air = table("tables/airquality.csv").drop(columns="Day").astype({"Month": "category"})
    air["Ozone"] = np.log(air["Ozone"])
    assert_calibrated(air, *masked_and_imputed(air, 0.2), most_error=0.9)


@pytest.mark.slow
def test_penguins():
    penguins = table("tables/penguins.csv").drop(columns="year")
    hidden, imputed = masked_and_imputed(penguins, 0.15)
    assert_calibrated(penguins, hidden, imputed, most_error=0.5)
    for name, least in {"species": 0.9, "sex": 0.75, "island": 0.5}.items():
        right = (imputed[name] == penguins[name].to_numpy())[:, hidden[name]]
        assert (right.mean(0) > 0.5).mean() > least, name


@pytest.mark.parametrize("columns", [["girth"], ["species", "soil"]], ids="-".join)
@pytest.mark.slow
def test_tables_of_one_kind_are_imputed(columns):
    trees = imputation.example_table()[columns].rename(index=str)
    first, second = imputation.impute(trees, copies=2, **SHORT)
    assert first.notna().all(axis=None)
    assert not first.equals(second)
    pd.testing.assert_frame_equal(first.mask(trees.isna()), trees)


def test_imputation_of_full_and_empty_columns():
    full = pd.DataFrame({"a": [1, 2, 4], "b": list("xyx")})
    assert all(copy.equals(full) for copy in imputation.impute(full))
    with pytest.raises(ValueError, match=r"\['c'\] have no values"):
        imputation.impute(full.assign(c=np.nan))


def error_and_hits(result):
    error = np.sqrt(np.mean((result["expected"] - result["rating"]) ** 2))
    return error, result["rating"].between(result["low"], result["high"])


@pytest.mark.slow
def test_simulated_ratings():
    known, held = recommender.example_tables()
    result = recommender.predict(known, held, rank=2, thin=3, seed=1)
    unseen = ~result["item"].isin(known["item"])
    error, hits = error_and_hits(result[~unseen])
    # The noise alone has an sd of 0.5.
    assert error < 0.62
    assert_rate(hits, 0.9)
    width = result["high"] - result["low"]
    assert width[unseen].mean() > 1.3 * width[~unseen].mean()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gibbsdsl.ConvergenceWarning")
def test_movielens():
    """So short a run has not mixed, but is judged only by its predictions."""
    ratings = table("ratings/ml-latest-small/ratings.csv")
    ratings = ratings.rename(columns={"userId": "user", "movieId": "item"})
    held = ratings.index % 5 == 4
    options = {"chains": 1, "warmup": 200, "draws": 400}
    result = recommender.predict(ratings[~held], ratings[held], rank=10, **SHORT | options)
    error, hits = error_and_hits(result)
    assert error <= 0.843
    assert 0.87 <= hits.mean() <= 0.93
