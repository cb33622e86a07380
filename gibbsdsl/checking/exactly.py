"""Exact tests on a small finite model, from the transition matrix of the real update code."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from gibbsdsl.checking.result import Outcome
from gibbsdsl.engine.programs import find_device
from gibbsdsl.errors import ModelError
from gibbsdsl.exact.calls import MOST_STATES
from gibbsdsl.exact.matrix import sweep_matrix
from gibbsdsl.exact.source import TooMany, Unlisted
from gibbsdsl.exact.states import States, labels
from gibbsdsl.finite.chain import MarkovChain
from gibbsdsl.planning.plan import Plan
from gibbsdsl.sweep.kernel import Kernel
from gibbsdsl.sweep.scans import SystematicScan

_TOLERANCE = 1e-6
"""Relative to each state's own probability. It admits parameters worked out in float32."""


def check_exactly(plan: Plan, states: States | None) -> Outcome | None:
    """Whether pi P = pi. There is no outcome where the moves cannot be listed."""
    try:
        chain = _chain(plan, states)
    except ModelError:
        return Outcome("FAILED", "It moves to states that the log-density forbids.")
    if chain is None or states is None:
        return None
    after = chain.distribution(1, states.target)
    errors = abs(after - states.target) / (states.target + 1e-8)
    if errors.max() <= _TOLERANCE:
        return Outcome("passed", f"It preserves the target exactly, on all {len(chain):,} states.")
    worst = int(np.argmax(errors))
    return Outcome(
        "FAILED",
        f"It does not preserve the target: one update takes the probability of the state "
        f"{chain.states[worst]} from {states.target[worst]:.7g} to {after[worst]:.7g}.",
    )


def check_reach(plan: Plan, states: States | None) -> Outcome | None:
    """Whether sweeps lead from every state to all but a negligible part of the target."""
    chain = _chain(plan, states)
    if chain is None or states is None:
        return None
    masses = [states.target[list(map(chain.index, own))].sum() for own in chain.recurrent_classes]
    if min(masses) > 1 - 1e-8:
        return Outcome("passed", f"They reach the whole target from all {len(chain):,} states.")
    return Outcome(
        "FAILED",
        f"Each preserves the target, but their chain is {chain.why_not_ergodic}. Add a move that "
        "joins these states, or update tied variables as one block.",
    )


def _chain(plan: Plan, states: States | None) -> MarkovChain | None:
    if states is None or len(states.target) > MOST_STATES:
        return None
    try:
        matrix = sweep_matrix(Kernel(plan, SystematicScan()), states.stored, {}, find_device("cpu"))
    except (Unlisted, TooMany):
        return None
    named = {name: value for name, value in states.values.items() if name in plan.graph.by_name}
    return MarkovChain(sparse.csr_array(matrix), labels(named))
