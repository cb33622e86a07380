"""When to temper, and the model at any coldness: its priors, times a power of its other terms."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp

from gibbsdsl.analysis.structure import Structure, whole
from gibbsdsl.analysis.terms import guard_of, split
from gibbsdsl.families.spaces import Continuous
from gibbsdsl.ir.build import add_all, apply, mapped, total
from gibbsdsl.ir.derivative import degree
from gibbsdsl.ir.nodes import Node, Tensor, Where, data, placeholder, walk
from gibbsdsl.planning.plan import Plan, Step
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.base import Update

MOST_SITES = 1024
"""Larger models are not tempered unless that is asked for."""
_MOST_ROWS = 64


@dataclass(frozen=True, eq=False)
class Ladder(Update):
    """What `sweep.tempering` runs."""

    plan: Plan
    coldness: Latent
    energy: Node
    """The terms that the coldness multiplies."""
    rungs: int
    hottest: float
    name = "parallel tempering"
    rejects = True
    view = None


def tempered_step(
    graph: Graph, plain: Callable[[Graph], list[Step]], reason: str, rungs: int | None = None
) -> Step:
    """`plain` gives the updates that each replica makes."""
    dtype, leaves = jnp.result_type(float), [x.leaf for x in graph.latents]
    leaf = placeholder("(coldness)", (), dtype, bounds=(1e-30, 1.0))
    coldness, kept, heated = (
        Latent(leaf.name, Continuous(), leaf, (), 0),
        list[Node](),
        list[Node](),
    )
    for factor in graph.factors:
        atoms = split([factor.terms], leaves)
        # A prior is left alone, so that every rung is proper, unless it is where the modes are.
        cold = factor.origin.kind == "variable" and not any(_is_wavy(a, False) for a in atoms)
        for atom in atoms:
            (kept if cold or guard_of(atom) else heated).append(atom)
    terms = [Tensor(n, n.shape) for n in (*kept, *(apply("mul", leaf, atom) for atom in heated))]
    steps = plain(replace(graph, shortened=terms))
    inner = Plan(replace(graph, shortened=terms, latents=[*graph.latents, coldness]), steps)
    energy = add_all([data(0, dtype), *(total(atom, atom.shape) for atom in heated)])
    hottest = 0.05 if all(x.space.discrete for x in graph.latents) else 1e-4
    size = sum(x.leaf.size for x in graph.latents)
    rungs = rungs or min(8 + round(math.sqrt(size) * -math.log(hottest) / 2.5), 48)
    ladder = Ladder(inner, coldness, energy, rungs, hottest)
    return Step(whole(graph, tuple(graph.latents)), ladder, f"{reason}; {rungs} rungs")


def may_have_modes(structure: Structure) -> bool:
    """Whether a small continuous block has the terms that usually make separate modes."""
    return structure.cost <= _MOST_ROWS * len(structure.terms) and any(
        _is_wavy(term.node, term.single or structure.block.site_size * structure.block.size == 1)
        for term in structure.terms
    )


def _is_wavy(term: Node, single: bool) -> bool:
    """Whether `term` is a mixture of bumps or a wave, or a quartic in a `single` element."""
    reals = [leaf for leaf in term.inputs if leaf.dtype.kind == "f"]
    if single and len(term.inputs) == 1 and 4 <= degree(term, reals) < math.inf:
        return True
    curved: set[Node] = set()
    for node in walk([term], Where(lambda node: not node.reads(reals))):
        if mapped(node, "sin", "cos"):
            return True
        if not curved.isdisjoint(node.operands):
            if mapped(node, "exp", "softplus"):
                return True
            curved.add(node)
        elif mapped(node, "integer_pow", "mul", "pow") and _squares(node):
            curved.add(node)
    return False


def _squares(node: Node) -> bool:
    return getattr(node, "parameter", None) == 2 or len(set(node.operands)) < len(node.operands)
