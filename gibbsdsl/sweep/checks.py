"""Checking the user's conditionals against the log-density.

A distribution is checked exactly, by density ratios. A keyed draw X is checked by letting a
reversible Metropolis kernel take it to X': if X is from the conditional, X' - X is as likely
to be negative as positive. Hoeffding's bound then limits false alarms.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.structure import Structure, analyse, block_terms
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.lowering.local import LocalConditional
from gibbsdsl.lowering.program import StepProgram, Stored, make_layouts
from gibbsdsl.lowering.restriction import COLOUR, this_colour
from gibbsdsl.planning.plan import Step
from gibbsdsl.random.source import Source
from gibbsdsl.tracing.graph import Graph, UserSampler
from gibbsdsl.updates.base import Values, by_site, select
from gibbsdsl.updates.coordinates import Coordinates
from gibbsdsl.updates.metropolis import jumped
from gibbsdsl.updates.user import UserConditional, draw

FALSE_ALARM = 1e-8
_WORK = 2**23
_POOL, _STEPS = 16, 4
Named = Mapping[str, Array]


class Finding(NamedTuple):
    """The worst that a check saw."""

    outside: Array
    """Whether the conditional drew a value that the density forbids."""
    excess: Array
    """Above one, the conditional is wrong."""
    expected: Array
    found: Array


def _worst(findings: Finding) -> Finding:
    which = jnp.argmax(findings.excess.ravel())
    return Finding(findings.outside.any(), *(field.ravel()[which] for field in findings[1:]))


def _stacked(findings: list[Finding]) -> Finding:
    return _worst(jax.tree.map(lambda *fields: jnp.stack(fields), *findings))


class _View:
    """The conditionals of a block at states given by name."""

    def __init__(self, graph: Graph, structure: Structure, sampler: UserSampler) -> None:
        self.graph, self.cost = graph, structure.cost + structure.block.size
        self.layouts = make_layouts(graph, [structure])
        self.program = StepProgram(structure, UserConditional(sampler), self.layouts)

    def _stored(self, values: Named) -> Stored:
        return {x.name: self.layouts[x.leaf].split(values[x.name]) for x in self.graph.latents}

    def conditional(self, values: Named, stage: int, colour: Array) -> LocalConditional:
        scope, progress = self.program.begin(self._stored(values), [], jnp.zeros(0))
        return self.program.conditional(scope, progress, stage, colour)

    def real(self, stage: int, colour: Array) -> Array:
        return Scope({COLOUR: colour})(this_colour(self.program.locals[stage].stage.real))

    def written(self, values: Named, stage: int, colour: Array, new: Values) -> Named:
        leaves, stored = self.program.block.leaves, self._stored(values)
        parts = self.program.written(
            tuple(stored[leaf.name] for leaf in leaves), stage, new, colour
        )
        return {
            **values,
            **{x.name: self.layouts[x].join(p) for x, p in zip(leaves, parts, strict=True)},
        }

    def over_colours(self, most: int, check: Callable[[int, Array], Finding]) -> Finding:
        """The worst finding over each stage's colours, or over `most` of them evenly spaced."""
        findings = []
        for stage, local in enumerate(self.program.locals):
            count = local.stage.colours
            colours = np.linspace(0, count - 1, min(count, most)).astype(np.int32)
            findings.append(
                _worst(lax.map(lambda colour, stage=stage: check(stage, colour), colours))
            )
        return _stacked(findings)


def make_check(graph: Graph, step: Step) -> Callable[[Source, Named], Finding] | None:
    """The check of one step at a state, if it is a conditional that can be checked."""
    if not isinstance(step.kernel, UserConditional):
        return None
    sampler = step.kernel.sampler
    view = _View(graph, step.structure, sampler)
    if sampler.laws:
        return lambda source, values: view.over_colours(
            64, lambda *where: _ratios(sampler, view, source, values, *where)
        )
    if sampler.reads_itself and sampler.origin.joint:
        return None
    if sampler.reads_itself:
        return lambda source, values: view.over_colours(
            8, lambda *where: _symmetry(sampler, view, where, view, where, source, values)
        )
    blocks = [Block((latent,), len(latent.batch)) for latent in sampler.latents]
    probes = [_View(graph, analyse(block, block_terms(graph, block)), sampler) for block in blocks]

    def check(source: Source, values: Named) -> Finding:
        return _stacked(
            [
                probe.over_colours(
                    8,
                    lambda *where, probe=probe: _symmetry(
                        sampler, view, (0, jnp.int32(0)), probe, where, source, values
                    ),
                )
                for probe in probes
            ]
        )

    return check


