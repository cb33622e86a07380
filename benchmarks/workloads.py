"""Each function is one contestant on one workload: a run to be timed, or else its own figures."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

import gibbsdsl as gd
from benchmarks import conjugate_models as conjugate
from benchmarks import spin_models as spins
from benchmarks.contests import Figures, Timed
from benchmarks.mixing.contestants import CONTESTANTS
from benchmarks.mixing.protocol import Task
from benchmarks.peers import blackjax_walk, jax_gibbs, numpy_gibbs, numpyro_nuts, smurff_factors
from models import denoise, logistic_mixed
from models import pumps as pump_failures

CHAINS = 4
WALK_DIMENSION = 10
SLOPES_SWEEPS, MIXTURE_SWEEPS, FACTORS_SWEEPS = 30_000, 6000, 250
PUMPS_NAMES = ["alpha", "beta"]
SLOPES_NAMES, MIXTURE_NAMES = ["means", "precisions", "noise"], ["weights", "centres", "sharpness"]
NUTS_SECONDS = 10


def _sample(model: gd.Model, data: Any = None, **options: Any) -> Callable[[], Any]:
    """The whole call is timed: tracing, starts, sampling, the warning's screen and the result."""
    return lambda: gd.sample(model, data, seed=1, progress=False, **options)


def _updates(run: Callable[[], Any], count: int) -> Timed:
    return Timed(run, lambda _: {"updates/ns": count / 1e9})


def _sweeps(run: Callable[[], Any], count: int) -> Timed:
    return Timed(run, lambda _: {"sweeps/s": count})


def _least_ess(draws: Any, names: Sequence[str]) -> Figures:
    """Thousands of effective draws, for the worst element of these variables."""
    import arviz as az

    columns = np.moveaxis(np.dstack([np.asarray(draws[name]) for name in names]), -1, 0)
    # Chains are independent, so a thousand of them show what each is worth.
    each = min(float(az.ess(column[:1024])) / len(column[:1024]) for column in columns)
    return {"k ESS/s": each * columns.shape[1] / 1e3}


def ising(side: int, chains: int, sweeps: int, dtype: str, summarize: bool = False) -> Timed:
    options = {"draws": sweeps, "summarize": "clean"} if summarize else {"draws": 1, "thin": sweeps}
    data = spins.lattice_data(side)
    run = _sample(denoise.model, data, chains=chains, warmup=0, dtype=dtype, **options)
    return _updates(run, chains * sweeps * side**2)


def ising_thrml(side: int, chains: int, sweeps: int) -> Timed:
    from benchmarks.peers import thrml_spins  # THRML may be absent.

    run = thrml_spins.prepare_lattice(spins.lattice_data(side)["noisy"], 1.1, 0.8, chains, sweeps)
    return _updates(run, chains * sweeps * side**2)


def ising_cuda(side: int, chains: int, sweeps: int) -> Timed:
    from benchmarks.peers import cuda_ising  # So may CuPy.

    run = cuda_ising.prepare(spins.lattice_data(side)["noisy"], 1.1, 0.8, chains, sweeps)
    return _updates(run, chains * sweeps * side**2)


def graph(kind: str, sites: int, chains: int, sweeps: int, dtype: str) -> Timed:
    options = {"chains": chains, "warmup": 0, "draws": 1, "thin": sweeps, "dtype": dtype}
    updates = gd.Gibbs("spin", sites="colours")
    run = _sample(spins.graph, spins.graph_data(sites, kind), updates=updates, **options)
    return _updates(run, chains * sweeps * sites)


def graph_thrml(kind: str, sites: int, chains: int, sweeps: int) -> Timed:
    from benchmarks.peers import thrml_spins

    data = spins.graph_data(sites, kind)
    (step,) = gd.plan(spins.graph, data, updates=gd.Gibbs("spin", sites="colours")).steps
    ends, weights = np.stack([data["u"], data["v"]]), np.resize(data["weight"], len(data["u"]))
    colours = step.structure.colouring.colours
    run = thrml_spins.prepare(data["field"], ends, weights, colours, chains, sweeps)
    return _updates(run, chains * sweeps * sites)


