"""The calls that users make: `sample`, `plan` and `compile`."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
import xarray as xr

from gibbsdsl.diagnostics.convergence import problems
from gibbsdsl.diagnostics.results import as_tree, check_names
from gibbsdsl.engine import continuation
from gibbsdsl.engine.chains import Advance, Group, group_width
from gibbsdsl.engine.embedding import Sampler, embed
from gibbsdsl.engine.inits import read_init, share_a_start
from gibbsdsl.engine.probing import checked_starts
from gibbsdsl.engine.programs import find_device
from gibbsdsl.engine.recording import Recorder, Selection
from gibbsdsl.engine.runner import Runner, Schedule, gathered, thread_count
from gibbsdsl.engine.starting import Starter
from gibbsdsl.errors import ConvergenceWarning, ModelError
from gibbsdsl.model.model import Model
from gibbsdsl.planning.plan import Plan
from gibbsdsl.planning.planner import make_plan
from gibbsdsl.planning.requests import Request
from gibbsdsl.random.source import seed_words
from gibbsdsl.sweep.kernel import Kernel
from gibbsdsl.sweep.scans import Scan, as_scan
from gibbsdsl.tracing.builder import trace
from gibbsdsl.tracing.graph import Graph

Updates = Iterable[Request] | Request
Names = Iterable[str] | str


def sample(
    model: Model,
    data: Any = None,
    *,
    updates: Updates = (),
    scan: str | Scan = "systematic",
    draws: int = 1000,
    warmup: int = 1000,
    chains: int = 4,
    thin: int = 1,
    seed: int | None = None,
    init: Any = None,
    fix: Mapping[str, Any] | None = None,
    keep: Names | None = None,
    summarize: Names = (),
    coords: Any = None,
    dtype: Any = "float64",
    device: Any = None,
    progress: bool = True,
) -> xr.DataTree:
    """Draw from the model's posterior, and return ArviZ's `DataTree`.

    Args:
        data: A mapping or a data frame.
        updates: Overrides of the plan, such as `gd.Gibbs("a", "b")`.
        scan: "systematic", "permuted", "random", or a scan such as `gd.RandomScan(steps=1)`.
        draws: How many draws each chain keeps, `thin` sweeps apart, after `warmup` sweeps.
        seed: Fixes the draws. Without one, a fresh seed is stored in the result's `attrs`.
        init: Starting values as a dict, a list of one for each chain, or an earlier result to
            continue, with its chains, tuning and random stream.
        fix: Values to clamp variables to. NaN entries stay free.
        keep: What is stored draw by draw; by default, all that is not summarised.
        summarize: What gets a running mean and standard deviation for each chain instead.
        coords: Labels for dimensions. A data column named here arrives as codes from 0.
        device: "cpu", "gpu" or a JAX device; by default, JAX's own choice.

    Ctrl-C returns the draws so far. A fault in the model or data raises `ModelError`, and a run
    that has not converged warns with `ConvergenceWarning`.

    >>> import numpyro.distributions as dist
    >>> model = Model()
    >>> model.declare(x=dist.Normal(3.0, 0.1))
    >>> round(float(sample(model, seed=1).posterior["x"].mean()), 1)
    3.0
    """
    draws, chains, thin = (
        whole_number(*item, 1) for item in (("draws", draws), ("chains", chains), ("thin", thin))
    )
    warmup = whole_number("warmup", warmup, 0)
    earlier = continuation.load(init) if isinstance(init, xr.DataTree) else None
    if earlier:
        chains, seed = earlier.chains, earlier.seed if seed is None else seed
    seed = secrets.randbits(63) if seed is None else whole_number("seed", seed, 0)
    schedule = Schedule(earlier.sweep if earlier else 0, warmup, draws, thin)
    if schedule.end >= 2**31:
        raise ModelError(
            f"A chain can make at most {2**31 - 1:,} sweeps, but this run needs {schedule.end:,}. "
            "Use more chains."
        )
    precision, device, words = _precision(dtype), find_device(device), seed_words(seed)

    with precision():
        graph = trace(model, data, fix, coords)
        selection = Selection(graph, keep, summarize)
        check_names(graph, selection.kept + selection.summarized)
        selection.require_memory(chains, draws)
        kernel = _kernel(graph, updates, scan)
        graph = kernel.graph
        given = read_init(graph, None if earlier else init, chains)
        advance = Advance(
            Recorder(kernel, selection), group_width(kernel, chains, device.platform), device
        )
        starter = Starter(graph, words, given, device, advance.width)
        starts = checked_starts(kernel.plan, starter, earlier.values(graph) if earlier else None)
        groups = advance.groups(starts)
        if earlier and (restored := _restored(earlier, kernel, groups)):
            groups, schedule = restored, Schedule(earlier.sweep, 0, draws, thin)
        threads = min(thread_count(), len(groups)) if device.platform == "cpu" else 1
        run = Runner(advance, words, schedule, groups, chains, precision)(threads, progress)
        state = continuation.save(
            kernel, gathered([group.state for group in run.groups], chains), seed, run.sweep
        )

    if run.interrupted:
        warnings.warn(
            f"Sampling was interrupted: each chain has {run.draws} of {draws} draws.", stacklevel=2
        )
    if found := problems(graph, run, not share_a_start(given)):
        warnings.warn(
            "The chains have not converged: "
            f"{'; '.join(found[:8])}{'; and more' * (len(found) > 8)}. Run longer with more "
            "`warmup` and `draws` or a larger `thin`, or move variables that are tied together "
            "in one update. If the chains differ only in the order of a mixture's labels, "
            "relabel the draws.",
            ConvergenceWarning,
            stacklevel=2,
        )
    settings = {
        "seed": seed if seed < 2**63 else str(seed),
        "warmup": schedule.warmup,
        "thin": thin,
        "plan": repr(kernel.plan),
    }
    return as_tree(graph, run, state, settings)


def _restored(
    earlier: continuation.Continuation, kernel: Kernel, groups: list[Group]
) -> list[Group] | None:
    restored = []
    for group in groups:
        state = earlier.restored(kernel, group.state, np.asarray(group.chains))
        if state is None:
            return None
        restored.append(group._replace(state=state))
    return restored


def plan(
    model: Model,
    data: Any = None,
    *,
    updates: Updates = (),
    fix: Mapping[str, Any] | None = None,
    coords: Any = None,
) -> Plan:
    """What `sample` would do: each term, and each variable's update, colours and reason.

    >>> from gibbsdsl import Finite
    >>> model = Model()
    >>> model.declare(spin=Finite([-1, 1], shape=100))
    >>> _ = model.logdensity(lambda spin: spin[1:] * spin[:-1], name="chain")
    >>> plan(model)["spin"].exact, plan(model)["spin"].colours
    (True, 2)
    """
    with jax.enable_x64(True):
        return make_plan(trace(model, data, fix, coords), updates)


def compile(
    model: Model,
    data: Any = None,
    *,
    updates: Updates = (),
    scan: str | Scan = "systematic",
    warmup: int = 1000,
    init: Mapping[str, Any] | None = None,
    fix: Mapping[str, Any] | None = None,
    coords: Any = None,
    dtype: Any = None,
) -> Sampler:
    """The pure `init(key)` and `step(key, state)` under `sample`, for use in your own JAX code.

    `step` makes one sweep, and tunes during the first `warmup` of them. `state["x"]` is a value.
    The precision is that of your JAX configuration, which `dtype`, if given, must match.

    >>> import numpyro.distributions as dist
    >>> model = Model()
    >>> model.declare(x=dist.Gamma(2.0, 1.0))
    >>> init, step = compile(model)
    >>> state = jax.jit(step)(jax.random.key(1), init(jax.random.key(0)))
    >>> bool(state["x"] > 0)
    True
    """
    if dtype is not None and _precision(dtype).args[0] != jax.config.jax_enable_x64:
        raise ModelError(
            f"gd.compile runs inside your JAX code, whose precision is not {dtype}. Put both in "
            f"`with jax.enable_x64({not jax.config.jax_enable_x64}):`, or leave `dtype` out."
        )
    with jax.core.eval_context():  # Setting up runs at once, even under the caller's `jit`.
        kernel = _kernel(trace(model, data, fix, coords), updates, scan)
        given = read_init(kernel.graph, init, 1)
        starter = Starter(kernel.graph, seed_words(0), given, find_device(None))
        return embed(kernel, starter, whole_number("warmup", warmup, 0))


def _kernel(graph: Graph, updates: Updates, scan: str | Scan) -> Kernel:
    scan = as_scan(scan)
    return Kernel(make_plan(graph, updates, scan.weighted), scan)


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ModelError(f"`{name}` must be an integer of at least {least}, but got {value!r}.")
    return int(value)


def _precision(dtype: Any) -> partial[Any]:
    """A context in which JAX computes in `dtype`. It leaves the caller's configuration alone."""
    name = getattr(dtype, "__name__", str(dtype))
    if name not in ("float32", "float64"):
        raise ModelError(f'`dtype` must be "float64" or "float32", but got {dtype!r}.')
    return partial(jax.enable_x64, name == "float64")
