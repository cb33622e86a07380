"""How a latent's stored value lies in memory: whole, or as one array for each sublattice."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.ir.build import as_index, read
from gibbsdsl.ir.nodes import Data, Input, Node, placeholder

Parts = tuple[Array, ...]


class Layout:
    """Sublattices are stored apart, so that updating one masks no work away."""

    def __init__(self, leaf: Input, periods: Sequence[int] = ()) -> None:
        self.leaf, self.periods = leaf, tuple(periods) if np.prod(periods) > 1 else ()
        self.residues = list(product(*map(range, self.periods)))
        self.parts = [leaf]
        if self.periods:
            shapes = (np.broadcast_to(0, leaf.shape)[self._slices(r)].shape for r in self.residues)
            self.parts = [placeholder(leaf.name, s, leaf.dtype, bounds=leaf.bounds) for s in shapes]

    def _slices(self, residues: Sequence[int]) -> tuple[slice, ...]:
        return tuple(slice(r, None, p) for r, p in zip(residues, self.periods, strict=True))

    def position(self, residues: Sequence[int]) -> int:
        return self.residues.index(tuple(residues)) if self.periods else 0

    def split(self, whole: Array) -> Parts:
        return tuple(whole[self._slices(residues)] for residues in self.residues)

    def join(self, parts: Parts) -> Array:
        level = list(parts)
        for axis, period in reversed(list(enumerate(self.periods))):
            groups = (level[start : start + period] for start in range(0, len(level), period))
            level = [_interleave(group, axis) for group in groups]
        return level[0]

    def join_on_host(self, parts: Sequence[Any]) -> np.ndarray:
        """The same for NumPy arrays, which have a leading axis for chains."""
        whole = np.empty((len(parts[0]), *self.leaf.shape), parts[0].dtype)
        for residues, part in zip(self.residues, parts, strict=True):
            whole[:, *self._slices(residues)] = part
        return whole

    def bindings(self, parts: Parts) -> dict[Node, Array]:
        return {self.leaf: self.join(parts), **dict(zip(self.parts, parts, strict=True))}

    def read(self, indices: Sequence[Node]) -> Node:
        """The stored value at `indices`: from one sublattice, if they all lie on it."""
        tables = [index.value for index in indices[: len(self.periods)] if isinstance(index, Data)]
        if self.periods and len(tables) == len(self.periods):
            quotients, remainders = zip(*map(np.divmod, tables, self.periods), strict=True)
            if all(remainder.min() == remainder.max() for remainder in remainders):
                part = self.parts[self.position([int(r.min()) for r in remainders])]
                return read(part, [*map(as_index, quotients), *indices[len(tables) :]])
        return read(self.leaf, indices)


def _interleave(parts: list[Array], axis: int) -> Array:
    if len(parts) == 1:
        return parts[0]
    shape = parts[0].shape
    padded = [
        jnp.pad(part, [(0, n - own) for n, own in zip(shape, part.shape, strict=True)])
        for part in parts
    ]
    woven = jnp.stack(padded, axis + 1).reshape(*shape[:axis], -1, *shape[axis + 1 :])
    return lax.slice_in_dim(woven, 0, sum(part.shape[axis] for part in parts), axis=axis)
