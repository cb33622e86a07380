"""From a program's sites to declarations, each of which runs its own part of the tape."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Var
from numpyro.distributions import constraints

from gibbsdsl.errors import ModelError
from gibbsdsl.families.density import logp
from gibbsdsl.families.supports import Integers, contains, limits
from gibbsdsl.importing.naming import Names
from gibbsdsl.importing.program import Program
from gibbsdsl.importing.sites import Law, Site
from gibbsdsl.importing.tape import Kept, Tape
from gibbsdsl.ir.nodes import Where
from gibbsdsl.model.declarations import Kind
from gibbsdsl.model.domains import Constrained
from gibbsdsl.model.model import Model
from gibbsdsl.tracing.latents import filled


@dataclass(frozen=True)
class Replay:
    """The function of a declaration: `finish` of some kept objects, made from its inputs."""

    tape: Tape
    inputs: Sequence[Var]
    parts: Sequence[Kept]
    finish: Callable[..., Any]
    otherwise: Replay | None = None
    """The same at the training shapes, which a prediction traces too."""

    def __call__(self, *values: Any) -> Any:
        given = dict(zip(self.inputs, values, strict=True))
        for var, value in given.items():
            if np.shape(value) != (shape := var.aval.shape):  # type: ignore[attr-defined]
                if self.otherwise:
                    return self.otherwise(*values)
                raise ModelError(
                    f"the NumPyro model, with these arguments, reads the shape {shape} where it "
                    f"is given {np.shape(value)}."
                )
        return self.finish(*(self.tape.run(part, given) for part in self.parts))


def _itself(value: Any) -> Any:
    return value


def _within(support: Any, value: Any) -> Any:
    return jnp.where(contains(support, value), 0.0, -jnp.inf)


class Translation:
    """A program as a `model` and its `data`.

    The sites `observed` are so even without a value, and the arguments `absent` are stand-ins.
    """

    def __init__(
        self, program: Program, observed: Collection[str] = (), absent: Collection[str] = ()
    ) -> None:
        self.program, self._tape, self._absent = program, program.tape, absent
        self.model, self.names = Model(program.source.name), Names(program.sites)
        self.data: dict[str, Any] = {}
        self.origins: dict[str, list[str]] = {}
        """The traced arguments that each array of `data` is made from."""
        self._dims = {site.name: self.names.dims(site) for site in program.sites}
        self._sites = {site.name: site for site in program.sites}
        self._kinds: dict[str, Kind] = {}
        self._named: dict[Var, str] = {}
        """The variables of the tape that functions receive by name."""
        self._latents = {self._tape.variable(s.value) for s in program.sites if s.kind == "latent"}
        self._completed: dict[str, Site] = {}
        """For each latent site that `obs_mask` made, the observed site that takes its place."""
        for site in program.sites:
            self._kinds[site.name] = self._classify(site, site.name in observed)
        for site in program.sites:
            if site.kind == "deterministic":
                self._name(site)
        for var, name in program.arguments.items():
            self._named[var] = self.names.fresh(name, "argument")
        looped = self._looped()
        for site in program.sites:
            self._declare(site, looped)
        read = {name for declaration in self.model.declared() for name in declaration.inputs}
        for var, argument in program.arguments.items():
            if (name := self._named[var]) in read and argument not in absent:
                self.data[name], self.origins[name] = program.arrays[argument], [argument]

    def _name(self, site: Site) -> None:
        var = self._tape.variable(site.value)
        if var is not None and var not in self._named and var not in self.program.arguments:
            self._named[var] = self.names.sites[site.name]

    def known(self, kept: Kept) -> np.ndarray | None:
        """The value of an array, unless it depends on a latent site."""
        return None if self._tape.reads(kept, self._latents) else self.program.known(kept)

    def _classify(self, site: Site, observed: bool) -> Kind:
        if site.law is None:
            return "logdensity" if site.kind == "factor" else "deterministic"
        if site.kind == "latent":
            self._name(site)
            if site.name in self._completed:
                return "deterministic"
            return "observed" if observed else "variable"
        values, shape = self.known(site.value), site.law.batch + site.law.event
        if values is None:
            return "logdensity"
        if shape == site.law.own_shape:
            values = np.broadcast_to(values, shape)  # NumPyro scores such a value once for each.
        values, unchanged = self._with_gaps(site, values)
        if unchanged and values.shape == site.shape:
            self._name(site)
        arguments = self.program.arguments
        origins = [arguments[var] for var in self._tape.reads(site.value, arguments)]
        if not any(argument in self._absent for argument in origins):
            name = self.names.sites[site.name]
            self.data[name], self.origins[name] = values, origins
        return "observed"

    def _with_gaps(self, site: Site, values: np.ndarray) -> tuple[np.ndarray, bool]:
        """The data with NaN in just the cells to impute, and whether the model sees the same."""
        assert site.law
        partner = self._sites.get(site.name.removesuffix("observed") + "unobserved")
        if not partner and not np.isnan(values).any():
            return values, True
        if (mask := self._cells(site)) is None:
            return values, True
        # `obs_mask` makes a latent site with the opposite mask, whose other cells have no density.
        whole = self._sites.get(site.name.removesuffix("_observed"))
        paired = partner and whole and whole.kind == "deterministic" and partner.kind == "latent"
        if partner and paired and partner.shape == values.shape:
            opposite = self._cells(partner)
            if opposite is not None and (opposite != mask).all():
                self._completed[partner.name] = site
                return values if mask.all() else np.where(mask, values, np.nan), True
        ignored = np.isnan(values) & ~mask
        return np.where(ignored, filled(values), values), not ignored.any()

    def _cells(self, site: Site) -> np.ndarray | None:
        """The mask of a site for each of its cells, if it is known."""
        assert site.law
        mask = self.known(site.law.mask)
        return None if mask is None else mask.reshape(mask.shape + (1,) * len(site.law.event))

    def _reads(self, site: Site, *parts: Kept) -> list[Var]:
        """What these parts of a site read. A deterministic's value is not its own input."""
        own = self._tape.variable(site.value) if site.kind == "deterministic" else None
        stops = Where(lambda var: var is not own and var in self._named)
        return list(dict.fromkeys(var for part in parts for var in self._tape.reads(part, stops)))

    def _looped(self) -> set[str]:
        """The variables that are read on the way to their own distribution, as in a scan."""
        from scipy.sparse import csgraph, dok_array

        sites = [s for s in self.program.sites if self._kinds[s.name] == "variable"]
        places = {self._tape.variable(site.value): i for i, site in enumerate(sites)}
        links = dok_array((len(sites), len(sites)), dtype=bool)
        for i, site in enumerate(sites):
            assert site.law
            for var in self._tape.reads(site.law.whole, places):
                links[i, places[var]] = True
        _, groups = csgraph.connected_components(links.tocsr(), connection="strong")
        looped = (np.bincount(groups)[groups] > 1) | links.diagonal()
        return {site.name for site, loops in zip(sites, looped, strict=True) if loops}

    def _add(
        self, kind: Kind, name: str, site: Site, finish: Callable[..., Any], *parts: Kept
    ) -> None:
        read = self._reads(site, *parts)
        options = {} if kind == "logdensity" else {"dims": self._dims[site.name]}
        function, inputs = Replay(self._tape, read, parts, finish), [self._named[v] for v in read]
        getattr(self.model, kind)(function, name=name, inputs=inputs, **options)

    def _declare(self, site: Site, looped: Collection[str]) -> None:
        kind, name, law = self._kinds[site.name], self.names.sites[site.name], site.law
        if site.name in self._completed:
            whole = self.names.sites[self._completed[site.name].name]
            self.model.deterministic(_itself, name=name, inputs=whole, dims=self._dims[site.name])
        elif law is None:
            self._add(kind, name, site, _itself, site.value)
        elif kind == "logdensity":
            self._add(kind, name, site, logp, law.whole, site.value)
        elif site.name in looped:
            support = law.support
            moving = {self._tape.variable(self._sites[other].value) for other in looped}
            if self._tape.reads(support, moving):
                wide = Integers(None, None) if support.outline.is_discrete else constraints.real
                support = replace(support, outline=wide, outputs=())
            self._add(kind, name, site, partial(Constrained, shape=site.shape), support)
            density = self.names.fresh(f"{name}_density", "term")
            self._add("logdensity", density, site, logp, law.whole, site.value)
        else:
            self._add(kind, name, site, _itself, law.whole)
        if kind == "variable" and law and self._loses_its_ends(law):
            guard = self.names.fresh(f"{name}_support", "term")
            self._add("logdensity", guard, site, _within, law.support, site.value)

    def _loses_its_ends(self, law: Law) -> bool:
        """Whether a mask hides bounds of a variable, which NumPyro's samplers still keep to."""
        support = law.support.outline
        usual = all(
            isinstance(end, int | float | None) and end in (None, 0, 1) for end in limits(support)
        )
        if usual or support.event_dim:
            return False
        mask = self.known(law.mask)
        return mask is None or not mask.all()
