"""Cells of text as numbers or labels. One that could be read in two ways is refused."""

from __future__ import annotations

import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

_NOT_LABELS = frozenset({"na", "n/a", "#n/a", "#na", "<na>", "nan", "null", "\\n"})
_MISSING = _NOT_LABELS | {"", "none", "missing", "n.a.", ".", "?", "-", "--", "\N{EN DASH}"}
_TRUTHS = {"true": True, "false": False, "yes": True, "no": False}
_OTHER = {".": ",", ",": "."}
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_WHOLE = re.compile(r"(0|-?[1-9][0-9]*)(\.0)?")
_SPACED = re.compile(r"[-+]?[1-9]\d{0,2}([ '\N{RIGHT SINGLE QUOTATION MARK}]\d{3})+([.,]\d*)?")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{mark}\d*)?")
    for mark, other in _OTHER.items()
}
"""For each decimal mark, a number whose thousands are parted by the other."""

Place = Callable[[int], str]
"""Words for where the cell at a position is in its file."""


@dataclass(frozen=True)
class Spelling:
    """What the caller has said of the text. Where it is `None`, the cells must make it plain."""

    decimal: str | None = None
    missing: Collection[str] | None = None
    encoding: str = "utf-8-sig"


def _word(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    return re.sub(r"[^-+.,\d]", "", cell) if _SPACED.fullmatch(cell) else cell.lower()


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell can only have as its decimal mark."""
    marks: set[str] = set()
    for cell in cells:
        for mark in {".", ","} - marks:
            if mark in cell or _OTHER[mark] in cell:
                word = _word(cell)
                if _value(word, mark) is not None and _value(word, _OTHER[mark]) is None:
                    marks.add(mark)
    return marks


def _value(word: str, mark: str) -> int | float | None:
    if _OTHER[mark] in word:
        if not _GROUPED[mark].fullmatch(word):
            return None
        word = word.replace(_OTHER[mark], "")
    try:
        return int(word) if word.lstrip("+-").isdigit() else float(word.replace(mark, "."))
    except ValueError:
        return None


def numbers(
    name: str, cells: Sequence[str], place: Place, spelling: Spelling, usual: str | None
) -> list[Any]:
    """`usual` is the decimal mark of the rest of the file, if that has one."""
    distinct = [cell for cell in dict.fromkeys(cells) if cell not in (spelling.missing or ())]
    shown = decimal_marks(distinct)
    mark = spelling.decimal or (max(shown) if shown else usual)
    values: dict[str, Any] = {}
    grouped = None
    for cell in distinct:
        word = _word(cell)
        if word in _MISSING or word in _TRUTHS:
            values[cell] = _TRUTHS.get(word)
            continue
        if not spelling.decimal and _EITHER.fullmatch(word) and word[-4] != mark:
            if grouped is None:
                grouped = mark and any(_shows_thousands(_word(c), mark) for c in distinct)
            if not grouped:
                raise ValueError(
                    f"{place(cells.index(cell))}: {cell!r} in {name!r} could be a decimal or have "
                    "a thousands separator. Say which mark is the decimal one, with --decimal . "
                    "or --decimal ,"
                )
        values[cell] = None if "_" in word else _value(word, mark or ".")
        if values[cell] is None:
            other = _value(word, _OTHER[mark or "."]) is not None and "_" not in word
            raise ValueError(
                f"{place(cells.index(cell))}: {cell!r} in {name!r} "
                + (
                    f"does not have the decimal mark {mark!r}. Write one decimal mark throughout."
                    if other
                    else "is not a plain number. Correct it; or pass --na with it if it marks a "
                    f"missing value, or --coords {name} if the column holds labels."
                )
            )
    return [values.get(cell) for cell in cells]


def _shows_thousands(word: str, mark: str) -> bool:
    return bool(_GROUPED[mark].fullmatch(word)) and not _EITHER.fullmatch(word)


def labels(name: str, cells: Sequence[str], place: Place, spelling: Spelling) -> list[Any]:
    """Labels as text, or as integers if all are, so that ids sort as they do in other formats."""
    values: dict[str, Any] = {}
    for cell in dict.fromkeys(cells):
        if spelling.missing is None and cell.lower() in _NOT_LABELS:
            raise ValueError(
                f"{place(cells.index(cell))}: {cell!r} in {name!r} could be a label or a missing "
                f"value. Pass --na {cell!r} if it is missing, or --na '' if it is a label."
            )
        if cell and cell not in (spelling.missing or ()):
            values[cell] = unicodedata.normalize("NFC", cell)
    seen: dict[str, str] = {}
    for label in values.values():
        if (twin := seen.setdefault(" ".join(label.casefold().split()), label)) != label:
            warnings.warn(f"{twin!r} and {label!r} in {name!r} are two labels.", stacklevel=2)
            break
    if all(map(_WHOLE.fullmatch, values)):
        values = {cell: int(cell.removesuffix(".0")) for cell in values}
    return [values.get(cell) for cell in cells]
