"""One step of a plan as JAX code: for each colour, read its conditional, move, and write back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.analysis.structure import Structure
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import Node
from gibbsdsl.ir.platforms import chains_last
from gibbsdsl.lowering.conditional import LocalConditional
from gibbsdsl.lowering.layout import Layout, Parts
from gibbsdsl.lowering.local import LocalGraph, local_graphs
from gibbsdsl.lowering.restriction import COLOUR, this_colour, write, write_sites
from gibbsdsl.random.source import Source
from gibbsdsl.random.stock import in_turn
from gibbsdsl.tracing.graph import KEY, Graph
from gibbsdsl.updates.base import Clock, Update, Values, select

Stored = dict[str, Parts]
"""Each latent's stored value, in its layout."""


_write = chains_last(lambda sites, stored, values: write(stored, values, *sites))


def make_layouts(graph: Graph, structures: Sequence[Structure]) -> dict[Node, Layout]:
    layouts: dict[Node, Layout] = {latent.leaf: Layout(latent.leaf) for latent in graph.latents}
    for structure in structures:
        own = local_graphs(structure)[0][0].layouts
        layouts |= {leaf: layout for leaf, layout in own.items() if layout.combs}
    return layouts


class Progress(NamedTuple):
    """What a step carries from colour to colour."""

    parts: tuple[Parts, ...]
    sums: list[Array]
    tuning: list[Any]
    counts: Array
    """How many sites have accepted a candidate, and how many have been offered one."""


class StepProgram:
    def __init__(
        self,
        structure: Structure,
        update: Update,
        layouts: Mapping[Node, Layout],
        waits: Callable[[Clock], Array] | None = None,
    ) -> None:
        """The block stays where it is in the sweeps for which `waits` is true."""
        self._waits = waits
        self.block, self.update, self._layouts = structure.block, update, layouts
        self.locals: list[LocalGraph] = []
        self.runs: list[range] = []
        """Runs of colours, each as the positions of its stages in `locals`."""
        for run in local_graphs(structure):
            self.runs.append(range(len(self.locals), len(self.locals) + len(run)))
            self.locals += run
        self._sums = self.locals[0].sums
        self._own = [layouts[leaf] for leaf in self.block.leaves]

    def colour_numbers(self, run: int) -> np.ndarray:
        return self.locals[self.runs[run][0]].stage.numbers

    def colours(self, run: int) -> int:
        return len(self.colour_numbers(run))

    def initial_tuning(self) -> list[Any]:
        return [
            self.update.initial_tuning(self.block, (s.colours,) * (s.colours > 1) + s.shape)
            for s in (local.stage for local in self.locals)
        ]

    def begin(self, stored: Stored, tuning: list[Any], counts: Array) -> tuple[Scope, Progress]:
        """The other blocks' values, and this one's with its running sums taken afresh."""
        others = (layout for leaf, layout in self._layouts.items() if leaf not in self.block.leaves)
        scope = Scope({layout.leaf: layout.join(stored[layout.leaf.name]) for layout in others})
        progress = Progress(
            tuple(stored[leaf.name] for leaf in self.block.leaves), [], tuning, counts
        )
        if self._sums:
            now = scope.bind(self._bindings(progress))
            progress = progress._replace(sums=[now(running.node) for running in self._sums])
        return scope, progress

    def end(self, stored: Stored, progress: Progress) -> Stored:
        return stored | {
            leaf.name: parts for leaf, parts in zip(self.block.leaves, progress.parts, strict=True)
        }

    def _bindings(self, progress: Progress) -> dict[Node, Array]:
        bindings: dict[Node, Array] = {
            s.held: v for s, v in zip(self._sums, progress.sums, strict=False)
        }
        for layout, parts in zip(self._own, progress.parts, strict=True):
            bindings |= layout.bindings(parts)
        return bindings

    def conditional(
        self, scope: Scope, progress: Progress, stage: int, colour: Array
    ) -> LocalConditional:
        return LocalConditional(
            self.locals[stage], scope, self._bindings(progress) | {COLOUR: colour}
        )

    def sweep(self, scope: Scope, progress: Progress, source: Source, clock: Clock) -> Progress:
        """Update every colour in turn."""
        self._hoist(scope)
        for run in range(len(self.runs)):
            if self.colours(run) == 1:
                progress = self.move(scope, progress, run, jnp.int32(0), source[run], clock)
                continue

            def move(colour: Array, source: Source, progress: Progress, run: int = run) -> Progress:
                return self.move(scope, progress, run, colour, source, clock)

            progress = in_turn(source[run], self.colours(run), move, progress)
        return progress

    def _hoist(self, scope: Scope) -> None:
        """Evaluate before the first colour whatever does not depend on this block."""
        for local in self.locals:
            own = [*local.candidates, *local.common, *(s.held for s in self._sums), COLOUR, KEY]
            own += [node for layout in self._own for node in (layout.leaf, *layout.parts)]
            scope.prepare(local.roots(self.update.view), own)

    def move(
        self,
        scope: Scope,
        progress: Progress,
        run: int,
        colour: Array,
        source: Source,
        clock: Clock,
    ) -> Progress:
        """Update one colour of a run."""
        for position, stage in enumerate(self.runs[run]):
            local, tuning = self.locals[stage], progress.tuning[stage]
            looped = local.stage.colours > 1
            conditional = self.conditional(scope, progress, stage, colour)
            conditional.prepare(self.update.view)
            own = (
                jax.tree.map(lambda a: lax.dynamic_index_in_dim(a, colour, keepdims=False), tuning)
                if looped
                else tuning
            )
            values, own, accepted = self.update.step(conditional, source[position], own, clock)
            if self._waits:
                values = select(self._waits(clock), conditional.current, values)
            # Without a barrier, XLA repeats a colour's whole draw inside each neighbour's read.
            values = lax.optimization_barrier(values)
            own = (
                jax.tree.map(
                    lambda a, b: lax.dynamic_update_index_in_dim(a, b, colour, 0), tuning, own
                )
                if looped
                else own
            )
            at_colour, counts = Scope({COLOUR: colour}), progress.counts
            if accepted is not None:
                real = jnp.broadcast_to(at_colour(this_colour(local.stage.real)), accepted.shape)
                counts += jnp.stack(
                    [jnp.where(real, accepted, 0).sum(dtype=float), real.sum(dtype=float)]
                )
            progress = Progress(
                self.written(progress.parts, stage, values, colour),
                conditional.new_sums(values),
                [*progress.tuning[:stage], own, *progress.tuning[stage + 1 :]],
                counts,
            )
        return progress

    def written(
        self, parts: tuple[Parts, ...], which: int, values: Values, colour: Array
    ) -> tuple[Parts, ...]:
        stage, written = self.locals[which].stage, []
        for layout, own, value in zip(self._own, parts, values, strict=True):
            if stage.whole:
                written.append(layout.split(value))
            elif stage.sublattice is not None:
                position = layout.position(stage.sublattice)
                written.append((*own[:position], value, *own[position + 1 :]))
            else:
                sites = map(Scope({COLOUR: colour}), write_sites(stage, self.block))
                rows = [jnp.broadcast_to(site, stage.shape) for site in sites]
                written.append((_write(rows, own[0], value),))
        return tuple(written)
