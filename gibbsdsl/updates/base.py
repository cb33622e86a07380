"""What an update may ask of a model, and what it gives back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.analysis.algebra import Statistic
from gibbsdsl.analysis.block import Block
from gibbsdsl.families.spaces import Space
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import Shape, Tensor
from gibbsdsl.random.source import Source
from gibbsdsl.tracing.graph import Law

Values = tuple[Array, ...]
"""The stored values of some sites: for each latent of a block, an array that starts with theirs."""


class Classes(NamedTuple):
    of_sites: Array
    chances: list[Array]
    """For each value, its probability in each class."""


class Conditional(Protocol):
    """The sites of one colour, which are independent given everything else."""

    block: Block
    shape: Shape
    current: Values

    @property
    def width(self) -> int:
        """About how many numbers one evaluation of the density works on."""

    def log_density(self, values: Values) -> Array:
        """For each site, its log-density at `values` up to a constant; -inf where forbidden."""

    def log_density_at(self, value: Values) -> Array:
        """The same with every site at one value. Where forbidden it is -inf or NaN."""

    def classes(self, values: Sequence[Sequence[np.ndarray]]) -> Classes | None:
        """The law over `values` by class of site, if many sites share few conditionals."""

    def natural_parameters(
        self, whole: Space | None = None, given: Values = ()
    ) -> dict[Statistic, Array]:
        """The coefficient of each statistic, with any axes for a site's components in front.

        With `whole`, the statistics are of the block's last latent, taken to range over that space,
        where the latents before it have the values `given` at every site.
        """

    def scope(self, values: Values) -> Scope:
        """The other blocks' values, with this block's first latents at `values`, taken whole."""

    def at_sites(self, tensor: Tensor, key: Array | None = None) -> Array:
        """The current value of a tensor whose leading axes are the block's, at these sites."""

    def log_law(self, laws: Sequence[Law], points: Values, given: Values) -> Array:
        """For each site, the log-density of `points` under `laws`, were the sites at `given`."""


class Clock(NamedTuple):
    sweep: Array
    warmup: Array | int

    @property
    def adapting(self) -> Array:
        return self.sweep < self.warmup

    @property
    def settling(self) -> Array:
        """Whether these are the first few sweeps of warm-up."""
        return self.sweep < jnp.minimum(self.warmup // 10, 50)


class Move(NamedTuple):
    values: Values
    tuning: Any = ()
    accepted: Array | None = None


class Update:
    """A transition that leaves a conditional invariant."""

    name: str
    exact = False
    """Whether it is a draw from the conditional itself."""
    rejects = False
    searches = False
    """Whether it has loops whose length varies much from one chain to another."""
    view: Literal["density", "logits", "natural"] | None = "density"
    """What it asks its conditional for, so that the parts which stay the same can be prepared."""

    def initial_tuning(self, block: Block, shape: Shape) -> Any:
        """A tree of arrays that start with the axes `shape` of the sites."""
        return ()

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        raise NotImplementedError


def per_site(flags: Array, like: Array) -> Array:
    """`flags`, one for each site, with axes added to broadcast against `like`."""
    return flags.reshape(flags.shape + (1,) * (like.ndim - flags.ndim))


def select(chosen: Array, first: Values, second: Values) -> Values:
    return tuple(jnp.where(per_site(chosen, a), a, b) for a, b in zip(first, second, strict=True))


def by_site(array: Array, shape: Shape) -> Array:
    """`array` with everything that belongs to one site along a single last axis."""
    return array.reshape(*shape, -1) if array.size else array.reshape(*shape, 0)
