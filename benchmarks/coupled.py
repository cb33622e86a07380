"""What a coupled sweep costs beside a plain one: `python -m benchmarks.coupled [NAME ...]`."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import gibbsdsl as gd
from benchmarks import conjugate_models as conjugate
from gibbsdsl.coupling import pairs as loops
from gibbsdsl.coupling.running import Experiment, pair_width
from gibbsdsl.sweep.kernel import Kernel
from models import denoise, pumps, rats


def _terms(terms: Callable[..., Any], **variables: Any) -> gd.Model:
    model = gd.Model()
    model.declare(**variables)
    model.logdensity(terms, name="terms")
    return model


def _potts(values: int) -> gd.Model:
    return _terms(
        lambda s: (0.5 * (s[1:] == s[:-1]), 0.5 * (s[:, 1:] == s[:, :-1])),
        s=gd.Finite(values, (128, 128)),
    )


def _gibbs(*names: str) -> list[Any]:
    return [gd.Gibbs(name) for name in names]


def _conjugate(model: gd.Model, data: Any) -> tuple[gd.Model, Any, list[Any]]:
    return model, data, _gibbs(*(variable.name for variable in model.declared("variable")))


CASES: dict[str, Callable[[], tuple[gd.Model, Any, list[Any]]]] = {
    "ising": lambda: (denoise.model, denoise.example_data(), [gd.Gibbs("clean", sites="colours")]),
    "potts3": lambda: (_potts(3), None, [gd.Gibbs("s", sites="colours")]),
    "potts8": lambda: (_potts(8), None, [gd.Gibbs("s", sites="colours")]),
    "pumps": lambda: (
        pumps.model,
        pumps.example_data(),
        [gd.Metropolis("alpha"), *_gibbs("beta", "rate")],
    ),
    "rats": lambda: _conjugate(rats.model, rats.example_data()),
    "walk": lambda: (
        _terms(lambda x: -jnp.sum(x**2) / 2, x=gd.Real(10)),
        None,
        [gd.Metropolis("x", sites="joint")],
    ),
    "slopes": lambda: _conjugate(conjugate.slopes, conjugate.slopes_data()),
    "mixture": lambda: _conjugate(conjugate.mixture, conjugate.mixture_data()),
    "factors": lambda: _conjugate(conjugate.factors, conjugate.factors_data(20_000)),
}


def _seconds(*runs: Callable[[int], Any]) -> np.ndarray:
    """For each of `runs`, the least processor time that a sweep took, with turns alternating."""

    def taken(run: Callable[[int], Any], sweeps: int) -> float:
        began = time.process_time()
        jax.block_until_ready(run(sweeps))
        return time.process_time() - began

    sweeps = 2
    for run in runs:
        taken(run, sweeps)
    while taken(runs[0], sweeps) < 0.02:
        sweeps *= 2
    return np.min([[taken(run, sweeps) for run in runs] for _ in range(15)], 0) / sweeps


def costs(name: str) -> tuple[float, float]:
    """The time of a plain sweep of one chain, and of a coupled sweep of one pair."""
    model, data, updates = CASES[name]()
    differ, device = loops._differ, jax.devices()[0]
    with jax.enable_x64(True):
        kernel = Kernel(gd.plan(model, data, updates=updates), gd.SystematicScan())
        width = pair_width(kernel, 2000, device.platform)
        # Pairs are compared as usual, but run on as if they had not met.
        unending = lambda *pair: differ(*pair) | lax.optimization_barrier(True)  # noqa: E731
        with mock.patch.object(loops, "_differ", unending):
            pairs = loops.Pairs(kernel, [], width, device)
        group = Experiment(pairs, [{}], 1, device, False)._group(0, 0)
        settings = loops.Settings(2**30, 2**30, np.inf)
        plain, coupled = _seconds(
            lambda sweeps: pairs.lead(group, 0, sweeps, settings),
            lambda sweeps: pairs.meet(group, 0, sweeps, settings, pairs.units),
        )
    return plain / width, coupled / width


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        plain, coupled = costs(name)
        print(
            f"{name:10}{plain * 1e6:10.2f} µs plain{coupled * 1e6:10.2f} µs coupled"
            f"{coupled / plain:7.2f}x",
            flush=True,
        )
