"""Dispersed starting values, and what the density says of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.families.spaces import (
    Between,
    Continuous,
    Finite,
    HalfLine,
    Integer,
    Jumping,
    PositiveDefinite,
    Simplex,
)
from gibbsdsl.ir.bounds import bounds
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import Node, Tensor, data
from gibbsdsl.ir.platforms import fence
from gibbsdsl.ir.stacking import stack_alike
from gibbsdsl.random.source import Source
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.base import per_site

ATTEMPTS = 12
_SAFE = 1e20


class Spread(NamedTuple):
    """How starts are scattered. Probes of the model use other spreads than the chains do."""

    radius: Array | float = 2.0
    """The half-width in free coordinates. It shrinks after each infeasible attempt."""
    position: Array | float = np.nan
    """If not NaN, every finite element starts at this fraction of the way through its values."""
    attempts: Any = ATTEMPTS


class Start(NamedTuple):
    values: dict[str, Any]
    holds: dict[str, Array]
    """Whether each value that the caller gave lies in its variable's space."""
    totals: Any
    """For each factor: -inf if any term is, and otherwise their sum."""
    index_ranges: Array
    """The least and greatest value of each index that is not proved to be in range."""

    @property
    def feasible(self) -> Array:
        return jnp.isfinite(self.totals).all(-1)


def assess(
    graph: Graph, values: dict[str, Array], holds: dict[str, Array], roughly: bool = False
) -> Start:
    """`roughly` puts a total of zero for each factor that is sure to be finite."""
    scope, nodes = graph.scope(values), [factor.terms.node for factor in graph.factors]
    if roughly:
        nodes = [data(0.0, x.dtype) if np.abs(bounds(x)).max() < _SAFE else x for x in nodes]
    terms = _each(scope, nodes, _total)
    ranges = [
        _each(scope, [use.node for use in graph.index_uses], end) for end in (jnp.min, jnp.max)
    ]
    return Start(values, holds, terms, jnp.stack(ranges, -1))


def _total(terms: Array, axis: int) -> Array:
    return jnp.where((terms == -jnp.inf).any(axis), -jnp.inf, terms.sum(axis))


def _each(scope: Scope, nodes: Sequence[Node], reduce: Callable[[Array, int], Array]) -> Array:
    """One number for each of `nodes`."""
    stacks = stack_alike([node if node.size else data(0.0, node.dtype) for node in nodes])
    rows = (scope.tensor(Tensor(s.node, s.shape)).reshape(len(s.members), -1) for s in stacks)
    found = jnp.concatenate([jnp.zeros(0), *(reduce(row, 1).astype(float) for row in rows)])
    return found[np.argsort(np.array([m for stack in stacks for m in stack.members], int))]


def find_start(graph: Graph, source: Source, given: Mapping[str, Any], spread: Spread) -> Start:
    """The first feasible one of some attempts, or else the last. `given` is NaN where free."""

    def attempt(carry: tuple[Array, Start]) -> tuple[Array, Start]:
        turn, _ = carry
        # The first attempts differ only by chance; the later ones close in on the centre.
        radius = spread.radius * 0.25 ** jnp.maximum(turn - 3, 0).astype(float)
        return turn + 1, _scatter(graph, source[turn], given, spread._replace(radius=radius))

    def again(carry: tuple[Array, Start]) -> Array:
        turn, start = carry
        return (turn == 0) | ((turn < spread.attempts) & ~start.feasible)

    blank = Start(
        {x.name: jnp.zeros(x.leaf.shape, x.leaf.dtype) for x in graph.latents},
        {name: jnp.asarray(True) for name in given},
        jnp.zeros(len(graph.factors)),
        jnp.zeros((len(graph.index_uses), 2)),
    )
    return lax.while_loop(again, attempt, (jnp.int32(0), blank))[1]


