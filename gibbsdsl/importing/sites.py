"""The effect handler that turns a NumPyro model's statements into sites on a tape."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.extend.core import get_opaque_trace_state
from numpyro.primitives import Messenger

from gibbsdsl.errors import ModelError
from gibbsdsl.families.density import logp, unwrap
from gibbsdsl.families.supports import innermost
from gibbsdsl.importing.tape import Kept, map_leaves, mark
from gibbsdsl.importing.wrappers import scaled
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.model.data import numeric

Message = dict[str, Any]


@dataclass(frozen=True)
class Law:
    """A site's distribution, and the parts of it that are needed by themselves."""

    whole: Kept
    base: Kept
    mask: Kept
    support: Kept
    """The innermost constraint, with each traced bound given for every event."""
    batch: Shape
    event: Shape
    """`batch` and `event` are those of `base`, broadcast against the site's value."""
    event_rank: int
    """That of `whole`, which plates count from."""
    own_shape: Shape
    """That of `whole`, before it meets the value."""


@dataclass(frozen=True)
class Site:
    name: str
    kind: Literal["latent", "observed", "deterministic", "factor"]
    value: Kept
    shape: Shape
    law: Law | None = None
    plates: tuple[Any, ...] = ()


class Recorder(Messenger):
    """Gives each latent site a marked stand-in for its value, and keeps every site.

    Unless `marks_constants`, observed values that are not traced stay as they are, for a model
    that goes on to use them in NumPy.
    """

    def __init__(
        self,
        keep: Callable[[Any], Kept],
        control_flow: Callable[[Message], None],
        marks_constants: bool = True,
    ) -> None:
        super().__init__()
        self._keep, self._control_flow, self._marks_constants = keep, control_flow, marks_constants
        self.sites: dict[str, Site] = {}
        self._trace = get_opaque_trace_state()

    def process_message(self, msg: Message) -> None:
        msg["stop"] = True  # The caller's own handlers have no part in the model.
        handlers: Mapping[str, Callable[[Message], None]] = {
            "sample": self._sample,
            "deterministic": self._deterministic,
            "control_flow": self._control_flow,
            "plate": _check_plate,
            "param": _check_param,
            "mutable": _refuse_mutable,
        }
        if msg["type"] in handlers:
            handlers[msg["type"]](msg)

    def _add(self, name: str, kind: Any, value: Any, law: Law | None, msg: Message) -> None:
        if name in self.sites:
            raise ModelError(f"The NumPyro model has two sites named {name!r}. Rename one.")
        if get_opaque_trace_state() != self._trace:
            raise ModelError(
                f"The site {name!r} is inside JAX's own scan, vmap or jit, where NumPyro cannot "
                "follow it. Use a plate, or numpyro.contrib.control_flow.scan."
            )
        plates = tuple(msg["cond_indep_stack"])
        self.sites[name] = Site(name, kind, self._keep(value), np.shape(value), law, plates)

    def _deterministic(self, msg: Message) -> None:
        if isinstance(msg["value"], jax.core.Tracer):
            msg["value"] = mark(msg["value"])
        self._add(msg["name"], "deterministic", jnp.asarray(msg["value"]), None, msg)

    def _sample(self, msg: Message) -> None:
        name, observed, scale = msg["name"], msg["is_observed"], msg.get("scale")
        distribution = msg["fn"]
        if not isinstance(distribution, dist.Distribution):
            raise ModelError(f"The site {name!r} needs a NumPyro distribution, not {distribution}.")
        if not observed and (draws := msg["kwargs"].get("sample_shape")):
            distribution = distribution.expand_by(draws)
        unwrapped = unwrap(distribution)
        if isinstance(unwrapped.base, dist.Unit):
            terms = jnp.broadcast_to(unwrapped.base.log_factor, unwrapped.batch)
            terms = jnp.where(unwrapped.mask, terms, 0)
            return self._add(name, "factor", terms if scale is None else scale * terms, None, msg)

        value = msg["value"] = self._value(msg, distribution)
        shape = jnp.broadcast_shapes(distribution.shape(), np.shape(value))
        batch = shape[: len(shape) - distribution.event_dim]
        repeats = jnp.broadcast_shapes(batch, jnp.shape(1 if scale is None else scale)) != batch
        if repeats or _holds_functions(distribution):
            terms = logp(distribution, value) * (1 if scale is None else scale)
            self._add(name if observed else f"{name}_density", "factor", terms, None, msg)
            if observed:
                return None
            distribution = dist.ImproperUniform(distribution.support, batch, shape[len(batch) :])
        elif scale is not None:
            distribution = scaled(distribution.expand(batch), scale, observed)
        law = self._law(distribution, shape)
        return self._add(name, "observed" if observed else "latent", value, law, msg)

    def _value(self, msg: Message, distribution: Any) -> Any:
        value = msg["value"]
        if msg.get("marked"):
            return value
        if msg["is_observed"]:
            if isinstance(value, jax.core.Tracer):
                return mark(value)
            value = numeric(f"The observed value of {msg['name']!r}", value)
            return mark(value) if self._marks_constants else value
        if isinstance(unwrap(distribution).base, dist.Delta):
            raise ModelError(
                f"The latent site {msg['name']!r} is a Delta, which has no density. Use "
                "numpyro.deterministic."
            )
        return mark(jnp.zeros(distribution.shape(), int if distribution.is_discrete else float))

    def _law(self, distribution: Any, shape: Shape) -> Law:
        unwrapped = unwrap(distribution)._replace(shape=shape)
        support = innermost(unwrapped.support)
        events = shape[: len(shape) - support.event_dim]
        support = map_leaves(
            lambda end: jnp.broadcast_to(end, events) if isinstance(end, jax.core.Tracer) else end,
            support,
        )
        return Law(
            whole=self._keep(distribution),
            base=self._keep(unwrapped.base),
            mask=self._keep(unwrapped.mask),
            support=self._keep(support),
            batch=unwrapped.batch,
            event=tuple(unwrapped.base.event_shape),
            event_rank=distribution.event_dim,
            own_shape=distribution.shape(),
        )


def _holds_functions(distribution: Any) -> bool:
    """Whether it may read traced values through a closure, and so cannot be made again later."""
    leaves: list[Any] = []
    map_leaves(lambda leaf: leaves.append(leaf) or leaf, distribution)  # type: ignore[func-returns-value]
    return any(inspect.isroutine(leaf) or isinstance(leaf, partial) for leaf in leaves)


def _check_plate(msg: Message) -> None:
    size, subsample_size = msg["args"]
    if subsample_size not in (None, size) or len(msg["value"]) != size:
        raise ModelError(
            f"The plate {msg['name']!r} subsamples its {size} rows, which gives a noisy estimate "
            "of the density and not the posterior. Leave out `subsample_size`."
        )


def _check_param(msg: Message) -> None:
    # LocScaleReparam's degree of centring changes the coordinates, but not the posterior.
    centring = msg["kwargs"].get("constraint") is dist.constraints.unit_interval
    if msg["value"] is None and not (centring and msg["name"].endswith("_centered")):
        raise ModelError(
            f"The site {msg['name']!r} is a numpyro.param, which has neither a prior nor a fixed "
            "value. Make it a numpyro.sample, or give its value with numpyro.handlers.substitute."
        )


def _refuse_mutable(msg: Message) -> NoReturn:
    raise ModelError(
        f"The site {msg['name']!r} is a numpyro.mutable, but a density cannot have state. Pass "
        "its value as an argument."
    )
