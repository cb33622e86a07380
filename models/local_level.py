"""A local-level series: a random walk seen through noise, with gaps.

The plan draws the whole path at once, and moves both scales with the path integrated out.
"""

import numpy as np
import numpyro.distributions as dist

import gibbsdsl as gd

model = gd.Model("local_level")
model.declare(step_sd=dist.HalfNormal(2.0), noise_sd=dist.HalfNormal(2.0))


@model.variable(dims="time")
def level(y):
    return gd.Real(y.shape)


@model.logdensity
def walk(level, step_sd):
    steps = gd.logp(dist.Normal(level[:-1], step_sd), level[1:])
    return gd.logp(dist.Normal(0.0, 10.0), level[0]), steps


@model.observed(dims="time")
def y(level, noise_sd):
    return dist.Normal(level, noise_sd)


def example_data(scale=1):
    """Simulated: 200 steps of sd 0.2 under noise of sd 1, with ten values missing."""
    rng = np.random.default_rng(0)
    series = rng.normal(np.cumsum(rng.normal(0, 0.2, 200 * scale)))
    series[120:130] = np.nan
    return {"y": series}


if __name__ == "__main__":
    import arviz as az

    print(gd.plan(model, example_data()))
    print(az.summary(gd.sample(model, example_data(), seed=1), var_names=["step_sd", "noise_sd"]))
