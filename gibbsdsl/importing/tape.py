"""A function traced once, of which any part can be run again from values in its middle."""

from __future__ import annotations

import copy
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Jaxpr, Literal, Var
from numpyro.distributions import Distribution
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.transforms import Transform

# Flattening these as pytrees would drop parameters, such as a `precision_matrix`.
_BY_ATTRIBUTE = (Distribution, Constraint, Transform)


def mark(value: Any) -> Array:
    """`value` as a variable of its own in the trace, at which a later run can start."""
    return jax.lax.optimization_barrier(jnp.asarray(value))


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """`jax.tree.map` that also enters distributions, and copies only those that change."""

    def visit(leaf: Any) -> Any:
        if not isinstance(leaf, _BY_ATTRIBUTE):
            return change(leaf)
        mapped = {name: map_leaves(change, value) for name, value in vars(leaf).items()}
        changed = {name: new for name, new in mapped.items() if not same(vars(leaf)[name], new)}
        clone = copy.copy(leaf) if changed else leaf
        vars(clone).update(changed)
        return clone

    return jax.tree.map(visit, tree, is_leaf=_by_attribute)


def same(one: Any, other: Any) -> bool:
    """Whether two trees of one structure hold the very same objects."""
    leaves = (jax.tree.leaves(tree, _by_attribute) for tree in (one, other))
    return all(a is b for a, b in zip(*leaves, strict=True))


def _by_attribute(tree: Any) -> bool:
    return isinstance(tree, _BY_ATTRIBUTE)


@dataclass(frozen=True)
class _Hole:
    position: int


@dataclass(frozen=True)
class Kept:
    """An object from a trace, with a hole in the place of each traced array."""

    outline: Any
    outputs: tuple[int, ...]
    """For each hole, the output of the tape that fills it."""

    def filled(self, arrays: Sequence[Any]) -> Any:
        return map_leaves(lambda x: arrays[x.position] if isinstance(x, _Hole) else x, self.outline)


class Tape:
    """The trace of `function(keep, *arrays)`, where `keep(object)` gives a `Kept` to run later."""

    def __init__(self, function: Callable[..., None], *examples: Any) -> None:
        outputs: list[Any] = []

        def keep(tree: Any) -> Kept:
            first = len(outputs)

            def punch(leaf: Any) -> Any:
                if not isinstance(leaf, jax.core.Tracer):
                    return leaf
                outputs.append(leaf)
                return _Hole(len(outputs) - first - 1)

            outline = map_leaves(punch, tree)
            return Kept(outline, tuple(range(first, len(outputs))))

        def traced(*arrays: Any) -> list[Any]:
            function(keep, *arrays)
            return outputs

        self._jaxpr: Any = jax.make_jaxpr(traced)(*examples)
        self._wide = jax.config.jax_enable_x64
        self.arguments: list[Var] = list(self._jaxpr.invars)
        self._constants = dict(zip(self._jaxpr.constvars, self._jaxpr.consts, strict=True))
        self._makers = {
            var: place
            for place, equation in enumerate(self._jaxpr.eqns)
            for var in equation.outvars
        }

    @property
    def enclosed(self) -> list[Var]:
        """The constants that are arrays of an enclosing trace."""
        return [var for var, value in self._constants.items() if isinstance(value, jax.core.Tracer)]

    def variable(self, kept: Kept) -> Var | None:
        """The variable of a kept array, unless it is a constant."""
        var = self._jaxpr.outvars[kept.outputs[0]] if isinstance(kept.outline, _Hole) else None
        return None if isinstance(var, Literal) else var

    def _slice(self, kept: Kept, stops: Container[Any]) -> tuple[list[Var], list[Any]]:
        """What `kept` is made from, back to `stops`, arguments or constants; and the equations."""
        stack = [self._jaxpr.outvars[output] for output in reversed(kept.outputs)]
        sources: dict[Var, None] = {}
        places: set[int] = set()
        while stack:
            var = stack.pop()
            if isinstance(var, Literal):
                continue
            if var in stops or var not in self._makers:
                sources[var] = None
            elif (place := self._makers[var]) not in places:
                places.add(place)
                stack += reversed(self._jaxpr.eqns[place].invars)
        return list(sources), [self._jaxpr.eqns[place] for place in sorted(places)]

    def reads(self, kept: Kept, stops: Container[Any]) -> list[Var]:
        """Those of `stops` that `kept` is made from. Each hides whatever lies behind it."""
        return [var for var in self._slice(kept, stops)[0] if var in stops]

    def arrays(self, kept: Kept, values: Mapping[Var, Any]) -> list[Array]:
        """The arrays of `kept`, where these variables have these values."""
        assert jax.config.jax_enable_x64 == self._wide, "a tape runs at the precision of its trace"
        sources, equations = self._slice(kept, values)
        results = [self._jaxpr.outvars[output] for output in kept.outputs]
        part = Jaxpr(
            [], sources, results, equations, debug_info=self._jaxpr.debug_info.with_unknown_names()
        )
        given = [
            jnp.asarray(values[var], var.aval.dtype)  # type: ignore[attr-defined]
            if var in values
            else self._constants[var]
            for var in sources
        ]
        return list(jax.core.eval_jaxpr(part, [], *given))

    def run(self, kept: Kept, values: Mapping[Var, Any]) -> Any:
        return kept.filled(self.arrays(kept, values))
