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
from gibbsdsl.analysis.compaction import with_fewer_rows, with_moments_matched, without_rearranging
from gibbsdsl.analysis.structure import Structure, analyse, block_terms
from gibbsdsl.families.spaces import Between, Continuous, Finite, HalfLine, Simplex
from gibbsdsl.ir.bounds import is_finite
from gibbsdsl.ir.build import add_all, apply, is_literal, mapped, rebuild, substitute, total
from gibbsdsl.ir.nodes import Node, Shape, Where, data, walk
from gibbsdsl.lowering.local import LocalGraph, local_graphs
from gibbsdsl.planning.groups import few
from gibbsdsl.planning.plain import is_slice
from gibbsdsl.planning.plan import Step
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.elliptical import MOST_REPEATS, EllipticalSlice
from gibbsdsl.updates.indicator import Indicator

_MOST_LABEL_VALUES = 512
"""Summing labels out pays only on small data, where they are uncertain and a pass is cheap."""
_MOST_INDICATOR_VALUES = 4
_MOST_PLAIN_REPEATS = 4
"""With nothing integrated out, a move that needs more is worse than the steps beside it."""


def has_few_labels(latent: Latent) -> bool:
    return isinstance(latent.space, Finite) and (
        latent.size * len(latent.space.values) <= _MOST_LABEL_VALUES
    )


def with_collapsed_moves(
    graph: Graph, steps: list[Step], own: Sequence[Step], free: Sequence[Latent]
) -> list[Step]:
    """Each move takes the place of the slices of its variables."""
    moves = [
        move
        for draw in [*own, *steps]
        if (movers := _movers(graph, draw, free)) and (move := collapsed_step(graph, draw, movers))
    ]
    moved = {x for move in moves for x in move.moved}
    return [step for step in steps if not (is_slice(step) and step.moved[0] in moved)] + moves


def _movers(graph: Graph, draw: Step, free: Sequence[Latent]) -> tuple[Latent, ...]:
    """The few variables around that of `draw`, if it is worth integrating out for them."""
    latent = draw.moved[0]
    kind = has_few_labels(latent) or isinstance(latent.space, HalfLine | Between | Simplex)
    if not kind or latent.leaf.size < 2:
        return ()
    nodes = [f.terms.node for f in graph.factors if latent.leaf in f.terms.node.inputs]
    near = [node for node in nodes if node.size <= 2 * latent.leaf.size]
    tied = [x for x in graph.latents if x is not latent and any(x.leaf in n.inputs for n in near)]
    if not set(tied) <= set(free):
        return ()  # Whoever chose an update for one of them has chosen the scheme.
    movers = few(x for x in tied if x.leaf.size < latent.leaf.size)
    if latent.space.discrete and any(not x.space.discrete and x not in movers for x in tied):
        return ()
    return tuple(x for x in graph.latents if x in movers)


def elliptical_step(block: Block, terms: list[Node], reason: str, then: Step | None = None) -> Step:
    """Terms of one shape are added before they are summed, which makes one pass of them."""
    alike: dict[Shape, list[Node]] = {}
    for term in (term for term in terms if term.reads(block.leaves)):
        alike.setdefault(term.shape, []).append(term)
    structure = analyse(block, [add_all(own) for own in alike.values()])
    labels = then is not None and then.moved[0].space.discrete
    update = EllipticalSlice(MOST_REPEATS if then else _MOST_PLAIN_REPEATS, rough=labels)
    return Step(structure, update, reason, then=then)


