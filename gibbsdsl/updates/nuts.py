"""The No-U-Turn sampler (Hoffman and Gelman 2014), on NumPyro's trajectories.

The metric is the geometric mean of the covariance of the draws and the inverse covariance of their
gradients, as in nutpie. For a Gaussian it is exact from few
draws. The density and its gradient are taken afresh in every sweep, as other blocks have moved.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.infer.hmc_util import IntegratorState, build_tree

from gibbsdsl.analysis.block import Block
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.ir.platforms import full_precision
from gibbsdsl.random.source import Source, as_key
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, select
from gibbsdsl.updates.coordinates import Coordinates

_LARGEST_DENSE = 128
_TARGET_ACCEPTANCE, _HIGHEST_ACCEPTANCE = 0.85, 0.98
_ARRIVAL = 150
_REFRESH = 10


class _Tuning(NamedTuple):
    visits: Array
    log_step: Array
    root: Array
    """A square root of the metric, or only its diagonal."""
    means: Array
    spreads: Array
    """Running moments, of the coordinates and then of the gradient."""
    diverged: Array
    """Whether the latest trajectory did."""
    caution: Array
    """The running share of those that diverged in warm-up."""


def _times(root: Array, vector: Array) -> Array:
    return root * vector if root.ndim == 1 else jnp.matmul(root, vector, precision=full_precision())


class NoUTurn(Update):
    """For a block that is one site."""

    name = "NUTS"
    searches = True
    rejects = True

    def initial_tuning(self, block: Block, shape: Shape) -> _Tuning:
        size = Coordinates(block, shape).size
        root = jnp.eye(size) if size <= _LARGEST_DENSE else jnp.ones(size)
        moments = jnp.zeros((2, size)), jnp.zeros((2, *root.shape))
        calm = jnp.asarray(False), jnp.zeros(())
        return _Tuning(jnp.zeros(()), jnp.full((), -2, float), root, *moments, *calm)

    @staticmethod
    def diverged(tuning: _Tuning) -> Array:
        return tuning.diverged

    def step(self, conditional: Conditional, source: Source, tuning: _Tuning, clock: Clock) -> Move:
        coordinates, current = Coordinates(conditional.block, ()), conditional.current

        @jax.value_and_grad
        def energy(free: Array) -> Array:
            return -coordinates.log_density(conditional, coordinates.moved(current, free))

        @jax.jit
        def at(free: Array, momentum: Array) -> IntegratorState:
            value, gradient = energy(free)
            # Any force that depends on the position alone keeps the sampler right.
            return IntegratorState(
                free, momentum, value, jnp.nan_to_num(gradient, posinf=0, neginf=0)
            )

        start = at(coordinates.of(current), source[0].normal((coordinates.size,)))
        first = jnp.clip(lax.rsqrt(jnp.abs(start.z_grad)), 1e-10, 1)
        root = tuning.root * jnp.where(clock.adapting & (tuning.visits == 0), first, 1)

        def leap(step: Array, _: Array, parts: tuple[Array, ...]) -> IntegratorState:
            state = IntegratorState(*parts)
            # The momentum is that of the whitened coordinates.
            half = state.r - step / 2 * _times(root.T, state.z_grad)
            state = at(state.z + step * _times(root, half), half)
            return state._replace(r=half - step / 2 * _times(root.T, state.z_grad))

        # An occasional fine step reaches into the neck of a funnel.
        jitter = jnp.minimum(1, 16 * source[1].uniform() + 0.05)
        tree = build_tree(
            leap,
            lambda _, momentum: (momentum * momentum).sum() / 2,
            start,
            jnp.ones(coordinates.size),
            jnp.exp(tuning.log_step) * jitter,
            as_key(source[2].key_words()),
        )
        free, chance = tree.z_proposal, tree.sum_accept_probs / tree.num_proposals
        seen = jnp.stack([free, tree.z_proposal_grad])
        tuning = tuning._replace(diverged=tree.diverging)
        tuning = lax.cond(
            clock.adapting,
            lambda: _adapted(tuning._replace(root=root), seen, chance, clock),
            lambda: tuning,
        )
        values = select((free != start.z).any(), coordinates.moved(current, free), current)
        return Move(values, tuning, chance)


def _adapted(tuning: _Tuning, seen: Array, chance: Array, clock: Clock) -> _Tuning:
    visits = tuning.visits + 1
    gain, offsets = 6 / (visits + 5), seen - tuning.means
    squares = offsets**2 if tuning.root.ndim == 1 else offsets[:, :, None] * offsets[:, None]
    spreads = (1 - gain) * (tuning.spreads + gain * squares)
    # The step size has the last eighth of warm-up to itself.
    due = (visits % _REFRESH == 0) & (clock.warmup - clock.sweep > visits / 8)
    root = lax.cond(due, lambda: _metric(spreads, visits), lambda: tuning.root)
    # Divergences mark a region that this step size cannot enter. The first come from the start.
    caution = tuning.caution + 2 / visits * ((visits > _ARRIVAL) * tuning.diverged - tuning.caution)
    target = jnp.minimum(_TARGET_ACCEPTANCE + 16 * caution, _HIGHEST_ACCEPTANCE)
    return _Tuning(
        visits,
        tuning.log_step + jnp.minimum(1.5, 4 * visits**-0.6) * (chance - target),
        jnp.where(jnp.isfinite(root).all() & (root != 0).any(), root, tuning.root),
        tuning.means + gain * offsets,
        spreads,
        tuning.diverged,
        caution,
    )


def _metric(spreads: Array, visits: Array) -> Array:
    variances = spreads if spreads.ndim == 2 else jnp.diagonal(spreads, 0, 1, 2)
    scales = jnp.where(variances[1] > 0, (variances[0] / variances[1]) ** 0.25, variances[0] ** 0.5)
    if spreads.ndim == 2:
        return scales

    def power(matrix: Array, exponent: float) -> Array:
        values, vectors = jnp.linalg.eigh(matrix)
        return (vectors * jnp.maximum(values, jnp.finfo(values.dtype).eps) ** exponent) @ vectors.T

    # While there are fewer draws than coordinates, both covariances lean on their diagonals.
    lean = jnp.minimum(1, (3 * len(scales) / visits) ** 6) + 1e-10
    outer = scales[:, None] * scales
    draws, gradients = (
        c + lean * jnp.diag(jnp.diagonal(c)) for c in (spreads[0] / outer, spreads[1] * outer)
    )
    half = power(gradients, 0.5)
    return scales[:, None] * (power(gradients, -0.5) @ power(half @ draws @ half, 0.25))
