"""Failure rates of ten pumps at a power plant: a gamma-Poisson hierarchy.

Data: Gaver and O'Muircheartaigh (1987). Model: George, Makov and Smith (1993).
"""

import numpyro.distributions as dist

import gibbsdsl as gd

model = gd.Model("pumps")
model.declare(alpha=dist.Exponential(1.0), beta=dist.Gamma(0.1, 1.0))


@model.variable(dims="pump")
def rate(alpha, beta):
    return dist.Gamma(alpha, beta)


@model.observed(dims="pump")
def failures(rate, hours):
    return dist.Poisson(rate * hours)


def example_data():
    """Thousands of hours in operation, and failures in that time."""
    return {
        "hours": [94.3, 15.7, 62.9, 126.0, 5.24, 31.4, 1.05, 1.05, 2.1, 10.5],
        "failures": [5, 1, 5, 14, 3, 19, 1, 1, 4, 22],
    }


if __name__ == "__main__":
    import arviz as az

    print(az.summary(gd.sample(model, example_data(), seed=1)))
