"""A scan's carry at every step at once, given the draws of every step.

A carry that holds the last few draws is those draws, shifted. Only one that accumulates is a loop.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Var

from gibbsdsl.analysis.references import EVERY_SITE, Dependence, pairs
from gibbsdsl.importing.tape import Kept, Tape
from gibbsdsl.ir.nodes import Tensor, placeholder
from gibbsdsl.tracing.functions import trace_own

_LONGEST_MEMORY = 32


class Unrolled:
    """Runs parts of the tape of one step for all steps, whose inputs are `series`."""

    def __init__(
        self,
        tape: Tape,
        series: Mapping[Var, Array],
        carries: Mapping[Var, tuple[Array, Kept]],
        length: int,
        reverse: bool,
    ) -> None:
        """`carries` gives each array of the carry its first value and its next."""
        self._tape, self._series, self._length, self._reverse = tape, dict(series), length, reverse
        self._first = {var: first for var, (first, _) in carries.items()}
        self._next = {var: following for var, (_, following) in carries.items()}
        self._inputs = {*series, *carries}
        self._last: dict[Var, Array] = {}

    def arrays(self, kept: Kept) -> list[Array]:
        """The arrays of `kept`, with a first axis of steps."""
        read = self._tape.reads(kept, self._inputs)
        step = lambda values: self._tape.arrays(kept, dict(zip(read, values, strict=True)))  # noqa: E731
        return jax.vmap(step, axis_size=self._length)([self._before(var) for var in read])

    def stacked(self, kept: Kept) -> Any:
        """A kept tree of arrays, with a first axis of steps."""
        return jax.vmap(kept.filled, axis_size=self._length)(self.arrays(kept))

    def last(self, carry: Var) -> Array:
        self._before(carry)
        return self._last[carry]

    def _before(self, var: Var) -> Array:
        """What each step receives in this variable."""
        if var in self._series:
            return self._series[var]
        first, following = self._first[var], self._next[var]
        self._series[var] = jnp.broadcast_to(first, (self._length, *first.shape))
        self._last[var] = first
        if self._tape.variable(following) is var:
            return self._series[var]
        # Each round makes right the cells that look one more step back.
        rounds = self._memory(var)
        for _ in range(rounds or 1):
            after = (self.stacked(following) if rounds else self._looped(var)).astype(first.dtype)
            parts = [after[1:], first[None]] if self._reverse else [first[None], after[:-1]]
            self._series[var] = jnp.concatenate(parts)
            self._last[var] = after[0 if self._reverse else -1]
        return self._series[var]

    def _ancestors(self, var: Var) -> list[Var]:
        """The inputs of earlier steps that this carry is made from."""
        found = self._tape.reads(self._next[var], self._inputs)
        for other in found:
            if other in self._next:
                more = self._tape.reads(self._next[other], self._inputs)
                found += [read for read in more if read not in found]
        return found

    def _memory(self, var: Var) -> int | None:
        """After how many steps this carry has forgotten its own value, if it soon does."""
        ancestors = self._ancestors(var)
        if var not in ancestors:
            return 1
        if any(var in self._ancestors(a) for a in ancestors if a is not var and a in self._next):
            return None
        read = self._tape.reads(self._next[var], self._inputs.union(self._tape.enclosed))
        leaves = [placeholder("carry", v.aval.shape, v.aval.dtype) for v in read]  # type: ignore[attr-defined]
        node, shape = trace_own(
            lambda *values: self._tape.run(self._next[var], dict(zip(read, values, strict=True))),
            *(Tensor(leaf, leaf.shape) for leaf in leaves),
        )
        references = Dependence([leaves[read.index(var)]], shape, False)(node)
        if EVERY_SITE in references:
            return None
        cells = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        links = [pairs(reference, shape, cells, cells.size) for reference in references]
        remembers = np.ones(cells.size, bool)
        for steps in range(1, _LONGEST_MEMORY + 1):
            remembers = sum((link @ remembers for link in links), np.zeros(cells.size)) > 0
            if not remembers.any():
                return steps
        return None

    def _looped(self, var: Var) -> Array:
        """What each step hands on, by a loop over only the carries that this one needs."""
        ancestors = self._ancestors(var)
        carried = [a for a in ancestors if a in self._next]
        given = [a for a in ancestors if a not in self._next]

        def step(carry: Sequence[Array], inputs: Sequence[Array]) -> tuple[list[Array], Array]:
            values = dict(zip([*carried, *given], [*carry, *inputs], strict=True))
            after = [
                jnp.asarray(self._tape.run(self._next[a], values), values[a].dtype) for a in carried
            ]
            return after, after[carried.index(var)]

        first, inputs = [self._first[a] for a in carried], [self._series[a] for a in given]
        return jax.lax.scan(step, first, inputs, self._length, self._reverse)[1]