def collapsed_step(graph: Graph, draw: Step, movers: tuple[Latent, ...]) -> Step | None:
    """A move of `movers`, with the independent sites that `draw` draws exactly integrated out."""
    latent, *rest = draw.structure.block.latents
    if rest or not draw.exact or draw.colours > 1:
        return None
    scalar = latent.space.discrete or type(latent.space) is Continuous
    if scalar and draw.structure.block.site_size > 1:
        return None
    terms = block_terms(graph, Block((latent, *movers), 0))
    inner = analyse(draw.structure.block, [term for term in terms if latent.leaf in term.inputs])
    if not all(term.single for term in inner.terms):
        return None
    try:
        found = (_normal_terms if type(latent.space) is Continuous else _integrated_terms)(inner)
    except NoRule:
        return None
    if any(latent.leaf in term.inputs for term in found):
        return None
    outer = [term for term in terms if latent.leaf not in term.inputs]
    reason = f"with {latent.name} integrated out"
    return elliptical_step(Block(movers, 0), outer + found, reason, draw)


def _at(inner: Structure, value: Node) -> list[Node]:
    """Each term, with the block at `value`."""
    (leaf,) = inner.block.leaves
    done: dict[Node, Node] = {leaf: value}
    return [substitute(t.node, done, lambda node: leaf in node.inputs) for t in inner.terms]


def _normal_terms(inner: Structure) -> list[Node]:
    """The integral of exp(a x^2 + b x + c) is its value at the mode, over sqrt(-a / pi).

    Taken so, and not as c - b^2 / 4a, it loses no digits to a large mean.
    """
    local, shape = local_graphs(inner)[0][0], inner.block.shape
    found = coefficients(local.common_density, {local.common[0]: Continuous()})
    if not {SQUARE} <= found.keys() <= {LINEAR, SQUARE}:
        raise NoRule(local.common_density)
    precision = apply("mul", found[SQUARE], -2)
    mode = apply("div", found.get(LINEAR, 0), precision)
    peaks = (
        with_moments_matched(apply("mul", peak, math.prod(term.shape) // peak.size))
        for term, peak in zip(inner.terms, _at(inner, mode), strict=True)
    )
    return [*peaks, apply("mul", total(apply("log", precision), shape), -0.5)]


def _integrated_terms(inner: Structure) -> list[Node]:
    (leaf,) = inner.block.leaves
    by_site = _log_integral(local_graphs(inner)[0][0])
    integral = without_rearranging(apply("mul", by_site, inner.block.size // by_site.size))
    # Rows that read none of its sites, such as those of known labels, are in no site's integral.
    blanks = _at(inner, data(np.zeros(leaf.shape), leaf.dtype, True))
    masks = (apply("not", term.references[0].mask) for term in inner.terms)
    rest = [
        apply("mul", part := apply("where", mask, blank, 0), math.prod(term.shape) // part.size)
        for term, mask, blank in zip(inner.terms, masks, blanks, strict=True)
    ]
    return [integral, *with_fewer_rows(rest, lambda term: term)]


def _without_zeros(root: Node) -> Node:
    """Products of zero and something finite, as an indicator that is off leaves, become zero."""
    done: dict[Node, Node] = {}
    for node in walk([root], Where(lambda node: not node.inputs)):
        if node.operands:
            done[node] = rebuild(node, [done.get(operand, operand) for operand in node.operands])
            sides = mapped(done[node], "mul")
            if any(is_literal(side, 0) for side in sides) and all(map(is_finite, sides)):
                done[node] = data(0, node.dtype)
    return done.get(root, root)


def _log_gamma(node: Node) -> Node:
    return apply("positive_lgamma", node)


def _log_integral(local: LocalGraph) -> Node:
    """For each site, the log of the integral of its density, up to a constant."""
    density, (value,), space = local.common_density, local.common, local.block.latents[0].space
    if isinstance(space, Finite):
        logs = []
        for code in range(len(space.values)):
            log = substitute(density, {value: data(code, value.dtype)}, lambda n: n.reads([value]))
            log = _without_zeros(log)
            logs.append(apply("where", apply("gt", log, -math.inf), log, -math.inf))
        top = reduce(lambda a, b: apply("max", a, b), logs)
        rest = [apply("min", *logs)] if len(logs) == 2 else logs
        weights = add_all([apply("exp", apply("sub", log, top)) for log in rest])
        return apply("add", top, apply("log", apply("add", weights, len(logs) - len(rest))))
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
