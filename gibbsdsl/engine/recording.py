"""What is kept of each draw: values, running moments and statistics."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import psutil
from jax import Array

from gibbsdsl.errors import ModelError, suggestion
from gibbsdsl.ir.bounds import bounds
from gibbsdsl.sweep.kernel import Kernel, State
from gibbsdsl.tracing.graph import Graph

_WIDE_ELEMENTS = 4096


class Moments(NamedTuple):
    """A mean and a sum of squared deviations, over a count that the holder knows."""

    mean: Any
    squares: Any

    def with_draw(self, value: Array, count: Array) -> Moments:
        """Welford's step, for the draw that makes `count`."""
        offset = value - self.mean
        return Moments(self.mean + offset / count, self.squares + offset * offset * (1 - 1 / count))

    def merged(self, count: int, other: Moments, other_count: int) -> Moments:
        offset, share = other.mean - self.mean, other_count / max(count + other_count, 1)
        return Moments(
            self.mean + offset * share, self.squares + other.squares + offset**2 * (count * share)
        )


class Selection:
    """The names that are stored draw by draw, and those that are summarised."""

    def __init__(
        self, graph: Graph, keep: Iterable[str] | str | None, summarize: Iterable[str] | str
    ) -> None:
        self.graph = graph
        self.summarized = self._names("summarize", summarize or ())
        self.kept = (
            [n for n in graph.recorded if n not in self.summarized]
            if keep is None
            else self._names("keep", keep)
        )

    def _names(self, option: str, given: Iterable[str] | str) -> list[str]:
        names = list(dict.fromkeys([given] if isinstance(given, str) else given))
        for name in names:
            if name not in self.graph.values:
                raise ModelError(
                    f"`{option}` names {name!r}, which is not a latent variable or a deterministic."
                    f"{suggestion(name, self.graph.values)}"
                )
        return names

    def dtype(self, name: str) -> np.dtype:
        """Booleans become integers for ArviZ, and a large field of small integers is narrow."""
        node, shape = self.graph.values[name]
        low, high = bounds(node)
        if node.dtype.kind in "biu" and math.prod(shape) > _WIDE_ELEMENTS:
            for narrow in (np.int8, np.int16, np.int32):
                if np.iinfo(narrow).min < low and high < np.iinfo(narrow).max:
                    return np.dtype(narrow)
        return jnp.result_type(int) if node.dtype == bool else node.dtype

    def bytes_per_draw(self) -> dict[str, int]:
        return {
            n: math.prod(self.graph.values[n].shape) * self.dtype(n).itemsize for n in self.kept
        }

    def require_memory(self, chains: int, draws: int) -> None:
        sizes = self.bytes_per_draw() | {"lp": 8}
        summaries = sum(math.prod(self.graph.values[name].shape) for name in self.summarized)
        needed, free = chains * (draws * sum(sizes.values()) + 48 * summaries), _free_memory()
        if needed > 0.8 * free:
            raise ModelError(
                f"{chains} chains of {draws} draws need {needed / 1e9:,.1f} GB, mostly for "
                f"{max(sizes, key=sizes.__getitem__)!r}, and {free / 1e9:,.1f} GB of memory is free. "
                "Store fewer variables with `keep`, take running moments with `summarize`, or ask "
                "for fewer `draws` with a larger `thin`."
            )


def _free_memory() -> int:
    free = int(psutil.virtual_memory().available)
    limit = Path("/sys/fs/cgroup/memory.max")  # A container sees its host's memory as free.
    if limit.exists() and (text := limit.read_text().strip()).isdigit():
        return min(free, int(text) - int(psutil.Process().memory_info().rss))
    return free


class Record(NamedTuple):
    values: dict[str, Any]
    statistics: dict[str, Any]


class Recorder:
    def __init__(self, kernel: Kernel, selection: Selection) -> None:
        self.kernel, self.selection = kernel, selection
        self._log_density = kernel.graph.log_density()
        self._rates: dict[str, int] = {}
        for position, step in enumerate(kernel.plan.steps):
            if step.kernel.rejects:
                name = "acceptance_rate_" + "_".join(step.variables)
                self._rates[f"{name}_{position}" if name in self._rates else name] = position

    def blank_moments(self) -> dict[str, Moments]:
        zeros = {
            name: jnp.zeros(self.kernel.graph.values[name].shape)
            for name in self.selection.summarized
        }
        return {name: Moments(zero, zero) for name, zero in zeros.items()}

    def record(
        self, state: State, moments: dict[str, Moments], count: Array
    ) -> tuple[State, dict[str, Moments], Record]:
        scope, tensors = self.kernel.scope(state), self.kernel.graph.values
        values = {
            n: scope.tensor(tensors[n]).astype(self.selection.dtype(n)) for n in self.selection.kept
        }
        statistics = {"lp": scope(self._log_density).reshape(())}
        for name, position in self._rates.items():
            statistics[name] = state.counts[position][0] / state.counts[position][1]
        moments = {
            n: own.with_draw(scope.tensor(tensors[n]).astype(float), count)
            for n, own in moments.items()
        }
        return (
            state._replace(counts=list(map(jnp.zeros_like, state.counts))),
            moments,
            Record(values, statistics),
        )
