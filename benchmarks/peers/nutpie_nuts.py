"""nutpie's NUTS on PyMC models compiled by Numba.

That mode never enters Python, where a JAX density costs a call and a dispatch for each gradient.
"""

from __future__ import annotations

import os
import time
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

from benchmarks.mixing.protocol import CHAINS, WARMUP, Run, Task, Timed

from .gradient_models import MODELS

_FAMILIES = {
    "Binomial": lambda name, total, logits, **o: pm.Binomial(name, total, logit_p=logits, **o),
    "Bernoulli": lambda name, logits, **o: pm.Bernoulli(name, logit_p=logits, **o),
    "StudentT": lambda name, nu, mu, sigma, **o: pm.StudentT(name, nu, mu=mu, sigma=sigma, **o),
}


class _Writer:
    np, report = pt, staticmethod(pm.Deterministic)
    gammaln = staticmethod(pt.gammaln)
    erfc = staticmethod(pt.erfc)
    logsumexp = staticmethod(partial(pt.logsumexp, axis=0))

    def __init__(self) -> None:
        self._names = (f"term{i}" for i in count())

    def _declare(self, name: str, family: str, parameters: Any, **options: Any) -> Any:
        return (_FAMILIES.get(family) or getattr(pm, family))(name, *parameters, **options)

    def sample(self, name, family, *parameters, shape=(), start=None):
        start = np.broadcast_to(start, shape) if shape and start is not None else start
        return self._declare(name, family, parameters, shape=shape or None, initval=start)

    def observe(self, value, family, *parameters):
        self._declare(next(self._names), family, parameters, observed=value)

    def factor(self, terms):
        pm.Potential(next(self._names), terms)


def prepare(task: Task) -> Run:
    tuned = MODELS[task.name]
    with pm.Model(check_bounds=False) as model:
        tuned.write(_Writer(), **task.data)
    compiled = nutpie.compile_pymc_model(model, var_names=task.top_level)

    def run(draws: int) -> Timed:
        began = time.perf_counter()
        sampler = nutpie.sample(
            compiled,
            draws=draws,
            tune=WARMUP,
            chains=CHAINS,
            cores=os.cpu_count(),
            seed=1,
            adaptation="low_rank" if tuned.low_rank else "diag",
            target_accept=tuned.acceptance,
            save_warmup=False,
            progress_bar=False,
        )
        seconds = time.perf_counter() - began
        return Timed(seconds, {n: sampler.posterior[n].to_numpy() for n in task.top_level})

    return run
