"""Where NUTS suits: smooth blocks whose elements are tied, and which have nothing better."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from gibbsdsl.analysis.structure import Structure, block_terms, whole
from gibbsdsl.analysis.terms import guard_of
from gibbsdsl.ir.build import substitute
from gibbsdsl.ir.derivative import is_stepped
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import Data, Node, data
from gibbsdsl.planning.groups import connected, some_value
from gibbsdsl.planning.plain import is_slice
from gibbsdsl.planning.plan import Step
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.newton import NewtonField
from gibbsdsl.updates.nuts import NoUTurn

_LARGEST = 2**14


def with_nuts(graph: Graph, steps: list[Step]) -> list[Step]:
    """NUTS takes over from slices, unless it may meet a funnel, and from fields that it holds."""
    carried = {x for step in steps for x in step.carried}
    sliced = {s.moved[0]: s for s in steps if is_slice(s) and s.moved[0] not in carried}
    for nuts in list(_nuts_steps(graph, sliced, steps)):
        funnel = has_funnel(graph, nuts.moved)
        held = [s for s in steps if not s.carried and set(s.moved) <= set(nuts.moved)]
        replaced = [s for s in held if not s.then and not (funnel and is_slice(s))]
        steps = [*(step for step in steps if step not in replaced), nuts]
    return steps


def _nuts_steps(
    graph: Graph, sliced: Mapping[Latent, Step], fields: Sequence[Step]
) -> Iterator[Step]:
    """A field joins a block if it is not normal, and is tied to one that it could not carry."""
    joining = [
        x
        for step in fields
        if isinstance(step.kernel, NewtonField) and not sliced.keys().isdisjoint(step.left_behind)
        for x in step.moved
    ]
    for group in connected(graph, [x for x in graph.latents if x in sliced or x in joining]):
        steps = [sliced[latent] for latent in group if latent in sliced]
        if not steps or sum(latent.leaf.size for latent in group) > _LARGEST:
            continue
        tied = len(group) > 1 or steps[0].colours > 1 or steps[0].structure.block.site_size > 1
        # Under latent labels, a conditional changes too much for one metric to suit it.
        if tied and not any(term.latent for step in steps for term in step.structure.terms):
            structure = whole(graph, group)
            if not _has_walls(graph, structure) and why_no_gradient(structure) is None:
                reason = f"its elements are tied, and it is {steps[0].reason}"
                yield Step(structure, NoUTurn(), reason)


def has_funnel(graph: Graph, latents: Sequence[Latent]) -> bool:
    """Whether one of `latents` may be the scale of another. No one step size then suits them."""
    for node in (factor.terms.node for factor in graph.factors):
        read = [x for x in latents if x.leaf in node.inputs]
        if len(read) > 1 and node.size <= max(x.leaf.size for x in read):
            return True
    return False


def why_no_gradient(structure: Structure) -> str | None:
    leaves, terms = structure.block.leaves, [term.node for term in structure.terms]

    def density(values: list[jax.Array]) -> jax.Array:
        others = {x: jnp.zeros(x.shape, x.dtype) for term in terms for x in term.inputs}
        scope = Scope(others | dict(zip(leaves, values, strict=True)))
        return sum((scope(term).sum() for term in terms), jnp.zeros(()))

    try:
        jax.eval_shape(jax.grad(density), [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves])
    except (NotImplementedError, TypeError, ValueError) as error:
        return str(error).splitlines()[0]
    return None


def _has_walls(graph: Graph, structure: Structure) -> bool:
    """Whether a term jumps, or a guard fails at one of a few scattered states."""
    terms, random = block_terms(graph, structure.block), np.random.default_rng(0)
    guards = [guard for term in terms if (guard := guard_of(term))]
    if any(is_stepped(term, structure.block.leaves) for term in terms if not guard_of(term)):
        return True
    for _ in range(16 * bool(guards)):
        state: dict[Node, Node] = {}
        for x in graph.latents:
            value = random.uniform(-3, 3, x.leaf.shape) * (x in structure.block.latents)
            state[x.leaf] = data(some_value(x, value), x.leaf.dtype, given=True)
        held = (substitute(guard, state, lambda node: bool(node.inputs)) for guard in guards)
        if not all(isinstance(node, Data) and node.value.all() for node in held):
            return True
    return False
