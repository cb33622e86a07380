"""Steps that stand by, where warm-up finds that one cheap joint move does all their work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from gibbsdsl.planning.plain import is_slice
from gibbsdsl.planning.plan import Step
from gibbsdsl.updates.base import Clock
from gibbsdsl.updates.elliptical import EllipticalSlice
from gibbsdsl.updates.user import UserProposal

_PERIOD = 64


def relievers(steps: Sequence[Step]) -> dict[int, int]:
    """For the position of each step that may stand by, that of the move which relieves it."""
    joint = {i: step for i, step in enumerate(steps) if isinstance(step.kernel, EllipticalSlice)}
    needed = {*joint.values(), *(step.then for step in joint.values())}
    carriers = {x: i for i, step in enumerate(steps) if step.exact for x in step.carried}
    sliced = {i: step.moved[0] for i, step in enumerate(steps) if is_slice(step)}
    return {own: carriers[x] for own, x in sliced.items() if x in carriers} | {
        own: position
        for position, move in joint.items()
        for own, step in enumerate(steps)
        if step not in needed
        and not isinstance(step.kernel, UserProposal)
        and {*move.moved, *(move.then or move).moved}.issuperset(step.structure.block.latents)
    }


def unless_relieved[T](tuning: list[Any], clock: Clock, update: Callable[[T], T], state: T) -> T:
    """`update(state)`, but only now and then if the move with this `tuning` suffices."""
    due = ~tuning[0].suffices | (clock.sweep % _PERIOD == 0)
    # Batched chains would run both branches of a `cond`, but they skip a loop that none enters.
    return lax.while_loop(
        lambda c: c[0], lambda c: (jnp.asarray(False), update(c[1])), (due, state)
    )[1]
