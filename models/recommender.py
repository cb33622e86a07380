"""Predicting ratings, with intervals, by Bayesian matrix factorisation.

The model of Salakhutdinov and Mnih (2008), with an effect for each user and item. A user or item
with no ratings is drawn from its population, so its predictions are wider.

Rotating all the factors changes no rating, so chains never agree on the factors themselves.
`predict` keeps only what they do agree on: the expected ratings and the noise. On large, sparse
data those too mix slowly, and a run may warn long after its held-out error has settled.
"""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import gibbsdsl as gd

model = gd.Model("recommender")
model.declare(noise_precision=dist.Gamma(1.0, 1.0))


@model.variable
def overall(rating):
    return dist.Normal(rating.mean(), 1.0)


def precision_prior(rank):
    return dist.Wishart(float(rank), jnp.eye(rank))


def mean_prior(precision):
    return dist.MultivariateNormal(jnp.zeros(len(precision)), precision_matrix=2 * precision)


def factor_prior(mean, precision, count):
    return dist.MultivariateNormal(mean, precision_matrix=precision).expand([count])


def effect_prior(precision, count):
    return dist.Normal(0.0, precision**-0.5).expand([count])


for side in ("user", "item"):
    model.declare(**{f"{side}_effect_precision": dist.Gamma(1.0, 0.1)})
    for part, prior, inputs in [
        ("precision", precision_prior, ["rank"]),
        ("mean", mean_prior, [f"{side}_precision"]),
        ("factors", factor_prior, [f"{side}_mean", f"{side}_precision", f"{side}s"]),
        ("effect", effect_prior, [f"{side}_effect_precision", f"{side}s"]),
    ]:
        model.variable(prior, name=f"{side}_{part}", inputs=inputs)


def score(user, item, overall, user_effect, item_effect, user_factors, item_factors):
    taste = (user_factors[user] * item_factors[item]).sum(-1)
    return overall + user_effect[user] + item_effect[item] + taste


PARTS = ["overall", "user_effect", "item_effect", "user_factors", "item_factors"]
model.deterministic(score, name="fitted", inputs=["user", "item", *PARTS], record=False)
model.deterministic(score, name="expected", inputs=["wanted_user", "wanted_item", *PARTS])


@model.observed
def rating(fitted, noise_precision):
    return dist.Normal(fitted, noise_precision**-0.5)


def encode(ratings, wanted, rank):
    """The model's data, from frames of `user`, `item` and (in the first) `rating`.

    Ids may be strings, or numbers with gaps. Ratings should be on a scale of a few points.
    """
    data = {"rating": ratings["rating"].to_numpy(float), "rank": rank}
    for column in ("user", "item"):
        codes, ids = pd.factorize(pd.concat([ratings[column], wanted[column]]))
        if (codes < 0).any():
            raise ValueError(f"the column {column!r} has a missing id")
        data[column], data[f"wanted_{column}"] = np.split(codes, [len(ratings)])
        data[f"{column}s"] = len(ids)
    return data


def start(data):
    """An `init` with small factors. Large ones take on the effects' work, and shed it slowly."""
    rng, init = np.random.default_rng(0), {}
    for side in ("user", "item"):
        init[f"{side}_factors"] = rng.normal(0, 0.1, (data[f"{side}s"], data["rank"]))
        init[f"{side}_mean"] = init[f"{side}_effect"] = 0.0
    return init


def predict(ratings, wanted, rank=10, probability=0.9, **options):
    """`wanted`, with each pair's `expected` rating and an interval from `low` to `high`.

    The interval is for the rating itself, noise included. `options` go to `gd.sample`.
    """
    data = encode(ratings, wanted, rank)
    options = {"init": start(data)} | options
    draws = gd.sample(model, data, keep=["expected", "noise_precision"], **options)
    means = draws.posterior["expected"].to_numpy().reshape(-1, len(wanted))
    noise = draws.posterior["noise_precision"].to_numpy().reshape(-1, 1) ** -0.5
    simulated = np.random.default_rng(options.get("seed")).normal(means, noise)
    low, high = np.quantile(simulated, [(1 - probability) / 2, (1 + probability) / 2], axis=0)
    return wanted.assign(expected=means.mean(0), low=low, high=high)


def example_tables(scale=1):
    """Simulated ratings of rank 2: a frame to train on, and one held out with all of one film."""
    rng, people = np.random.default_rng(0), 60 * scale
    users, items = np.nonzero(rng.random((people, 40)) < 0.6)
    tastes = rng.normal(0, 0.7, (people, 2)) @ rng.normal(0, 0.7, (2, 40))
    means = 3 + rng.normal(0, 0.4, (people, 1)) + rng.normal(0, 0.4, 40) + tastes
    table = pd.DataFrame(
        {
            "user": 1000 + 7 * users,
            "item": [f"film {number}" for number in items],
            "rating": rng.normal(means[users, items], 0.5),
        }
    )
    held = (rng.random(len(table)) < 0.2) | (items == 0)
    return table[~held], table[held]


def example_data(scale=1):
    return encode(*example_tables(scale), rank=2)


if __name__ == "__main__":
    result = predict(*example_tables(), rank=2, thin=3, seed=1)
    error = np.sqrt(np.mean((result["expected"] - result["rating"]) ** 2))
    covered = result["rating"].between(result["low"], result["high"]).mean()
    print(result.head(8).round(2))
    print(f"Held out: RMSE {error:.2f}, and 90% intervals cover {covered:.0%}.")
