"""How a latent's stored value lies in memory: whole, or as one array for each sublattice."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.analysis.lattices import Comb, Sublattice, locate
from gibbsdsl.ir.build import apply, as_index, read
from gibbsdsl.ir.nodes import Data, Input, Node, data, placeholder
from gibbsdsl.ir.tables import compress, nearest

Parts = tuple[Array, ...]
_MOST_MIXED = 4


class Layout:
    """Sublattices are stored apart, so that updating one masks no work away."""

    def __init__(self, leaf: Input, combs: Sequence[Comb] = ()) -> None:
        self.leaf, self.combs = leaf, tuple(combs) if any(len(c) > 1 for c in combs) else ()
        self._sublattices = list(product(*(range(len(comb)) for comb in self.combs)))
        self._slices = [
            tuple(slice(own.start, own.stop, own.step) for own in strands)
            for strands in product(*self.combs)
        ]
        self.parts = [leaf]
        if self.combs:
            shapes = (np.broadcast_to(0, leaf.shape)[own].shape for own in self._slices)
            self.parts = [placeholder(leaf.name, s, leaf.dtype, bounds=leaf.bounds) for s in shapes]

    def position(self, sublattice: Sublattice) -> int:
        return self._sublattices.index(sublattice) if self.combs else 0

    def split(self, whole: Array) -> Parts:
        return tuple(whole[own] for own in self._slices)

    def join(self, parts: Parts) -> Array:
        level = list(parts)
        for axis, comb in reversed(list(enumerate(self.combs))):
            groups = (level[start : start + len(comb)] for start in range(0, len(level), len(comb)))
            level = [_interleave(group, comb[0].step, axis) for group in groups]
        return level[0]

    def join_on_host(self, parts: Sequence[Any]) -> np.ndarray:
        """The same for NumPy arrays, which have a leading axis for chains."""
        whole = np.empty((len(parts[0]), *self.leaf.shape), parts[0].dtype)
        for own, part in zip(self._slices, parts, strict=True):
            whole[:, *own] = part
        return whole

    def bindings(self, parts: Parts) -> dict[Node, Array]:
        return {self.leaf: self.join(parts), **dict(zip(self.parts, parts, strict=True))}

    def read(self, indices: Sequence[Node]) -> Node:
        """The stored value at `indices`: from the sublattices that they lie on, if few."""
        tables = [index.value for index in indices[: len(self.combs)] if isinstance(index, Data)]
        if not self.combs or len(tables) < len(self.combs):
            return read(self.leaf, indices)
        strands, places = zip(*map(locate, self.combs, tables), strict=True)
        touched = list(product(*(np.flatnonzero(np.bincount(s.ravel())).tolist() for s in strands)))
        if len(touched) > _MOST_MIXED:
            return read(self.leaf, indices)
        found: list[Node] = []
        for sublattice in touched:
            inside = [own == strand for own, strand in zip(strands, sublattice, strict=True)]
            own = [*map(as_index, map(nearest, places, inside)), *indices[len(tables) :]]
            value = read(self.parts[self.position(sublattice)], own)
            if found:
                for along_axis in inside:
                    value = apply("where", data(compress(along_axis)), value, found[-1])
            found.append(value)
        return found[-1]


def _interleave(parts: list[Array], period: int, axis: int) -> Array:
    """The strands of one axis as an array."""
    if len(parts) == 1:
        return parts[0]
    shape, length = parts[0].shape, sum(part.shape[axis] for part in parts[:period])
    padded = [
        jnp.pad(part, [(0, n - own) for n, own in zip(shape, part.shape, strict=True)])
        for part in parts[:period]
    ]
    woven = jnp.stack(padded, axis + 1).reshape(*shape[:axis], -1, *shape[axis + 1 :])
    return jnp.concatenate([lax.slice_in_dim(woven, 0, length, axis=axis), *parts[period:]], axis)
