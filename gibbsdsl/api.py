"""The calls that users make: `sample`, `open_store`, `plan` and `compile`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import xarray as xr

from gibbsdsl.diagnostics.outcomes import conclude
from gibbsdsl.diagnostics.results import check_names
from gibbsdsl.engine.embedding import Sampler, embed
from gibbsdsl.engine.fleet import Hardware
from gibbsdsl.engine.inits import read_init
from gibbsdsl.engine.jobs import Job
from gibbsdsl.engine.options import Options, as_folder, whole_number
from gibbsdsl.engine.programs import find_device
from gibbsdsl.engine.recording import Recorder, Selection
from gibbsdsl.engine.reuse import memo_for
from gibbsdsl.engine.starting import Starter
from gibbsdsl.errors import ModelError
from gibbsdsl.model.model import Model
from gibbsdsl.planning.plan import Plan
from gibbsdsl.planning.planner import make_plan
from gibbsdsl.planning.requests import Request
from gibbsdsl.random.source import seed_words
from gibbsdsl.sweep.kernel import Kernel
from gibbsdsl.sweep.scans import Scan, as_scan
from gibbsdsl.tracing.builder import trace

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
    target_ess: float | None = None,
    max_draws: int | None = None,
    superchains: int | None = None,
    store: Any = None,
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
        device: "cpu" or "gpu" for all such devices on all hosts, a JAX device, or a list of them.
        target_ess: Double the run until R-hat is at most 1.01 and bulk and tail ESS reach this.
        max_draws: The most draws of each chain for `target_ess`; by default, ten doublings.
        superchains: Put the chains in this many groups, each from one start, so that nested R-hat
            can judge many short chains.
        store: A folder that receives draws and checkpoints. The same call resumes it.

    Ctrl-C returns the draws so far. A fault in the model or data raises `ModelError`, and a run
    that has not converged warns with `ConvergenceWarning`.

    >>> import numpyro.distributions as dist
    >>> model = Model()
    >>> model.declare(x=dist.Normal(3.0, 0.1))
    >>> round(float(sample(model, seed=1).posterior["x"].mean()), 1)
    3.0
    """
    options = Options.checked(
        draws, warmup, chains, thin, seed, init, target_ess, max_draws, superchains, store
    )
    precision, hardware = _precision(dtype), Hardware.named(device)
    with precision(), _claimed(options, hardware) as checkpoint:
        graph = trace(model, data, fix, coords)
        selection = Selection(graph, keep, summarize)
        check_names(graph, selection.kept + selection.summarized)
        selection.require_memory(options.chains, 1 if options.folder else options.draws)
        order = as_scan(scan)
        memo = memo_for(graph, updates, order, selection.kept, selection.summarized)
        selection = memo("selection", lambda: selection)
        chosen = memo("plan", partial(make_plan, graph, updates, order.weighted))
        given = read_init(chosen.graph, options.init, options.superchains or options.chains)
        recorder = memo(
            ("recorder", *given[0]), lambda: Recorder(Kernel(chosen, order, given[0]), selection)
        )
        return conclude(Job(recorder, given, options, hardware, checkpoint, memo), progress)


def _claimed(options: Options, hardware: Hardware) -> Any:
    if options.folder is None:
        return nullcontext()
    from gibbsdsl.engine.store import locked

    return locked(options.folder, hardware.hosts)


def open_store(store: Any) -> xr.DataTree:
    """The draws in a folder that `sample(store=...)` has written, up to its last checkpoint.

    The run may be finished, dead or still going; `attrs["complete"]` is 1 if it has finished.
    Draws of over 64 MB stay on disk until they are read. The result serves as `init=`.
    """
    from gibbsdsl.diagnostics.stored import read_result

    return read_result(as_folder(store))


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
    >>> _ = model.logdensity(lambda spin: 0.2 * spin[1:] * spin[:-1], name="chain")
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
        order = as_scan(scan)
        chosen = make_plan(trace(model, data, fix, coords), updates, order.weighted)
        given = read_init(chosen.graph, init, 1)
        starter = Starter(chosen.graph, seed_words(0), given, find_device(None))
        return embed(Kernel(chosen, order, given[0]), starter, whole_number("warmup", warmup, 0))


def _precision(dtype: Any) -> partial[Any]:
    """A context in which JAX computes in `dtype`. It leaves the caller's configuration alone."""
    name = getattr(dtype, "__name__", str(dtype))
    if name not in ("float32", "float64"):
        raise ModelError(f'`dtype` must be "float64" or "float32", but got {dtype!r}.')
    return partial(jax.enable_x64, name == "float64")
