"""Listing the states of a finite model, with their probabilities and labels."""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Hashable
from itertools import combinations, permutations
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from gibbsdsl.engine.programs import Program
from gibbsdsl.engine.starting import refuse_invalid
from gibbsdsl.errors import ModelError
from gibbsdsl.families.spaces import Counts, Finite, Permutation
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.sweep.starts import Start, assess
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.tracing.indexing import out_of_range

MOST_COMBINATIONS = 2**22
_BATCH_NUMBERS = 2**20


class States(NamedTuple):
    """The states that the density allows. Every array has a leading axis for them."""

    stored: dict[str, np.ndarray]
    values: dict[str, np.ndarray]
    """Each variable and deterministic, as `sample` would record it."""
    target: np.ndarray


def require_few(graph: Graph) -> None:
    """Refuse a model that is not finite, or whose values have too many combinations to try."""
    digits = sum(latent.size * _log_count(latent) for latent in graph.latents) / math.log(10)
    if digits > math.log10(MOST_COMBINATIONS + 0.5):
        raise ModelError(
            f"The model's values have about 10^{digits:.1f} combinations, and gd.exact_chain can "
            f"search at most {MOST_COMBINATIONS:,} for its states. Make the model smaller, or "
            "clamp some variables with `fix`."
        )


def _log_count(latent: Latent) -> float:
    """The log of how many values one event has."""
    space = latent.space
    if isinstance(space, Finite):
        return math.log(len(space.values))
    if isinstance(space, Permutation):
        return math.lgamma(space.event[0] + 1)
    if isinstance(space, Counts):
        parts = space.event[0]
        return math.lgamma(space.most + parts) - math.lgamma(space.most + 1) - math.lgamma(parts)
    raise ModelError(
        f"gd.exact_chain needs a finite model, but {latent.name!r} is "
        f"{'an unbounded integer' if space.discrete else 'continuous'}. Give it a domain such as "
        "gd.Finite or gd.Integer(low, high), or clamp it with `fix`."
    )


def _events(latent: Latent) -> list[np.ndarray]:
    """For each event of a latent, its stored values in increasing order."""
    space = latent.space
    if isinstance(space, Finite):
        return [np.arange(len(space.values), dtype=space.dtype)] * latent.size
    if isinstance(space, Permutation):
        return [np.array(list(permutations(range(space.event[0]))), space.dtype)] * latent.size
    found, parts = [], space.event[0]
    for total in np.asarray(Scope({}).tensor(latent.ends[0]), int).ravel():
        bars = np.array(list(combinations(range(total + parts - 1), parts - 1)), int)
        found.append((np.diff(bars, prepend=-1, append=total + parts - 1) - 1).astype(space.dtype))
    return found


def _log_densities(graph: Graph, found: Start) -> np.ndarray:
    """Of a batch of states, none of which may show a fault that `sample` would refuse."""
    for use, ranges in zip(graph.index_uses, found.index_ranges.swapaxes(0, 1), strict=True):
        low, high = ranges.min(), ranges.max()
        if low < 0 or high > use.most:
            inside = f"In {use.origin}, an index inside a `{use.inside}` is out of range."
            worst = int(low if low < 0 else high)
            raise ModelError(inside if use.inside else out_of_range(use.origin, worst, use.most))
    forbidden = (found.totals == -np.inf).any(1)
    logs = np.where(forbidden[:, None], -np.inf, found.totals).sum(1)
    for row in np.flatnonzero(~(logs < np.inf))[:1]:
        refuse_invalid(graph, found._replace(totals=found.totals[row]))
    return logs


def list_states(graph: Graph, most: int, device: Any) -> States:
    events = {latent: _events(latent) for latent in graph.latents}
    count = math.prod(len(table) for tables in events.values() for table in tables)

    def stored_at(numbers: np.ndarray) -> dict[str, np.ndarray]:
        found, place = {}, count
        for latent, tables in events.items():
            digits = np.empty((len(numbers), len(tables), *latent.space.event), latent.leaf.dtype)
            for i, table in enumerate(tables):
                place //= len(table)
                digits[:, i] = table[numbers // place % len(table)]
            found[latent.name] = digits.reshape(len(numbers), *latent.leaf.shape)
        return found

    def weigh(stored: dict[str, Array]) -> Start:
        return assess(graph, stored, {})._replace(values={})

    def read(stored: dict[str, Array]) -> dict[str, Array]:
        scope = graph.scope(stored)
        return {name: scope.tensor(graph.values[name]) for name in graph.recorded}

    cost = sum(factor.terms.node.size for factor in graph.factors) + len(events)
    width = int(np.clip(_BATCH_NUMBERS // cost, 1, min(count, 2**14)))
    program = Program(jax.vmap(weigh), device, stored_at(np.zeros(width, int)))
    numbers, logs = np.zeros(0, int), np.zeros(0)
    for first in range(0, count, width):
        batch = np.arange(first, first + width)
        found = _log_densities(graph, jax.device_get(program(stored_at(batch % count))))
        allowed = (found > -np.inf) & (batch < count)
        numbers, logs = np.append(numbers, batch[allowed]), np.append(logs, found[allowed])
        if len(numbers) > most:
            raise ModelError(
                f"The model has more than {most:,} states, which is gd.exact_chain's limit. Make "
                "the model smaller, clamp some variables with `fix`, or raise `max_states`."
            )
    if not len(logs):
        raise ModelError("The log-density is -inf at every state. Check the model's constraints.")
    stored, weights = stored_at(numbers), np.exp(logs - logs.max())
    values = jax.device_get(Program(jax.vmap(read), device, stored)(stored))
    return States(stored, {name: values[name] for name in graph.recorded}, weights / weights.sum())


def labels(columns: dict[str, np.ndarray]) -> list[Hashable]:
    """For one variable its values, and for several a named tuple of them. Arrays are tuples."""
    rows = [list(map(_frozen, column.tolist())) for column in columns.values()]
    if len(rows) == 1:
        return rows[0]
    state = namedtuple("State", columns, rename=True)  # type: ignore[misc]
    return [state(*row) for row in zip(*rows, strict=True)]


def _frozen(value: Any) -> Hashable:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
