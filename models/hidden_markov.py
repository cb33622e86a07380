"""A hidden Markov model with normal emissions. The plan draws the whole path of regimes at once."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import gibbsdsl as gd

model = gd.Model("hidden_markov")
model.declare(noise_precision=dist.Gamma(2.0, 1.0))


@model.variable(dims="regime")
def level(regimes=2):
    """Ordered, so that the regimes cannot swap their names."""
    return gd.Ordered(regimes)


@model.logdensity
def level_prior(level):
    return gd.logp(dist.Normal(0.0, 10.0), level)


@model.variable(dims=("regime", "next_regime"))
def transition(regimes=2):
    return dist.Dirichlet(jnp.ones((regimes, regimes)))


@model.variable(dims="time")
def state(y, regimes=2):
    return gd.Finite(regimes, y.shape)


@model.logdensity
def path(state, transition):
    return jnp.log(transition)[state[:-1], state[1:]]


@model.observed(dims="time")
def y(state, level, noise_precision):
    return dist.Normal(level[state], noise_precision**-0.5)


def example_data(scale=1):
    """Simulated: 300 steps between levels of -1 and 1, which switch one time in twenty."""
    rng = np.random.default_rng(0)
    return {"y": rng.normal(np.cumsum(rng.random(300 * scale) < 0.05) % 2 * 2 - 1, 0.8)}


if __name__ == "__main__":
    import arviz as az

    print(gd.plan(model, example_data()))
    print(az.summary(gd.sample(model, example_data(), seed=1), var_names=["~state"]))
