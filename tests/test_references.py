"""The BUGS and posteriordb models, written naively and run under default settings."""

import arviz as az
import numpy as np
import pytest
from scipy.special import expit

from benchmarks.mixing.models import pair
from tests.harness import assert_mean, reference, run


def assert_reference(found, path, *, ignore=()):
    """Every mean and variance that the reference reports. Its indices count from 1."""
    for key, truth in reference(path).items():
        if key in ignore:
            continue
        name, _, index = key.rstrip("]").partition("[")
        draws = found[name][..., int(index) - 1] if index else found[name]
        mean, sd = truth["mean"], truth["sd"]
        # Figures from integration have no Monte Carlo error, but are rounded.
        error, sd_error = truth.get("mcse", 1e-4 * sd), truth.get("mcse_sd", 1e-4 * sd)
        try:
            assert_mean(draws, mean, truth_error=error)
            assert_mean((draws - mean) ** 2, sd**2, truth_error=2 * sd * sd_error)
        except AssertionError as failure:
            failure.add_note(f"for {key}")
            raise


def seeds(draws):
    names = ["alpha0", "alpha1", "alpha2", "alpha12"]
    sigma = draws["sigma"] if "sigma" in draws else draws["tau"] ** -0.5
    return dict(zip(names, np.moveaxis(draws["alpha"], -1, 0), strict=True)) | {"sigma": sigma}


# For each model: its reference, and what that reports beyond the model's own variables.
MODELS = {
    "pumps": ("bugs/pumps/exact.json", lambda d: {}),
    "rats": (
        "bugs/rats/reference.json",
        lambda d: {
            "alpha": d["a"],
            "beta": d["b"],
            "alpha0": d["alpha_c"] - 22 * d["beta_c"],
            "sigma": d["tau_c"] ** -0.5,
            "sigma_alpha": d["tau_alpha"] ** -0.5,
            "sigma_beta": d["tau_beta"] ** -0.5,
        },
    ),
    "seeds": ("bugs/seeds/reference.json", seeds),
    "seeds_uniform": ("bugs/seeds_uniform/reference.json", seeds),
    "dyes": (
        "bugs/dyes/exact.json",
        lambda d: {
            "sigma2_within": 1 / d["within"],
            "sigma_between": d["between"] ** -0.5,
            "log_sigma2_between": -np.log(d["between"]),
        },
    ),
    "eyes": (
        "bugs/eyes/exact.json",
        lambda d: {
            "lambda": np.dstack([d["first"], d["first"] + d["theta"]]),
            "sigma": d["tau"] ** -0.5,
        },
    ),
    "surgical": (
        "bugs/surgical/exact.json",
        lambda d: {"p": expit(d["b"]), "pop_mean": expit(d["mu"]), "sigma": d["tau"] ** -0.5},
    ),
    "coal": ("bugs/coal/exact.json", lambda d: {"lambda": d["rate"]}),
    "eight_schools": (
        "posteriordb/eight_schools-eight_schools_noncentered/reference.json",
        lambda d: {},
    ),
    "kidiq": ("posteriordb/kidiq-kidscore_momiq/reference.json", lambda d: {}),
    "gauss_mix": ("posteriordb/low_dim_gauss_mix-low_dim_gauss_mix/reference.json", lambda d: {}),
}
QUICK = ("seeds", "dyes", "eyes")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in MODELS]
)
def test_reference(name):
    path, reported = MODELS[name]
    reference(path)
    draws = run(*pair(name), draws=1000)
    continuous = az.from_dict(
        {"posterior": {n: a for n, a in draws.items() if a.dtype.kind == "f"}}
    )
    assert all(value.max() < 1.01 for value in az.rhat(continuous).values())
    assert all(value.min() > 400 for value in az.ess(continuous).values())
    # The variance between batches of dye has so heavy a tail that its moments do not settle.
    assert_reference(draws | reported(draws), path, ignore=["sigma2_between"])
