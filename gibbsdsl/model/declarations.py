"""What a decorator records about a function: its role, and the names that it reads."""

from __future__ import annotations

import builtins
import dis
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any, Literal

from gibbsdsl.errors import ModelError

Kind = Literal["variable", "observed", "logdensity", "deterministic", "conditional", "proposal"]


@dataclass(frozen=True)
class Declaration:
    kind: Kind
    name: str
    function: Callable[..., Any]
    inputs: tuple[str, ...]
    defaults: Mapping[str, Any]
    positional: bool
    keyed: bool
    dims: tuple[str, ...] = ()
    record: bool = True
    targets: tuple[str, ...] = ()
    joint: bool = False
    symmetric: bool = False
    key_position: int | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"the {self.kind} {self.name!r}"

    def call(self, arguments: Sequence[Any], key: Any = None) -> Any:
        """Run the function on one value for each of `inputs`."""
        keywords = {"key": key} if self.keyed else {}
        if not self.positional:
            return self.function(**dict(zip(self.inputs, arguments, strict=True)), **keywords)
        if self.key_position is None:
            return self.function(*arguments, **keywords)
        return self.function(*arguments[: self.key_position], key, *arguments[self.key_position :])

    def outside_names(self) -> set[str]:
        """The globals and enclosing variables, other than modules, that the function reads."""
        function = inspect.unwrap(getattr(self.function, "func", self.function))
        if not inspect.isfunction(function):
            return set()
        names = set(function.__code__.co_freevars)
        for name in _global_names(function.__code__):
            if name in function.__globals__:
                if not isinstance(function.__globals__[name], ModuleType):
                    names.add(name)
            elif not hasattr(builtins, name):
                names.add(name)
        return names


@lru_cache(256)
def _global_names(code: CodeType) -> frozenset[str]:
    own = frozenset(i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL")
    return own.union(*(_global_names(c) for c in code.co_consts if isinstance(c, CodeType)))


def declare(
    kind: Kind,
    function: Callable[..., Any],
    name: str | None,
    inputs: Sequence[str] | None,
    **options: Any,
) -> Declaration:
    if not callable(function):
        raise ModelError(
            f"model.{kind} needs a function, but got {function!r}. Give a name as `name=`, and "
            "declare a fixed distribution with model.declare(name=...)."
        )
    name = name or getattr(function, "__name__", None)
    if not isinstance(name, str) or name == "<lambda>":
        raise ModelError(f"This {kind} has no name of its own. Give it one with `name=`.")
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        parameters = inspect.Signature().parameters
    samples = kind in ("conditional", "proposal")
    if inputs is not None:
        names = [inputs] if isinstance(inputs, str) else list(inputs)
        order = [p.name for p in parameters.values() if p.kind is not p.KEYWORD_ONLY]
        order = names if "key" in names else order
        keyed = samples and ("key" in names or "key" in parameters)
        position = order.index("key") if keyed and "key" in order else None
        read = tuple(n for n in names if not (keyed and n == "key"))
        return Declaration(
            kind, name, function, read, {}, True, keyed, **options, key_position=position
        )
    if any(p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters.values()):
        raise ModelError(
            f"The {kind} {name!r} has parameters that cannot be passed by name. List what it "
            "reads as `inputs=[...]`."
        )
    keyed = samples and "key" in parameters
    read = tuple(n for n in parameters if not (keyed and n == "key"))
    defaults = {
        n: parameters[n].default
        for n in read
        if parameters[n].default is not inspect.Parameter.empty
    }
    return Declaration(kind, name, function, read, defaults, False, keyed, **options)
