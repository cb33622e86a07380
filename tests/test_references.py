"""The BUGS and posteriordb models, against their reference posteriors."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy.special import expit

import gibbsdsl as gd
from models import rats
from tests.harness import assert_mean, build, reference, run

VAGUE_MEAN, VAGUE_PRECISION = dist.Normal(0.0, 1000.0), dist.Gamma(0.001, 0.001)


def given(folder):
    return reference(f"{folder}/data.json")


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


def test_rats():
    data = given("bugs/rats")
    data = {"age": data["x"], "weight": np.array(data["Y"], float)}
    draws = run(rats.model, data)
    found = {
        "alpha": draws["level"],
        "beta": draws["growth"],
        "alpha_c": draws["mean_level"],
        "beta_c": draws["mean_growth"],
        "alpha0": draws["birth_weight"],
        "tau_c": draws["noise_precision"],
        "sigma": draws["noise_precision"] ** -0.5,
        "sigma_alpha": draws["level_precision"] ** -0.5,
        "sigma_beta": draws["growth_precision"] ** -0.5,
    }
    assert_reference(found, "bugs/rats/reference.json")


@pytest.mark.parametrize("name", ["seeds", pytest.param("seeds_uniform", marks=pytest.mark.slow)])
def test_seeds(name):
    data = given(f"bugs/{name}")
    x1, x2 = np.array(data["x1"]), np.array(data["x2"])
    design = np.column_stack([np.ones(21), x1, x2, x1 * x2])
    model = build(
        alpha=VAGUE_MEAN.expand([4]),
        b=lambda sigma: dist.Normal(0.0, sigma).expand([21]),
        y=lambda alpha, b, n: dist.Binomial(n, logits=design @ alpha + b),
    )
    if name == "seeds":
        model.declare(tau=VAGUE_PRECISION)
        model.deterministic(lambda tau: tau**-0.5, name="sigma")
    else:
        model.declare(sigma=dist.Uniform(0.0, 10.0))
    # The centred effects mix slowly whenever sigma is near zero.
    draws = run(model, {"y": data["r"], "n": data["n"]}, draws=10_000, thin=5)
    names = ["alpha0", "alpha1", "alpha2", "alpha12"]
    draws |= dict(zip(names, np.moveaxis(draws["alpha"], -1, 0), strict=True))
    assert_reference(draws, f"bugs/{name}/reference.json")


def test_dyes():
    model = build(
        theta=dist.Normal(0.0, 1e5),
        within=VAGUE_PRECISION,
        between=VAGUE_PRECISION,
        mu=lambda theta, between: dist.Normal(theta, between**-0.5).expand([6]),
        y=lambda mu, within: dist.Normal(mu[:, None], within**-0.5),
    )
    draws = run(model, {"y": np.array(given("bugs/dyes")["y"], float)}, draws=10_000, thin=10)
    draws |= {
        "sigma2_within": 1 / draws["within"],
        "sigma_between": draws["between"] ** -0.5,
        "log_sigma2_between": -np.log(draws["between"]),
    }
    # The variance between batches has so heavy a tail that its sample moments do not settle.
    assert_reference(draws, "bugs/dyes/exact.json", ignore=["sigma2_between"])


def test_eyes():
    data = given("bugs/eyes")
    model = build(
        P=dist.Dirichlet(np.ones(2)),
        first=VAGUE_MEAN,
        theta=dist.Uniform(0.0, 1000.0),
        tau=VAGUE_PRECISION,
        y=lambda means, label, tau: dist.Normal(means[label], tau**-0.5),
    )
    model.observed(lambda P: dist.Categorical(P), name="label")
    model.deterministic(lambda first, theta: jnp.stack([first, first + theta]), name="means")
    labels = [None if label is None else label - 1 for label in data["T"]]
    draws = run(
        model,
        {"y": data["y"], "label": labels},
        init={"first": 535.0, "theta": 5.0, "tau": 0.1},
        keep=["P", "means", "theta", "tau"],
        draws=10_000,
        thin=10,
    )
    draws |= {"lambda": draws["means"], "sigma": draws["tau"] ** -0.5}
    assert_reference(draws, "bugs/eyes/exact.json")


def test_surgical():
    data = given("bugs/surgical")
    model = build(
        mu=VAGUE_MEAN,
        tau=VAGUE_PRECISION,
        b=lambda mu, tau: dist.Normal(mu, tau**-0.5).expand([12]),
        y=lambda b, n: dist.Binomial(n, logits=b),
    )
    # The centred effects mix slowly whenever sigma is near zero.
    draws = run(model, {"y": data["r"], "n": data["n"]}, draws=10_000, thin=5)
    draws |= {"p": expit(draws["b"]), "pop_mean": expit(draws["mu"]), "sigma": draws["tau"] ** -0.5}
    assert_reference(draws, "bugs/surgical/exact.json")


def test_eight_schools():
    folder = "posteriordb/eight_schools-eight_schools_noncentered"
    model = build(
        mu=dist.Normal(0.0, 5.0),
        tau=dist.HalfCauchy(5.0),
        eta=dist.Normal(0.0, 1.0).expand([8]),
        y=lambda theta, sigma: dist.Normal(theta, sigma),
    )
    model.deterministic(lambda mu, tau, eta: mu + tau * eta, name="theta")
    draws = run(model, {name: np.array(given(folder)[name], float) for name in ("y", "sigma")})
    assert_reference(draws, f"{folder}/reference.json")


def test_kidiq():
    folder = "posteriordb/kidiq-kidscore_momiq"
    model = build(
        beta=gd.Real(2),
        sigma=dist.HalfCauchy(2.5),
        y=lambda beta, iq, sigma: dist.Normal(beta[0] + beta[1] * iq, sigma),
    )
    data = {"y": np.array(given(folder)["kid_score"], float), "iq": given(folder)["mom_iq"]}
    draws = run(model, data)
    assert_reference(draws, f"{folder}/reference.json")
    # Under flat priors, the posterior mean is the least-squares fit.
    assert_mean(draws["beta"], np.polyfit(data["iq"], data["y"], 1)[::-1])


def test_normal_mixture():
    folder = "posteriordb/low_dim_gauss_mix-low_dim_gauss_mix"
    model = build(
        lambda mu: gd.logp(dist.Normal(0.0, 2.0), mu),
        mu=gd.Ordered(2),
        sigma=dist.HalfNormal(2.0).expand([2]),
        theta=dist.Beta(5.0, 5.0),
        label=lambda theta: dist.Bernoulli(1 - theta).expand([1000]),
        y=lambda mu, sigma, label: dist.Normal(mu[label], sigma[label]),
    )
    init = {"mu": [-1.0, 1.0], "sigma": 1.0, "theta": 0.5}
    draws = run(model, {"y": given(folder)["y"]}, init=init, keep=list(init), draws=2000)
    assert_reference(draws, f"{folder}/reference.json")