def _perturbed(
    conditional: LocalConditional, source: Source, values: Values, step: Array, scale: Array
) -> tuple[Values, Array]:
    coordinates = Coordinates(conditional.block, conditional.shape)
    return jumped(
        conditional, source, coordinates.moved(values, coordinates.of(values) + step), scale
    )


def _ratios(
    sampler: UserSampler, view: _View, source: Source, values: Named, stage: int, colour: Array
) -> Finding:
    """Compare log p(x') - log p(x) with the conditional's, for a typical x and x' of all sorts."""
    conditional = view.conditional(values, stage, colour)
    laws = [sampler.laws[sampler.latents.index(latent)] for latent in conditional.block.latents]
    current, shape, real = conditional.current, conditional.shape, view.real(stage, colour)
    free_shape = (*shape, Coordinates(conditional.block, shape).size)
    precision = float(jnp.finfo(jnp.result_type(float)).eps)

    def scores(turn: Array) -> tuple[Array, Array, Array]:
        """Turns cycle through a draw, a step away from one, and a step away from the state."""
        own = source[turn]
        drawn, valid = draw(sampler, conditional, own[0])
        scale = jnp.exp(8 * own[1].uniform(shape) - 6)
        near = select(jnp.broadcast_to(turn % 3 == 1, shape), drawn, current)
        other, inside = _perturbed(
            conditional, own[2], near, scale[..., None] * own[3].normal(free_shape), scale
        )
        point = select((turn % 3 == 0) | ~inside, drawn, other)
        density = conditional.log_density(point)
        return (
            density,
            conditional.log_law(laws, point, current),
            (turn % 3 == 0) & ~(valid & jnp.isfinite(density)),
        )

    turns = 3 * int(np.clip(_WORK // view.cost // 64, 2, 16))
    density, law, outside = lax.map(scores, jnp.arange(turns))
    expected, found = density - density[0], jnp.where(jnp.isnan(law), -jnp.inf, law) - law[0]
    size = jnp.abs(density[0]) + jnp.abs(law[0]) + jnp.abs(jnp.nan_to_num(expected, neginf=0))
    tolerance = 10 * math.sqrt(precision) * 100 ** (precision < 1e-10) + 3e3 * precision * size
    # Where both give a point next to no weight, the conditional's parameters may have rounded it.
    floor = 0.4 * math.log(precision)
    misses = (found == -jnp.inf) & (
        expected
        > (
            floor
            if conditional.block.latents[0].space.discrete
            else 0.9 * math.log(jnp.finfo(found.dtype).tiny)
        )
    )
    counts = real & ((jnp.maximum(expected, found) > floor) | misses) & jnp.isfinite(density[0])
    gap = jnp.nan_to_num(jnp.abs(expected - found), nan=jnp.inf, posinf=jnp.inf)
    return _worst(Finding(outside & real, jnp.where(counts, gap / tolerance, 0), expected, found))


def _symmetry(
    sampler: UserSampler,
    view: _View,
    drawn_at: tuple[int, Array],
    probe: _View,
    probed_at: tuple[int, Array],
    source: Source,
    values: Named,
) -> Finding:
    """Test the sites of one colour of `probe`, after draws at one colour of `view`."""
    before = view.conditional(values, *drawn_at)
    real = probe.real(*probed_at)

    def drawn(source: Source) -> tuple[LocalConditional, Array]:
        new, valid = draw(sampler, before, source)
        invalid = (view.real(*drawn_at) & ~valid).any()
        return probe.conditional(view.written(values, *drawn_at, new), *probed_at), invalid

    def place(turn: Array) -> Array:
        conditional = drawn(source[0][turn])[0]
        return _numbers(conditional, conditional.current)

    # Differences between other draws make steps of the right size, whatever the conditional.
    pool = lax.map(place, jnp.arange(_POOL))

    def signs(turn: Array) -> tuple[Array, Array]:
        own = source[1][turn]
        conditional, invalid = drawn(own[0])
        coordinates, shape = Coordinates(conditional.block, conditional.shape), conditional.shape

        def walk(turn: Array, carry: tuple[Values, Array]) -> tuple[Values, Array]:
            mine = own[1][turn]
            first, second = mine[0].integer(_POOL, (2,))
            step = (
                pool[first]
                - pool[second]
                + jnp.exp(-20 * mine[1].uniform(shape))[..., None] * mine[2].normal(pool.shape[1:])
            )
            candidate, valid = _perturbed(
                conditional, mine[3], carry[0], step[..., : coordinates.size], jnp.abs(step).max(-1)
            )
            density = coordinates.log_density(conditional, candidate)
            accepted = valid & mine[4].accept(density - carry[1])
            return select(accepted, candidate, carry[0]), jnp.where(accepted, density, carry[1])

        start = coordinates.log_density(conditional, conditional.current)
        moved, end = lax.fori_loop(0, _STEPS, walk, (conditional.current, start))
        changes = [
            (end - start)[..., None],
            _numbers(conditional, moved) - _numbers(conditional, conditional.current),
        ]
        # Rounding in a huge log-density would itself break the symmetry.
        resolved = real & (
            jnp.maximum(jnp.abs(start), jnp.abs(end)) * jnp.finfo(start.dtype).eps < 1e-4
        )
        forbidden = invalid | (real & ~jnp.isfinite(start)).any()
        return jnp.where(resolved[..., None], jnp.sign(jnp.concatenate(changes, -1)), 0), forbidden

    replicas = int(np.clip(_WORK // (view.cost + probe.cost + 100), 8, 8192))
    batch = int(np.clip(4096 // (view.cost + probe.cost), 1, 256))

    def add(turn: Array, sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        found, forbidden = jax.vmap(signs)(turn * batch + jnp.arange(batch))
        return sums[0] + found.sum(0), sums[1] + jnp.abs(found).sum(0), sums[2] | forbidden.any()

    blank = jnp.zeros((*pool.shape[1:-1], pool.shape[-1] + 1))
    net, moves, outside = lax.fori_loop(
        0, replicas // batch, add, (blank, blank, jnp.asarray(False))
    )
    net, moves = (
        jnp.concatenate([a.ravel(), a.reshape(-1, a.shape[-1]).sum(0)]) for a in (net, moves)
    )
    limit = math.sqrt(2 * math.log(2 * 100 * net.size / FALSE_ALARM))
    scores = jnp.abs(net) / jnp.sqrt(jnp.maximum(moves, 1))
    return _worst(Finding(outside, scores / limit, jnp.full(scores.shape, limit), scores))


def _numbers(conditional: LocalConditional, values: Values) -> Array:
    """A vector for each site of a one-latent block: its free coordinates, or its stored value."""
    coordinates = Coordinates(conditional.block, conditional.shape)
    return (
        coordinates.of(values)
        if coordinates.size
        else by_site(values[0], conditional.shape).astype(float)
    )


def explain(step: Step, finding: Finding) -> str | None:
    """What is wrong with a step's conditional, if anything."""
    assert isinstance(step.kernel, UserConditional)
    sampler = step.kernel.sampler
    opening = f"The conditional {sampler.origin.name!r} is not the conditional of {', '.join(map(repr, step.variables))} under the model's density"
    if finding.outside:
        return f"{opening}: it drew a value that is NaN or that the density forbids. Check its support and parameters."
    if not finding.excess > 1:
        return None
    if sampler.laws:
        evidence = f"between two values, the log-density changes by {finding.expected:.6g} but the conditional's by {finding.found:.6g}"
    else:
        evidence = f"its draws are off by {finding.found:.1f} standard errors, where chance allows {finding.expected:.1f}"
    return f"{opening}: {evidence}. Check that it uses every term that reads the variable, covers its whole support, and has the right parameters (rate or scale, sd or variance)."
