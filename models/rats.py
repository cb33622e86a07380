"""The growth of young rats: a line for each rat, drawn from a population of lines.

The model of Gelfand, Hills, Racine-Poon and Smith (1990), with the priors of the BUGS examples.
"""

import numpy as np
import numpyro.distributions as dist

import gibbsdsl as gd

model = gd.Model("rats")
model.declare(
    mean_level=dist.Normal(0.0, 1000.0),
    mean_growth=dist.Normal(0.0, 1000.0),
    level_precision=dist.Gamma(0.001, 0.001),
    growth_precision=dist.Gamma(0.001, 0.001),
    noise_precision=dist.Gamma(0.001, 0.001),
)


@model.variable(dims="rat")
def level(mean_level, level_precision):
    """Weight at the mean age, where it is least correlated with growth."""
    return dist.Normal(mean_level, level_precision**-0.5)


@model.variable(dims="rat")
def growth(mean_growth, growth_precision):
    return dist.Normal(mean_growth, growth_precision**-0.5)


@model.observed(dims=("rat", "week"))
def weight(level, growth, age, noise_precision):
    line = level[:, None] + growth[:, None] * (age - age.mean())
    return dist.Normal(line, noise_precision**-0.5)


@model.deterministic
def birth_weight(mean_level, mean_growth, age):
    return mean_level - mean_growth * age.mean()


def example_data(scale=1):
    """Simulated: 30 rats weighed weekly, in grams, from 8 days old."""
    rng, days = np.random.default_rng(0), np.arange(8.0, 37.0, 7.0)
    rats = (30 * scale, 1)
    lines = rng.normal(240, 14, rats) + rng.normal(6, 0.5, rats) * (days - days.mean())
    return {"age": days, "weight": rng.normal(lines, 6).round()}


if __name__ == "__main__":
    import arviz as az

    print(gd.plan(model, example_data()))
    draws = gd.sample(model, example_data(), seed=1)
    print(az.summary(draws, var_names=["~level", "~growth"]))
