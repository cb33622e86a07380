"""One pass over every element of a variable, for its moments and to find those that mix worst."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gibbsdsl.reporting.result import Result, Variable

_BLOCK = 2**18
_FEWEST_DRAWS = 16
_CANDIDATES = 256


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` positions, spread over `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def split_moments(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, standard deviation and split R-hat of each element of (chain, draw, element)."""
    chains, length, size = draws.shape
    half, width = max(length // 2, 1), max(_BLOCK // (chains * length), 16)
    found = np.empty((3, size))
    for start in range(0, size, width):
        block = draws[:, -2 * half :, start : start + width].astype(float)
        origin = block[0, 0].copy()
        block -= origin  # So that a constant has a variance of exactly zero.
        halves = block.reshape(-1, half, block.shape[2])
        means = halves.mean(1)
        halves -= means[:, None]
        variances = np.einsum("cde,cde->ce", halves, halves) / max(half - 1, 1)
        found[:, start : start + width] = _pooled(means, variances, half)
        found[0, start : start + width] += origin
    return found[0], found[1], found[2]


def _pooled(means: np.ndarray, variances: np.ndarray, count: int) -> np.ndarray:
    mean, within, between = means.mean(0), variances.mean(0), means.var(0)
    total = within * (count - 1) / count + between
    r_hat = np.sqrt((count - 1) / count + between * len(means) / max(len(means) - 1, 1) / within)
    # Rounding alone makes a constant differ in its last digits.
    varies = (np.sqrt(total) > 1e-15 * np.abs(mean)) & (len(means) > 1) & (count > 1)
    return np.stack([mean, np.sqrt(total), np.where(varies, r_hat, np.nan)])


@dataclass(frozen=True, eq=False)
class Survey:
    variable: Variable
    mean: np.ndarray
    sd: np.ndarray
    r_hat: np.ndarray
    """NaN where an element is constant, and infinite where it is frozen at different values."""
    draws: np.ndarray | None = None
    """By chain, draw and element: all of them, or those that were read from a large file."""
    looked_at: int = 0
    """How many draws, of all chains, the moments come from."""

    @property
    def partial(self) -> bool:
        """Whether only some of its draws were read."""
        return self.draws is not None and self.draws.shape[:2] != self.variable.array.shape[:2]

    @cached_property
    def varying(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.r_hat))

    @cached_property
    def worst(self) -> np.ndarray:
        """Elements, from the highest R-hat down. The few draws of a survey only shortlist them."""
        order = self.varying[np.argsort(-self.r_hat[self.varying], kind="stable")[:_CANDIDATES]]
        if self.draws is None or self.looked_at == len(self.draws) * self.draws.shape[1]:
            return order
        order = order[: max(2**23 // (len(self.draws) * self.draws.shape[1]), 4)]
        return order[np.argsort(-split_moments(self.draws[:, :, order])[2], kind="stable")]

    @property
    def highest_r_hat(self) -> float:
        return float(self.r_hat[self.varying].max(initial=1.0))

    def shown(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """`count` elements in order, and which of them are there for being among the worst."""
        size = self.variable.size
        if count >= size:
            return np.arange(size), np.zeros(size, bool)
        worst = self.worst[: math.ceil(count / 2)]
        # An even stride could fall on one column of a table, or miss all that varies.
        pool = self.varying if len(self.varying) >= count else np.arange(size)
        sample = np.random.default_rng(0).choice(pool, count, replace=False)
        sample = sample[~np.isin(sample, worst)][: count - len(worst)]
        elements = np.sort(np.concatenate([worst, sample]))
        return elements, np.isin(elements, worst)


def survey(variable: Variable, result: Result, budget: int) -> Survey:
    """Looks at about `budget` values: fewer draws of each chain if need be, then fewer chains."""
    if variable.spread is not None:
        means, spreads = (
            array.to_numpy().astype(float).reshape(result.chains, -1)
            for array in (variable.array, variable.spread)
        )
        count = result.summarized_draws
        mean, sd, r_hat = _pooled(means, spreads**2, max(count, 1))
        return Survey(variable, mean, sd, r_hat, None, count * result.chains)
    chains, length = variable.array.shape[:2]
    step = math.ceil(length / max(budget // (chains * variable.size), _FEWEST_DRAWS))
    looked_at = math.ceil(length / step)
    skip = math.ceil(chains / max(budget // (looked_at * variable.size), 4))
    if variable.array.variable._in_memory:
        draws = variable.array.to_numpy().reshape(chains, length, -1)
        part = draws[::skip, ::step]
    else:
        read = variable.array[::skip, ::step].to_numpy()
        draws = part = read.reshape(*read.shape[:2], -1)
    return Survey(variable, *split_moments(part), draws, len(part) * part.shape[1])
