"""A traced model: its latents, the terms of its density, and the samplers that its author gave."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from gibbsdsl.families.spaces import Space
from gibbsdsl.families.table import Draw
from gibbsdsl.ir.build import add_all, total
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import Input, Node, Shape, Tensor, data, placeholder
from gibbsdsl.ir.stacking import stack_alike
from gibbsdsl.model.declarations import Declaration

KEY = placeholder("key", (2,), np.uint32)
"""The random key of a function that draws by itself."""


@dataclass(eq=False)
class Latent:
    """An array that the sampler moves: a variable, or the free cells of a partly known one."""

    name: str
    space: Space
    leaf: Input
    """The stored value, of shape `batch + space.stored_event`."""
    batch: Shape
    element_rank: int
    """How many leading axes index elements. The rest belong to one event of its distribution."""
    ends: tuple[Tensor, ...] = ()
    """The known bounds that `space` decodes with."""
    limits: tuple[Tensor | None, Tensor | None] = (None, None)
    """Any bounds that are left to guards in the density, because they move or vary."""
    centre: Tensor | None = None
    """A typical value, where the prior names one."""
    cells: tuple[np.ndarray, ...] | None = None
    """Where these events lie in the variable, if it is partly known."""
    parts: tuple[str, ...] = field(default=(), compare=False)
    """For a pool, the names of the arrays that lie end to end in it, as older results have them."""

    @property
    def shape(self) -> Shape:
        return self.batch + self.space.event

    @property
    def size(self) -> int:
        return math.prod(self.batch)


@dataclass(frozen=True)
class Factor:
    """One array of log-density terms."""

    origin: Declaration
    terms: Tensor
    form: str


class IndexUse(NamedTuple):
    """A latent index that is not proved to lie from 0 to `most`."""

    origin: str
    node: Node
    most: int
    inside: str = ""
    """For indices inside a loop or branch, its name. `node` is then 1 if any is out of range."""


@dataclass(frozen=True)
class Law:
    """A user's distribution for one latent, as the graph of its density and of its draw."""

    point: Input
    """A stored value of the latent, at which `log_density` is taken."""
    log_density: Tensor
    draw: Draw | None
    arguments: tuple[Tensor, ...]
    """The parameters of `draw`; without one, NumPyro's own draw from `KEY`."""


@dataclass(frozen=True)
class UserSampler:
    """A conditional or a proposal: a law for each latent, or else a draw of each from `KEY`."""

    origin: Declaration
    latents: tuple[Latent, ...]
    laws: tuple[Law, ...] = ()
    draws: tuple[Tensor, ...] = ()
    log_hastings: Tensor | None = None
    reads_itself: bool = False

    @property
    def inputs(self) -> set[Node]:
        tensors = [
            *self.draws,
            *(t for law in self.laws for t in (law.log_density, *law.arguments)),
        ]
        tensors += [self.log_hastings] if self.log_hastings else []
        return {leaf for tensor in tensors for leaf in tensor.node.inputs}


@dataclass
class Graph:
    name: str
    latents: list[Latent] = field(default_factory=list)
    factors: list[Factor] = field(default_factory=list)
    shortened: list[Tensor] | None = None
    """The terms of `factors` with sums over data taken, once a plan has done that."""
    values: dict[str, Tensor] = field(default_factory=dict)
    """Everything that can be recorded, by the name that it has in the result."""
    recorded: list[str] = field(default_factory=list)
    by_name: dict[str, Latent] = field(default_factory=dict)
    """The latent behind each name by which a user may ask for an update or give a start."""
    slots: dict[str, int | slice] = field(default_factory=dict)
    """For a name whose latent is a pool of like variables, its place along the first axis."""
    samplers: list[UserSampler] = field(default_factory=list)
    unused_samplers: dict[str, str] = field(default_factory=dict)
    index_uses: list[IndexUse] = field(default_factory=list)
    dims: dict[str, tuple[str, ...]] = field(default_factory=dict)
    coords: dict[str, Any] = field(default_factory=dict)
    observed: dict[str, np.ndarray] = field(default_factory=dict)
    covariates: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def terms(self) -> list[Tensor]:
        """Arrays whose elements add up to the log-density."""
        return [f.terms for f in self.factors] if self.shortened is None else self.shortened

    def log_density(self) -> Node:
        zero = data(0, jnp.result_type(float))
        stacks = stack_alike([total(*terms) for terms in self.terms])
        return add_all([zero, *(total(stack.node, stack.shape) for stack in stacks)])

    def scope(self, values: Mapping[str, Any]) -> Scope:
        """A scope in which each latent has the stored value of its name."""
        return Scope({latent.leaf: values[latent.name] for latent in self.latents})
