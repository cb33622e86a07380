"""The transition matrix of one sweep of a kernel."""

from __future__ import annotations

import math
from collections import defaultdict
from itertools import permutations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from gibbsdsl.errors import ModelError
from gibbsdsl.exact.outcomes import compile_outcomes
from gibbsdsl.exact.source import Enumerating, TooMany, Unlisted
from gibbsdsl.exact.tables import Column, distinct, mapping, product, stacked
from gibbsdsl.finite.transitions import Matrix
from gibbsdsl.planning.plan import Plan, Step
from gibbsdsl.planning.tempering import Ladder
from gibbsdsl.sweep.kernel import Kernel
from gibbsdsl.sweep.scans import PermutedScan, RandomScan, SystematicScan
from gibbsdsl.updates.base import Clock

Rows = dict[str, np.ndarray]
_FEW_ORDERS = 4
_MOST_HELD = 2**27
_MOST_WORK = 2**35


def positions(kernel: Kernel, most: int) -> Rows:
    """Where a sweep can end within a pass through the colours, if not always at its end.

    The position is then a part of the chain's state. All of them are equally likely.
    """
    colours, scan = kernel.colours, kernel.scan
    stride = math.gcd(scan.steps or colours, colours)
    if isinstance(scan, RandomScan) or stride == colours:
        return {}
    cursors = np.arange(0, colours, stride, dtype=np.int32)
    permuted = isinstance(scan, PermutedScan)
    if len(cursors) * (math.factorial(colours) if permuted else 1) > most:
        raise ModelError(
            f"A sweep of {scan.steps} steps ends within a pass through {colours} colours, so the "
            "chain's state must also say how the pass goes on, and there are then more than "
            "`max_states` states. Give the scan whole passes, or raise `max_states`."
        )
    if not permuted:
        return {"cursor": cursors}
    orders = np.array(list(permutations(range(colours))), np.int32)
    first, second = crossed({"cursor": cursors}, {"order": orders})
    return first | second


def crossed(first: Rows, second: Rows) -> tuple[Rows, Rows]:
    """Each row of `first` beside each row of `second`."""
    counts = [max(map(len, rows.values()), default=1) for rows in (first, second)]
    left, right = np.indices(counts).reshape(2, -1)
    return {k: v[left] for k, v in first.items()}, {k: v[right] for k, v in second.items()}


def traced_sweep(kernel: Kernel, position: Rows) -> Any:
    """The jaxpr of a sweep with nothing tuned, from stored values and a position to the next."""

    def sweep(stored: dict[str, Array], position: dict[str, Any]) -> Any:
        state = kernel.initial(stored)._replace(**position)
        state = kernel.sweep(state, Enumerating(), Clock(jnp.int32(0), 0))
        return kernel.values(state), {name: getattr(state, name) for name in position}

    # The other replicas are a part of a tempered chain's state that its values do not show.
    if any(isinstance(step.kernel, Ladder) for step in kernel.plan.steps):
        raise Unlisted
    latents = kernel.graph.latents
    stored = {x.name: jax.ShapeDtypeStruct(x.leaf.shape, x.leaf.dtype) for x in latents}
    return jax.make_jaxpr(sweep)(stored, {name: rows[0] for name, rows in position.items()})


def is_listed(plan: Plan, step: Step) -> bool:
    """Whether every draw of a step is a choice among values that can be listed."""
    try:
        traced_sweep(Kernel(Plan(plan.graph, [step]), SystematicScan()), {})
    except Unlisted:
        return False
    except TooMany:
        pass
    return True


def sweep_matrix(kernel: Kernel, stored: Rows, position: Rows, device: Any) -> Matrix:
    """Between the states `stored`, each at every `position` in turn."""
    if isinstance(kernel.scan, PermutedScan) and not position and kernel.colours > _FEW_ORDERS:
        return _permuted(kernel, stored, device)
    arrays = jax.tree.leaves(crossed(stored, position))
    rows, count = list(map(Column.of, arrays)), len(arrays[0])
    found = compile_outcomes(traced_sweep(kernel, position), device)(rows, count)
    both = [stacked(pair, (count, found.size)) for pair in zip(rows, found.columns, strict=True)]
    kinds, ids = distinct(both, count + found.size)
    if len(kinds) > count:
        raise ModelError(
            "An update moves to a state that the log-density forbids, so a conditional in the "
            "model gives such a state some probability. gd.check names it."
        )
    return product([found.matrix, mapping(np.argsort(ids[:count])[ids[count:]], count)])


def _permuted(kernel: Kernel, stored: Rows, device: Any) -> Matrix:
    """The mean over all orders, from the sum over the orders of each subset of the colours."""
    colours, count = kernel.colours, len(next(iter(stored.values())))
    if 2 * math.comb(colours, colours // 2) * count**2 > _MOST_HELD or colours > 16:
        raise TooMany
    cursors = {"cursor": np.arange(colours, dtype=np.int32)}
    whole = sweep_matrix(Kernel(kernel.plan, SystematicScan(steps=1)), stored, cursors, device)
    whole = sparse.csr_array(whole)
    if 2 ** (colours - 1) * whole.nnz * count > _MOST_WORK:
        raise TooMany
    moves = [whole[c::colours, (c + 1) % colours :: colours] for c in range(colours)]
    means: dict[int, Any] = {0: np.eye(count)}
    for left in range(colours, 0, -1):
        longer: dict[int, Any] = defaultdict(int)
        for subset, matrix in means.items():
            for colour, move in enumerate(moves):
                if not subset >> colour & 1:
                    longer[subset | 1 << colour] += move / left @ matrix
        means = longer
    (mean,) = means.values()
    return np.linalg.matrix_power(mean, (kernel.scan.steps or colours) // colours)
