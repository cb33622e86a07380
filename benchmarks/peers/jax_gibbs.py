"""Gibbs samplers derived by hand and written in JAX for a GPU, with the chains batched by `vmap`.

They take the same data as those in `numpy_gibbs`, and make the same draws in law. No sweep has a
loop of unknown length or a scatter, and float32 products keep all their digits.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from benchmarks.peers.devices import fastest_generator, on_cpu

_GPU_OPTIONS = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUSTOM_CALL,CONDITIONAL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
}
_GAMMA_ATTEMPTS = 12
"""Each fails less than once in 20, so all of them fail less than once in 10^15."""
_BUCKET_RATIO = 1.5
_einsum = partial(jnp.einsum, precision="highest")


class Sampler(NamedTuple):
    known: Any
    start: Any
    sweep: Callable[[Any, Any, Array], tuple[Any, Array]]
    """From what is known, a state and a key, to the next state and its top-level parameters."""


def prepare(
    derive: Callable[[dict[str, Any]], Sampler],
    data: dict[str, Any],
    chains: int,
    sweeps: int,
    dtype: str,
) -> Callable[[], np.ndarray]:
    """A call that gives the top-level parameters as (chains, sweeps, parameters)."""
    known, start, sweep = derive(data)

    def chain(known: Any, start: Any, key: Array) -> Array:
        return lax.scan(partial(sweep, known), start, jax.random.split(key, sweeps))[1]

    with jax.enable_x64(dtype == "float64"):
        keys = jax.random.split(jax.random.key(0, impl=fastest_generator()), chains)
        arguments = jax.device_put((known, start, keys))
        lowered = jax.jit(jax.vmap(chain, (None, None, 0))).lower(*arguments)
        compiled = lowered.compile(None if on_cpu() else dict(_GPU_OPTIONS))

    def run() -> np.ndarray:
        with jax.enable_x64(dtype == "float64"):
            return np.asarray(compiled(*arguments))

    return run


def _gamma(key: Array, concentration: Array) -> Array:
    """The first of several attempts at once by Marsaglia and Tsang, for concentrations from 1."""
    first, second = jax.random.split(key)
    shape, d = (_GAMMA_ATTEMPTS, *concentration.shape), concentration - 1 / 3
    normal = jax.random.normal(first, shape)
    step = normal * lax.rsqrt(9 * d)
    bound = normal**2 / 2 + d * (3 * jnp.log1p(step) - step * (3 + step * (3 + step)))
    chosen = (jnp.log(jax.random.uniform(second, shape)) < bound).argmax(0)
    return d * (1 + jnp.take_along_axis(step, chosen[None], 0)[0]) ** 3


def slopes(data: dict[str, Any]) -> Sampler:
    x, y, groups = data["x"], data["response"], data["groups"]
    sums = [np.bincount(data["group"], w, groups) for w in (x**0, x, y, x * x, x * y, y * y)]

    def sweep(sums: Any, state: Any, key: Array) -> tuple[Any, Array]:
        (n, sx, sy, sxx, sxy, syy), (b, means, precisions, noise) = sums, state
        keys = jax.random.split(key, 3)
        normals = jax.random.normal(keys[0], (2, groups))
        own = precisions[0] + noise * n
        a = (precisions[0] * means[0] + noise * (sy - b * sx)) / own + normals[0] * lax.rsqrt(own)
        own = precisions[1] + noise * sxx
        b = (precisions[1] * means[1] + noise * (sxy - a * sx)) / own + normals[1] * lax.rsqrt(own)
        # One pass takes every sum, about the old means.
        offsets = jnp.stack([a, b]) - means[:, None]
        first, second = offsets.sum(1), (offsets**2).sum(1)
        residual = (syy + a * (n * a + 2 * (b * sx - sy)) + b * (b * sxx - 2 * sxy)).sum()
        own = 0.01 + groups * precisions
        step = (precisions * first - 0.01 * means) / own
        step += jax.random.normal(keys[1], (2,)) * lax.rsqrt(own)
        squares = jnp.append(second + step * (groups * step - 2 * first), residual)
        drawn = _gamma(keys[2], 1 + jnp.array([groups, groups, len(y)]) / 2) / (1 + squares / 2)
        return (b, means + step, drawn[:2], drawn[2]), jnp.concatenate([means + step, drawn])

    return Sampler(sums, (np.zeros(groups), np.zeros(2), np.ones(2), np.ones(())), sweep)


def mixture(data: dict[str, Any]) -> Sampler:
    count = len(data["centres"])

    def sweep(y: Array, state: Any, key: Array) -> tuple[Any, Array]:
        (weights, centres, sharpness), keys = state, jax.random.split(key, 3)
        levels = jnp.log(weights * jnp.sqrt(sharpness))
        logits = [levels[k] - sharpness[k] / 2 * (y - centres[k]) ** 2 for k in range(count)]
        top, running = jnp.stack(logits).max(0), [jnp.zeros(())]
        for logit in logits:
            running.append(running[-1] + jnp.exp(logit - top))
        chance = jax.random.uniform(keys[0], y.shape) * running[-1]
        labels = sum((below < chance).astype(np.int8) for below in running[1:-1])
        # One pass takes every sum, about the old centres.
        member = lax.optimization_barrier(labels) == jnp.arange(count, dtype=np.int8)[:, None]
        offsets = jnp.where(member, y - centres[:, None], 0)
        n, first, second = member.sum(1, dtype=float), offsets.sum(1), (offsets**2).sum(1)
        own = 0.01 + n * sharpness
        step = (sharpness * first - 0.01 * centres) / own
        step += jax.random.normal(keys[1], (count,)) * lax.rsqrt(own)
        shares, gammas = _gamma(keys[2], 1 + jnp.stack([n, n / 2]))
        squares = second + step * (n * step - 2 * first)
        state = shares / shares.sum(), centres + step, gammas / (1 + squares / 2)
        return state, jnp.concatenate(state)

    start = np.ones(count) / count, data["centres"], np.ones(count)
    return Sampler(data["points"], start, sweep)


def factors(data: dict[str, Any]) -> Sampler:
    rng, rank, noise = np.random.default_rng(0), data["rank"], data["noise"]
    # Each side is numbered by degree, so that its buckets lie one after another.
    sides = [np.bincount(data[s]).argsort().argsort()[data[s]] for s in ("user", "item")]
    tables = [_buckets(own, other, data["rating"]) for own, other in (sides, sides[::-1])]

    def side(rows: Array, other: Array, buckets: Any, key: Array) -> tuple[Array, Array]:
        keys = jax.random.split(key)
        mean, precision = _normal_wishart(keys[0], rows)
        other = jnp.pad(other, ((0, 1), (0, 0)))
        grams, shifts = [], []
        for partners, ratings in buckets:
            seen = other.at[partners].get(mode="promise_in_bounds", wrap_negative_indices=False)
            grams.append(_einsum("nwi,nwj->ijn", seen, seen))
            shifts.append((seen * ratings[..., None]).sum(1).T)
        precisions = precision[..., None] + noise * jnp.concatenate(grams, -1)
        shift = (precision * mean).sum(1)[:, None] + noise * jnp.concatenate(shifts, -1)
        return _normals(precisions, shift, jax.random.normal(keys[1], shift.shape)).T, mean

    def sweep(tables: Any, state: Any, key: Array) -> tuple[Any, Array]:
        keys = jax.random.split(key)
        users, _ = side(state[0], state[1], tables[0], keys[0])
        items, mean = side(state[1], users, tables[1], keys[1])
        return [users, items], mean

    return Sampler(tables, [rng.normal(size=(s.max() + 1, rank)) for s in sides], sweep)


def _buckets(own: np.ndarray, other: np.ndarray, rating: np.ndarray) -> list[Any]:
    """Partners and ratings for runs of like degree, padded with one past the last partner."""
    order, counts = np.lexsort((other, own)), np.bincount(own)
    starts, buckets, end = np.cumsum(counts) - counts, [], len(counts)
    while end:
        width = max(-(-counts[end - 1] // 8) * 8, 8)
        first = min(np.searchsorted(counts, width / _BUCKET_RATIO), end - 1) if width > 8 else 0
        used = np.arange(width) < counts[first:end, None]
        entries = order[np.where(used, starts[first:end, None] + np.arange(width), 0)]
        partners = np.where(used, other[entries], other.max() + 1).astype(np.int32)
        buckets.append((partners, rating[entries] * used))
        end = first
    return buckets[::-1]


def _normal_wishart(key: Array, rows: Array) -> tuple[Array, Array]:
    (count, rank), average, keys = rows.shape, rows.mean(0), jax.random.split(key, 3)
    rate = jnp.eye(rank) + _einsum("ni,nj->ij", rows - average, rows - average)
    rate += 2 * count / (2 + count) * jnp.outer(average, average)
    diagonal = jnp.sqrt(2 * _gamma(keys[0], (count + 1.0 + jnp.arange(rank)) / 2))
    # With both factors upper triangular, so is the root of the precision.
    bartlett = jnp.triu(jax.random.normal(keys[1], (rank, rank)), 1) + jnp.diag(diagonal)
    root = solve_triangular(jnp.linalg.cholesky(rate), bartlett, lower=True, trans="T")
    jitter = solve_triangular(root, jax.random.normal(keys[2], (rank,)), trans="T")
    mean = count * average / (2 + count) + jitter / (2 + count) ** 0.5
    return mean, _einsum("ik,jk->ij", root, root)


def _normals(precision: Array, shift: Array, noise: Array) -> Array:
    """Draws from N(P^-1 h, P^-1) by an unrolled Cholesky factorisation, with the batch last."""
    columns: list[Array] = []
    for j in range(len(shift)):
        column = jnp.concatenate([precision[j, j:], shift[j, None]])
        for k, earlier in enumerate(columns):
            column -= earlier[j - k :] * earlier[j - k]
        columns.append(lax.optimization_barrier(column * lax.rsqrt(column[0])))
    solved = noise[:0]
    for column, z in zip(columns[::-1], noise, strict=True):
        entry = (column[-1] + z - (column[1:-1] * solved).sum(0)) / column[0]
        solved = lax.optimization_barrier(jnp.concatenate([entry[None], solved]))
    return solved
