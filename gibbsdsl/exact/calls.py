"""`exact_chain`: the finite chain that a sampler is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from gibbsdsl.api import Updates
from gibbsdsl.engine.options import whole_number
from gibbsdsl.engine.programs import find_device
from gibbsdsl.errors import ModelError
from gibbsdsl.exact.matrix import crossed, is_listed, positions, sweep_matrix
from gibbsdsl.exact.source import TooMany, Unlisted
from gibbsdsl.exact.states import labels, list_states, require_few
from gibbsdsl.finite.chain import MarkovChain
from gibbsdsl.finite.transitions import dense
from gibbsdsl.model.model import Model
from gibbsdsl.planning.plan import Plan
from gibbsdsl.planning.planner import make_plan
from gibbsdsl.sweep.kernel import Kernel
from gibbsdsl.sweep.scans import Scan, as_scan
from gibbsdsl.tracing.builder import trace

MOST_STATES = 4096


class ExactChain(MarkovChain):
    """A sampler's chain, which also knows the distribution that it should leave invariant."""

    target: np.ndarray
    """The probability of each state under the model's density."""
    values: dict[str, np.ndarray]
    """Each variable and deterministic, with a leading axis for the states."""
    plan: Plan


def exact_chain(
    model: Model,
    data: Any = None,
    *,
    updates: Updates = (),
    scan: str | Scan = "systematic",
    fix: Mapping[str, Any] | None = None,
    coords: Any = None,
    max_states: int = MOST_STATES,
) -> ExactChain:
    """The transition matrix of one sweep of `sample`, from the same update code.

    The states are those that the density allows, of which there may be `max_states`. Each is
    labelled by the value of the model's one variable, or by a named tuple of several. If a sweep
    can end within a pass, as under `gd.SystematicScan(steps=1)`, a state also has the `cursor`
    (and under a permuted scan, the `order`) of that pass. Metropolis steps are not tuned.

    >>> from gibbsdsl import Finite
    >>> model = Model()
    >>> model.declare(spin=Finite([-1, 1], shape=2))
    >>> _ = model.logdensity(lambda spin: 0.5 * spin[0] * spin[1], name="bond")
    >>> chain = exact_chain(model)
    >>> chain.states
    [(-1, -1), (-1, 1), (1, -1), (1, 1)]
    >>> bool(np.allclose(chain.stationary(), chain.target))
    True
    """
    scan, most = as_scan(scan), whole_number("max_states", max_states, 1)
    with jax.enable_x64(True):
        device, graph = find_device("cpu"), trace(model, data, fix, coords)
        require_few(graph)
        kernel = Kernel(make_plan(graph, updates, scan.weighted), scan)
        require_few(kernel.graph)
        states = list_states(kernel.graph, most, device)
        position = positions(kernel, most // len(states.target))
        try:
            matrix = sweep_matrix(kernel, states.stored, position, device)
        except Unlisted:
            raise ModelError(_unlisted(kernel.plan)) from None
        except TooMany:
            raise ModelError(
                f"A sweep has too many outcomes to list from these {len(states.target):,} states. "
                'Make the model smaller, move fewer sites at once with sites="single", or use a '
                "systematic or random scan."
            ) from None
    values, where = crossed(states.values, position)
    named = {name: value for name, value in values.items() if name in graph.by_name}
    named |= {name + "_" * (name in named): value for name, value in where.items()}
    chain = ExactChain(dense(matrix), labels(named))
    copies = len(chain) // len(states.target)
    chain.target = np.repeat(states.target, copies) / copies
    chain.values, chain.plan = values, kernel.plan
    return chain


def _unlisted(plan: Plan) -> str:
    step = next((step for step in plan.steps if not is_listed(plan, step)), plan.steps[0])
    return (
        f"gd.exact_chain cannot list the outcomes of the update of {', '.join(step.variables)} "
        f"({step.update}; {step.reason}), which draws from a key or from a continuous "
        "distribution, or keeps replicas. Have a conditional or proposal return a distribution "
        "over finite values in place of a draw, or name another update with `updates=`."
    )
