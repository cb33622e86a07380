"""The law after many steps, and its total-variation distance from the stationary law."""

import math

import numpy as np
from scipy import sparse

from gibbsdsl.errors import ModelError
from gibbsdsl.finite.transitions import DENSE_STATES, Floats, Transitions

_MOST_WORK = 2 * 10**10
"""The most entries that a search for a mixing time visits, where it cannot square the matrix."""


def after(transitions: Transitions, laws: Floats, steps: int) -> Floats:
    """Each row of `laws`, `steps` later."""
    squarings = steps.bit_length() * _squaring_cost(transitions)
    if steps * _step_cost(transitions, laws) <= squarings:
        for _ in range(steps):
            laws = transitions.forward(laws)
        return laws
    power = transitions.dense()
    while steps:
        laws = laws @ power if steps % 2 else laws
        if steps := steps // 2:
            power = _squared(power)
    return laws


def distance(laws: Floats, target: Floats) -> float:
    """The total variation of the farthest row."""
    return float(abs(laws - target).sum(axis=-1).max() / 2)


def distances(transitions: Transitions, laws: Floats, target: Floats, steps: int) -> Floats:
    found = [distance(laws, target)]
    for _ in range(steps):
        laws = transitions.forward(laws)
        found.append(distance(laws, target))
    return np.array(found)


def mixing_time(transitions: Transitions, laws: Floats, target: Floats, epsilon: float) -> int:
    """The first step within `epsilon`. The distance never grows, so the search may bisect."""
    budget = min(3 * _squaring_cost(transitions), _MOST_WORK)
    steps = 0
    while distance(laws, target) > epsilon:
        if steps * _step_cost(transitions, laws) > budget:
            if transitions.size > DENSE_STATES:
                raise ModelError(
                    f"The distance is still {distance(laws, target):.3g} after {steps:,} steps, "
                    "the limit for a chain of this size. `spectral_gap()` gives its time scale."
                )
            return steps + _bisected(transitions.dense(), laws, target, epsilon)
        laws, steps = transitions.forward(laws), steps + 1
    return steps


def _bisected(matrix: Floats, laws: Floats, target: Floats, epsilon: float) -> int:
    powers = [matrix]
    while distance(laws @ powers[-1], target) > epsilon:
        powers.append(_squared(powers[-1]))
        settled = np.allclose(powers[-1], powers[-2], rtol=1e-12, atol=0)
        if settled and (least := distance(laws @ powers[-1], target)) > epsilon:
            raise ModelError(f"The distance stays at {least:.3g}, so choose a larger `epsilon`.")
    steps = 0
    for exponent in reversed(range(len(powers) - 1)):
        later = laws @ powers[exponent]
        if distance(later, target) > epsilon:
            laws, steps = later, steps + 2**exponent
    return steps + 1


def _squared(matrix: Floats) -> Floats:
    """Rows are rescaled, since the rounding of their sums would double each time."""
    square = matrix @ matrix
    return square / square.sum(axis=1, keepdims=True)


def _step_cost(transitions: Transitions, laws: Floats) -> float:
    """In the time of one sparse entry, as is the cost of a squaring."""
    rows, moves = laws.size // transitions.size, transitions.moves
    product = rows * moves.nnz if sparse.issparse(moves) else moves.size * (1 + rows / 20)
    return 10_000 + product + 3 * laws.size


def _squaring_cost(transitions: Transitions) -> float:
    return 20_000 + transitions.size**3 / 20 if transitions.size <= DENSE_STATES else math.inf
