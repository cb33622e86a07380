"""A NumPyro model with its arguments, traced to sites on a tape."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import Var

from gibbsdsl.errors import ModelError
from gibbsdsl.importing.control_flow import control_flow
from gibbsdsl.importing.sites import Recorder, Site
from gibbsdsl.importing.tape import Kept, Tape
from gibbsdsl.model.data import numeric

_OBSERVED_VALUES = "what observed sites return"


@dataclass(frozen=True)
class Source:
    """A NumPyro model and its arguments by name, of which the first few go by position."""

    function: Callable[..., Any]
    arguments: Mapping[str, Any]
    positional: int

    @classmethod
    def of(cls, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Source:
        if not callable(function):
            raise ModelError(
                f"gd.from_numpyro needs the model's function, but got {function!r}. Pass the "
                "function and then its arguments, without calling it."
            )
        named = [p.name for p in _parameters(function) if p.kind <= p.POSITIONAL_OR_KEYWORD]
        names = [*named, *(f"argument{i}" for i in range(len(named), len(args)))][: len(args)]
        for name in kwargs.keys() & names:
            raise ModelError(f"The argument {name!r} is given both by position and by name.")
        return cls(function, dict(zip(names, args, strict=True)) | dict(kwargs), len(args))

    @property
    def name(self) -> str:
        return getattr(getattr(self.function, "func", self.function), "__name__", "model")

    @property
    def parameters(self) -> set[str]:
        return {*self.arguments, *(parameter.name for parameter in _parameters(self.function))}

    def call(self, replaced: Mapping[str, Any]) -> None:
        items = list({**self.arguments, **replaced}.items())
        self.function(*(v for _, v in items[: self.positional]), **dict(items[self.positional :]))


def _parameters(function: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def is_array(value: Any) -> bool:
    """Whether a traced array behaves as this does. A pandas object has methods of its own."""
    plain = type(value) is np.ndarray or isinstance(value, jax.Array)
    return (
        plain and value.ndim > 0 and str(value.dtype).startswith(("bool", "int", "uint", "float"))
    )


class Program:
    """The sites of a model. Arrays among its arguments are traced, unless it needs their values."""

    def __init__(self, source: Source, tape: Tape, sites: list[Site], arrays: dict[str, Any]):
        self.source, self.tape, self.sites, self.arrays = source, tape, sites, arrays
        self.arguments: dict[Var, str] = dict(zip(tape.arguments, arrays, strict=True))

    def known(self, kept: Kept) -> np.ndarray:
        """The value of an array that is made from the arguments alone."""
        values = {var: self.arrays[name] for var, name in self.arguments.items()}
        return np.asarray(self.tape.run(kept, values))


def trace_program(source: Source, traced: Collection[str] | None = None) -> Program:
    """The program with as much traced as can be, of everything or of the arguments `traced`."""
    arrays = {
        name: numeric(f"The argument {name!r}", value)
        for name, value in source.arguments.items()
        if is_array(value) and (traced is None or name in traced)
    }
    # Data with NaN would be refused as a covariate, though the model may mask those cells.
    arrays = {name: array for name, array in arrays.items() if not np.isnan(array).any()}

    def attempt(chosen: Collection[str]) -> Program:
        given = {name: array for name, array in arrays.items() if name in chosen}
        sites: list[Site] = []

        def record(keep: Callable[[Any], Kept], *values: Any) -> None:
            recorder = Recorder(keep, control_flow, _OBSERVED_VALUES in chosen)
            with recorder:
                source.call(dict(zip(given, values, strict=True)))
            sites.extend(recorder.sites.values())

        return Program(source, Tape(record, *given.values()), sites, given)

    def tried(chosen: Collection[str]) -> Program | None:
        try:
            return attempt(chosen)
        except Exception:
            return None

    candidates = [*arrays, _OBSERVED_VALUES]
    if program := tried(candidates):
        return program
    try:
        program = attempt([])
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(_explain(source, error)) from error
    chosen: list[str] = []
    for candidate in candidates:
        if better := tried([*chosen, candidate]):
            program, chosen = better, [*chosen, candidate]
    return program


def _explain(source: Source, error: Exception) -> str:
    summary = str(error).strip().partition("\n")[0].rstrip(".")
    advice = (
        "It must run under jax.jit without a seed, as it does in NumPyro's NUTS: no Python `if` on "
        "a latent site, and no latent site under `block`."
    )
    return (
        f"Tracing the NumPyro model {source.name!r} failed with {type(error).__name__}: "
        f"{summary}. {advice}"
    )
