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
from gibbsdsl.ir.build import move_axes
from gibbsdsl.ir.nodes import Tensor
from gibbsdsl.ir.stacking import stack_alike
from gibbsdsl.lowering.narrowing import decoded_last
from gibbsdsl.sweep.kernel import Kernel, State
from gibbsdsl.tracing.graph import Graph
from gibbsdsl.updates.nuts import NoUTurn

LONGEST_SEGMENT = 2**14
"""Moments pass to the host, in float64, after this many draws at most."""
_WIDE_ELEMENTS = 4096


class Moments(NamedTuple):
    """A mean and a sum of squared deviations, over a count that the holder knows.

    While they are integer arrays they are the plain sums of values and of squares, which is exact
    and quicker for a variable that takes small integers.
    """

    mean: Any
    squares: Any

    def with_draw(self, value: Array, count: Array) -> Moments:
        """Welford's step, for the draw that makes `count`."""
        value = value.astype(self.mean.dtype)
        if value.dtype.kind == "i":
            return Moments(self.mean + value, self.squares + value * value)
        offset = value - self.mean
        return Moments(
            self.mean + offset * (1 / count), self.squares + offset * offset * (1 - 1 / count)
        )

    def centred(self, count: int) -> Moments:
        if self.mean.dtype.kind != "i":
            return self
        mean = self.mean / count
        return Moments(mean, self.squares - mean * self.mean)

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
        needed, free = chains * (draws * sum(sizes.values()) + 48 * summaries), free_memory()
        if needed > 0.8 * free:
            raise ModelError(
                f"{chains} chains of {draws} draws need {needed / 1e9:,.1f} GB, mostly for "
                f"{max(sizes, key=sizes.__getitem__)!r}, and {free / 1e9:,.1f} GB of memory is "
                "free. Store fewer variables with `keep`, take running moments with `summarize`, "
                "ask for fewer `draws` with a larger `thin`, or stream them to disk with `store`."
            )


def free_memory() -> int:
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
        self._log_density = decoded_last(kernel.graph.log_density())
        self._stacks: list[tuple[list[str], Tensor]] = []
        """The kept names, with those that are alike in one array."""
        by_shape: dict[object, list[str]] = {}
        tensors = kernel.graph.values
        for name in selection.kept:
            by_shape.setdefault((tensors[name].shape, selection.dtype(name)), []).append(name)
        for names in by_shape.values():
            shape = tensors[names[0]].shape
            for stack in stack_alike([tensors[name].node for name in names]):
                node = move_axes(stack.node, {-len(stack.shape): -len(shape) - 1})
                self._stacks.append(
                    ([names[m] for m in stack.members], Tensor(node, (len(stack.members), *shape)))
                )
        self._rates: dict[str, int] = {}
        for position, step in enumerate(kernel.plan.steps):
            if step.kernel.rejects:
                name = "acceptance_rate_" + "_".join(step.variables)
                self._rates[f"{name}_{position}" if name in self._rates else name] = position
        self._nuts = [i for i, s in enumerate(kernel.plan.steps) if isinstance(s.kernel, NoUTurn)]

    def bytes_per_draw(self) -> dict[str, int]:
        statistics = dict.fromkeys(["lp", *self._rates], 8) | {"diverging": bool(self._nuts)}
        return self.selection.bytes_per_draw() | statistics

    def by_name(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Recorded values, with axes for chains and draws, taken out of their stacks."""
        return {
            n: values[names[0]][:, :, i] for names, _ in self._stacks for i, n in enumerate(names)
        }

    def blank_moments(self) -> dict[str, Moments]:
        blank = {}
        for name in self.selection.summarized:
            node, shape = self.kernel.graph.values[name]
            small = node.dtype.kind in "biu" and all(
                end**2 * LONGEST_SEGMENT < 2**31 for end in bounds(node)
            )
            blank[name] = Moments(*[jnp.zeros(shape, np.int32 if small else float)] * 2)
        return blank

    def record(self, state: State) -> tuple[dict[str, Array], Record]:
        """The values that are summarised, and what is kept of this draw."""
        scope, tensors = self.kernel.scope(state), self.kernel.graph.values
        values = {
            names[0]: scope.tensor(stack).astype(self.selection.dtype(names[0]))
            for names, stack in self._stacks
        }
        statistics = {"lp": scope(self._log_density).reshape(())}
        for name, position in self._rates.items():
            statistics[name] = state.counts[position][0] / state.counts[position][1]
        if self._nuts:
            flags = [NoUTurn.diverged(own).any() for i in self._nuts for own in state.tuning[i]]
            statistics["diverging"] = jnp.stack(flags).any()
        summarized = {
            name: scope.tensor(tensors[name]).astype(self.selection.dtype(name))
            for name in self.selection.summarized
        }
        return summarized, Record(values, statistics)
