"""The test of a proposal, which needs no draws of the model.

A Hastings ratio is right only if it makes the update reversible for *every* target. So the real
update runs on stand-in targets that can be drawn from exactly. Its start X and its end Y are then
exchangeable, and any function of them that changes sign with their order is symmetric about zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.checking import stand_ins
from gibbsdsl.checking.population import Rows, fresh_seed
from gibbsdsl.checking.result import Outcome
from gibbsdsl.checking.signs import Tally
from gibbsdsl.engine.programs import Program, find_device
from gibbsdsl.planning.plan import Step
from gibbsdsl.random.source import Source
from gibbsdsl.sweep.checks.views import Named, View
from gibbsdsl.tracing.graph import Graph
from gibbsdsl.updates.base import Clock, Values, by_site
from gibbsdsl.updates.user import UserProposal

_WIDTHS = (0.4, 1.0, 3.0, 10.0)
"""The widths of the stand-ins, in the proposal's own steps."""
_WORK = 2**19
_FEWEST_MOVES = 1000
_COLUMNS = 32


class Setting(NamedTuple):
    widths: list[Any]
    share: Any
    genuine: Any
    """Whether the update is to accept by the model's density after all."""


class Moves(NamedTuple):
    """For each replica and site: each latent's numbers."""

    before: list[Any]
    after: list[Any]
    centres: list[Any]
    gain: Any
    """The change in the stand-in's log-density."""
    counts: Any
    """Whether the site is real, and started where the model allows."""


class _Retargeted:
    """A conditional with another density."""

    def __init__(self, conditional: Any, log_density: Callable[[Values], Array]) -> None:
        self._conditional, self.log_density = conditional, log_density

    def __getattr__(self, name: str) -> Any:
        return getattr(self._conditional, name)


def check_proposal(
    graph: Graph,
    step: Step,
    states: Sequence[Rows],
    random: np.random.Generator,
    false_alarm: float,
) -> Outcome:
    assert isinstance(step.kernel, UserProposal)
    view, tally, moved = View(graph, step.structure, step.kernel.sampler), Tally(), 0
    flows: list[np.ndarray] = []
    for stage in range(len(view.program.locals)):
        trial = _Trial(view, step, stage, states[0], random)
        for turn, values in enumerate(states):
            steps, changed = trial.step_sizes(values)
            for place, factor in enumerate(_WIDTHS):
                widths = [size * factor * np.sqrt(max(changed / 2, 1)) for size in steps]
                share = np.geomspace(min(1 / step.structure.block.site_size, 0.5), 1, len(_WIDTHS))
                setting = Setting(widths, share[place], False)
                moves = trial(values, setting)
                moved += _weigh(moves, setting, step, tally, flows, (stage, turn), place)
            setting = Setting(steps, 0.5, True)
            if (name := _piles_up(trial(values, setting), step)) is not None:
                return Outcome(
                    "FAILED",
                    f"From different starts it moves {name!r} to exactly one value, as clipping or "
                    "rounding does, and no Hastings ratio corrects that. Leave the candidate as "
                    "it is drawn: one outside the support is rejected.",
                )
    if flows:
        tally.add_flows("moves between two states go one way more often", *np.hstack(flows))
    if evidence := tally.evidence(false_alarm):
        return Outcome("FAILED", f"{_advice(step.kernel)} In a test of balance, {evidence}.")
    if moved < _FEWEST_MOVES:
        return Outcome("not verified", f"Only {moved} of its candidates were accepted.")
    return Outcome("passed", f"Its Hastings ratio balances {moved:,} accepted moves.")


