"""The names that a model takes from its data, and the headers that stand for them."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gibbsdsl.model.model import Model


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]+", "_", unicodedata.normalize("NFKC", name).strip()).casefold()


@dataclass(frozen=True)
class Wanted:
    names: Collection[str]
    labels: Collection[str] = ()
    """Those that hold labels, where the others hold numbers."""
    optional: Collection[str] = ()
    """Those that have a default."""

    @classmethod
    def by(cls, model: Model, labels: Collection[str]) -> Wanted:
        declarations = model.declared()
        read = {name for d in declarations for name in d.inputs if name not in model}
        return cls(
            read.union(labels, (d.name for d in model.declared("observed"))),
            labels,
            read & {name for d in declarations for name in d.defaults},
        )

    def count(self, headers: Sequence[str]) -> int:
        """How many of the names these headers could stand for."""
        return len({*map(_plain, headers)} & {*map(_plain, self.names)})

    def matched(self, headers: Sequence[str], exactly: Collection[str] = ()) -> list[str]:
        """The headers, as the model spells those that differ only in case, spaces or dots."""
        headers = [header.strip() for header in headers]
        absent = {*self.names} - {*headers, *exactly}
        spellings = Counter(map(_plain, absent))
        near = {_plain(name): name for name in absent if spellings[_plain(name)] == 1}
        names = [h if h in self.names else near.get(_plain(h), h) for h in headers]
        refuse_repeats([name for name in names if name in self.names])
        return names


def refuse_repeats(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"the name {name!r} appears {count} times. Keep one.")
