"""NumPyro's NUTS in float64, with one JAX device for each core."""

from __future__ import annotations

import time
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer import NUTS, init_to_feasible, init_to_value

from benchmarks.mixing.protocol import CHAINS, MOST_DRAWS, WARMUP, Run, Task, Timed

from .devices import compile_chains, fastest_generator, on_cpu
from .gradient_models import MODELS

_FAMILIES = {
    "Flat": lambda: dist.ImproperUniform(dist.constraints.real, (), ()),
    "Binomial": lambda total, logits: dist.BinomialLogits(logits, total),
    "Bernoulli": dist.BernoulliLogits,
}


class _Writer:
    np, report = jnp, staticmethod(numpyro.deterministic)
    gammaln = staticmethod(jax.scipy.special.gammaln)
    erfc = staticmethod(jax.scipy.special.erfc)
    logsumexp = staticmethod(partial(jax.nn.logsumexp, axis=0))

    def __init__(self, starts: dict[str, Any]) -> None:
        self._starts, self._names = starts, (f"term{i}" for i in count())

    def _law(self, family: str, parameters: Any) -> Any:
        return (_FAMILIES.get(family) or getattr(dist, family))(*parameters)

    def sample(self, name, family, *parameters, shape=(), start=None):
        law = self._law(family, parameters).expand(shape)
        if start is not None:
            self._starts[name] = np.broadcast_to(start, law.shape()).astype(float)
        return numpyro.sample(name, law)

    def observe(self, value, family, *parameters):
        numpyro.sample(next(self._names), self._law(family, parameters), obs=value)

    def factor(self, terms):
        numpyro.factor(next(self._names), terms)


def prepare(task: Task, batch: int = CHAINS, most_draws: int = MOST_DRAWS) -> Run:
    jax.config.update("jax_enable_x64", True)
    numpyro.enable_validation(False)
    tuned, starts = MODELS[task.name], {}

    def model() -> None:
        tuned.write(_Writer(starts), **task.data)

    def example(key: jax.Array) -> dict[str, jax.Array]:
        zeros = handlers.substitute(handlers.seed(model, key), substitute_fn=init_to_feasible)
        sites = handlers.trace(zeros).get_trace()
        return {name: sites[name]["value"] for name in task.top_level}

    shapes = jax.eval_shape(example, jax.random.key(0))
    edges = np.cumsum([shape.size for shape in shapes.values()])

    # MCMC.run traces on every call, so the kernel is driven directly to keep that out of the time.
    def chain(draws: jax.Array, key: jax.Array) -> jax.Array:
        kernel = NUTS(
            model,
            dense_mass=tuned.dense,
            target_accept_prob=tuned.acceptance,
            init_strategy=init_to_value(values=starts),
        )

        def step(i: jax.Array, carry: Any) -> Any:
            state = kernel.sample(carry[0], (), {})
            values = kernel.postprocess_fn((), {})(state.z)
            row, _ = ravel_pytree([values[name] for name in shapes])
            return state, carry[1].at[jnp.maximum(i - WARMUP, 0)].set(row)

        first = kernel.init(key, WARMUP), jnp.zeros((most_draws, edges[-1]))
        return jax.lax.fori_loop(0, WARMUP + draws, step, first)[1]

    def chains(keys: jax.Array, draws: jax.Array) -> jax.Array:
        # Batched chains all wait for the longest trajectory, which only an accelerator repays.
        one = partial(chain, draws)
        return jax.lax.map(one, keys) if on_cpu() else jax.vmap(one)(keys)

    compiled = compile_chains(chains, batch, fastest_generator(), 0, most_draws)

    def run(draws: int) -> Timed:
        began = time.perf_counter()
        rows = compiled(draws)[:, :draws]
        seconds = time.perf_counter() - began
        return Timed(seconds, dict(zip(shapes, np.split(rows, edges[:-1], -1), strict=True)))

    return run
