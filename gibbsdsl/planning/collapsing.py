"""Integrating a variable out, so that those tied to it can move freely.

The collapsed density is a rewrite of the terms. The variable is redrawn before anything reads it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from gibbsdsl.analysis.algebra import LINEAR, LOG, LOG_COMPLEMENT, ONE, SQUARE, NoRule, coefficients
from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.structure import analyse, block_terms
from gibbsdsl.families.spaces import Between, Continuous, Finite, HalfLine, Simplex
from gibbsdsl.ir.build import add_all, apply, substitute, total
from gibbsdsl.ir.nodes import Node, Shape, data
from gibbsdsl.lowering.local import LocalGraph, local_graphs
from gibbsdsl.planning.groups import few
from gibbsdsl.planning.plan import Step
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.elliptical import EllipticalSlice
from gibbsdsl.updates.indicator import Indicator

_MOST_LABEL_VALUES = 512
"""Summing labels out pays only on small data, where they are uncertain and a pass is cheap."""
_MOST_INDICATOR_VALUES = 4


def collapsed_step(graph: Graph, own: Step, free: Sequence[Latent]) -> Step | None:
    """A move of the few variables around the block of `own`, with that block integrated out."""
    latent, *rest = own.structure.block.latents
    if rest or not own.exact or own.colours > 1 or latent.leaf.size < 2:
        return None
    if isinstance(latent.space, Finite):
        if latent.size * len(latent.space.values) > _MOST_LABEL_VALUES or latent.element_rank < len(
            latent.batch
        ):
            return None
    elif not isinstance(latent.space, HalfLine | Between | Simplex):
        return None
    nodes = [f.terms.node for f in graph.factors if latent.leaf in f.terms.node.inputs]
    near = [node for node in nodes if node.size <= 2 * latent.leaf.size]
    tied = [x for x in graph.latents if x is not latent and any(x.leaf in n.inputs for n in near)]
    if not set(tied) <= set(free):
        return None  # Whoever chose an update for one of them has chosen the scheme.
    movers = few(x for x in tied if x.leaf.size < latent.leaf.size)
    if not movers or (
        latent.space.discrete and any(not x.space.discrete and x not in movers for x in tied)
    ):
        return None
    terms = block_terms(graph, Block((latent, *movers), 0))
    inner = analyse(own.structure.block, [term for term in terms if latent.leaf in term.inputs])
    if not all(term.single for term in inner.terms):
        return None
    try:
        integral = _log_integral(local_graphs(inner)[0][0])
    except NoRule:
        return None
    if latent.leaf in integral.inputs:
        return None
    outer = [term for term in terms if latent.leaf not in term.inputs]
    # Rows that read none of its sites, such as those of known labels, are in no site's integral.
    blank: dict[Node, Node] = {
        latent.leaf: data(np.zeros(latent.leaf.shape), latent.leaf.dtype, True)
    }
    for term in inner.terms:
        rest_of_term = substitute(term.node, blank, lambda node: latent.leaf in node.inputs)
        outer.append(total(apply("where", term.references[0].mask, 0, rest_of_term), term.shape))
    structure = analyse(Block(movers, 0), [*outer, total(integral, inner.block.shape)])
    return Step(structure, EllipticalSlice(), f"with {latent.name} integrated out", then=own)


def _log_gamma(node: Node) -> Node:
    return apply("positive_lgamma", node)


def _log_integral(local: LocalGraph) -> Node:
    """For each site, the log of the integral of its density, up to a constant."""
    density, (value,), space = local.common_density, local.common, local.block.latents[0].space
    if isinstance(space, Finite):
        logs = []
        for code in range(len(space.values)):
            log = substitute(density, {value: data(code, value.dtype)}, lambda n: n.reads([value]))
            logs.append(apply("where", apply("gt", log, -math.inf), log, -math.inf))
        top = reduce(lambda a, b: apply("max", a, b), logs)
        weights = add_all([apply("exp", apply("sub", log, top)) for log in logs])
        return apply("add", top, apply("log", weights))
    found = coefficients(density, {value: space}, constant=True)
    zero = data(0, density.dtype)
    constant, shape = found.pop(ONE, zero), apply("add", found.pop(LOG, zero), 1)
    if isinstance(space, HalfLine) and len(found) == 1 and not next(iter(found)).log:
        ((statistic, coefficient),) = found.items()
        shape = apply("div", shape, statistic.power)
        power = apply("mul", shape, apply("log", apply("neg", coefficient)))
        return apply("add", constant, apply("sub", _log_gamma(shape), power))
    if isinstance(space, Between) and found.keys() <= {LOG_COMPLEMENT}:
        other = apply("add", found.get(LOG_COMPLEMENT, zero), 1)
        parts = apply("add", _log_gamma(shape), _log_gamma(other))
        return apply("add", constant, apply("sub", parts, _log_gamma(apply("add", shape, other))))
    if isinstance(space, Simplex) and not found:
        full: Shape = np.broadcast_shapes(shape.shape, (value.size, *density.shape))
        parts, both = (
            total(node, full, [-density.ndim - 1]) for node in (_log_gamma(shape), shape)
        )
        return apply("add", constant, apply("sub", parts, _log_gamma(both)))
    raise NoRule(density)


def indicator_steps(graph: Graph, latents: Sequence[Latent]) -> Iterator[Step]:
    """A step for each finite variable that has a normal coefficient of the same shape."""
    reals = [x for x in latents if type(x.space) is Continuous and x.element_rank == len(x.batch)]
    for flag in latents:
        if not isinstance(flag.space, Finite) or len(flag.space.values) > _MOST_INDICATOR_VALUES:
            continue
        near = [f.terms.node for f in graph.factors if flag.leaf in f.terms.node.inputs]
        for real in (x for x in reals if x.batch == flag.batch):
            if not any(real.leaf in node.inputs for node in near):
                continue
            block = Block((flag, real), len(flag.batch))
            structure = analyse(block, block_terms(graph, block))
            try:
                forms = [g.natural_in(Continuous()) for run in local_graphs(structure) for g in run]
            except NoRule:
                continue
            if all({SQUARE} <= form.keys() <= {LINEAR, SQUARE} for form in forms):
                yield Step(
                    structure, Indicator(), f"{flag.name} is drawn with {real.name} integrated out"
                )
                break
