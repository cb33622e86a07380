"""What the last call planned and traced, kept in case the next has the same model and data."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from gibbsdsl.engine.fingerprints import Digests
from gibbsdsl.planning.requests import Request

_MOST_BYTES = 2**29


class Memo:
    """Things that are made once for each key."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def __call__[T](self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


class _TooLarge(Exception):
    pass


class _Identity(Digests):
    """A digest that lists other objects, such as callbacks, where a store's would describe them."""

    def __init__(self, value: Any) -> None:
        super().__init__()
        self._objects: list[Any] = []
        self._arrays: list[tuple[np.ndarray, str]] = []
        self._bytes = 0
        self._text = self.of([jax.config.jax_enable_x64, value])

    def of_array(self, array: np.ndarray) -> str:
        self._bytes += array.nbytes
        if self._bytes > _MOST_BYTES:
            raise _TooLarge
        if array.dtype.kind not in "biuf":
            return self.of([array.dtype, array.shape, list(array.flat)])
        self._arrays.append((array, super().of_array(array)))
        return self._arrays[-1][1]

    def of_other(self, value: Any) -> str:
        if isinstance(value, Request):
            return self.of([type(value).__name__, vars(value)])
        if hasattr(value, "__array__") and not isinstance(value, type):
            return self.of([str(getattr(value, "dtype", "")), np.asarray(value)])
        self._objects.append(value)
        return type(value).__name__ + repr(value) * isinstance(value, str | int | float)

    def still_matches(self, new: _Identity) -> bool:
        """The caller may have changed an array in place since, which would spoil what was kept."""
        return (self._text, self._objects) == (new._text, new._objects) and all(
            Digests.of_array(self, array) == text for array, text in self._arrays
        )


_last: list[tuple[_Identity, Memo]] = []


def memo_for(*call: Any) -> Memo:
    """The last call's memo if `call` is equal to it, and otherwise an empty one in its place."""
    try:
        identity = _Identity(call)
    except _TooLarge:
        forget()
        return Memo()
    for last, memo in list(_last):
        if last.still_matches(identity):
            return memo
    _last[:] = [(identity, memo := Memo())]
    return memo


def forget() -> None:
    _last.clear()
