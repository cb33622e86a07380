"""The transition of one chain: a plan's steps under a scan."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.families.spaces import Between, Continuous, HalfLine, PositiveDefinite
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import data
from gibbsdsl.lowering.program import StepProgram, Stored, make_layouts
from gibbsdsl.planning.plan import Plan, Step
from gibbsdsl.planning.relief import relievers, unless_relieved
from gibbsdsl.planning.tempering import Ladder
from gibbsdsl.random.source import Source
from gibbsdsl.random.stock import in_turn
from gibbsdsl.sweep.scans import PermutedScan, RandomScan, Scan, SystematicScan
from gibbsdsl.sweep.tempering import Exchange
from gibbsdsl.updates.base import Clock

_SCALES = {HalfLine, Between, PositiveDefinite}
_REDRAW = 32
"""A branch of a step's source that a block of one site leaves unused."""


class State(NamedTuple):
    stored: Stored
    tuning: list[Any]
    counts: list[Array]
    """For each step, the candidates accepted and offered since they were last read."""
    cursor: Array
    """How far a pass through the colours has got, if a sweep can end in the middle of one."""
    order: Array
    """The order of this pass, under a permuted scan."""


class Kernel:
    def __init__(self, plan: Plan, scan: Scan, given: Collection[str] = ()) -> None:
        """The latents named in `given` have starts of the caller's, which the others meet first."""
        self.plan, self.graph, self.scan = plan, plan.graph, scan
        self.layouts = make_layouts(plan.graph, [step.structure for step in plan.steps])
        # Scales wait for locations to reach the data. Otherwise one variance absorbs the whole
        # offset of a distant start, the others collapse, and the chain crawls.
        has_locations = any(type(x.space) is Continuous for step in plan.steps for x in step.moved)

        partly_given = any(x.name not in given for x in plan.graph.latents)

        def program(step: Step) -> StepProgram:
            update = step.kernel
            waits = has_locations and {type(x.space) for x in step.moved} <= _SCALES
            late = partly_given and any(x.name in given for x in step.structure.block.latents)
            if isinstance(update, Ladder):
                update, waits = Exchange(update, Kernel(update.plan, SystematicScan())), False

            def held(clock: Clock) -> Array:
                return (waits & clock.settling) | (late & clock.adapting & (clock.sweep == 0))

            return StepProgram(
                step.structure, update, self.layouts, held if waits or late else None
            )

        self.programs = [program(step) for step in plan.steps]
        self._redraws = {i: program(s.then) for i, s in enumerate(plan.steps) if s.then}
        self._relievers = relievers(plan.steps)
        self._runs = [(i, run) for i, p in enumerate(self.programs) for run in range(len(p.runs))]
        counts = np.array([self.programs[i].colours(run) for i, run in self._runs])
        self._ends = data(np.cumsum(counts), np.int32)
        self.colours = int(counts.sum())
        self.in_order = isinstance(scan, SystematicScan) and scan.steps in (None, self.colours)
        """Whether all chains take the same path through the code, so that batching them pays."""
        self._odds = None
        if isinstance(scan, RandomScan) and scan.weights is not None:
            by_step = scan.weights_by_step(plan)
            weights = np.concatenate(
                [by_step[i][self.programs[i].colour_numbers(run)] for i, run in self._runs]
            )
            self._odds = data(
                np.cumsum(weights)[:-1] / weights.sum(), jnp.result_type(float), given=True
            )

    def initial(self, values: Mapping[str, Array]) -> State:
        """The state at these stored values, with nothing tuned yet."""
        return State(
            {x.name: self.layouts[x.leaf].split(values[x.name]) for x in self.graph.latents},
            [program.initial_tuning() for program in self.programs],
            [jnp.zeros(2 * program.update.rejects) for program in self.programs],
            jnp.int32(0),
            jnp.zeros(self.colours * isinstance(self.scan, PermutedScan), np.int32),
        )

    def values(self, state: State) -> dict[str, Array]:
        return {x.name: self.layouts[x.leaf].join(state.stored[x.name]) for x in self.graph.latents}

    def scope(self, state: State) -> Scope:
        return self.graph.scope(self.values(state))

    def sweep(self, state: State, source: Source, clock: Clock) -> State:
        if not self.in_order:
            steps = self.colours if self.scan.steps is None else self.scan.steps
            return in_turn(source, steps, partial(self._visit, clock), state)
        for step in range(len(self.programs)):
            state = self._update(step, None, state, jnp.int32(0), source[step], clock)
        return state

    def _update(
        self, step: int, run: int | None, state: State, colour: Array, source: Source, clock: Clock
    ) -> State:
        """Update one colour of a run, or with no run, all the colours of the step."""
        move = partial(self._move, step, run, colour, source, clock)
        if step in self._relievers:
            return unless_relieved(state.tuning[self._relievers[step]], clock, move, state)
        return move(state)

    def _move(
        self, step: int, run: int | None, colour: Array, source: Source, clock: Clock, state: State
    ) -> State:
        program = self.programs[step]
        scope, progress = program.begin(state.stored, state.tuning[step], state.counts[step])
        if run is None:
            progress = program.sweep(scope, progress, source, clock)
        else:
            progress = program.move(scope, progress, run, colour, source, clock)
        tuning, counts = list(state.tuning), list(state.counts)
        tuning[step], counts[step] = progress.tuning, progress.counts
        stored, steps = program.end(state.stored, progress), self.plan.steps
        comes_next = run is None and steps[step].then in steps[step + 1 : step + 2]
        if (redraw := self._redraws.get(step)) and not comes_next:
            scope, progress = redraw.begin(stored, redraw.initial_tuning(), jnp.zeros(0))
            stored = redraw.end(stored, redraw.sweep(scope, progress, source[_REDRAW], clock))
        return state._replace(stored=stored, tuning=tuning, counts=counts)

    def _visit(self, clock: Clock, turn: Array, source: Source, state: State) -> State:
        pick, state = self._pick(source[0], state)
        ends = Scope({})(self._ends)
        which = (pick >= ends).sum(dtype=np.int32)
        colour = pick - jnp.where(pick >= ends, ends, 0).max()
        branches = [
            partial(self._update, *run, source=source[1], clock=clock) for run in self._runs
        ]
        return lax.switch(which, branches, state, colour)

    def _pick(self, source: Source, state: State) -> tuple[Array, State]:
        """The number of the next colour, counting through all the runs."""
        if self._odds is not None and self.colours > 1:
            return source.pick(Scope({})(self._odds)), state
        if isinstance(self.scan, RandomScan):
            return source.integer(self.colours), state
        pick, order = state.cursor, state.order
        if isinstance(self.scan, PermutedScan):
            shuffle = partial(source.permutation, self.colours)
            order = lax.cond(state.cursor == 0, shuffle, lambda: state.order)
            pick = order[state.cursor]
        return pick, state._replace(cursor=(state.cursor + 1) % self.colours, order=order)
