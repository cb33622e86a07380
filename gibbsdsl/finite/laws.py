"""Stationary laws, hitting times and absorption. Hubs are states at which no time passes."""

import numpy as np
from scipy import sparse

from gibbsdsl.finite import gth, reduction
from gibbsdsl.finite.balance import balanced_weights
from gibbsdsl.finite.classes import Classes, reaching
from gibbsdsl.finite.transitions import Floats, Integers, Mask, Matrix, Transitions, dense, part


def stationary_masses(classes: Classes) -> Floats:
    """Each state's probability under the stationary law of its own class: 0 if it is transient."""
    rates = classes.transitions.rates
    nodes = np.flatnonzero(classes.closed[classes.labels])
    weights = np.zeros(len(classes.labels))
    balanced = None
    if sparse.issparse(rates):
        balanced = balanced_weights(_within(rates, nodes), classes.labels[nodes], 1e-12)
    weights[nodes] = 1.0 if balanced is None else balanced
    if balanced is None:
        order, starts = classes.by_class
        blocks = part(rates, order, order) if len(starts) > 2 else rates
        for label in classes.recurrent[classes.sizes[classes.recurrent] > 1]:
            own = slice(starts[label], starts[label + 1])
            block = blocks[own, own] if len(starts) > 2 else rates
            weights[order[own]] = reduction.stationary(block)
    weights = weights[: classes.size]
    totals = np.bincount(classes.of_state, weights)[classes.of_state]
    return np.divide(weights, totals, out=weights, where=classes.is_recurrent)


def is_reversible(classes: Classes) -> bool:
    """Whether every stationary law is in detailed balance."""
    transitions = classes.transitions
    states = np.flatnonzero(classes.is_recurrent)
    if not transitions.hubs:
        graph = _within(transitions.graph, states)
        return balanced_weights(graph, classes.labels[states], 1e-9) is not None
    # The flows are symmetric if they act on a random vector as their transpose does.
    masses = stationary_masses(classes)
    probe = np.random.default_rng(0).random(classes.size)
    means = transitions.moves @ probe + transitions.leaves @ (transitions.lands @ probe)
    return np.allclose(masses * means, transitions.forward(masses * probe), rtol=1e-9, atol=0)


def hitting_times(transitions: Transitions, targets: Integers) -> Floats:
    """The mean number of steps to a target: infinite from where a walk may never reach one."""
    graph = transitions.graph
    arrived = _mask(transitions, targets)
    endless = reaching(graph, ~reaching(graph, arrived), avoiding=arrived)
    times = np.where(endless, np.inf, 0.0)
    if (free := np.flatnonzero(~arrived & ~endless)).size:
        steps = (free < transitions.size).astype(float)
        times[free] = leaving(transitions.rates, free)(steps[:, None])[:, 0]
    return times[: transitions.size]


def all_hitting_times(rates: Floats, steps: Floats) -> Floats:
    """Between every pair of an irreducible chain, in which a move from i takes `steps[i]`.

    The times to one half of the states come from the chain watched on that half alone.
    """
    size = len(steps)
    times = np.zeros((size, size))
    halves = np.array_split(np.arange(size), 2)
    for kept, gone in (halves, halves[::-1]) if size > 1 else ():
        entry = leaving(rates, gone)(np.column_stack([part(rates, gone, kept), steps[gone]]))
        detours = part(rates, kept, gone) @ entry
        watched = part(rates, kept, kept) + detours[:, :-1]
        times[np.ix_(kept, kept)] = inner = all_hitting_times(watched, steps[kept] + detours[:, -1])
        times[np.ix_(gone, kept)] = entry[:, -1:] + entry[:, :-1] @ inner
    return times


def hitting_probabilities(transitions: Transitions, targets: Integers) -> Floats:
    arrived = _mask(transitions, targets)
    graph = transitions.graph
    possible = reaching(graph, arrived)
    doubtful = reaching(graph, ~possible, avoiding=arrived)
    chances = (~doubtful).astype(float)
    if (free := np.flatnonzero(possible & doubtful)).size:
        sides = (graph @ chances)[free, None]
        chances[free] = leaving(transitions.rates, free)(sides)[:, 0]
    return chances[: transitions.size]


def absorption(classes: Classes) -> Floats:
    """From each state, the probability of ending in each recurrent class."""
    if len(classes.recurrent) == 1:
        return np.ones((classes.size, 1))
    rates = classes.transitions.rates
    chances = (classes.labels[:, None] == classes.recurrent).astype(float)
    if (free := np.flatnonzero(~classes.closed[classes.labels])).size:
        chances[free] = leaving(rates, free)(dense(rates[free] @ chances))
    return chances[: classes.size]


def leaving(rates: Matrix, free: Integers) -> gth.Solver:
    """From each free state, the expected sum of b over the steps until a walk leaves them."""
    outside = np.ones(rates.shape[0])
    outside[free] = 0
    return reduction.solver(_within(rates, free), (rates @ outside)[free])


def _within(rates: Matrix, nodes: Integers) -> Matrix:
    return rates if len(nodes) == rates.shape[0] else part(rates, nodes, nodes)


def _mask(transitions: Transitions, states: Integers) -> Mask:
    mask = np.zeros(transitions.size + transitions.hubs, bool)
    mask[states] = True
    return mask
