"""A plan: the updates of one sweep, in order, with the reason for each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

from gibbsdsl.analysis.structure import Structure
from gibbsdsl.errors import suggestion
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.base import Update

_MOST_ROWS = 60
Table = list[Sequence[str]]


@dataclass(frozen=True, eq=False)
class Step:
    """One update of one block."""

    structure: Structure
    kernel: Update
    reason: str
    carried: tuple[Latent, ...] = ()
    """Those of the block that only move along with the rest, and also have a step of their own."""
    left_behind: tuple[Latent, ...] = ()
    """Arrays that share a term with a field that is not normal, but are too large to carry."""
    then: Step | None = None
    """The draw of a variable that this step integrates out, which must come next."""

    @property
    def moved(self) -> tuple[Latent, ...]:
        return tuple(x for x in self.structure.block.latents if x not in self.carried)

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(latent.name for latent in self.moved)

    @property
    def update(self) -> str:
        return self.kernel.name

    @property
    def exact(self) -> bool:
        """Whether this is an exact draw from the conditional."""
        return self.kernel.exact

    @property
    def sites(self) -> int:
        return self.structure.block.size

    @property
    def colours(self) -> int:
        return self.structure.colouring.count

    def __repr__(self) -> str:
        return (
            f"{', '.join(self.variables)}: {self.update}, {self.colours} colour(s); {self.reason}"
        )


class Plan(Mapping[str, Step]):
    """Prints as a table. `plan[name]` is that variable's first exact step, or else its first."""

    def __init__(self, graph: Graph, steps: Sequence[Step]) -> None:
        self.graph, self.steps = graph, tuple(steps)

    def __getitem__(self, name: str) -> Step:
        if name not in self.graph.by_name:
            raise KeyError(f"The plan updates no {name!r}.{suggestion(name, self)}")
        own = [step for step in self.steps if self.graph.by_name[name] in step.moved]
        return max(own, key=lambda step: step.exact)

    def __iter__(self) -> Iterator[str]:
        return iter(self.graph.by_name)

    def __len__(self) -> int:
        return len(self.graph.by_name)

    def _tables(self) -> list[Table]:
        terms: Table = [("term", "form", "shape", "reads")]
        for factor in self.graph.factors:
            reads = sorted(leaf.name for leaf in factor.terms.node.inputs)  # type: ignore[attr-defined]
            terms.append((factor.origin.name, factor.form, str(factor.terms.shape), listed(reads)))
        steps: Table = [("variable", "update", "sites", "colours", "reason")]
        steps += [
            (listed(s.variables), s.update, str(s.sites), str(s.colours), s.reason)
            for s in self.steps
        ]
        return [_shortened(terms), _shortened(steps)]

    def __repr__(self) -> str:
        blocks = [f"Plan for {self.graph.name}"]
        for table in self._tables():
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            blocks.append(
                "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
            )
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            return (
                "<tr>"
                + "".join(f'<{tag} style="text-align:left">{escape(c)}</{tag}>' for c in cells)
                + "</tr>"
            )

        tables = (
            "<table>" + row(head, "th") + "".join(row(r, "td") for r in rows) + "</table>"
            for head, *rows in self._tables()
        )
        return f"<p><b>Plan for {escape(self.graph.name)}</b></p>" + "".join(tables)


def listed(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:6], f"and {len(names) - 6} more"])


def _shortened(table: Table) -> Table:
    if len(table) <= _MOST_ROWS:
        return table
    return [
        *table[: _MOST_ROWS - 1],
        (f"and {len(table) - _MOST_ROWS + 1} more", *[""] * (len(table[0]) - 1)),
    ]
