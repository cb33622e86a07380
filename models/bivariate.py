"""Two-variable Gibbs sampling of a standard bivariate normal, from its two conditionals."""

import jax.numpy as jnp
import numpyro.distributions as dist

import gibbsdsl as gd

model = gd.Model("bivariate")
model.declare(x=gd.Real(), y=gd.Real())


@model.logdensity
def joint(x, y, rho):
    return -(x**2 - 2 * rho * x * y + y**2) / (2 * (1 - rho**2))


@model.conditional("x")
def x_given_y(y, rho):
    return dist.Normal(rho * y, jnp.sqrt(1 - rho**2))


@model.conditional("y")
def y_given_x(x, rho):
    return dist.Normal(rho * x, jnp.sqrt(1 - rho**2))


def example_data():
    return {"rho": 0.8}


if __name__ == "__main__":
    import arviz as az

    print(az.summary(gd.sample(model, example_data(), seed=1)))
    path = gd.sample(model, example_data(), scan=gd.SystematicScan(steps=1), seed=1)
    print("Each step moves one coordinate:")
    print(path.posterior.to_dataset().isel(chain=0, draw=slice(6)).to_dataframe()[["x", "y"]])
