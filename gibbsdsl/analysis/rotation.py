"""Coordinates in which a dense block of a normal field's precision is always diagonal.

The precision of a spline or ridge regression is a A + b B, for known A and B. Their generalised
eigenvectors make both diagonal (Demmler and Reinsch 1975), whatever a and b are.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from gibbsdsl.analysis.expansion import Bend
from gibbsdsl.ir.nodes import Input

_SMALLEST, _LARGEST = 12, 4096
_FILLED, _MOST_ENTRIES = 0.25, 2**25
_WORST_CONDITION = 1e8


class Rotation(NamedTuple):
    """The field is `basis` times its new coordinates, in which it has these `bends`."""

    basis: sparse.csr_array
    inverse: sparse.csr_array
    bends: list[Bend]


def rotation(bends: Sequence[Bend], leaves: Sequence[Input]) -> Rotation | None:
    """For the largest of `leaves`, if it is most of the field and such coordinates exist."""
    sizes = [leaf.size for leaf in leaves]
    count, size = max(sizes), sum(sizes)
    start = sum(sizes[: sizes.index(count)])
    own = slice(start, start + count)
    if not max(_SMALLEST, size / 2) <= count <= _LARGEST or any(b.weights.shape for b in bends):
        return None
    if all(np.diff(bend.left[:, own].indptr).max() < _FILLED * count for bend in bends):
        return None
    if max(bend.left.shape[0] for bend in bends) * size > _MOST_ENTRIES:
        return None
    halves = [bend.left.toarray().T @ bend.right.toarray() / 2 for bend in bends]
    matrices = [half + half.T for half in halves]
    blocks = {
        i: m[own, own] / trace for i, m in enumerate(matrices) if (trace := m[own, own].trace())
    }
    # Turning would spread the rounding of a column in huge units over all the others.
    if not all(_is_firm(np.abs(d[d != 0])) for d in map(np.diagonal, blocks.values())):
        return None
    whole = sum(blocks.values(), np.zeros((count, count)))
    if not np.isfinite(whole).all() or not _is_firm(linalg.eigvalsh(whole)):
        return None
    vectors = linalg.eigh(sum(block * i for i, block in blocks.items()), whole)[1]
    basis = np.eye(size)
    basis[own, own] = vectors / np.linalg.norm(vectors, axis=0)
    turned = [basis.T @ matrix @ basis for matrix in matrices]
    diagonals = [np.diagonal(matrix[own, own]).copy() for matrix in turned]
    for matrix, diagonal in zip(turned, diagonals, strict=True):
        if np.abs(matrix[own, own] - np.diag(diagonal)).max() > 1e-12 * np.abs(diagonal).max():
            return None
        matrix[own, own] = np.diag(diagonal)
    # Rounding in a singular block could outweigh a vague prior that is fixed, and go unnoticed.
    firm = [i for i in blocks if _is_firm(np.abs(diagonals[i]))]
    if len(firm) < len(blocks) and any(not bends[i].weights.node.inputs for i in firm):
        return None
    identity = sparse.eye_array(size, format="csr")
    return Rotation(
        sparse.csr_array(basis),
        sparse.csr_array(np.linalg.inv(basis)),
        [
            Bend(identity, sparse.csr_array(m), b.weights)
            for m, b in zip(turned, bends, strict=True)
        ],
    )


def _is_firm(eigenvalues: np.ndarray) -> bool:
    return bool(_WORST_CONDITION * eigenvalues.min() > eigenvalues.max())
