"""The absolute spectral gap of an aperiodic chain with one stationary law."""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from gibbsdsl.errors import ModelError
from gibbsdsl.finite.classes import Classes
from gibbsdsl.finite.laws import is_reversible, leaving
from gibbsdsl.finite.transitions import DENSE_STATES, Floats, Matrix, Transitions, dense, part

_DENSE = 1000
_UNRESOLVED = 1e-7
"""A gap under this has lost half its digits to the subtraction from 1."""


def gap(classes: Classes, law: Floats) -> float:
    """One minus the largest modulus of the other eigenvalues.

    These are the eigenvalues of the classes, taken one by one: along transient states the whole
    matrix may be defective, and then rounding moves its eigenvalues far.
    """
    transitions = classes.transitions
    if transitions.hubs and transitions.size <= _DENSE:
        return gap(Classes(Transitions.of(transitions.dense())), law)
    stays = transitions.moves.diagonal() + (transitions.leaves * transitions.lands.T).sum(axis=1)
    alone = np.flatnonzero((classes.sizes[classes.of_state] == 1) & ~classes.is_recurrent)
    gaps = [1.0]
    if alone.size:
        state = alone[np.argmax(stays[alone])]
        onward = transitions.forward((np.arange(transitions.size) == state).astype(float))
        gaps.append(float(np.delete(onward, state).sum()))
    for label in np.flatnonzero(classes.sizes > 1):
        gaps.append(_class_gap(classes, int(label), law))
    return min(gaps)


def _class_gap(classes: Classes, label: int, law: Floats) -> float:
    whole, members = classes.transitions, classes.members(label)
    moves = part(whole.moves, members, members)
    block = Transitions(moves, whole.leaves[members], whole.lands[:, members])
    law, closed = law[members], bool(classes.closed[label])
    symmetric = closed and not whole.hubs and is_reversible(classes)
    if symmetric:
        # A similar matrix, whose eigenvalues are well conditioned whatever the range of the law.
        block, law = Transitions.of(moves**0.5 * moves.T**0.5), np.sqrt(law)
    values = _outer_eigenvalues(block, law, symmetric)
    if values is not None:
        found = max(1 - float(abs(values).max()), 0.0)
        slow = values[abs(values) > 1 - _UNRESOLVED]
        if whole.hubs or not slow.size or (abs(abs(slow.real) - 1) > 2 * _UNRESOLVED).any():
            return found
    elif not symmetric:
        raise ModelError(
            f"The eigenvalues of this chain did not converge: it has over {DENSE_STATES:,} states, "
            "mixes slowly and is not reversible. `distance(steps, start)` shows how fast it mixes."
        )
    if not closed:
        return 1 / _largest(leaving(whole.rates, members), len(members))
    law = law**2 if symmetric else law
    found = _gap_at_one(moves, law)
    if 2 * moves.diagonal().min() >= found or (values is not None and (slow.real > 0).all()):
        return found
    # Eigenvalues near -1 are near 1 for the chain that also tracks the parity of the step.
    moves = sparse.csr_array(moves)
    return _gap_at_one(
        sparse.block_array([[None, moves], [moves, None]]).tocsr(), np.tile(law, 2) / 2
    )


def _outer_eigenvalues(block: Transitions, law: Floats, symmetric: bool) -> Floats | None:
    """Some eigenvalues, the largest among them, once that of the stationary law is taken out."""
    right = law if symmetric else np.ones(block.size)
    if block.size > _DENSE:
        operator = linalg.LinearOperator(
            block.moves.shape, lambda x: block.forward(x) - (x @ right) * law, dtype=float
        )
        start = np.random.default_rng(0).standard_normal(block.size)
        method, count = (linalg.eigsh, 1) if symmetric else (linalg.eigs, 6)
        try:
            return method(
                operator, count, v0=start, ncv=40, maxiter=60, tol=1e-9, return_eigenvectors=False
            )
        except linalg.ArpackError:
            if block.size > DENSE_STATES or symmetric:
                return None
    deflated = dense(block.dense()) - np.outer(right, law)
    return np.linalg.eigvalsh(deflated) if symmetric else np.linalg.eigvals(deflated)


def _gap_at_one(rates: Matrix, law: Floats) -> float:
    """The distance from 1 to the next eigenvalue, by the inverse of I - P on centred functions."""
    free = np.delete(np.arange(len(law)), np.argmax(law))
    solve = leaving(rates, free)
    return 1 / _largest(lambda values: solve(values - law[free] @ values), len(free))


def _largest(apply: "linalg.LinearOperator", size: int) -> float:
    """The spectral radius of a function of columns."""
    if size <= 50:
        return float(abs(np.linalg.eigvals(apply(np.eye(size)))).max())
    operator = linalg.LinearOperator((size, size), lambda x: apply(x.reshape(-1, 1)), dtype=float)
    start = np.random.default_rng(0).random(size)
    return float(abs(linalg.eigs(operator, 1, v0=start, ncv=12, tol=1e-9)[0][0]))
