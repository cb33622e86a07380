"""The `slopes`, `mixture` and `factors` workloads: models with no conditionals, and their data."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import gibbsdsl as gd

COMPONENTS, RANK, USERS, ITEMS = 4, 10, 1000, 1500
NOISE_PRECISION = 4.0
LARGE_GROUPS, LARGE_POINTS, LARGE_RATINGS = 100_000, 10**6, 10**7
LARGE_FACTORS = {"rank": 32, "users": 70_000, "items": 10_000}
"""The sizes for a GPU."""

slopes = gd.Model("slopes")
slopes.declare(
    means=dist.Normal(0.0, 10.0).expand([2]),
    precisions=dist.Gamma(1.0, 1.0).expand([2]),
    noise=dist.Gamma(1.0, 1.0),
)


@slopes.variable
def effects(means, precisions, groups):
    return dist.Normal(means[:, None], precisions[:, None] ** -0.5).expand([2, groups])


@slopes.observed
def response(effects, noise, group, x):
    return dist.Normal(effects[0, group] + effects[1, group] * x, noise**-0.5)


def slopes_data(groups: int = 1000, rows: int = 20) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(groups), rows), rng.normal(size=groups * rows)
    intercept, slope = rng.normal([[1.0], [-0.5]], [[1.0], [0.7]], (2, groups))
    return {
        "group": group,
        "x": x,
        "response": rng.normal(intercept[group] + slope[group] * x),
        "groups": groups,
    }


mixture = gd.Model("mixture")
mixture.declare(
    weights=dist.Dirichlet(np.ones(COMPONENTS)),
    centres=dist.Normal(0.0, 10.0).expand([COMPONENTS]),
    sharpness=dist.Gamma(1.0, 1.0).expand([COMPONENTS]),
)
MIXTURE_CENTRES = np.array([-7.5, -2.5, 2.5, 7.5])


@mixture.variable
def labels(weights, points):
    return dist.Categorical(weights).expand(points.shape)


@mixture.observed
def points(labels, centres, sharpness):
    return dist.Normal(centres[labels], sharpness[labels] ** -0.5)


def mixture_data(size: int = 10_000) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    return {"points": rng.normal(rng.choice(MIXTURE_CENTRES, size))}


def factors_model(rank: int = RANK, users: int = USERS, items: int = ITEMS) -> gd.Model:
    model = gd.Model("factors")
    for side, count in (("user", users), ("item", items)):
        model.declare(**{f"{side}_precision": dist.Wishart(float(rank), np.eye(rank))})
        model.variable(
            lambda precision: dist.MultivariateNormal(
                jnp.zeros(rank), precision_matrix=2 * precision
            ),
            name=f"{side}_mean",
            inputs=[f"{side}_precision"],
        )
        model.variable(
            lambda mean, precision, count=count: dist.MultivariateNormal(
                mean, precision_matrix=precision
            ).expand([count]),
            name=f"{side}_factors",
            inputs=[f"{side}_mean", f"{side}_precision"],
        )

    @model.observed
    def rating(user_factors, item_factors, user, item):
        return dist.Normal((user_factors[user] * item_factors[item]).sum(-1), NOISE_PRECISION**-0.5)

    return model


factors = factors_model()


def factors_data(
    size: int = 100_000,
    heavy_tailed: bool = False,
    rank: int = RANK,
    users: int = USERS,
    items: int = ITEMS,
) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    odds = [np.arange(1.0, count + 1) ** -float(heavy_tailed) for count in (users, items)]
    user, item = (rng.choice(len(p), size, p=p / p.sum()) for p in odds)
    left, right = (rng.normal(scale=rank**-0.25, size=(count, rank)) for count in (users, items))
    return {
        "user": user,
        "item": item,
        "rating": rng.normal((left[user] * right[item]).sum(-1), NOISE_PRECISION**-0.5),
    }
