"""NumPyro's `scan` without its loop: each site of its step gets an axis of steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.primitives import CondIndepStackFrame

from gibbsdsl.errors import ModelError
from gibbsdsl.importing.carries import Unrolled
from gibbsdsl.importing.sites import Message, Recorder, Site
from gibbsdsl.importing.tape import Kept, Tape, mark, same
from gibbsdsl.importing.wrappers import Steps, regrouped

TIME = "time"


def control_flow(msg: Message) -> None:
    if msg["fn"].__name__ == "scan_wrapper":
        msg["value"] = _scan(msg["kwargs"]["substitute_stack"], *msg["args"])
    else:
        msg["kwargs"]["substitute_stack"].append(("substitute", _refuse_branch))


def _refuse_branch(site: Message) -> None:
    if site["type"] == "sample":
        raise ModelError(
            f"The site {site['name']!r} is inside a `cond`, which cannot be imported. Sample it "
            "once, and choose its parameters with jnp.where."
        )


class _Step:
    """The tape of one step. Its arguments are the count of steps made, the carry and the inputs."""

    def __init__(self, function: Callable[[Any], Any], carry: Any, xs: Any) -> None:
        def record(keep: Callable[[Any], Kept], count: Array, carry: Any, x: Any) -> None:
            recorder = Recorder(keep, control_flow)
            with recorder:
                after, output = function(count)(carry, x)
            if len({jax.tree.structure(after), jax.tree.structure(carry)}) > 1:
                raise ModelError("The step of a `scan` must return a carry like the one it gets.")
            after = jax.tree.map(jnp.asarray, after)
            self.sites, self.output = recorder.sites, keep(output)
            self.carries = [keep(leaf) for leaf in jax.tree.leaves(after)]
            self.returned = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), after)

        x = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), xs)
        self.tape = Tape(record, jax.ShapeDtypeStruct((), jnp.result_type(int)), carry, x)


def _scan(given: list[Any], f: Any, init: Any, xs: Any, length: int | None, reverse: bool) -> Any:
    """What NumPyro's own loop returns: the last carry, a message for each site, and the outputs."""
    init, xs = jax.tree.map(jnp.asarray, (init, xs))
    lengths = {len(x) for x in jax.tree.leaves(xs)} | ({length} if length is not None else set())
    if len(lengths) != 1 or 0 in lengths:
        raise ModelError(f"A `scan` needs one length above zero, but got {sorted(lengths)}.")
    (length,) = lengths

    def conditioned(count: Array) -> Any:
        function = f
        for kind, values in given:
            # NumPyro's samplers override `substitute` at a sample site, so it fixes only a param.
            if kind == "condition":
                at_step = partial(_observation, values, count, length)
                function = handlers.condition(function, condition_fn=at_step)
            elif kind == "substitute" and isinstance(values, Mapping):
                function = handlers.substitute(function, substitute_fn=partial(_param, values))
        return function

    step = _Step(conditioned, init, xs)
    grown = jax.tree.map(_promoted, init, step.returned)
    if not same(init, grown):
        init, step = grown, _Step(conditioned, grown, xs)

    tape, first = step.tape, jax.tree.leaves(init)
    carries = tape.arguments[1 : 1 + len(first)]
    counts = jnp.asarray(np.arange(length)[:: -1 if reverse else 1])
    inputs = [tape.arguments[0], *tape.arguments[1 + len(first) :]]
    series = dict(zip(inputs, [counts, *jax.tree.leaves(xs)], strict=True))
    values: dict[str, Array] = {}
    for site in step.sites.values():
        if (var := tape.variable(site.value)) is None or site.law is None:
            continue
        if site.kind == "latent":
            value = jnp.zeros((length, *site.shape), var.aval.dtype)  # type: ignore[attr-defined]
        elif not tape.reads(site.value, {*carries}):
            value = Unrolled(tape, series, {}, length, reverse).stacked(site.value)
        else:
            continue
        values[site.name] = series[var] = mark(value)

    links = dict(zip(carries, zip(first, step.carries, strict=True), strict=True))
    unrolled = Unrolled(tape, series, links, length, reverse)
    messages = {
        name: _message(site, unrolled, values.get(name), length)
        for name, site in step.sites.items()
    }
    last = jax.tree.unflatten(jax.tree.structure(init), map(unrolled.last, carries))
    return (length, None, last), (SimpleNamespace(trace=messages), unrolled.stacked(step.output))


def _promoted(first: Array, returned: Any) -> Array:
    """A first carry such as `0`, with the type and shape that a step gives it."""
    if (first.shape, first.dtype) == (returned.shape, returned.dtype):
        return first
    return jnp.broadcast_to(first, returned.shape).astype(jnp.result_type(first, returned.dtype))


def _param(values: Mapping[str, Any], site: Message) -> Any:
    return values.get(site["name"]) if site["type"] == "param" else None


def _observation(values: Any, count: Array, length: int, site: Message) -> Any:
    """This step's part of what `condition` gives a site. Steps past its end are missing."""
    value = values.get(site["name"]) if isinstance(values, Mapping) else values(site)
    rank = len(site["kwargs"]["sample_shape"] + site["fn"].shape())
    if value is None or np.ndim(value) == rank:
        return value
    if np.ndim(value) != rank + 1 or len(value) > length:
        raise ModelError(
            f"The site {site['name']!r} is in a scan of {length} steps and has the shape "
            f"{site['fn'].shape()}, but is conditioned on the shape {np.shape(value)}."
        )
    value = jnp.asarray(value)
    if len(value) < length:
        value = jnp.concatenate([value, jnp.full((length - len(value), *value.shape[1:]), jnp.nan)])
    return value[count]


def _message(site: Site, unrolled: Unrolled, marked: Array | None, length: int) -> Message:
    """The site for all steps, as the handlers around the scan will see it."""
    value, law = unrolled.stacked(site.value) if marked is None else marked, site.law
    message = {
        "type": "deterministic" if site.kind == "deterministic" else "sample",
        "name": site.name,
        "args": (),
        "kwargs": {"rng_key": None, "sample_shape": ()},
        "is_observed": site.kind != "latent",
        "infer": {},
        "cond_indep_stack": [*site.plates, CondIndepStackFrame(TIME, None, length)],
        "_control_flow_done": True,
    }
    if site.kind == "factor":
        return message | {"fn": dist.Unit(value), "value": jnp.empty((*value.shape, 0))}
    if law is None:
        return message | {"value": value}

    def aligned(array: Array, shape: tuple[int, ...]) -> Array:
        return jax.vmap(lambda one: jnp.broadcast_to(one, shape))(array)

    if site.shape != law.batch + law.event:
        value, marked = aligned(value, law.batch + law.event), None
    support = law.support.filled(unrolled.arrays(law.support))
    steps = Steps(law.base, unrolled.arrays(law.base), support, (length, *law.batch), law.event)
    distribution = regrouped(steps, aligned(unrolled.stacked(law.mask), law.batch), law.event_rank)
    return message | {"fn": distribution, "value": value, "marked": marked is not None}
