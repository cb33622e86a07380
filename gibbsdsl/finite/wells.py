"""Linear problems of a large sparse chain whose elimination would fill it in.

Ordinary sparse solvers lose as many digits as a walk takes jumps to end. So one state is *pinned*
in each well, where a walk would linger, and walks end there too. What remains is well conditioned,
and the chain among the pins, which holds all the ill-conditioning, goes to `gth`.
"""

import numpy as np
from scipy import sparse

from gibbsdsl.errors import ModelError
from gibbsdsl.finite import gth
from gibbsdsl.finite.classes import components
from gibbsdsl.finite.gth import TINY, Solver
from gibbsdsl.finite.systems import System
from gibbsdsl.finite.transitions import (
    DENSE_STATES,
    Floats,
    Integers,
    Matrix,
    dense,
    divide_rows,
    part,
    per_entry,
)

MOST_WELLS = 64
_WEAK = 1e-4
"""A jump this much less likely than the likeliest from its state may join two wells."""


class _Pinned:
    """The chain of jumps, split into its pins and the system of the other states."""

    def __init__(self, jumps: Matrix, exits: Floats, pins: Integers) -> None:
        self.pins, self.free = pins, np.delete(np.arange(len(exits)), pins)
        self.among = dense(part(jumps, pins, pins))
        self.outward, self.inward = part(jumps, pins, self.free), part(jumps, self.free, pins)
        self.system = System(part(jumps, self.free, self.free))

    def joined(self, pinned: Floats, free: Floats) -> Floats:
        both = np.empty((len(pinned) + len(free), *free.shape[1:]))
        both[self.pins], both[self.free] = pinned, free
        return both


def stationary(rates: Matrix) -> Floats:
    totals = np.maximum(rates.sum(axis=1), TINY)
    chain = _pinned(divide_rows(rates, totals), np.zeros(len(totals)))
    if chain is None:
        return gth.stationary(dense(rates))
    visits = chain.system.solve(dense(chain.outward).T, transposed=True)
    at_pins = gth.stationary(chain.among + visits.T @ chain.inward)
    weights = chain.joined(at_pins, np.maximum(visits, 0) @ at_pins)
    weights = weights / weights.max() / totals
    return weights / weights.max()


def solver(rates: Matrix, exits: Floats) -> Solver:
    totals = np.maximum(rates.sum(axis=1) + exits, TINY)
    chain = _pinned(divide_rows(rates, totals), exits / totals)
    if chain is None:
        return gth.solver(dense(rates), exits)
    if not chain.pins.size:
        return lambda sides: chain.system.solve(sides / totals[:, None])
    exits = exits / totals
    ends = chain.system.solve(np.column_stack([dense(chain.inward), exits[chain.free]]))
    onward = chain.outward @ ends
    among_pins = gth.solver(chain.among + onward[:, :-1], exits[chain.pins] + onward[:, -1])

    def solve(sides: Floats) -> Floats:
        sides = sides / totals[:, None]
        before = chain.system.solve(sides[chain.free])
        at_pins = among_pins(sides[chain.pins] + chain.outward @ before)
        return chain.joined(at_pins, before + ends[:, :-1] @ at_pins)

    return solve


def _pinned(jumps: Matrix, exits: Floats) -> _Pinned | None:
    """Enough pins that every walk soon ends; or nothing, if dense elimination must do instead."""
    pins = _evident_wells(jumps, exits)
    while len(pins) <= MOST_WELLS:
        chain = _Pinned(jumps, exits, pins)
        lingering = chain.system.lingering_state()
        if lingering is None:
            return chain
        pins = np.append(pins, chain.free[lingering])
    if len(exits) <= 2 * DENSE_STATES:
        return None
    raise ModelError(
        f"This chain nearly falls apart into more than {MOST_WELLS} parts, and {len(exits):,} of "
        "its states are too entangled to eliminate. Solve the parts as chains of their own, or "
        "join them with `teleport()`."
    )


def _evident_wells(jumps: Matrix, exits: Floats) -> Integers:
    """A much visited state of each class that only weak jumps leave."""
    likeliest = np.maximum(jumps.max(axis=1).toarray(), exits)
    strong = jumps.copy()
    strong.data[strong.data < _WEAK * per_entry(strong, likeliest)] = 0
    strong.eliminate_zeros()
    labels, closed = components(strong)
    closed[labels[exits > _WEAK * likeliest]] = False
    if not closed.any():
        return np.zeros(0, int)
    visits = np.ones(len(exits))
    for _ in range(20):
        visits += visits @ jumps
    members = np.flatnonzero(closed[labels])
    table = sparse.csr_array((visits[members], (labels[members], members)))
    return table[np.unique(labels[members])].argmax(axis=1)
