"""Tracing the conditionals and proposals that users write."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from gibbsdsl.errors import ModelError, suggestion
from gibbsdsl.families.density import Unwrapped, log_terms, unwrap
from gibbsdsl.families.table import family_of
from gibbsdsl.ir.build import reshape, substitute
from gibbsdsl.ir.nodes import Node, Shape, Tensor
from gibbsdsl.model.model import Model
from gibbsdsl.tracing.functions import Traced
from gibbsdsl.tracing.graph import Graph, Latent, Law, UserSampler
from gibbsdsl.tracing.latents import at_cells


def add_sampler(graph: Graph, model: Model, traced: Traced) -> None:
    """Add a conditional or proposal to `graph`, unless it describes values that are known."""
    origin = traced.origin
    for name in origin.targets:
        if name not in graph.by_name and (
            name not in model or model[name].kind not in ("variable", "observed")
        ):
            raise ModelError(
                f"The {origin.kind} {origin.name!r} is for {name!r}, which is not a variable."
                f"{suggestion(name, graph.by_name)}"
            )
    sampler = None
    if all(name in graph.by_name for name in origin.targets):
        tracer = _SamplerTracer(graph, model, traced)
        sampler = tracer.keyed() if origin.keyed else tracer.laws()
    if sampler is not None:
        graph.samplers.append(sampler)
    else:
        graph.unused_samplers.update(dict.fromkeys(origin.targets, origin.name))


class _SamplerTracer:
    def __init__(self, graph: Graph, model: Model, traced: Traced) -> None:
        self.traced, self.origin, self.names = traced, traced.origin, traced.origin.targets
        self.latents = tuple(graph.by_name[name] for name in self.names)
        self.values = [graph.values[name] for name in self.names]
        self.partial = [
            latent.cells is not None and name in model
            for name, latent in zip(self.names, self.latents, strict=True)
        ]
        """Whether each target is a variable of which only some cells are latent."""

    def _reads_itself(self, tensors: list[Tensor]) -> bool:
        return any(t.node.reads(latent.leaf for latent in self.latents) for t in tensors)

    def _by_target(self, result: Any) -> list[Any]:
        if isinstance(result, Mapping) and set(result) == set(self.names):
            return [result[name] for name in self.names]
        if len(self.names) == 1 and not isinstance(result, Mapping):
            return [result]
        arrived = (
            f"the keys {list(result)}" if isinstance(result, Mapping) else type(result).__name__
        )
        raise ModelError(f"expected a dict with the keys {list(self.names)}, but got {arrived}.")

    def _own(self, target: int, tensor: Tensor, core_rank: int) -> Tensor:
        """A tensor over the events of a target, at those that are latent."""
        return at_cells(self.latents[target], tensor, core_rank) if self.partial[target] else tensor

    def _own_value(self, target: int, value: Tensor) -> Tensor:
        latent = self.latents[target]
        value = self._own(target, value, len(latent.space.event))
        return Tensor(reshape(*value, latent.shape), latent.shape)

    def keyed(self) -> UserSampler | None:
        paired = self.origin.kind == "proposal" and not self.origin.symmetric

        def finish(result: Any, _: Array) -> Any:
            if paired and not (isinstance(result, tuple) and len(result) == 2):
                raise ModelError(
                    "expected the candidate and log q(current | candidate) - log q(candidate | "
                    "current). If that is always zero, declare it with symmetric=True."
                )
            draws = self._by_target(result[0] if paired else result)
            for name, draw, value in zip(self.names, draws, self.values, strict=True):
                if isinstance(draw, dist.Distribution | tuple) or draw is None:
                    raise ModelError(
                        f"it takes `key`, so expected a draw of {name!r}, but got "
                        f"{type(draw).__name__}."
                    )
                if np.shape(draw) != value.shape:
                    raise ModelError(
                        f"the draw of {name!r} must have the shape {value.shape}, but has "
                        f"{np.shape(draw)}."
                    )
            return list(map(jnp.asarray, draws)), jnp.sum(result[1] if paired else 0.0)

        draws, log_hastings = self.traced(finish, draws=True)
        reads_itself = self._reads_itself(draws)
        by_element = self.origin.kind == "conditional" and reads_itself and not self.origin.joint
        if any(self.partial) and not by_element:
            return None
        own = tuple(self._own_value(target, draw) for target, draw in enumerate(draws))
        return UserSampler(self.origin, self.latents, (), own, log_hastings, reads_itself)

    def _parts(self, result: Any) -> list[Unwrapped]:
        """One distribution for each target, or one for the targets laid end to end."""
        shared = len(self.names) > 1 and isinstance(result, dist.Distribution)
        results = [result] if shared else self._by_target(result)
        shapes = (
            [(sum(math.prod(v.shape) for v in self.values),)]
            if shared
            else [v.shape for v in self.values]
        )
        parts = []
        for name, latent, part, shape in zip(
            self.names, self.latents, results, shapes, strict=False
        ):
            if not isinstance(part, dist.Distribution):
                raise ModelError(
                    f"expected a NumPyro distribution for {name!r}, but got {type(part).__name__}. "
                    "To return a draw instead, add a parameter named `key`."
                )
            parts.append(_expanded(name, latent, unwrap(part), shape))
        return parts

    def laws(self) -> UserSampler | None:
        points = [replace(latent.leaf, name=f"{latent.name} candidate") for latent in self.latents]
        moved: dict[Node, Node] = {
            latent.leaf: point for latent, point in zip(self.latents, points, strict=True)
        }
        at_points = [
            Tensor(substitute(v.node, moved, lambda n: n.reads(moved)), v.shape)
            for v in self.values
        ]
        found: list[Any] = []

        def finish(result: Any, *values: Array) -> Any:
            parts = self._parts(result)
            if len(parts) < len(values):
                joined = jnp.concatenate([value.ravel() for value in values])
                found[:] = [(None, None)] * len(values)
                return [(log_terms(parts[0], joined).sum(), [])] + [(0.0, [])] * (len(values) - 1)
            found[:] = [
                (getattr(family_of(p.base), "draw", None), p.base.event_shape) for p in parts
            ]
            return [
                (log_terms(p, x), draw_parameters(p, draw))
                for p, x, (draw, _) in zip(parts, values, found, strict=True)
            ]

        def sample(result: Any, key: Array) -> list[Array]:
            parts = self._parts(result)
            draws = [
                p.base.expand(p.batch).sample(jax.random.fold_in(key, i))
                for i, p in enumerate(parts)
            ]
            if len(parts) < len(self.values):
                edges = np.cumsum([math.prod(value.shape) for value in self.values])
                draws = jnp.split(draws[0], edges[:-1])
            return [
                draw.reshape(value.shape) for draw, value in zip(draws, self.values, strict=True)
            ]

        described = self.traced(finish, *at_points)
        events = (event for _, event in found)
        if any(
            p and event != latent.space.event
            for p, event, latent in zip(self.partial, events, self.latents, strict=True)
        ):
            return None
        sampled = None if all(draw for draw, _ in found) else self.traced(sample, draws=True)
        laws = []
        arguments: tuple[Tensor, ...]
        for target, ((log_density, parameters), (draw, _)) in enumerate(
            zip(described, found, strict=True)
        ):
            if draw is None:
                assert sampled is not None
                arguments = (self._own_value(target, sampled[target]),)
            else:
                cores = (len(p.shape) - len(log_density.shape) for p in parameters)
                arguments = tuple(
                    self._own(target, p, core) for p, core in zip(parameters, cores, strict=True)
                )
            laws.append(Law(points[target], self._own(target, log_density, 0), draw, arguments))
        reads_itself = self._reads_itself([law.log_density for law in laws])
        return UserSampler(self.origin, self.latents, tuple(laws), reads_itself=reads_itself)


def _expanded(name: str, latent: Latent, part: Unwrapped, shape: Shape) -> Unwrapped:
    pairs = zip(reversed(part.shape), reversed(shape), strict=False)
    event = part.base.event_shape
    if (
        len(part.shape) > len(shape)
        or any(n not in (1, own) for n, own in pairs)
        or shape[len(shape) - len(event) :] != event
    ):
        raise ModelError(
            f"the distribution of {name!r} must have the shape {shape}, but has {part.shape}."
        )
    if part.support.is_discrete != latent.space.discrete or len(event) < len(latent.space.event):
        raise ModelError(
            f"{type(part.base).__name__} cannot be a distribution of {name!r}, whose values are of "
            "another kind (discrete, continuous, or tied by a constraint)."
        )
    return part._replace(shape=shape)


def draw_parameters(part: Unwrapped, draw: Any) -> list[Array]:
    """The parameters of a draw, each over the whole batch."""
    values = [jnp.asarray(p, float) for p in draw.parameters(part.base)] if draw else []
    ranks = (draw and draw.core_ranks) or (0,) * len(values)
    return [
        jnp.broadcast_to(v, part.batch + v.shape[v.ndim - rank :])
        for v, rank in zip(values, ranks, strict=True)
    ]
