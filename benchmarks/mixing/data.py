"""The data of each model, and the top-level parameters that its ESS is taken over.

Only NumPy is imported, since peers read this in environments of their own. Indices start at 0.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

REFERENCE = Path(
    os.environ.get("GIBBSDSL_REFERENCE", Path(__file__).parents[3] / "shared" / "reference")
)
CAR_DEPENDENCE = 0.95
Data = dict[str, Any]


class Case(NamedTuple):
    load: Callable[[], Data]
    """Raises `FileNotFoundError` where the reference data is absent."""
    top_level: tuple[str, ...]


def _reference(folder: str, **types: type) -> Data:
    given = json.loads((REFERENCE / folder / "data.json").read_text())
    return {name: np.array(given[name], kind) for name, kind in types.items()}


def _seeds() -> Data:
    given = _reference("bugs/seeds", r=int, n=int, x1=float, x2=float)
    x1, x2 = given.pop("x1"), given.pop("x2")
    return given | {"X": np.column_stack([np.ones_like(x1), x1, x2, x1 * x2])}


def _eyes() -> Data:
    given = _reference("bugs/eyes", y=float, T=float)
    return {"y": given["y"], "label": given["T"] - 1}


def _covariates(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """An intercept, and columns that are correlated and not centred."""
    shared = rng.normal(size=(rows, 1))
    return np.column_stack([np.ones(rows), 1 + 0.7 * (shared + rng.normal(size=(rows, columns)))])


def glmm(groups: int = 500, rows: int = 20) -> Data:
    rng = np.random.default_rng(1)
    group = np.repeat(np.arange(groups), rows)
    X = np.column_stack([np.ones(len(group)), rng.normal(size=(len(group), 5))])
    logits = X @ [-0.5, 1.0, -0.7, 0.4, 0.0, 0.2] + rng.normal(0, 0.8, groups)[group]
    y = rng.binomial(1, 1 / (1 + np.exp(-logits)))
    return {"X": X, "group": group, "groups": groups, "y": y}


def negative_binomial(rows: int = 1000) -> Data:
    rng = np.random.default_rng(2)
    X = _covariates(rng, rows, 5)
    mean = np.exp(X @ [1.0, 0.5, -0.4, 0.3, 0.0, 0.1])
    return {"X": X, "y": rng.negative_binomial(3, 3 / (3 + mean))}


def crossed(rows: int = 3000, subjects: int = 100, items: int = 50) -> Data:
    rng = np.random.default_rng(3)
    subject, item = rng.integers(subjects, size=rows), rng.integers(items, size=rows)
    X = _covariates(rng, rows, 1)
    mean = X @ [2.0, 0.5] + rng.normal(0, 1.0, subjects)[subject] + rng.normal(0, 0.5, items)[item]
    sizes = {"subjects": subjects, "items": items}
    return {"X": X, "subject": subject, "item": item, "y": rng.normal(mean), **sizes}


def local_level(steps: int = 500) -> Data:
    rng = np.random.default_rng(4)
    return {"y": rng.normal(rng.normal(0, 0.3, steps).cumsum())}


def car_poisson(side: int = 15) -> Data:
    rng, areas = np.random.default_rng(5), np.arange(side**2).reshape(side, side)
    u = np.concatenate([areas[1:].ravel(), areas[:, 1:].ravel()])
    v = np.concatenate([areas[:-1].ravel(), areas[:, :-1].ravel()])
    adjacent = np.zeros((areas.size, areas.size))
    adjacent[u, v] = adjacent[v, u] = 1
    degree = adjacent.sum(1)
    root = np.linalg.cholesky(2.0 * (np.diag(degree) - CAR_DEPENDENCE * adjacent))
    field = np.linalg.solve(root.T, rng.normal(size=areas.size))
    X, expected = _covariates(rng, areas.size, 1), rng.gamma(4, 3, areas.size)
    y = rng.poisson(expected * np.exp(X @ [-0.3, 0.3] + field))
    return {"X": X, "expected": expected, "u": u, "v": v, "degree": degree, "y": y}


def robust(rows: int = 500) -> Data:
    rng = np.random.default_rng(6)
    X = _covariates(rng, rows, 4)
    return {"X": X, "y": X @ [1.0, 2.0, -1.0, 0.5, 0.0] + 0.8 * rng.standard_t(3, rows)}


def occupancy(sites: int = 200, visits: int = 4) -> Data:
    """Whether a species was seen on each visit to sites where it may be absent."""
    rng = np.random.default_rng(7)
    X, effort = _covariates(rng, sites, 2), rng.normal(size=(sites, visits))
    present = rng.logistic(X @ [0.2, 0.8, -0.6]) > 0
    noticed = rng.logistic(-0.2 + 0.7 * effort) > 0
    return {"X": X, "effort": effort, "y": (present[:, None] & noticed).astype(int)}


def tobit(rows: int = 400) -> Data:
    """Responses below zero are recorded as zero, and those rows come first."""
    rng = np.random.default_rng(8)
    X = _covariates(rng, rows, 3)
    y = np.maximum(rng.normal(X @ [-0.3, 1.0, -0.5, 0.4], 1.2), 0)
    order = np.argsort(y, kind="stable")
    return {"X": X[order], "y": y[order], "censored": int((y == 0).sum())}


def one_factor(people: int = 200) -> Data:
    rng = np.random.default_rng(9)
    loading = np.array([0.9, 0.8, 0.7, 0.6, 0.8, 0.5])
    mean = np.linspace(2, 4, len(loading)) + rng.normal(size=(people, 1)) * loading
    return {"y": rng.normal(mean, [0.5, 0.6, 0.7, 0.8, 0.6, 0.9])}


def spline(rows: int = 200, knots: int = 20) -> Data:
    """A penalised spline as a mixed model: a line, whose slope changes at each knot."""
    rng = np.random.default_rng(10)
    x = rng.uniform(size=rows)
    Z = np.maximum(x[:, None] - np.linspace(0, 1, knots + 2)[1:-1], 0)
    X = np.column_stack([np.ones(rows), x])
    return {"X": X, "Z": Z, "y": rng.normal(np.sin(2 * np.pi * x), 0.3)}


def beta_regression(rows: int = 300) -> Data:
    rng = np.random.default_rng(11)
    X = _covariates(rng, rows, 3)
    mean = 1 / (1 + np.exp(-X @ [-0.5, 0.6, -0.4, 0.2]))
    return {"X": X, "y": rng.beta(15 * mean, 15 * (1 - mean))}


def zero_inflated(rows: int = 500) -> Data:
    """Counts, some of which are zero because the unit was never at risk."""
    rng = np.random.default_rng(12)
    X, W = _covariates(rng, rows, 2), _covariates(rng, rows, 1)
    at_risk = rng.logistic(W @ [0.2, 0.7]) > 0
    return {"X": X, "W": W, "y": at_risk * rng.poisson(np.exp(X @ [0.6, 0.4, -0.3]))}


def frailty(centres: int = 30, rows: int = 15) -> Data:
    """Weibull survival times in several centres, each followed up for a limited time."""
    rng = np.random.default_rng(13)
    centre = np.repeat(np.arange(centres), rows)
    X = _covariates(rng, len(centre), 2)
    log_scale = X @ [1.0, -0.4, 0.3] + rng.normal(0, 0.4, centres)[centre]
    time, limit = np.exp(log_scale) * rng.weibull(1.5, len(X)), rng.uniform(1, 6, len(X))
    seen = {"y": np.minimum(time, limit), "event": (time < limit).astype(int)}
    return {"X": X, "centre": centre, "centres": centres, **seen}


def measurement_error(rows: int = 300) -> Data:
    """A regression on an exposure that is known only through two noisy readings."""
    rng = np.random.default_rng(14)
    exposure = rng.normal(3, 1, rows)
    readings = rng.normal(exposure[:, None], 0.7, (rows, 2))
    return {"readings": readings, "y": rng.normal(1 + 0.8 * exposure, 0.6)}


def football(teams: int = 20) -> Data:
    """The goals of each side in a season, in which every team meets every other twice."""
    rng = np.random.default_rng(15)
    hosts, guests = np.nonzero(1 - np.eye(teams))
    scorer, conceder = np.concatenate([hosts, guests]), np.concatenate([guests, hosts])
    X = np.column_stack([np.ones(len(scorer)), np.arange(len(scorer)) < len(hosts)])
    attack, defence = rng.normal(0, [[0.25], [0.15]], (2, teams))
    y = rng.poisson(np.exp(X @ [0.1, 0.3] + attack[scorer] - defence[conceder]))
    return {"X": X, "scorer": scorer, "conceder": conceder, "teams": teams, "y": y}


_SCHOOLS = "posteriordb/eight_schools-eight_schools_noncentered"
_KIDIQ = "posteriordb/kidiq-kidscore_momiq"
_MIXTURE = "posteriordb/low_dim_gauss_mix-low_dim_gauss_mix"

HELD_OUT = {
    "zero_inflated": Case(zero_inflated, ("beta", "gamma")),
    "frailty": Case(frailty, ("beta", "shape", "sigma")),
    "measurement_error": Case(measurement_error, ("beta", "mu", "spread", "error", "sigma")),
    "football": Case(football, ("beta", "attack_sd", "defence_sd")),
}
"""Written after the planner was tuned. A model that is used for tuning must leave this table."""

CASES = HELD_OUT | {
    "pumps": Case(partial(_reference, "bugs/pumps", t=float, x=int), ("alpha", "beta")),
    "rats": Case(
        partial(_reference, "bugs/rats", x=float, Y=float),
        ("alpha_c", "beta_c", "tau_c", "tau_alpha", "tau_beta"),
    ),
    "seeds": Case(_seeds, ("alpha", "tau")),
    "seeds_uniform": Case(_seeds, ("alpha", "sigma")),
    "dyes": Case(partial(_reference, "bugs/dyes", y=float), ("theta", "within", "between")),
    "eyes": Case(_eyes, ("P", "first", "theta", "tau")),
    "surgical": Case(partial(_reference, "bugs/surgical", r=int, n=int), ("mu", "tau")),
    "coal": Case(partial(_reference, "bugs/coal", y=int), ("rate", "b")),
    "eight_schools": Case(partial(_reference, _SCHOOLS, y=float, sigma=float), ("mu", "tau")),
    "kidiq": Case(partial(_reference, _KIDIQ, kid_score=float, mom_iq=float), ("beta", "sigma")),
    "gauss_mix": Case(partial(_reference, _MIXTURE, y=float), ("mu", "sigma", "theta")),
    "glmm": Case(glmm, ("beta", "sigma")),
    "negative_binomial": Case(negative_binomial, ("beta", "shape")),
    "crossed": Case(crossed, ("beta", "subject_sd", "item_sd", "sigma")),
    "local_level": Case(local_level, ("step_sd", "sigma")),
    "car_poisson": Case(car_poisson, ("beta", "tau")),
    "robust": Case(robust, ("beta", "sigma", "nu")),
    "occupancy": Case(occupancy, ("beta", "alpha")),
    "tobit": Case(tobit, ("beta", "sigma")),
    "one_factor": Case(one_factor, ("intercept", "loading", "sigma")),
    "spline": Case(spline, ("beta", "bend_sd", "sigma")),
    "beta_regression": Case(beta_regression, ("beta", "phi")),
}