def component_scales(graph: Graph) -> set[Latent]:
    """The scales and weights of a mixture's components, which start out equal.

    Otherwise one component takes every point, and the others never recover.
    """
    labels: dict[Node, int] = {x.leaf: x.size for x in graph.latents if isinstance(x.space, Finite)}
    found: set[Latent] = set()
    for inputs in {factor.terms.node.inputs for factor in graph.factors}:
        if points := max((labels.get(leaf, 0) for leaf in inputs), default=0):
            found.update(x for x in graph.latents if x.leaf in inputs and 4 * x.leaf.size < points)
    return {
        x for x in found if isinstance(x.space, HalfLine | Between | Simplex | PositiveDefinite)
    }


def _scatter(graph: Graph, source: Source, given: Mapping[str, Array], spread: Spread) -> Start:
    known: dict[Node, Array] = {}
    scope, holds, even = Scope({}), {}, component_scales(graph)
    for i, latent in enumerate(graph.latents):
        ends = list(map(scope.tensor, latent.ends))
        low, high, centre = (
            scope.tensor(hint) if hint and hint.node.inputs <= known.keys() else None
            for hint in (*latent.limits, latent.centre)
        )
        stored = _dispersed(latent, source[i][0], spread, ends, centre, latent in even)
        if low is not None or high is not None:
            stored = _within(latent, source[i][1], stored, ends, low, high)
        if latent.name in given:
            value = given[latent.name]
            free = jnp.isnan(value).reshape(*latent.batch, -1).all(-1)
            holds[latent.name] = (free | latent.space.holds(value, *ends)).all()
            stored = jnp.where(per_site(free, stored), stored, latent.space.encode(value, *ends))
        known[latent.leaf] = stored = fence(stored)
        scope = scope.bind({latent.leaf: stored})
    values = {latent.name: known[latent.leaf] for latent in graph.latents}
    return assess(graph, values, holds, roughly=True)


def _dispersed(
    latent: Latent,
    source: Source,
    spread: Spread,
    ends: list[Array],
    centre: Array | None,
    even: bool,
) -> Array:
    space = latent.space
    # On the whole line a wide probe must outreach any table, as it does in logs.
    reach = spread.radius * jnp.maximum(spread.radius / 2, 1) ** 6
    if isinstance(space, Continuous):
        offset = 2 * source.uniform(latent.batch + space.free_event) - 1
        if even:
            shared = offset[(0,) * len(latent.batch)] * isinstance(space, HalfLine)
            offset = jnp.where(spread.radius > Spread().radius, offset, shared)
        if type(space) is not Continuous:
            return space.from_free(spread.radius * offset)
        return reach * offset + (0 if centre is None else centre)
    if isinstance(space, Integer):
        # Half start by zero, where a count can have a mode of its own.
        side, offset = source.uniform((2, *latent.batch))
        middle = space.clip(
            side * 0
            if centre is None
            else jnp.where((side < 0.5) & jnp.isfinite(centre), centre, 0)
        )
        return space.clip(middle + jnp.round(2 * reach * (2 * offset - 1)))
    assert isinstance(space, Jumping)
    stored = space.scatter(source, latent.batch, *ends)
    if isinstance(space, Finite):
        common = jnp.round(spread.position * (len(space.values) - 1))
        return jnp.where(jnp.isnan(common), stored, common.astype(space.dtype))
    return stored


def _within(
    latent: Latent,
    source: Source,
    stored: Array,
    ends: list[Array],
    low: Array | None,
    high: Array | None,
) -> Array:
    """`stored`, with each value that breaks a limit brought just inside it."""
    space, value = latent.space, latent.space.decode(stored, *ends)
    least, most = -jnp.inf if low is None else low, jnp.inf if high is None else high
    inset = source.uniform(latent.batch) * jnp.minimum(
        most - least, 2 + 1e-3 * jnp.abs(jnp.clip(value, least, most))
    )
    inset = jnp.round(inset) if space.discrete else inset
    moved = space.encode(jnp.where(value < least, least + inset, most - inset), *ends)
    return jnp.where((value < least) | (value > most), moved, stored)
