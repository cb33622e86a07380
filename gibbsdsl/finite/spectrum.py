"""The absolute spectral gap of an aperiodic chain with one stationary law."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from gibbsdsl.errors import ModelError
from gibbsdsl.finite.classes import Classes
from gibbsdsl.finite.factoring import extent
from gibbsdsl.finite.gth import Solver
from gibbsdsl.finite.laws import is_reversible, leaving
from gibbsdsl.finite.transitions import DENSE_STATES, Floats, Matrix, Transitions, part

_DENSE = 1000
_LONG = 200
"""Across a graph this long, Lanczos' method needs the inverse."""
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
    moves, law = part(whole.moves, members, members), law[members]
    block = Transitions(moves, whole.leaves[members], whole.lands[:, members])
    closed = bool(classes.closed[label])
    reversible = closed and not whole.hubs and is_reversible(classes)
    invertible = not whole.hubs and (not closed or law.min() > 1e-280)
    if reversible:
        # A similar matrix, whose eigenvalues are well conditioned whatever the range of the law.
        symmetric = Transitions.of(moves**0.5 * moves.T**0.5)
        is_long = block.size > _DENSE and extent(whole.graph)[1] > _LONG
        if is_long and invertible:
            return _reversible_gap(moves, law)
        values = _outer_eigenvalues(symmetric, np.sqrt(law), np.sqrt(law))
    else:
        values = _outer_eigenvalues(block, law, None)
    found = 0.0 if values is None else max(1 - float(abs(values).max()), 0.0)
    if found > _UNRESOLVED:
        return found
    if invertible and reversible:
        return _reversible_gap(moves, law)
    if invertible and not closed:
        return 1 / _largest(leaving(whole.rates, members), len(members), False)
    if values is None:
        raise ModelError(
            f"The eigenvalues of this chain of over {DENSE_STATES:,} states did not converge. "
            "`distance(steps, start)` shows how fast it mixes."
        )
    near_one = abs(values[abs(values) >= 1 - _UNRESOLVED] - 1) <= 2 * _UNRESOLVED
    return _gap_at_one(moves, law, False) if invertible and near_one.all() else found


def _outer_eigenvalues(block: Transitions, left: Floats, right: Floats | None) -> Any:
    """Some eigenvalues, the largest among them, once that with these vectors is taken out.

    Only a symmetric matrix comes with its `right` vector. For the others that is all ones.
    """
    symmetric, right = right is not None, np.ones(block.size) if right is None else right
    if block.size > _DENSE:
        operator = linalg.LinearOperator(
            block.moves.shape, lambda x: block.forward(x) - (x * right).sum() * left, dtype=float
        )
        start = np.random.default_rng(0).standard_normal(block.size)
        method, count = (linalg.eigsh, 1) if symmetric else (linalg.eigs, 6)
        try:
            return method(
                operator, count, v0=start, ncv=40, maxiter=100, tol=1e-8, return_eigenvectors=False
            )
        except linalg.ArpackError:
            if block.size > DENSE_STATES:
                return None
    deflated = block.dense() - np.outer(right, left)
    return np.linalg.eigvalsh(deflated) if symmetric else np.linalg.eigvals(deflated)


def _reversible_gap(moves: Matrix, law: Floats) -> float:
    found = _gap_at_one(moves, law, True)
    if 2 * moves.diagonal().min() >= found:
        return found
    # Eigenvalues near -1 are near 1 for the chain that also tracks the parity of the step.
    moves = sparse.csr_array(moves)
    doubled = sparse.block_array([[None, moves], [moves, None]], format="csr")
    return _gap_at_one(doubled, np.tile(law, 2) / 2, True)


def _gap_at_one(rates: Matrix, law: Floats, reversible: bool) -> float:
    """The distance from 1 to the next eigenvalue, by the inverse of I - P on centred functions."""
    free = np.delete(np.arange(len(law)), np.argmax(law))
    solve, root = leaving(rates, free), np.sqrt(law)[:, None]

    def inverse(columns: Floats) -> Floats:
        functions, values = columns / root, np.zeros(columns.shape)
        values[free] = solve((functions - law @ functions)[free])
        return (values - law @ values) * root

    return 1 / _largest(inverse, len(law), reversible)


def _largest(apply: Solver, size: int, symmetric: bool) -> float:
    """The spectral radius of a linear function of columns."""
    if size <= _DENSE:
        return float(abs(np.linalg.eigvals(apply(np.eye(size)))).max())
    operator = linalg.LinearOperator((size, size), lambda x: apply(x.reshape(-1, 1)), dtype=float)
    start, method = (
        np.random.default_rng(0).random(size),
        linalg.eigsh if symmetric else linalg.eigs,
    )
    return float(abs(method(operator, 1, v0=start, ncv=12, tol=1e-6)[0][0]))
