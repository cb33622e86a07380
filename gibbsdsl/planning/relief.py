"""Steps that stand by, where warm-up finds that one cheap joint move does all their work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from gibbsdsl.planning.plan import Step
from gibbsdsl.updates.base import Clock
from gibbsdsl.updates.elliptical import EllipticalSlice

_PERIOD = 32


def relievers(steps: Sequence[Step]) -> dict[int, int]:
    """For the position of each step that may stand by, that of the move which relieves it."""
    found = {}
    for position, joint in enumerate(steps):
        if isinstance(joint.kernel, EllipticalSlice) and joint.kernel.relieves:
            covered = {*joint.moved, *(joint.then.moved if joint.then else ())}
            for own, step in enumerate(steps):
                if step not in (joint, joint.then) and covered.issuperset(step.moved):
                    found[own] = position
    return found


def unless_relieved[T](tuning: list[Any], clock: Clock, update: Callable[[T], T], state: T) -> T:
    """`update(state)`, but only now and then if the move with this `tuning` suffices."""
    due = ~tuning[0].suffices | (clock.sweep % _PERIOD == 0)
    # Batched chains would run both branches of a `cond`, but they skip a loop that none enters.
    return lax.while_loop(
        lambda c: c[0], lambda c: (jnp.asarray(False), update(c[1])), (due, state)
    )[1]
