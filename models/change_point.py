"""When did a rate of events change? The model of Carlin, Gelfand and Smith (1992)."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import gibbsdsl as gd

model = gd.Model("change_point")
model.declare(prior_rate=dist.Gamma(1.0, 1.0).expand([2]))


@model.variable
def rate(prior_rate):
    return dist.Gamma(0.5, prior_rate)


@model.variable
def change(counts):
    """How many periods had the first rate."""
    return gd.Integer(1, len(counts) - 1)


@model.observed
def counts(counts, rate, change):
    return dist.Poisson(jnp.where(jnp.arange(len(counts)) < change, rate[0], rate[1]))


def example_data(scale=1):
    """Simulated: 40 periods at a rate of 3, and then 70 at a rate of 1."""
    rates = np.repeat([3.0, 1.0], [40 * scale, 70 * scale])
    return {"counts": np.random.default_rng(0).poisson(rates)}


if __name__ == "__main__":
    import arviz as az

    print(az.summary(gd.sample(model, example_data(), seed=1)))
