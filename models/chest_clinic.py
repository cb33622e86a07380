"""A Bayesian network with evidence: the chest clinic of Lauritzen and Spiegelhalter (1988).

One node is the logical OR of two others, so changing one node at a time could never cross it. The
plan draws the whole network by elimination. Evidence is given with `fix=`.
"""

import jax.numpy as jnp
import numpyro.distributions as dist

import gibbsdsl as gd

model = gd.Model("chest_clinic")
model.declare(visited_asia=dist.Bernoulli(0.01), smokes=dist.Bernoulli(0.5))


@model.variable
def tuberculosis(visited_asia):
    return dist.Bernoulli(jnp.where(visited_asia, 0.05, 0.01))


@model.variable
def cancer(smokes):
    return dist.Bernoulli(jnp.where(smokes, 0.1, 0.01))


@model.variable
def bronchitis(smokes):
    return dist.Bernoulli(jnp.where(smokes, 0.6, 0.3))


@model.variable
def either(tuberculosis, cancer):
    return dist.Bernoulli(jnp.maximum(tuberculosis, cancer) * 1.0)


@model.variable
def abnormal_xray(either):
    return dist.Bernoulli(jnp.where(either, 0.98, 0.05))


@model.variable
def breathless(either, bronchitis):
    return dist.Bernoulli(jnp.array([[0.1, 0.8], [0.7, 0.9]])[either, bronchitis])


if __name__ == "__main__":
    evidence = {"visited_asia": 1, "abnormal_xray": 1, "breathless": 1}
    print(gd.plan(model, fix=evidence))
    print(gd.sample(model, fix=evidence, seed=1).posterior.to_dataset().mean().to_pandas().round(2))
