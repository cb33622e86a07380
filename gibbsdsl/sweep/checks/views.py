"""What the checks share: a block's conditionals at given states, and their findings."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.analysis.structure import Structure
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.lowering.conditional import LocalConditional
from gibbsdsl.lowering.program import StepProgram, Stored, make_layouts
from gibbsdsl.lowering.restriction import COLOUR, this_colour
from gibbsdsl.random.source import Source
from gibbsdsl.tracing.graph import Graph, UserSampler
from gibbsdsl.updates.base import Values
from gibbsdsl.updates.coordinates import Coordinates
from gibbsdsl.updates.metropolis import jumped
from gibbsdsl.updates.user import UserConditional

WORK = 2**23
"""About how many terms one check may evaluate."""
Named = Mapping[str, Array]


class Finding(NamedTuple):
    """The worst that a check saw."""

    outside: Array
    """Whether the conditional drew a value that the density forbids."""
    excess: Array
    """Above one, the conditional is wrong."""
    expected: Array
    found: Array


def worst(findings: Finding) -> Finding:
    which = jnp.argmax(findings.excess.ravel())
    return Finding(findings.outside.any(), *(field.ravel()[which] for field in findings[1:]))


def stacked(findings: list[Finding]) -> Finding:
    return worst(jax.tree.map(lambda *fields: jnp.stack(fields), *findings))


class View:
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
                worst(lax.map(lambda colour, stage=stage: check(stage, colour), colours))
            )
        return stacked(findings)


def perturbed(
    conditional: LocalConditional, source: Source, values: Values, step: Array, scale: Array
) -> tuple[Values, Array]:
    coordinates = Coordinates(conditional.block, conditional.shape)
    return jumped(
        conditional, source, coordinates.moved(values, coordinates.of(values) + step), scale
    )