def walk(chains: int, steps: int, thin: int, dtype: str) -> Timed:
    model = gd.Model("walk")
    model.declare(x=gd.Real(WALK_DIMENSION))
    model.logdensity(lambda x: -0.5 * jnp.sum(x**2), name="normal")
    options = {"chains": chains, "draws": steps // thin, "thin": thin, "warmup": 0, "dtype": dtype}
    run = _sample(model, updates=gd.Metropolis("x", sites="joint"), **options)
    return Timed(run, lambda _: {"M steps/s": chains * steps / 1e6})


def walk_blackjax(chains: int, steps: int, thin: int, dtype: str) -> Timed:
    run = blackjax_walk.prepare(WALK_DIMENSION, chains, steps // thin, thin, dtype)
    return Timed(run, lambda _: {"M steps/s": chains * steps / 1e6})


def pumps(chains: int, draws: int) -> Timed:
    options = {"chains": chains, "draws": draws, "keep": PUMPS_NAMES}
    run = _sample(pump_failures.model, pump_failures.example_data(), **options)
    return Timed(run, lambda found: _least_ess(found.posterior, PUMPS_NAMES))


def _pumps_task() -> Task:
    data = {name: np.array(column) for name, column in pump_failures.example_data().items()}
    data = {"t": data["hours"], "x": data["failures"]}
    return Task("pumps", data, tuple(PUMPS_NAMES), NUTS_SECONDS)


def _by_nuts(peer: str, task: Task) -> Figures:
    """From a contestant of the mixing benchmark."""
    contestant = CONTESTANTS[peer]
    try:
        result = contestant.measure(task, cap=600)
    finally:
        contestant.stop()
    if isinstance(result, str):
        raise RuntimeError(f"{peer} on {task.name}: {result}")
    return {"k ESS/s": result.rate / 1e3}


def pumps_numpyro() -> Figures:
    return _by_nuts("numpyro", _pumps_task())


def pumps_nutpie() -> Figures:
    return _by_nuts("nutpie", _pumps_task())


def pumps_batched_numpyro(chains: int, draws: int) -> Timed:
    run = numpyro_nuts.prepare(_pumps_task(), chains, draws)
    return Timed(lambda: run(draws), lambda found: _least_ess(found.draws, PUMPS_NAMES))


def slopes() -> Timed:
    options = {"draws": SLOPES_SWEEPS - 1000, "keep": SLOPES_NAMES}
    run = _sample(conjugate.slopes, conjugate.slopes_data(), **options)
    return Timed(run, lambda found: _least_ess(found.posterior, SLOPES_NAMES))


def slopes_numpy() -> Timed:
    run = numpy_gibbs.prepare(numpy_gibbs.slopes, conjugate.slopes_data(), CHAINS, SLOPES_SWEEPS)
    return Timed(run, lambda found: _least_ess({"all": found[:, 1000:]}, ["all"]))


def slopes_nutpie() -> Figures:
    task = Task("slopes", conjugate.slopes_data(), tuple(SLOPES_NAMES), NUTS_SECONDS)
    return _by_nuts("nutpie", task)


def mixture() -> Timed:
    # As for the peers, every chain starts with the components in one order, so that ESS is defined.
    data, centres = conjugate.mixture_data(), conjugate.MIXTURE_CENTRES
    nearest = np.abs(data["points"][:, None] - centres).argmin(1)
    options = {"init": {"centres": centres, "labels": nearest}, "keep": MIXTURE_NAMES}
    return Timed(
        _sample(conjugate.mixture, data, draws=MIXTURE_SWEEPS - 1000, **options),
        lambda found: (
            {"sweeps/s": CHAINS * MIXTURE_SWEEPS} | _least_ess(found.posterior, MIXTURE_NAMES)
        ),
    )


def mixture_numpyro() -> Figures:
    data = conjugate.mixture_data() | {"centres": conjugate.MIXTURE_CENTRES}
    return _by_nuts("numpyro", Task("mixture", data, tuple(MIXTURE_NAMES), NUTS_SECONDS))


def mixture_numpy() -> Timed:
    data = conjugate.mixture_data() | {"centres": conjugate.MIXTURE_CENTRES}
    run = numpy_gibbs.prepare(numpy_gibbs.mixture, data, CHAINS, MIXTURE_SWEEPS)
    return _sweeps(run, CHAINS * MIXTURE_SWEEPS)


def factors(heavy_tailed: bool) -> Timed:
    data = conjugate.factors_data(heavy_tailed=heavy_tailed)
    run = _sample(conjugate.factors, data, warmup=0, draws=FACTORS_SWEEPS, keep="item_mean")
    return _sweeps(run, CHAINS * FACTORS_SWEEPS)


def _factors_data() -> dict[str, Any]:
    return conjugate.factors_data() | {"rank": conjugate.RANK, "noise": conjugate.NOISE_PRECISION}


def factors_numpy() -> Timed:
    run = numpy_gibbs.prepare(numpy_gibbs.factors, _factors_data(), CHAINS, FACTORS_SWEEPS)
    return _sweeps(run, CHAINS * FACTORS_SWEEPS)


def factors_smurff() -> Figures:
    seconds = min(smurff_factors.seconds(_factors_data(), CHAINS, FACTORS_SWEEPS) for _ in range(2))
    return {"sweeps/s": CHAINS * FACTORS_SWEEPS / seconds}


def _large(name: str) -> tuple[gd.Model, dict[str, Any], str, dict[str, Any]]:
    """A model, its data, what to keep, and what else a hand-written sampler is told."""
    if name == "slopes":
        return conjugate.slopes, conjugate.slopes_data(conjugate.LARGE_GROUPS), "means", {}
    if name == "mixture":
        data = conjugate.mixture_data(conjugate.LARGE_POINTS)
        return conjugate.mixture, data, "centres", {"centres": conjugate.MIXTURE_CENTRES}
    if name == "glmm":
        return logistic_mixed.model, logistic_mixed.example_data(1000), "slope", {}
    sizes = conjugate.LARGE_FACTORS
    data = conjugate.factors_data(conjugate.LARGE_RATINGS, **sizes)
    told = {"rank": sizes["rank"], "noise": conjugate.NOISE_PRECISION}
    return conjugate.factors_model(**sizes), data, "item_mean", told


def large(name: str, chains: int, sweeps: int) -> Timed:
    model, data, kept, _ = _large(name)
    options = {"chains": chains, "warmup": sweeps // 2, "draws": sweeps - sweeps // 2}
    return _sweeps(_sample(model, data, keep=kept, dtype="float32", **options), chains * sweeps)


def large_jax(name: str, chains: int, sweeps: int) -> Timed:
    _, data, _, told = _large(name)
    run = jax_gibbs.prepare(getattr(jax_gibbs, name), data | told, chains, sweeps, "float32")
    return _sweeps(run, chains * sweeps)


def first_draw(kind: str, size: int, chains: int, again: bool) -> Figures:
    """Seconds to the first draw, and the same again with one column of the data changed."""
    if kind == "pumps":
        model, data, column = pump_failures.model, pump_failures.example_data(), "hours"
    elif kind == "lattice":
        model, data, column = denoise.model, spins.lattice_data(round(size**0.5)), "noisy"
    elif kind == "mixture":
        model, data, column = conjugate.mixture, conjugate.mixture_data(size), "points"
    else:
        model, data, column = spins.graph, spins.graph_data(size // 4, "uniform"), "field"
    figures = {}
    for unit in ["s", "s again"][: 1 + again]:
        began = time.perf_counter()
        _sample(model, data, chains=chains, draws=1, warmup=0)()
        figures[unit] = time.perf_counter() - began
        data = data | {column: 2 * np.array(data[column])}
    return figures
