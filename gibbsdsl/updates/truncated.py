"""Exact Gibbs for gamma, inverse gamma and beta conditionals that are cut to an interval.

In t, the log or the logit of the value, each has the density exp(a t - b g(t)) with g convex, and
so is drawn by rejection however far into a tail the interval lies.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from gibbsdsl.analysis.algebra import INVERSE, LINEAR, LOG, LOG_COMPLEMENT, Statistic
from gibbsdsl.families.spaces import Between, HalfLine, Space
from gibbsdsl.ir.bounds import bounds, sign
from gibbsdsl.ir.build import apply, substitute
from gibbsdsl.ir.nodes import Data, Node
from gibbsdsl.ir.platforms import fence
from gibbsdsl.ir.special import softplus
from gibbsdsl.random.source import Source
from gibbsdsl.random.variates import log_concave
from gibbsdsl.tracing.graph import Latent
from gibbsdsl.tracing.latents import decoded
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, select


@dataclass(frozen=True)
class Truncated(Update):
    family: str
    whole: Space
    """The space of the family before it is cut."""
    low: float
    high: float
    exact = True
    view = None

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"Gibbs, truncated {self.family}"

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        natural, shape = conditional.natural_parameters(self.whole), conditional.shape
        a = natural.get(LOG, jnp.zeros(shape)) + 1
        low, high = jnp.log(self.low), jnp.log(self.high)
        if isinstance(self.whole, Between):
            low, high = low - jnp.log1p(-self.low), high - jnp.log1p(-self.high)
            b = a + natural.get(LOG_COMPLEMENT, 0) + 1
            peak = jnp.log(jnp.maximum(a, 0)) - jnp.log(jnp.maximum(b - a, 0))
            mode = jnp.clip(jnp.nan_to_num(peak), low, high)
            level = fence(softplus(mode))

            def rise(step: Array) -> Array:
                return softplus(mode + step) - level
        else:
            (statistic,) = natural.keys() - {LOG}
            power, b = statistic.power, -natural[statistic]
            peak = jnp.where(a / power > 0, jnp.log(a / power) - jnp.log(b), -jnp.inf) / power
            mode = jnp.clip(jnp.nan_to_num(peak), low, high)
            level = fence(jnp.exp(power * mode))

            def rise(step: Array) -> Array:
                return level * jnp.expm1(power * step)

        def fall(step: Array) -> Array:
            return a * step - jnp.where(b == 0, 0, b * rise(step))

        def run(source: Source) -> tuple[Array, Array]:
            step = log_concave(source, fall, mode - low, high - mode)
            # The distances to the ends, in logs, keep their digits where the value would not.
            above, below = mode - low + step, high - mode - step
            stored = mode + step + jnp.log(-jnp.expm1(-above))
            if isinstance(self.whole, Between):
                stored += jnp.log1p(-self.low) - jnp.log(self.high) - jnp.log(-jnp.expm1(-below))
            elif self.high < jnp.inf:
                stored -= high + jnp.log(-jnp.expm1(-below))
            return mode + step, stored

        _, stored = source.draw(run, lambda x, y: fall(x[0] - mode) - fall(y[0] - mode))
        values = (stored.reshape(conditional.current[0].shape),)
        return Move(select(jnp.isfinite(stored), values, conditional.current))


def interval(latent: Latent) -> tuple[float, float] | None:
    """The ends of a latent's values, if they are positive and the same for every element."""
    known = [
        e.node.value.item() for e in latent.ends if isinstance(e.node, Data) and e.node.size == 1
    ]
    if len(known) < len(latent.ends):
        return None
    if isinstance(latent.space, Between):
        low, high = known or (0.0, 1.0)
    elif latent.space == HalfLine() and known:
        low, high = known[0], jnp.inf
    else:
        return None
    return (low, high) if low >= 0 else None


def in_value(latent: Latent, stored: Node, value: Node) -> dict[Node, Node]:
    """What a density makes of the `stored` form of a latent with an `interval`, in its `value`."""
    low, high = interval(latent) or (0, 1)
    above = apply("sub", value, low)
    found = {substitute(decoded(latent).node, {latent.leaf: stored}, lambda node: True): value}
    if isinstance(latent.space, HalfLine):
        return {apply("exp", stored): above} | found
    share = apply("div", above, high - low)
    rest = apply("div", apply("sub", high, value), high - low)
    return {
        apply("logistic", stored): share,
        apply("softplus", apply("neg", stored)): apply("neg", apply("log", share)),
        apply("softplus", stored): apply("neg", apply("log", rest)),
    } | found


def match_truncated(
    whole: Space, ends: tuple[float, float], natural: Mapping[Statistic, Node]
) -> Truncated | None:
    """The family with these coefficients, if they prove the density of t to be log-concave."""
    if isinstance(whole, Between):
        least = sum(bounds(node)[0] for node in natural.values())
        concave = natural.keys() <= {LOG, LOG_COMPLEMENT} and least >= -2
        return Truncated("beta", whole, *ends) if concave else None
    others = natural.keys() - {LOG}
    if len(others) != 1 or (statistic := others.pop()).log or sign(natural[statistic]) != -1:
        return None
    family = {LINEAR: "gamma", INVERSE: "inverse gamma"}.get(statistic, f"gamma in {statistic}")
    return Truncated(family, whole, *ends)
