"""Property tests of the compiler: random densities, against plain JAX and the dense evaluator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import gibbsdsl as gd
from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.structure import analyse, block_terms
from gibbsdsl.analysis.sufficiency import with_sums_taken
from gibbsdsl.planning.plan import Plan, Step
from gibbsdsl.random.source import Source, seed_words
from gibbsdsl.sweep.kernel import Kernel
from gibbsdsl.tracing.builder import trace
from gibbsdsl.updates.base import Clock, Move, Update, select
from tests.harness import build


def weights(rng, *shape):
    return rng.normal(size=shape)


def rearranged(rng, a, z):
    """The same elements in other places, or some of them."""
    axis = int(rng.integers(a.ndim))
    n = a.shape[axis]
    table = rng.integers(n, size=int(rng.integers(1, 2 * n + 1)))
    pad = [(int(rng.integers(2)), int(rng.integers(2))) for _ in a.shape]
    options = [
        lambda: jnp.roll(a, int(rng.integers(-2, 3)), axis),
        lambda: jnp.flip(a, axis),
        lambda: a.T,
        lambda: a.ravel(),
        lambda: a.reshape(a.shape[::-1]),
        lambda: jnp.take(a, table, axis),
        lambda: a[np.arange(len(a))[:: int(rng.integers(1, 3))]],
        lambda: lax.slice_in_dim(a, int(rng.integers(n)), n, int(rng.integers(1, 3)), axis),
        lambda: jnp.pad(a, pad),
        lambda: jnp.concatenate([a, jnp.sin(a)], axis),
        lambda: jnp.stack([a, a * a], axis) if a.ndim < 3 else a,
        lambda: jnp.tile(a, 2),
        lambda: a[z % len(a)],
        lambda: a[z[0] % len(a)][None],
        lambda: jnp.take_along_axis(a.ravel(), z % a.size, 0),
        lambda: a.ravel()[(a.ravel()[:2] > 0).astype(int) * (a.size - 1)],
        lambda: a.at[int(rng.integers(len(a)))].set(a[0] ** 2),
        lambda: a.at[z[1] % len(a)].set(1.0),
        lambda: lax.dynamic_slice_in_dim(a, z[2] % n, 1, axis),
        lambda: jnp.split(a, [n // 2], axis)[1],
    ]
    return options[rng.integers(len(options))]()


def combined(rng, a, z):
    """Elements mixed with their neighbours."""
    axis = int(rng.integers(a.ndim))
    options = [
        lambda: a * jnp.roll(a, 1, axis),
        lambda: a[1:] * a[:-1] if len(a) > 1 else a,
        lambda: jnp.diff(a, axis=axis) ** 2 if a.shape[axis] > 1 else a,
        lambda: a * a[rng.integers(len(a), size=len(a))],
        lambda: jnp.tanh(a + jnp.flip(a, axis)),
        lambda: a * weights(rng, *a.shape) - 0.5 * a,
        lambda: jnp.where(rng.random(a.shape) < 0.5, a, jnp.roll(a, 1, axis) ** 2),
        lambda: jnp.where(a > 0, a, 0.3 * a) + a.ravel()[0],
        lambda: a[z % len(a)] * a[(z + 1) % len(a)],
        lambda: jnp.sin(a) / 3,
        lambda: jnp.arctan(a) + jax.scipy.stats.norm.cdf(a),
        lambda: -jax.nn.softplus(a),
    ]
    return options[rng.integers(len(options))]()


def aggregated(rng, a, z):
    """Sums, products of matrices, and functions that the compiler cannot see into."""
    axis, flat = int(rng.integers(a.ndim)), a.ravel()
    square = weights(rng, a.shape[-1], a.shape[-1])
    groups = rng.integers(3, size=len(a))
    options = [
        lambda: a.sum(axis, keepdims=True),
        lambda: a - a.mean(axis, keepdims=True),
        lambda: a.sum()[None] ** 2 / a.size,
        lambda: a @ weights(rng, a.shape[-1], 3),
        lambda: (a @ (square * (rng.random(square.shape) < 0.15))) * a,
        lambda: (flat[:20] @ weights(rng, *[len(flat[:20])] * 2) @ flat[:20])[None],
        lambda: jax.ops.segment_sum(a, groups, 3),
        lambda: jnp.zeros(3).at[z].add(jnp.resize(flat, z.shape)),
        lambda: jnp.zeros(2).at[(flat > 0).astype(int)].add(1.0) ** 2,
        lambda: jax.nn.logsumexp(a, axis, keepdims=True),
        lambda: jnp.cumsum(a, axis),
        lambda: jnp.sort(a, axis),
        lambda: a.max(axis, keepdims=True),
        lambda: lax.scan(lambda c, x: (jnp.tanh(c + x),) * 2, a[0], a)[1],
        lambda: lax.cond(flat[0] > 0, jnp.sin, jnp.cos, a),
        lambda: jnp.linalg.slogdet(
            jnp.eye(a.shape[-1])[:3, :3] + a[..., :3, None] * a[..., None, :3]
        )[1][None],
        lambda: jnp.where(jnp.all(a < 1e6), a, -jnp.inf),
        lambda: (a > 0).sum(axis, keepdims=True) * 0.7,
        lambda: jnp.einsum("...i,...i->...", a, jnp.roll(a, 1, 0))[None],
    ]
    return options[rng.integers(len(options))]()


def random_density(seed):
    def density(x, z):
        rng, terms = np.random.default_rng(seed), []
        for _ in range(rng.integers(1, 3)):
            a = x * 1.0 if rng.random() < 0.9 else (z - 1) * 0.5
            for _ in range(rng.integers(1, 5)):
                a = [rearranged, combined, combined, aggregated][rng.integers(4)](rng, a, z)
                a = a if a.size < 2000 else a.ravel()[:50]
            terms.append(a)
        return tuple(terms)

    return density


class Wander(Update):
    """Moves half the sites at random, and reports each one's change in local density."""

    rejects = True

    def __init__(self, common):
        self.common = common

    def step(self, conditional, source, tuning, clock):
        (current,), shape = conditional.current, conditional.shape
        size = current.shape[len(shape) :] if self.common else current.shape
        discrete = current.dtype.kind == "i"
        value = (
            source[0].integer(3, size).astype(current.dtype) if discrete else source[0].normal(size)
        )
        evaluate = conditional.log_density_at if self.common else conditional.log_density
        change = evaluate((value,)) - conditional.log_density((current,))
        chosen = source[1].uniform(shape) < 0.5
        candidate = (jnp.broadcast_to(value, current.shape),)
        return Move(select(chosen, candidate, (current,)), (), jnp.where(chosen, change, 0))


