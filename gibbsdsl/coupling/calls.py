"""`burn_in` and `unbiased`: what pairs of coupled chains say of a sampler."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from gibbsdsl.api import Names, Updates
from gibbsdsl.coupling.bound import BurnIn, fewest_pairs, not_met
from gibbsdsl.coupling.estimates import Estimates
from gibbsdsl.coupling.pairs import Pairs
from gibbsdsl.coupling.running import FOR_BOUND, FOR_ESTIMATES, Experiment, pair_width, sweep_cost
from gibbsdsl.diagnostics.results import check_names
from gibbsdsl.engine.inits import read_init
from gibbsdsl.engine.options import seed_or_fresh, whole_number
from gibbsdsl.engine.programs import find_device
from gibbsdsl.engine.recording import Selection
from gibbsdsl.errors import ConvergenceWarning, ModelError
from gibbsdsl.finite.arguments import between
from gibbsdsl.model.model import Model
from gibbsdsl.planning.planner import make_plan
from gibbsdsl.planning.tempering import Ladder
from gibbsdsl.sweep.kernel import Kernel
from gibbsdsl.sweep.scans import Scan, as_scan
from gibbsdsl.tracing.builder import trace
from gibbsdsl.updates.user import UserProposal

_SMALL_SWEEP = 2048
_MOST_PAIRS = 10**7
_MOST_SWEEPS = 10**8


def burn_in(
    model: Model,
    data: Any = None,
    tv: float = 0.01,
    *,
    updates: Updates = (),
    scan: str | Scan = "systematic",
    init: Any = None,
    pairs: int | None = None,
    lag: int | None = None,
    max_sweeps: int = 10_000,
    warmup: int = 1000,
    seed: int | None = None,
    fix: Mapping[str, Any] | None = None,
    keep: Names | None = None,
    coords: Any = None,
    device: Any = None,
    progress: bool = True,
) -> BurnIn:
    """An upper bound on the sweeps that bring a chain within `tv` of its target, from its starts.

    Args:
        tv: The distance in total variation: the most by which any probability may still be wrong.
        init: Starting values as a dict, or a list from which each chain picks one at random. By
            default, the dispersed starts of `sample`.
        pairs: By default 20 / `tv`, or 5 / `tv` for a large model.
        lag: How far one chain of a pair leads. By default a pilot run chooses it.
        max_sweeps: A pair that has not met after this many is given up. The result then has no
            number, and `ConvergenceWarning` says so.
        warmup: The sweeps of the one chain whose tuning all the pairs share.
        keep: What `.estimates` covers; by default, every variable and deterministic.

    The other arguments are those of `sample`.

    >>> import numpyro.distributions as dist
    >>> model = Model()
    >>> model.declare(coin=dist.Bernoulli(0.3))
    >>> burn_in(model, seed=1).sweeps
    1
    """
    tv, seed, limits = between(tv, "tv"), seed_or_fresh(seed), _limits(lag, max_sweeps, warmup)
    if pairs is not None and _count("pairs", pairs, 2, _MOST_PAIRS) < fewest_pairs(tv):
        raise ModelError(
            f"{pairs} pairs cannot show a distance as small as tv={tv:g}. Use at least "
            f"pairs={fewest_pairs(tv)}, or a larger `tv`."
        )
    if 20 / tv > _MOST_PAIRS and pairs is None:
        raise ModelError(
            f"tv={tv:g} would take {20 / tv:.2g} pairs, and the limit is {_MOST_PAIRS:,}. Use a "
            "larger `tv`."
        )
    with jax.enable_x64(True):
        kernel = _coupled_kernel(model, data, updates, scan, fix, coords)
        if pairs is None:
            pairs = max(math.ceil((20 if sweep_cost(kernel) <= _SMALL_SWEEP else 5) / tv), 100)
        experiment = _experiment(kernel, pairs, init, keep, seed, device, progress)
        found = experiment.run(pairs, FOR_BOUND, *limits)
    times = np.array(found.times)
    if found.unmet:
        message = f"No burn-in is known: {not_met(times, found.unmet)}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    estimates = None if found.unmet else Estimates(kernel.graph, found.moments, pairs, 0.95, seed)
    starts, lag = _described(init), found.settings.lag
    return BurnIn(tv, times, found.unmet, lag, starts, kernel.plan, kernel.scan, seed, estimates)


def unbiased(
    model: Model,
    data: Any = None,
    *,
    updates: Updates = (),
    scan: str | Scan = "systematic",
    init: Any = None,
    pairs: int = 256,
    lag: int | None = None,
    level: float = 0.95,
    max_sweeps: int = 10_000,
    warmup: int = 1000,
    seed: int | None = None,
    fix: Mapping[str, Any] | None = None,
    keep: Names | None = None,
    coords: Any = None,
    device: Any = None,
    progress: bool = True,
) -> Estimates:
    """Posterior means with no bias from the starts, and confidence intervals at this `level`.

    Each pair gives an independent estimate, from about `lag` sweeps. For the mean of any other
    function, add it to the model as a deterministic. The arguments are those of `burn_in`, but a
    pair that has not met is an error.

    >>> import numpyro.distributions as dist
    >>> model = Model()
    >>> model.declare(coin=dist.Bernoulli(0.3))
    >>> round(float(unbiased(model, seed=1)["coin"].mean), 1)
    0.3
    """
    pairs, level = _count("pairs", pairs, 2, _MOST_PAIRS), between(level, "level")
    seed, limits = seed_or_fresh(seed), _limits(lag, max_sweeps, warmup)
    with jax.enable_x64(True):
        kernel = _coupled_kernel(model, data, updates, scan, fix, coords)
        experiment = _experiment(kernel, pairs, init, keep, seed, device, progress)
        found = experiment.run(pairs, FOR_ESTIMATES, *limits)
    if found.unmet:
        raise ModelError(
            f"There is no unbiased estimate: {not_met(np.array(found.times), found.unmet)}"
        )
    return Estimates(kernel.graph, found.moments, pairs, level, seed)


def _coupled_kernel(
    model: Model, data: Any, updates: Updates, scan: str | Scan, fix: Any, coords: Any
) -> Kernel:
    """Every update runs in a pair. These two are refused, since their chains would not meet."""
    scan = as_scan(scan)
    plan = make_plan(trace(model, data, fix, coords), updates, scan.weighted)
    for step in plan.steps:
        if isinstance(step.kernel, Ladder):
            raise ModelError(
                f"There is no coupling for parallel tempering ({step.reason}), whose state also "
                "holds hot replicas. Name gd.Gibbs, gd.Slice or gd.Metropolis for each variable in "
                "`updates=`, and give gd.sample the same: a bound speaks only of its own plan."
            )
        if isinstance(step.kernel, UserProposal) and not step.kernel.sampler.laws:
            raise ModelError(
                f"There is no coupling for {step.kernel.sampler.origin}, which takes `key` and so "
                "does not tell its law. Have it return a distribution in place of a draw."
            )
    return Kernel(plan, scan)


def _limits(lag: Any, most: Any, warmup: Any) -> tuple[int | None, int, int]:
    return (
        None if lag is None else _count("lag", lag, 1, _MOST_SWEEPS),
        _count("max_sweeps", most, 1, _MOST_SWEEPS),
        _count("warmup", warmup, 0, _MOST_SWEEPS),
    )


def _experiment(
    kernel: Kernel, count: int, init: Any, keep: Any, seed: int, device: Any, progress: bool
) -> Experiment:
    if isinstance(init, xr.DataTree) or not isinstance(init, Mapping | Sequence | None):
        raise ModelError(
            f"`init` must be a dict of values or a list of them, but got {type(init).__name__}."
        )
    chains = max(len(init), 1) if isinstance(init, Sequence) else 1
    given, device = read_init(kernel.graph, init, chains), find_device(device)
    names = Selection(kernel.graph, keep, ()).kept
    check_names(kernel.graph, names)
    pairs = Pairs(kernel, names, pair_width(kernel, count, device.platform), device)
    return Experiment(pairs, given, seed, device, progress)


def _described(init: Any) -> str:
    if not init:
        return "dispersed, as gd.sample draws them"
    if not isinstance(init, Mapping):
        return f"each chain picks one of the {len(init)} in `init` at random"
    shown = [f"{n}={np.asarray(v).tolist()}" if np.size(v) <= 8 else n for n, v in init.items()]
    return (
        f"`init` for {', '.join(shown[:8])}{', ...' * (len(shown) > 8)}, and any others dispersed"
    )


def _count(name: str, value: Any, least: int, most: int) -> int:
    if whole_number(name, value, least) > most:
        raise ModelError(f"`{name}` can be at most {most:,}, but got {value:,}.")
    return int(value)
