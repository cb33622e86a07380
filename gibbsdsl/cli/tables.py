"""Delimited tables, as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from gibbsdsl.cli.cells import Spelling, decimal_marks, labels, numbers
from gibbsdsl.cli.wanted import Wanted

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)
_LONGEST_TITLE = 50
Line = tuple[int, list[str]]


def read_table(text: str, wanted: Wanted, spelling: Spelling) -> dict[str, Any]:
    """The wanted columns as numbers or labels, and the others as text."""
    delimiter, start = _find_header(text, wanted, ";\t|" if spelling.decimal == "," else "")
    (_, header), *lines = islice(_lines(text, delimiter), start, None)
    while header and not header[-1]:
        header.pop()
    rows = _rows(lines, header, delimiter)
    if wanted.names and not wanted.count(header):
        raise ValueError(
            f"no header names a column that the model reads ({', '.join(sorted(wanted.names))}). "
            f"The header seems to be {delimiter.join(header)[:80]!r}."
        )
    number, first = rows[0]
    if "-" in first and spelling.missing is None and not re.search(r"\d", "".join(first)):
        raise ValueError(
            f"line {number} has dashes and no number, so it may hold units. Remove it, or pass "
            "--na=- if they are missing values."
        )
    names = wanted.matched(header)
    columns = {name: [cells[i] for _, cells in rows] for i, name in enumerate(names) if name}
    numeric = [name for name in columns if name in wanted.names and name not in wanted.labels]
    # Tables have semicolons where the comma is the decimal mark, but not only there.
    marks = decimal_marks(c for name in numeric for c in columns[name]) if delimiter != "," else {}
    usual = "," if marks == {","} else None if delimiter == ";" and marks != {"."} else "."

    def place(position: int) -> str:
        return f"line {rows[position][0]}"

    return (
        columns
        | {name: numbers(name, columns[name], place, spelling, usual) for name in numeric}
        | {n: labels(n, columns[n], place, spelling) for n in wanted.labels if n in columns}
    )


def _lines(text: str, delimiter: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)


def _find_header(text: str, wanted: Wanted, preferred: str) -> tuple[str, int]:
    """The delimiter and the early line that name the most of what is wanted."""
    if not text.strip():
        raise ValueError("the table has no rows.")
    scores = {
        (delimiter, position): (wanted.count(cells), sum(map(bool, cells)))
        for delimiter in preferred + ",;\t|"
        for position, (_, cells) in enumerate(islice(_lines(text, delimiter), _LONGEST_TITLE))
    }
    return max(scores, key=scores.__getitem__)


def _rows(lines: list[Line], header: list[str], delimiter: str) -> list[Line]:
    rows = [line for line in lines if any(line[1])]
    if not rows:
        raise ValueError("the table has no rows.")
    for number, cells in lines if len(header) == 1 else ():
        if not any(cells) and number < rows[-1][0]:
            raise ValueError(
                f"line {number} is empty. Write NA if a value is missing there, or remove the line."
            )
    for number, cells in rows:
        if len(cells) < len(header) or any(cells[len(header) :]):
            hint = " If that is a decimal comma, pass --decimal ," * (len(header) == 1)
            raise ValueError(
                f"line {number} has {len(cells)} fields, but the header has {len(header)}: "
                f"{delimiter.join(cells)[:80]!r}.{hint}"
            )
        if cells[: len(header)] == header:
            raise ValueError(f"line {number} repeats the header. Remove it.")
    for cell in filter(_TOTAL.fullmatch, rows[-1][1]):
        raise ValueError(
            f"line {rows[-1][0]} has {cell!r}, so it may be a summary and not data. Remove the "
            "line, or rename that cell."
        )
    return rows