def check(density, shape, seed):
    rng = np.random.default_rng([seed, 1])
    with jax.enable_x64(True):
        graph = with_sums_taken(trace(build(density, x=gd.Real(shape), z=gd.Finite(3, 5))))
        steps = []
        for latent in graph.latents:
            block = Block((latent,), len(latent.batch) - (rng.random() < 0.15))
            structure = analyse(block, block_terms(graph, block), single=rng.random() < 0.15)
            steps.append(Step(structure, Wander(rng.random() < 0.3), "test"))
        kernel = Kernel(Plan(graph, steps), gd.SystematicScan())

        @jax.jit
        def compare(values):
            moved = kernel.sweep(kernel.initial(values), Source(seed_words(seed)), Clock(0, 0))
            dense = [
                scope(graph.log_density()).sum()
                for scope in (graph.scope(values), kernel.scope(moved))
            ]
            plain = sum(term.sum() for term in density(values["x"], values["z"].astype(int)))
            return (
                plain,
                dense,
                sum(counts[0] for counts in moved.counts),
                [c[1] for c in moved.counts],
            )

        values = {"x": rng.normal(size=shape), "z": rng.integers(3, size=5).astype(np.int8)}
        plain, (before, after), local, visited = jax.device_get(compare(values))
    assert before == pytest.approx(plain, rel=1e-9, abs=1e-9)
    assert local == pytest.approx(after - before, abs=1e-8 * (1 + abs(before) + abs(after)))
    assert visited == [step.sites for step in steps]


SHAPES = [(7,), (4, 5), (12,), (3, 2, 4), (1, 6), (300,), (17, 16), (2, 14)]


@pytest.mark.parametrize(
    "seed", [*range(32), *(pytest.param(s, marks=pytest.mark.slow) for s in range(32, 1000))]
)
def test_local_changes_add_up_to_the_dense_change(seed):
    check(random_density(seed), SHAPES[seed % len(SHAPES)], seed)


def padded_neighbours(x):
    p = jnp.pad(x, 1)
    return x * (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2])


STENCILS = {
    "free": ((17, 20), lambda x: (x[1:] * x[:-1], x[:, 1:] * x[:, :-1])),
    "odd periodic": ((17, 19), lambda x: (x * jnp.roll(x, 1, 0), x * jnp.roll(x, 1, 1))),
    "seams": ((13, 21), lambda x: (x * jnp.roll(x, (1, 1), (0, 1)), x * jnp.roll(x, -1, 1))),
    "wide ring": ((302,), lambda x: (x * jnp.roll(x, 1) * jnp.roll(x, 2),)),
    "diagonal": ((16, 18), lambda x: (x[1:, 1:] * x[:-1, :-1], x[1:, :-1] * x[:-1, 1:], x[3] ** 3)),
    "padded": ((25, 14), lambda x: (padded_neighbours(x),)),
    "cube": ((6, 8, 7), lambda x: tuple(jnp.diff(x, axis=a) ** 2 for a in range(3))),
    "second difference": ((400,), lambda x: (jnp.diff(x, 2) ** 2, x[np.array([3, 3, 9])] ** 2)),
    "star": ((500,), lambda x: (x[0] * x[1:],)),
}


@pytest.mark.parametrize("name", STENCILS)
def test_stencils(name):
    shape, terms = STENCILS[name]
    check(lambda x, z: terms(x), shape, 0)
