"""Gibbs samplers derived by hand and written in NumPy, one chain to a process."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
from scipy.stats import wishart

Chain = Callable[[dict[str, Any], int, int], np.ndarray]


def prepare(
    chain: Chain, data: dict[str, Any], chains: int, sweeps: int
) -> Callable[[], np.ndarray]:
    """A call that gives the top-level parameters as (chains, sweeps, parameters)."""
    pool = ProcessPoolExecutor(min(chains, os.cpu_count() or 1), get_context("spawn"))
    return lambda: np.stack(
        list(pool.map(chain, [data] * chains, [sweeps] * chains, range(chains)))
    )


def slopes(data: dict[str, Any], sweeps: int, seed: int) -> np.ndarray:
    rng, x, y, groups = np.random.default_rng(seed), data["x"], data["response"], data["groups"]
    n, sx, sy, sxx, sxy = (
        np.bincount(data["group"], w, groups) for w in (np.ones_like(x), x, y, x * x, x * y)
    )
    effects, means, precisions, noise, syy = (
        np.zeros((2, groups)),
        np.zeros(2),
        np.ones(2),
        1.0,
        y @ y,
    )
    kept, (a, b) = np.empty((sweeps, 5)), effects
    for sweep in range(sweeps):
        normals = rng.standard_normal((2, groups))
        own = precisions[0] + noise * n
        a[:] = (precisions[0] * means[0] + noise * (sy - b * sx)) / own + normals[0] / np.sqrt(own)
        own = precisions[1] + noise * sxx
        b[:] = (precisions[1] * means[1] + noise * (sxy - a * sx)) / own + normals[1] / np.sqrt(own)
        own = 0.01 + groups * precisions
        means = precisions * effects.sum(1) / own + rng.standard_normal(2) / np.sqrt(own)
        precisions = rng.standard_gamma(1 + groups / 2, 2) / (
            1 + ((effects - means[:, None]) ** 2).sum(1) / 2
        )
        squares = syy + a @ (n * a + 2 * (b * sx - sy)) + b @ (b * sxx - 2 * sxy)
        noise = rng.standard_gamma(1 + len(y) / 2) / (1 + squares / 2)
        kept[sweep] = *means, *precisions, noise
    return kept


def mixture(data: dict[str, Any], sweeps: int, seed: int) -> np.ndarray:
    rng, y, centres = np.random.default_rng(seed), data["points"], data["centres"]
    count = len(centres)
    weights, sharpness, kept = np.ones(count) / count, np.ones(count), np.empty((sweeps, 3 * count))
    for sweep in range(sweeps):
        odds = (
            np.log(weights * np.sqrt(sharpness))[:, None]
            - sharpness[:, None] / 2 * (y - centres[:, None]) ** 2
        )
        odds = np.exp(odds - odds.max(0))
        for k in range(1, count):
            odds[k] += odds[k - 1]
        labels = (odds[:-1] < rng.random(len(y)) * odds[-1]).sum(0)
        n = np.bincount(labels, minlength=count)
        weights, own = rng.dirichlet(1 + n), 0.01 + n * sharpness
        centres = rng.normal(sharpness * np.bincount(labels, y, count) / own, own**-0.5)
        sharpness = rng.standard_gamma(1 + n / 2) / (
            1 + np.bincount(labels, (y - centres[labels]) ** 2, count) / 2
        )
        kept[sweep] = *weights, *centres, *sharpness
    return kept


def factors(data: dict[str, Any], sweeps: int, seed: int) -> np.ndarray:
    rng, rank, noise = np.random.default_rng(seed), data["rank"], data["noise"]
    sides = [data["user"], data["item"]]
    # The last row of each side stays zero, and pads the other side's lists of partners.
    vectors = [
        np.vstack([rng.normal(size=(side.max() + 1, rank)), np.zeros(rank)]) for side in sides
    ]
    tables = [_padded(own, other, data["rating"]) for own, other in (sides, sides[::-1])]
    kept = np.empty((sweeps, rank))
    for sweep in range(sweeps):
        for own, other, (partners, ratings) in zip(vectors, vectors[::-1], tables, strict=True):
            rows = own[:-1]
            count, average = len(rows), rows.mean(0)
            rate = (
                np.eye(rank)
                + count * np.cov(rows.T, bias=True)
                + 2 * count / (2 + count) * np.outer(average, average)
            )
            precision = wishart.rvs(rank + count, np.linalg.inv(rate), random_state=rng)
            mean = rng.multivariate_normal(
                count * average / (2 + count), np.linalg.inv((2 + count) * precision)
            )
            seen = other[partners]
            precisions = precision + noise * (seen.mT @ seen)
            shift = precision @ mean + noise * (ratings[:, None] @ seen)[:, 0]
            jitter = np.linalg.cholesky(precisions) @ rng.standard_normal((count, rank, 1))
            rows[:] = np.linalg.solve(precisions, shift[..., None] + jitter)[..., 0]
        kept[sweep] = mean
    return kept


def _padded(
    own: np.ndarray, other: np.ndarray, rating: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    order, counts = np.argsort(own, kind="stable"), np.bincount(own)
    used = np.arange(counts.max()) < counts[:, None]
    partners, ratings = np.full(used.shape, -1), np.zeros(used.shape)
    partners[used], ratings[used] = other[order], rating[order]
    return partners, ratings
