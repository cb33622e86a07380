"""Which predictors matter? Regression whose coefficients are each exactly zero or normal.

The indicator form of Kuo and Mallick (1998). The plan draws each indicator with its coefficient
integrated out, so a wide slab does not keep a predictor from returning.
"""

import numpy as np
import numpyro.distributions as dist

import gibbsdsl as gd

model = gd.Model("spike_and_slab")
model.declare(
    share=dist.Beta(1.0, 1.0),
    intercept=dist.Normal(0.0, 10.0),
    noise_variance=dist.InverseGamma(1.0, 1.0),
)


@model.variable(dims="predictor")
def included(share, x):
    return dist.Bernoulli(share).expand(x.shape[1:])


@model.variable(dims="predictor")
def slab(x, slab_scale=1.0):
    return dist.Normal(0.0, slab_scale).expand(x.shape[1:])


@model.deterministic(dims="predictor")
def coefficient(included, slab):
    return included * slab


@model.observed
def y(x, intercept, coefficient, noise_variance):
    return dist.Normal(intercept + x @ coefficient, noise_variance**0.5)


def example_data(scale=1):
    """Simulated: 100 rows of 20 predictors, of which the first three matter."""
    rng = np.random.default_rng(0)
    predictors = rng.normal(size=(100 * scale, 20))
    return {"x": predictors, "y": rng.normal(1 + predictors[:, :3] @ [1.5, -1.0, 0.6])}


if __name__ == "__main__":
    posterior = gd.sample(model, example_data(), seed=1).posterior.to_dataset()
    print(posterior[["included", "coefficient"]].mean(("chain", "draw")).to_dataframe().round(2))
