"""Data files. A table that could be read in two ways is refused, with the line and the value."""

from __future__ import annotations

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gibbsdsl.errors import ModelError

_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "."})
_TRUTHS = {"true": True, "false": False}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)
Line = tuple[int, list[str]]


def read_data(path: Path, wanted: Collection[str], labels: Collection[str] = ()) -> dict[str, Any]:
    """The arrays in a file. Columns among `wanted` hold numbers, unless they are `labels`."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".npz":
            with np.load(path) as arrays:
                return dict(arrays)
        if suffix == ".json":
            return _json(json.loads(path.read_bytes(), object_pairs_hook=_without_repeats))
        if suffix in (".csv", ".tsv", ".txt"):
            return _table(path.read_text(encoding="utf-8-sig"), wanted, labels)
    except UnicodeDecodeError as error:
        raise ModelError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except (ValueError, csv.Error, zipfile.BadZipFile, EOFError) as error:
        raise ModelError(f"{path}: {error}") from error
    raise ModelError(f"{path} must be a .csv, .tsv, .json or .npz file.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the name {name!r} appears {count} times. Keep one.")
    return dict(pairs)


def _json(content: Any) -> dict[str, Any]:
    if isinstance(content, list) and content and all(isinstance(row, dict) for row in content):
        names = dict.fromkeys(name for row in content for name in row)
        return {name: [row.get(name) for row in content] for name in names}
    if not isinstance(content, dict):
        raise ValueError("expected an object of named arrays, or a list of records.")
    return content


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.strip()).lower()


def _table(text: str, wanted: Collection[str], labels: Collection[str]) -> dict[str, Any]:
    by_plain = {_plain(name): name for name in wanted}
    delimiter, header, lines = max(
        (_split(text, mark, by_plain) for mark in ",;\t|"),
        key=lambda found: (sum(_plain(name) in by_plain for name in found[1]), len(found[1])),
    )
    names = [
        name.strip() if name.strip() in wanted else by_plain.get(_plain(name), name.strip())
        for name in header
    ]
    _without_repeats([(name, None) for name in names if name in wanted])
    while lines and not any(lines[-1][1]):
        lines.pop()
    rows = []
    for number, cells in lines:
        if not any(cells) and len(names) == 1:
            raise ValueError(
                f"line {number} is empty. Write NA if a value is missing there, or remove the line."
            )
        if any(cells):
            if len(cells) < len(names) or any(cells[len(names) :]):
                raise ValueError(
                    f"line {number} has {len(cells)} fields, but the header has {len(names)}: "
                    f"{delimiter.join(cells)!r}."
                )
            rows.append((number, cells))
    if not rows:
        raise ValueError("the table has no rows.")
    for cell in filter(_TOTAL.fullmatch, rows[-1][1]):
        raise ValueError(
            f"line {rows[-1][0]} has {cell!r}, so it may be a summary and not data. Remove the "
            "line, or rename that cell."
        )
    columns: dict[str, Any] = {}
    for position, name in enumerate(names):
        cells = [row[position] for _, row in rows]
        numeric = name in wanted and name not in labels
        columns[name] = (
            _numbers(name, cells, [number for number, _ in rows], delimiter)
            if numeric
            else [cell or None for cell in cells]
        )
    return columns


def _split(text: str, delimiter: str, wanted: Collection[str]) -> tuple[str, list[str], list[Line]]:
    """The header (the early line that names most of what is wanted) and the lines after it."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader] or [(1, [])]
    scores = [
        (sum(_plain(cell) in wanted for cell in cells), sum(map(bool, cells)))
        for _, cells in lines[:20]
    ]
    first = scores.index(max(scores))
    header = lines[first][1]
    while header and not header[-1]:
        header.pop()
    return delimiter, header, lines[first + 1 :]


def _numbers(name: str, cells: Sequence[str], lines: Sequence[int], delimiter: str) -> list[Any]:
    marked = [
        cell for cell in cells if cell.lower() not in _MISSING and ("," in cell or "." in cell)
    ]
    commas = any("," in cell for cell in marked)
    # 1,234 is a thousand or so in some countries, and so is 1.234 where tables use semicolons.
    if marked and (commas or delimiter == ";") and all(map(_GROUPED.fullmatch, marked)):
        raise ValueError(
            f"line {lines[cells.index(marked[0])]}: {marked[0]!r} in {name!r} could be a decimal "
            "or have a thousands separator. Save the table with commas between fields, decimal "
            "points and no such separators."
        )
    values: list[Any] = []
    for line, cell in zip(lines, cells, strict=True):
        word = cell.lower().replace("\N{MINUS SIGN}", "-")
        try:
            if word in _MISSING or word in _TRUTHS:
                values.append(_TRUTHS.get(word))
            elif commas and "." in word:
                raise ValueError(word)
            else:
                values.append(
                    int(word) if word.lstrip("+-").isdigit() else float(word.replace(",", "."))
                )
        except ValueError:
            raise ValueError(
                f"line {line}: {cell!r} in {name!r} is not a plain number. Write one decimal mark "
                "throughout, and NA for a missing value; for a column of labels, pass --coords "
                f"{name}."
            ) from None
    return values
