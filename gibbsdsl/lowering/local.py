"""The graph of a stage's conditional, which is built once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import jax.numpy as jnp
import numpy as np

from gibbsdsl.analysis.algebra import LOG_DET, NoRule, Statistic, coefficients
from gibbsdsl.analysis.couplings import Couplings, find_couplings
from gibbsdsl.analysis.incidence import Term
from gibbsdsl.analysis.lattices import Lattice
from gibbsdsl.analysis.structure import Structure
from gibbsdsl.families.spaces import Space
from gibbsdsl.ir.build import add_all, apply, move_axes, read, substitute, total, total_into
from gibbsdsl.ir.nodes import Data, Input, Node, Tensor, data, placeholder
from gibbsdsl.ir.tables import grid
from gibbsdsl.lowering.layout import Layout
from gibbsdsl.lowering.neighbours import NeighbourSums
from gibbsdsl.lowering.restriction import Restriction, this_colour
from gibbsdsl.lowering.rows import Rows, stage_rows, term_rows
from gibbsdsl.lowering.running_sums import RunningSum, find_running_sums
from gibbsdsl.lowering.stages import Stage, make_stages
from gibbsdsl.lowering.tabulation import Tabulation, tabulate
from gibbsdsl.tracing.functions import trace_own
from gibbsdsl.tracing.graph import Law
from gibbsdsl.updates.truncated import in_value


class LocalGraph:
    """The terms that touch a stage, each once, summed for each of its sites."""

    def __init__(
        self,
        structure: Structure,
        stage: Stage,
        layouts: Mapping[Node, Layout],
        sums: Sequence[RunningSum],
        couplings: Couplings | None,
    ) -> None:
        self.structure, self.block, self.stage, self.sums = structure, structure.block, stage, sums
        self.layouts, self._couplings = layouts, couplings
        self.candidates, self.points = (
            self._placeholders(stage.shape),
            self._placeholders(stage.shape),
        )
        self.common = self._placeholders(())
        """Stand for one value at every site, so that what depends on it alone is done once."""
        self._still = Restriction(self.block, stage, self.layouts, {})
        self._still.totals = {running.node: running.held for running in sums}
        self._rows: dict[Term, list[Rows]] = {}
        self._tensors: dict[object, Tensor] = {}

    def _placeholders(self, shape: tuple[int, ...]) -> tuple[Input, ...]:
        return tuple(
            placeholder(
                leaf.name,
                shape + leaf.shape[self.block.rank :],
                leaf.dtype,
                bounds=leaf.bounds,
                log_simplex=leaf.log_simplex,
            )
            for leaf in self.block.leaves
        )

    def _rows_of(self, term: Term) -> list[Rows]:
        if term not in self._rows:
            self._rows[term] = list(term_rows(term, self.stage))
        return self._rows[term]

    def _restriction(self, candidates: Sequence[Input], laws: Sequence[Law] = ()) -> Restriction:
        layouts, moved = (
            dict(self.layouts),
            dict[Node, Input](zip(self.block.leaves, candidates, strict=True)),
        )
        for law, leaf, point in zip(laws, self.block.leaves, self.points, strict=False):
            layouts[law.point], moved[law.point] = layouts[leaf], point
        restriction = Restriction(self.block, self.stage, layouts, moved)
        for running in self.sums:
            restriction.totals[running.node] = running.changed(
                self._rows_of(running.summands), self._still, restriction
            )
        return restriction

    @cached_property
    def _moved(self) -> Restriction:
        return self._restriction(self.candidates)

    @cached_property
    def density(self) -> Node:
        return self._density(self._moved)

    @cached_property
    def common_density(self) -> Node:
        return self._density(self._restriction(self.common))

    @cached_property
    def tabulation(self) -> Tabulation | None:
        return tabulate(self.common_density, self.common)

    @cached_property
    def natural(self) -> dict[Statistic, Tensor]:
        """The coefficient of each statistic in the density, if it has such a form: see `NoRule`."""
        spaces: dict[Node, Space] = {
            leaf: x.space for leaf, x in zip(self.common, self.block.latents, strict=True)
        }
        return self._natural(self.common_density, spaces)

    def natural_in(self, whole: Space) -> dict[Statistic, Tensor]:
        """The same in the last latent's own value, as if that ranged over all of `whole`."""
        latent, common = self.block.latents[-1], self.common[-1]
        if whole == latent.space and not latent.ends:
            return self._natural(self.common_density, {common: whole})
        free = placeholder(common.name, common.shape, common.dtype)
        uncut = in_value(latent, common, trace_own(whole.decode, Tensor(free, free.shape)).node)
        density = substitute(self.common_density, uncut, lambda node: node.reads([common]))
        if density.reads([common]):
            raise NoRule(density)
        return self._natural(density, {free: whole})

    def _natural(self, density: Node, spaces: dict[Node, Space]) -> dict[Statistic, Tensor]:
        size, rank = sum(leaf.size for leaf in spaces), density.ndim
        found = {}
        for statistic, node in coefficients(density, spaces).items():
            axes = int(abs(statistic.power) or 1) if size > 1 and statistic != LOG_DET else 0
            moves = {-rank - i: -len(self.stage.shape) - i for i in range(1, axes + 1)}
            found[statistic] = Tensor(move_axes(node, moves), (size,) * axes + self.stage.shape)
        return found

    def roots(self, view: str | None) -> list[Node]:
        """What an update with this view evaluates."""
        if view == "natural":
            return [tensor.node for tensor in self.natural.values()]
        return [] if view is None else [self.common_density if view == "logits" else self.density]

    @property
    def new_sums(self) -> list[Node]:
        return [self._moved.totals[running.node] for running in self.sums]

    @cached_property
    def _neighbours(self) -> NeighbourSums:
        assert self._couplings
        return NeighbourSums(self._couplings, self.stage, self.block.leaves[0])

    def _density(self, restriction: Restriction) -> Node:
        stage = self.stage
        parts: list[Node] = [data(0, jnp.result_type(float))]
        terms = self.structure.terms
        if self._couplings:
            parts.append(self._neighbours.density(restriction.candidates[self.block.leaves[0]]))
            terms = [term for term in terms if term not in self._couplings.terms]
        for term in terms:
            if term.dense:
                parts.append(total(restriction.whole(term.node), term.shape))
            elif term.latent or (stage.whole and term.single and _runs_along_axes(term)):
                # Every position counts, towards whichever site it reads.
                sums = total_into(
                    restriction.whole(term.node), term.shape, term.references[0].index, term.sites
                )
                parts.append(read(sums, list(map(this_colour, stage.sites))))
            else:
                for rows in self._rows_of(term):
                    values = apply(
                        "where", this_colour(rows.real), restriction.at(term.node, rows), 0
                    )
                    parts.append(
                        total_into(
                            values, rows.shape, list(map(this_colour, rows.slots)), stage.shape
                        )
                    )
        return add_all(parts)

    def _at_sites(self, tensor: Tensor, restriction: Restriction) -> Tensor:
        trailing = tensor.shape[self.block.rank :]
        node = (
            restriction.whole(tensor.node)
            if self.stage.whole
            else restriction.at(tensor.node, stage_rows(self.stage, trailing))
        )
        return Tensor(node, self.stage.shape + trailing)

    def at_sites(self, tensor: Tensor) -> Tensor:
        if tensor not in self._tensors:
            self._tensors[tensor] = self._at_sites(tensor, self._still)
        return self._tensors[tensor]

    def law_at_sites(self, laws: Sequence[Law], which: int) -> Tensor:
        if laws[which] not in self._tensors:
            self._tensors[laws[which]] = self._at_sites(
                laws[which].log_density, self._restriction(self.candidates, laws)
            )
        return self._tensors[laws[which]]

    @cached_property
    def current(self) -> list[Tensor]:
        return [self.at_sites(Tensor(leaf, leaf.shape)) for leaf in self.block.leaves]


def local_graphs(structure: Structure) -> list[list[LocalGraph]]:
    """A graph for each stage of each run of colours. The planner and the sweep share them."""
    if "locals" not in structure.notes:
        colouring = structure.colouring
        combs = colouring.combs if isinstance(colouring, Lattice) else ()
        layouts: dict[Node, Layout] = {leaf: Layout(leaf, combs) for leaf in structure.block.leaves}
        sums, couplings = find_running_sums(structure), find_couplings(structure)
        degrees = np.diff(couplings.weights.indptr) if couplings else None
        structure.notes["locals"] = [
            [LocalGraph(structure, stage, layouts, sums, couplings) for stage in run]
            for run in make_stages(structure, degrees)
        ]
    return structure.notes["locals"]


def _runs_along_axes(term: Term) -> bool:
    """Whether a term's one reference goes through all the sites in order."""
    (reference,) = term.references
    tables = [index.value for index in reference.index if isinstance(index, Data)]
    in_order = all(
        np.array_equal(t.ravel(), g.ravel()) for t, g in zip(tables, grid(term.sites), strict=True)
    )
    return in_order and math.prod(reference.shape) == math.prod(term.sites)
