"""Which pictures a report has, each with its caption."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gibbsdsl.reporting.result import Result
from gibbsdsl.reporting.rows import Rows
from gibbsdsl.reporting.survey import Survey, evenly

_MOST_ELEMENTS = 10
_MOST_FIELDS = 4
_SMALLEST_FIELD = 30


class Picture(NamedTuple):
    caption: str
    png: bytes


def of_elements(
    shown: Sequence[Rows], density: Survey | None, troubled: Collection[str], result: Result
) -> Iterator[Picture]:
    """Each variable's worst element, then its second worst, with variables in trouble first."""
    from gibbsdsl.reporting import plots

    drawn = [own for own in shown if own.survey.draws is not None]
    ranked = [
        (turn, own.name not in troubled, position, row)
        for position, own in enumerate(drawn)
        for turn, row in enumerate(_worst_first(own))
    ]
    chosen = sorted(sorted(ranked)[:_MOST_ELEMENTS], key=lambda item: (*item[1:3], item[0]))
    elements = [
        (drawn[position].survey, drawn[position].elements[row]) for *_, position, row in chosen
    ]
    for survey, element in [*elements, *([(density, 0)] if density else [])]:
        assert survey.draws is not None
        draws = survey.draws[:, :: max(survey.draws.shape[1] // 5000, 1), element]
        if len(draws) > 32:
            draws = draws[
                np.argsort(draws.mean(1))[evenly(len(draws), max(2**16 // draws.shape[1], 32))]
            ]
        caption = "lp, the log-density" if survey is density else survey.variable.label(element)
        step = result.draws / draws.shape[1]
        yield Picture(caption, plots.element(draws.astype(float), survey.variable.discrete, step))


def _worst_first(rows: Rows) -> np.ndarray:
    """Of a large variable, whose map says more, only a few."""
    order = np.argsort(-np.nan_to_num(rows.survey.r_hat[rows.elements]), kind="stable")
    return order[:4] if len(order) < rows.survey.variable.size else order


def of_fields(surveys: Sequence[Survey]) -> Iterator[Picture]:
    """The largest variables: a vector as a band, and any other as maps of its longest axes."""
    from gibbsdsl.reporting import plots

    def is_field(survey: Survey) -> bool:
        shape = survey.variable.shape
        return survey.variable.size >= _SMALLEST_FIELD or sum(n >= 4 for n in shape) >= 2

    fields = sorted(filter(is_field, surveys), key=lambda own: -own.variable.size)
    for survey in fields[:_MOST_FIELDS]:
        variable = survey.variable
        long = [axis for axis in np.argsort(variable.shape)[-2:] if variable.shape[axis] > 1]
        if len(long) == 1:
            yield Picture(variable.name, plots.band(survey))
            continue
        plane = tuple(slice(None) if a in long else n // 2 for a, n in enumerate(variable.shape))
        where = ", ".join(":" if a in long else str(place) for a, place in enumerate(plane))
        down, across = (variable.dims[axis] for axis in sorted(long))
        caption = f"{variable.name}[{where}]" if len(plane) > 2 else variable.name
        if down != f"{variable.name}_dim_{min(long)}":
            caption += f", with {down} down and {across} across"
        yield Picture(caption, plots.maps(survey, plane))
