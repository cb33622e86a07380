"""Whether data pin a large normal field down so well that it needs no joint move.

This is an analysis of variance, by least squares on the host. It guides the plan, and nothing else.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.expansion import Expansion
from gibbsdsl.analysis.structure import block_terms
from gibbsdsl.ir.build import substitute
from gibbsdsl.ir.nodes import Data, Node, Tensor, data
from gibbsdsl.planning.groups import some_value
from gibbsdsl.tracing.graph import Graph, Latent

_LARGE = 256
_MOST_SMALL = 32
_LEAST_EIGENVALUE = 0.1
"""Of the correlations that rows make. Plain updates then have a lag-one correlation under 0.8."""
_LEAST_MEDIAN = 3 * 0.455
"""Effects must vary three times as much as noise alone, whose median square is 0.455."""


def is_pinned(graph: Graph, field: Sequence[Latent], hypers: Sequence[Latent], rows: int) -> bool:
    """Whether each element is told apart from the others, and from its prior mean, by `rows`."""
    leaves, scales = Block(tuple(field), 0).leaves, [x.leaf for x in hypers]
    large = [leaf for leaf in leaves if max(leaf.shape, default=1) >= _LARGE]
    terms = block_terms(graph, Block(tuple(field), 0))
    of_rows = [term for term in terms if term.reads(large) and not term.reads(scales)]
    size, ends = sum(x.size for x in leaves), np.cumsum([x.size for x in leaves])[:-1]
    if not of_rows or size - sum(x.size for x in large) > _MOST_SMALL:
        return False

    def at(x: np.ndarray) -> Callable[[Tensor], np.ndarray]:
        state = {own.leaf: some_value(own) for own in graph.latents}
        state |= dict(zip(leaves, np.split(x, ends), strict=True))
        done: dict[Node, Node] = {
            k: data(v.reshape(k.shape), k.dtype, True) for k, v in state.items()
        }

        def value(tensor: Tensor) -> np.ndarray:
            found = substitute(tensor.node, done, lambda node: bool(node.inputs))
            assert isinstance(found, Data)
            return np.broadcast_to(found.value, (1,) * found.ndim + tensor.shape).ravel()

        return value

    def fitted(own: list[Node], x: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """Minus the Hessian of some terms, and their gradient at x."""
        expansion, value = Expansion(own, leaves), at(x)
        half = sparse.csr_array((size, size))
        for left, right, weights in expansion.bends:
            half += (
                left.T @ sparse.diags_array(np.resize(value(weights), right.shape[0]) / 2) @ right
            )
        return half + half.T, sum((m.T @ value(w) for m, w in expansion.slopes), np.zeros(size))

    x = np.zeros(size)
    information, gradient = fitted(of_rows, x)
    seen = information.diagonal() > 0
    unit = sparse.diags_array(information.diagonal()[seen] ** -0.5)
    correlations = unit @ information[seen][:, seen] @ unit
    if seen.sum() < _LARGE or not _least_eigenvalue(correlations) > _LEAST_EIGENVALUE:
        return False
    x[seen] = unit @ cg(correlations, unit @ gradient[seen], rtol=1e-10, maxiter=100)[0]
    value = at(x)
    noise = -2 * sum(value(Tensor(term, term.shape)).sum() for term in of_rows) / (rows - size)
    precision, pull = fitted([term for term in terms if term not in of_rows], x)
    if not seen.all():
        pull -= precision[:, ~seen] @ cg(precision[~seen][:, ~seen], pull[~seen], maxiter=100)[0]
    with np.errstate(all="ignore"):
        ratios = information.diagonal() * (pull / precision.diagonal()) ** 2 / noise
    return all(
        (np.median(own.reshape(leaf.shape), np.argmax(leaf.shape)) > _LEAST_MEDIAN).all()
        for leaf, own in zip(leaves, np.split(ratios, ends), strict=True)
        if leaf in large
    )


def _least_eigenvalue(matrix: sparse.csr_array) -> float:
    """Roughly, by a few steps of inverse iteration."""
    vector = np.random.default_rng(0).normal(size=matrix.shape[0])
    with np.errstate(all="ignore"):
        for _ in range(4):
            vector = cg(matrix, vector / np.linalg.norm(vector), maxiter=25)[0]
        return float(vector @ matrix @ vector / (vector @ vector))
