"""Each function is one contestant on one workload, and runs in a process of its own."""

from __future__ import annotations

import resource
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

import gibbsdsl as gd
from benchmarks import conjugate_models as conjugate
from benchmarks.mixing.contestants import CONTESTANTS
from benchmarks.mixing.protocol import Task
from benchmarks.peers import blackjax_walk, numpy_gibbs, smurff_factors
from models import denoise, pumps

CHAINS = 4
ISING_SWEEPS = 6000
WALK_DIMENSION = 10
WALK_STEPS = 2**23
PUMPS_DRAWS = 200_000
SLOPES_SWEEPS, MIXTURE_SWEEPS, FACTORS_SWEEPS = 30_000, 6000, 250
SLOPES_NAMES, MIXTURE_NAMES = ["means", "precisions", "noise"], ["weights", "centres", "sharpness"]
NUTS_SECONDS = 10


def _best(run: Callable[[], Any]) -> tuple[float, Any]:
    """The shorter of two timed calls, after one that compiles."""
    result, times = run(), []
    for _ in range(2):
        began = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - began)
    return min(times), result


def _sample(model: gd.Model, data: Any = None, **options: Any) -> Callable[[], Any]:
    """The whole call is timed: tracing, starts, sampling, the warning's screen and the result."""
    return lambda: gd.sample(model, data, seed=1, progress=False, **options)


def ising(dtype: str, summarize: bool = False) -> float:
    data = denoise.example_data()
    options = (
        {"draws": ISING_SWEEPS, "summarize": "clean"}
        if summarize
        else {"draws": 1, "thin": ISING_SWEEPS}
    )
    seconds, _ = _best(_sample(denoise.model, data, warmup=0, dtype=dtype, **options))
    return CHAINS * ISING_SWEEPS * data["noisy"].size / seconds / 1e9


def ising_thrml() -> float:
    from benchmarks.peers import thrml_spins  # THRML may be absent.

    noisy = denoise.example_data()["noisy"]
    seconds, _ = _best(thrml_spins.prepare_lattice(noisy, 1.1, 0.8, CHAINS, ISING_SWEEPS))
    return CHAINS * ISING_SWEEPS * noisy.size / seconds / 1e9


