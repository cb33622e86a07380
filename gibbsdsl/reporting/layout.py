"""A report's sections, set as plain text or as HTML."""

from __future__ import annotations

import base64
import textwrap
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from gibbsdsl.reporting.advice import Problem
from gibbsdsl.reporting.findings import ENOUGH_ESS
from gibbsdsl.reporting.pictures import Picture
from gibbsdsl.reporting.tables import Table

_WIDTH = 100
_STYLE = """
.gibbsdsl{font:15px/1.45 system-ui,sans-serif;color:#1d2429;background:#fff;max-width:1000px;
  margin:0 auto;padding:8px 20px 20px;overflow-wrap:anywhere}
.gibbsdsl h1{font-size:22px;margin:14px 0 2px}
.gibbsdsl h2{font-size:17px;margin:26px 0 6px;border-bottom:1px solid #dde1e4}
.gibbsdsl p{margin:6px 0}
.gibbsdsl .aside{color:#566069;font-size:13px}
.gibbsdsl .verdict{font-size:17px;padding:10px 14px;margin:12px 0;border-left:5px solid}
.gibbsdsl .good{background:#e9f6ec;border-color:#2b8a47}
.gibbsdsl .bad{background:#fdeeec;border-color:#c23b2b}
.gibbsdsl pre{background:#f3f5f6;color:inherit;padding:8px 10px;margin:6px 0 12px;font-size:13px;
  white-space:pre-wrap;user-select:all}
.gibbsdsl .table{overflow-x:auto;margin:8px 0}
.gibbsdsl table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums;
  color:inherit;margin:0;table-layout:auto;overflow-wrap:normal}
.gibbsdsl tbody tr:nth-child(n){background:#fff;color:inherit}
.gibbsdsl th,.gibbsdsl td{padding:2px 10px;text-align:left;border-bottom:1px solid #eceff1}
.gibbsdsl .figures th+th,.gibbsdsl .figures td+td{text-align:right;white-space:nowrap}
.gibbsdsl .poor{color:#b02a1b;font-weight:600}
.gibbsdsl figure{margin:8px 0}
.gibbsdsl figcaption{font-weight:600;font-size:13px}
.gibbsdsl img{width:100%;display:block;margin:0}
"""


class Section(NamedTuple):
    title: str
    remarks: Sequence[str] = ()
    tables: Sequence[Table] = ()
    figures: bool = False
    """Whether the tables hold numbers, which are set to the right."""
    pictures: Sequence[Picture] = ()


class Opening(NamedTuple):
    title: str
    settings: str
    verdict: str
    problems: Sequence[Problem]
    notes: Sequence[str]


def _filled(text: str, first: str = "") -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )


def as_text(opening: Opening, sections: Sequence[Section]) -> str:
    blocks = [_filled(opening.verdict)]
    for number, problem in enumerate(opening.problems, 1):
        blocks += [_filled(problem.message, f"{number}. "), textwrap.indent(problem.fix, " " * 7)]
    blocks += [*map(_filled, opening.notes), _filled(f"{opening.title}: {opening.settings}")]
    for section in sections:
        blocks.append(f"{section.title}\n{'-' * len(section.title)}")
        for table in section.tables:
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            rest = str.rjust if section.figures else str.ljust
            lines = ([row[0].ljust(widths[0]), *map(rest, row[1:], widths[1:])] for row in table)
            blocks.append("\n".join("  ".join(line).rstrip() for line in lines))
        blocks += map(_filled, section.remarks)
    return "\n\n".join(blocks)


def _poor(column: str, cell: str) -> bool:
    if column == "r_hat":
        return float(cell or 1) > 1.01
    return column.startswith("ess_") and float(cell or ENOUGH_ESS) < ENOUGH_ESS


def _table(table: Table, figures: bool) -> str:
    head, *rows = table
    body = "".join(
        "<tr>"
        + "".join(
            f"<td{' class=poor' * _poor(column, cell)}>{escape(cell)}</td>"
            for column, cell in zip(head, row, strict=True)
        )
        + "</tr>\n"
        for row in rows
    )
    header = "".join(f"<th>{escape(cell)}</th>" for cell in head)
    return (
        f'<div class="table{" figures" * figures}"><table><thead><tr>{header}</tr></thead>'
        f"<tbody>{body}</tbody></table></div>"
    )


def _aside(text: str) -> str:
    return f'<p class="aside">{escape(text)}</p>'


def as_html(opening: Opening, sections: Sequence[Section]) -> str:
    """A fragment that needs nothing from outside, and whose styles reach nothing outside."""
    parts = [
        f"<h1>{escape(opening.title)}</h1>",
        f'<p class="verdict {"bad" if opening.problems else "good"}">{escape(opening.verdict)}</p>',
    ]
    if opening.problems:
        items = (
            f"<li><p>{escape(problem.message)}</p><pre><code>{escape(problem.fix)}</code></pre></li>"
            for problem in opening.problems
        )
        parts.append(f"<ol>{''.join(items)}</ol>")
    parts += map(_aside, [*opening.notes, opening.settings])
    for section in sections:
        parts += [f"<h2>{escape(section.title)}</h2>", *map(_aside, section.remarks)]
        parts += (_table(table, section.figures) for table in section.tables)
        parts += (
            f"<figure><figcaption>{escape(caption)}</figcaption>"
            f'<img alt="Plots of {escape(caption)}" '
            f'src="data:image/png;base64,{base64.b64encode(png).decode()}"></figure>'
            for caption, png in section.pictures
        )
    # A notebook would set text between two dollar signs as mathematics.
    classes = "gibbsdsl tex2jax_ignore mathjax_ignore"
    return f'<style>{_STYLE}</style>\n<div class="{classes}">\n' + "\n".join(parts) + "\n</div>"


def as_page(title: str, fragment: str) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title></head>\n<body>\n{fragment}\n</body>\n</html>\n"
    )
