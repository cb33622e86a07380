"""A logistic mixed model: fixed effects of covariates, and a random intercept for each clinic."""

import numpy as np
import numpyro.distributions as dist

import gibbsdsl as gd

model = gd.Model("logistic_mixed")
model.declare(intercept=dist.Normal(0.0, 5.0), clinic_sd=dist.HalfNormal(2.0))


@model.variable(dims="covariate")
def slope(x):
    return dist.Normal(0.0, 5.0).expand(x.shape[1:])


@model.variable(dims="clinic")
def clinic_effect(clinic_sd, clinic):
    return dist.Normal(0.0, clinic_sd).expand([int(clinic.max()) + 1])


@model.observed
def recovered(intercept, slope, clinic_effect, x, clinic):
    return dist.Bernoulli(logits=intercept + x @ slope + clinic_effect[clinic])


def example_data(scale=1):
    """Simulated: 600 patients of 30 clinics, with slopes of 1 and -0.5 and a clinic sd of 0.8."""
    rng, patients, count = np.random.default_rng(0), 600 * scale, 30 * scale
    covariates, clinics = rng.normal(size=(patients, 2)), rng.integers(count, size=patients)
    logits = 0.3 + covariates @ [1.0, -0.5] + rng.normal(0, 0.8, count)[clinics]
    return {"x": covariates, "clinic": clinics, "recovered": rng.logistic(logits) > 0}


if __name__ == "__main__":
    import arviz as az

    print(gd.plan(model, example_data()))
    print(az.summary(gd.sample(model, example_data(), seed=1), var_names=["~clinic_effect"]))