def walk(chains: int, dtype: str) -> float:
    model = gd.Model("walk")
    model.declare(x=gd.Real(WALK_DIMENSION))
    model.logdensity(lambda x: -0.5 * jnp.sum(x**2), name="normal")
    updates = [gd.Metropolis("x", sites="joint")]
    options = {"chains": chains, "draws": WALK_STEPS // chains, "warmup": 0, "dtype": dtype}
    return WALK_STEPS / _best(_sample(model, updates=updates, **options))[0] / 1e6


def walk_blackjax(chains: int, dtype: str) -> float:
    run = blackjax_walk.prepare(WALK_DIMENSION, chains, WALK_STEPS // chains, dtype)
    return WALK_STEPS / _best(run)[0] / 1e6


def _least_ess(seconds: float, draws: Any, names: Sequence[str] = ("alpha", "beta")) -> float:
    """Thousands of effective draws a second, for the worst element of these variables."""
    import arviz as az

    columns = np.dstack([np.asarray(draws[name]) for name in names])
    return min(float(az.ess(column)) for column in np.moveaxis(columns, -1, 0)) / seconds / 1e3


def pumps_ess() -> float:
    seconds, draws = _best(_sample(pumps.model, pumps.example_data(), draws=PUMPS_DRAWS))
    return _least_ess(seconds, draws.posterior)


def _by_nuts(peer: str, name: str, data: dict[str, Any], names: Sequence[str]) -> float:
    """Thousands of effective draws a second, from a contestant of the mixing benchmark."""
    contestant = CONTESTANTS[peer]
    try:
        result = contestant.measure(Task(name, data, tuple(names), NUTS_SECONDS), cap=600)
    finally:
        contestant.stop()
    if isinstance(result, str):
        raise RuntimeError(f"{peer} on {name}: {result}")
    return result.rate / 1e3


def pumps_numpyro() -> float:
    data = {name: np.array(column) for name, column in pumps.example_data().items()}
    data = {"t": data["hours"], "x": data["failures"]}
    return _by_nuts("numpyro", "pumps", data, ["alpha", "beta"])


def slopes() -> float:
    names = SLOPES_NAMES
    seconds, draws = _best(
        _sample(conjugate.slopes, conjugate.slopes_data(), draws=SLOPES_SWEEPS - 1000, keep=names)
    )
    return _least_ess(seconds, draws.posterior, names)


def slopes_numpy() -> float:
    seconds, draws = _best(
        numpy_gibbs.prepare(numpy_gibbs.slopes, conjugate.slopes_data(), CHAINS, SLOPES_SWEEPS)
    )
    return _least_ess(seconds, {"all": draws[:, 1000:]}, ["all"])


def slopes_nutpie() -> float:
    return _by_nuts("nutpie", "slopes", conjugate.slopes_data(), SLOPES_NAMES)


def mixture() -> dict[str, float]:
    # As for the peers, every chain starts with the components in one order, so that ESS is defined.
    data, centres = conjugate.mixture_data(), conjugate.MIXTURE_CENTRES
    nearest = np.abs(data["points"][:, None] - centres).argmin(1)
    options = {"init": {"centres": centres, "labels": nearest}, "keep": MIXTURE_NAMES}
    seconds, draws = _best(_sample(conjugate.mixture, data, draws=MIXTURE_SWEEPS - 1000, **options))
    return {
        "sweeps/s": CHAINS * MIXTURE_SWEEPS / seconds,
        "k ESS/s": _least_ess(seconds, draws.posterior, MIXTURE_NAMES),
    }


def mixture_numpyro() -> float:
    data = conjugate.mixture_data() | {"centres": conjugate.MIXTURE_CENTRES}
    return _by_nuts("numpyro", "mixture", data, MIXTURE_NAMES)


def mixture_numpy() -> float:
    data = conjugate.mixture_data() | {"centres": conjugate.MIXTURE_CENTRES}
    return (
        CHAINS
        * MIXTURE_SWEEPS
        / _best(numpy_gibbs.prepare(numpy_gibbs.mixture, data, CHAINS, MIXTURE_SWEEPS))[0]
    )


def factors(heavy_tailed: bool) -> float:
    data = conjugate.factors_data(heavy_tailed=heavy_tailed)
    run = _sample(conjugate.factors, data, warmup=0, draws=FACTORS_SWEEPS, keep="item_mean")
    return CHAINS * FACTORS_SWEEPS / _best(run)[0]


def _factors_data() -> dict[str, Any]:
    return conjugate.factors_data() | {"rank": conjugate.RANK, "noise": conjugate.NOISE_PRECISION}


def factors_numpy() -> float:
    run = numpy_gibbs.prepare(numpy_gibbs.factors, _factors_data(), CHAINS, FACTORS_SWEEPS)
    return CHAINS * FACTORS_SWEEPS / _best(run)[0]


def factors_smurff() -> float:
    seconds = min(smurff_factors.seconds(_factors_data(), CHAINS, FACTORS_SWEEPS) for _ in range(2))
    return CHAINS * FACTORS_SWEEPS / seconds


def _spins_on_a_graph(edges: int) -> tuple[gd.Model, dict[str, Any]]:
    model, vertices = gd.Model("graph"), edges // 4
    model.declare(spin=gd.Finite([-1, 1], vertices))
    model.logdensity(lambda spin, u, v: 0.1 * spin[u] * spin[v], name="bonds")
    u, v = np.random.default_rng(0).integers(vertices, size=(2, edges))
    return model, {"u": u, "v": v}


def _lattice(sites: int) -> tuple[gd.Model, dict[str, Any]]:
    side = round(sites**0.5)
    return denoise.model, {"noisy": np.random.default_rng(0).choice([-1, 1], (side, side))}


def first_draw(kind: str, size: int = 0) -> list[float]:
    """Seconds to the first draw, and the same again with new data."""
    if kind == "pumps":
        model, data = pumps.model, pumps.example_data()
        other = data | {"hours": [2 * hours for hours in data["hours"]]}
    elif kind == "lattice":
        model, data = _lattice(size)
        other = {"noisy": -data["noisy"]}
    elif kind == "mixture":
        model, data = conjugate.mixture, conjugate.mixture_data(size)
        other = {"points": -data["points"]}
    else:
        model, data = _spins_on_a_graph(size)
        other = data
    times = []
    for given in (data, other):
        began = time.perf_counter()
        _sample(model, given, draws=1, warmup=0)()
        times.append(time.perf_counter() - began)
    return times


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
