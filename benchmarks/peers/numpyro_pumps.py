"""NumPyro's NUTS on the gamma-Poisson hierarchy of pump failures."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike
from numpyro.infer import NUTS, init_to_value
from numpyro.infer.hmc import HMCState

from . import XLA_FLAGS, compile_chains, fastest_generator, on_cpu

ENVIRONMENT: dict[str, str] = {"XLA_FLAGS": XLA_FLAGS}

# Shorter trajectories than the default 0.8 gives, for more effective draws per second.
_TARGET_ACCEPTANCE = 0.7


def _pumps(hours: np.ndarray, failures: np.ndarray) -> None:
    alpha = numpyro.sample("alpha", dist.Exponential(1.0))
    beta = numpyro.sample("beta", dist.Gamma(0.1, 1.0))
    with numpyro.plate("pump", len(hours)):
        theta = numpyro.sample("theta", dist.Gamma(alpha, beta))
        numpyro.sample("failures", dist.Poisson(theta * hours), obs=failures)


def prepare(
    hours: ArrayLike, failures: ArrayLike, chains: int, warmup: int, draws: int
) -> Callable[[], dict[str, np.ndarray]]:
    """Compile float64 warm-up and sampling that return alpha and beta as (chains, draws)."""
    data = np.asarray(hours, float), np.asarray(failures)
    start = {"alpha": 1.0, "beta": 1.0, "theta": np.maximum(data[1], 0.5) / data[0]}

    # MCMC.run traces on every call, so the kernel is driven directly to keep that out of the time.
    def chain(key: jax.Array) -> jax.Array:
        kernel = NUTS(
            partial(_pumps, *data),
            # Alpha and beta are strongly correlated, and a dense metric is cheap at this size.
            dense_mass=True,
            target_accept_prob=_TARGET_ACCEPTANCE,
            init_strategy=init_to_value(values=start),
        )

        def step(state: HMCState, _: None) -> tuple[HMCState, jax.Array]:
            state = kernel.sample(state, (), {})
            return state, jnp.stack([state.z["alpha"], state.z["beta"]])

        _, logs = jax.lax.scan(step, kernel.init(key, warmup), length=warmup + draws)
        # NUTS moves a positive parameter on the log scale.
        return jnp.exp(logs[warmup:].T)

    # Batched chains all wait for the longest trajectory, which only an accelerator repays.
    run = partial(jax.lax.map, chain) if on_cpu() else jax.vmap(chain)
    with jax.enable_x64(True):
        compiled = compile_chains(run, chains, fastest_generator())

    def sample() -> dict[str, np.ndarray]:
        values = compiled()
        return {"alpha": values[:, 0], "beta": values[:, 1]}

    return sample
