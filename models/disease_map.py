"""A map of disease risk: Poisson counts over a conditional autoregressive (CAR) field.

The field has the precision `precision` (D - `dependence` W), where W marks the districts that
border each other and D counts them.
"""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import gibbsdsl as gd

model = gd.Model("disease_map")
model.declare(baseline=dist.Normal(0.0, 5.0), precision=dist.Gamma(1.0, 0.1))


@model.variable(dims="district")
def field(expected):
    return gd.Real(expected.shape)


@model.logdensity
def autoregression(field, precision, borders, dependence=0.95):
    degree = jnp.bincount(borders.ravel(), length=len(field))
    own = (jnp.log(precision) - precision * degree * field**2) / 2
    return own, precision * dependence * field[borders[:, 0]] * field[borders[:, 1]]


@model.deterministic(dims="district")
def risk(baseline, field):
    return jnp.exp(baseline + field)


@model.observed(dims="district")
def cases(risk, expected):
    return dist.Poisson(expected * risk)


def example_data(scale=1):
    """Simulated: 12 by 12 districts, with a patch of raised risk."""
    rng, side = np.random.default_rng(0), round(12 * scale**0.5)
    cells = np.arange(side**2).reshape(side, side)
    pairs = [(cells[1:], cells[:-1]), (cells[:, 1:], cells[:, :-1])]
    edges = np.concatenate([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])
    patch = np.exp(-((cells // side - 4) ** 2 + (cells % side - 7) ** 2) / 12).ravel()
    usual = rng.uniform(3, 15, side**2)
    return {"borders": edges, "expected": usual, "cases": rng.poisson(usual * np.exp(patch))}


if __name__ == "__main__":
    print(gd.plan(model, example_data()))
    posterior = gd.sample(model, example_data(), seed=1).posterior
    print(posterior["risk"].mean(("chain", "draw")).to_numpy().reshape(12, 12).round(1))