class _Trial:
    """Replicas of one update of a stage, each from a draw of the stand-in."""

    def __init__(
        self, view: View, step: Step, stage: int, values: Rows, random: np.random.Generator
    ) -> None:
        self._view, self._step, self._stage, self._random = view, step, stage, random
        self._spaces = [latent.space for latent in step.structure.block.latents]
        self._replicas = int(np.clip(_WORK // (view.cost + 30), 32, 2**14))
        shapes = jax.eval_shape(lambda own: self._numbers(self._centres(own, jnp.int32(0))), values)
        self._ones = [np.ones(shape.shape) for shape in shapes]
        example = self._arguments(values, Setting(self._ones, 1.0, False))
        self._program = Program(self._moves, find_device(None), *example)

    def __call__(self, values: Rows, setting: Setting) -> Moves:
        return jax.device_get(self._program(*self._arguments(values, setting)))

    def step_sizes(self, values: Rows) -> tuple[list[np.ndarray], float]:
        """How far each number moves when it does, and how many of a site's move at once."""
        moves = self(values, Setting([1e-12 * ones for ones in self._ones], 1e-12, True))
        sizes, changed = [], 0
        for before, after, ones in zip(moves.before, moves.after, self._ones, strict=True):
            steps = np.nan_to_num(abs(after - before), posinf=0)
            steps *= _differ(before, after)
            times = (steps > 0).sum(0)
            usual = steps.sum() / times.sum() if times.any() else 1.0
            sizes.append(
                np.where(times, steps.sum(0) / np.maximum(times, 1), usual).reshape(ones.shape)
            )
            changed = changed + (steps > 0).sum(-1)
        return sizes, float(np.sum(changed)) / max(int(np.count_nonzero(changed)), 1)

    def _arguments(self, values: Rows, setting: Setting) -> tuple[Any, ...]:
        setting = Setting(setting.widths, np.float64(setting.share), np.bool_(setting.genuine))
        return fresh_seed(self._random), values, setting

    def _centres(self, values: Named, colour: Array) -> Values:
        return self._view.conditional(values, self._stage, colour).current

    def _numbers(self, values: Values) -> list[Array]:
        return list(map(stand_ins.numbers, self._spaces, values))

    def _moves(self, seed: Array, values: Named, setting: Setting) -> Moves:
        colours = self._view.program.locals[self._stage].stage.colours

        def one(turn: Array) -> Moves:
            colour = (turn % colours).astype(np.int32) if colours > 1 else jnp.int32(0)
            return self._move(Source(seed)[turn], values, setting, colour)

        return jax.vmap(one)(jnp.arange(self._replicas))

    def _move(self, source: Source, values: Named, setting: Setting, colour: Array) -> Moves:
        view, stage, centres = self._view, self._stage, self._centres(values, colour)
        laws = list(zip(self._spaces, centres, setting.widths, strict=True))
        start = tuple(
            stand_ins.draw(space, source[0][i], centre, width, setting.share)
            for i, (space, centre, width) in enumerate(laws)
        )
        conditional = view.conditional(view.written(values, stage, colour, start), stage, colour)

        def log_density(point: Values) -> Array:
            terms = (
                by_site(term, conditional.shape).sum(-1)
                for stored, (space, centre, width) in zip(point, laws, strict=True)
                for term in stand_ins.log_density(space, stored, centre, width, setting.share)
            )
            genuine = conditional.log_density(point)
            return jnp.where(setting.genuine | (genuine == -jnp.inf), genuine, sum(terms))

        retargeted: Any = _Retargeted(conditional, log_density)
        end = self._step.kernel.step(retargeted, source[1], (), Clock(jnp.int32(0), 0)).values
        before, after, middle = (
            [by_site(a, conditional.shape) for a in self._numbers(own)]
            for own in (start, end, centres)
        )
        density = log_density(start)
        counts = view.real(stage, colour) & jnp.isfinite(density)
        return Moves(before, after, middle, log_density(end) - density, counts)


def _weigh(
    moves: Moves,
    setting: Setting,
    step: Step,
    tally: Tally,
    flows: list[np.ndarray],
    state: tuple[int, int],
    place: int,
) -> int:
    """Add to the tests, each taken for one setting, one state, one width, and all together."""
    groups = [(*key, state[0]) for key in product((state[1], None), (place, None))]
    before, after, centre = (np.concatenate(own, -1) for own in moves[:3])
    scale = np.concatenate([by_site(w, moves.counts.shape[1:]) for w in setting.widths], -1)
    changed = _differ(before, after) & (abs(after - before) > 1e-6 * scale)
    after, rows = np.where(changed, after, before), moves.counts & changed.any(-1)
    old, new = (((own - centre) / scale)[rows] for own in (before, after))
    few = slice(None, None, -(-old.shape[1] // _COLUMNS))
    tests = {
        "moves favour one direction": new - old,
        "moves favour going outward or inward": abs(new) - abs(old),
        "moves circulate": old[:, 1:] * new[:, :-1] - old[:, :-1] * new[:, 1:],
        "moves favour going uphill or downhill": moves.gain[rows][:, None],
    }
    for what, differences in tests.items():
        sums = [differences.sum(1), np.sign(differences).sum(1)]
        columns = np.column_stack([differences[:, few], *sums])
        tally.add(what, np.hstack([np.sign(columns), np.clip(columns, -10, 10)]), *groups)
    if all(latent.space.discrete for latent in step.structure.block.latents):
        digits = np.random.default_rng(0).integers(2**40, size=old.shape[1])
        flows.append(np.stack([own[rows].astype(np.int64) @ digits for own in (before, after)]))
    return int(rows.sum())


def _piles_up(moves: Moves, step: Step) -> str | None:
    """A continuous latent that many accepted moves take to the very same number."""
    for latent, before, after in zip(step.structure.block.latents, *moves[:2], strict=True):
        changed = _differ(before, after) & moves.counts[..., None]
        if not latent.space.discrete and changed.any():
            most = np.unique(after[changed], return_counts=True)[1].max()
            if most >= max(20, changed.sum() / 1000):
                return latent.name
    return None


def _differ(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """A value that was left alone can still come back rounded."""
    return abs(after - before) > 1e-11 + 1e-14 * abs(before)


def _advice(update: UserProposal) -> str:
    if update.sampler.laws:
        return "Its distribution's `sample` does not follow its `log_prob`."
    if update.sampler.origin.symmetric:
        return (
            "It is declared symmetric, but is not: leave out `symmetric=True`, and return the log "
            "Hastings ratio beside the candidate."
        )
    return (
        "Its Hastings ratio is wrong: it must be log q(current | candidate) - log q(candidate | "
        "current), with the Jacobian of any change of variable."
    )
