"""A model's factor graph as SVG, from its declarations alone: no function is called."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from html import escape
from itertools import pairwise
from typing import NamedTuple

from gibbsdsl.model import domains
from gibbsdsl.model.declarations import Declaration
from gibbsdsl.model.layers import Edge, arrange

_MOST_DECLARATIONS = 60
_MOST_INPUTS = 24
_ROW, _MARGIN, _TOP, _LETTER = 50, 14, 50, 7.2
_INK, _GREY = "#1d2429", "#6b757d"
_SHAPES = {
    "variable": f'rx="14" fill="white" stroke="{_INK}"',
    "observed": f'rx="14" fill="#cfdde8" stroke="{_INK}"',
    "deterministic": f'rx="2" fill="white" stroke="{_INK}" stroke-dasharray="4 2"',
    "data": 'rx="2" fill="#f0f2f4"',
}
_DOMAINS = {
    name
    for name, kind in vars(domains).items()
    if isinstance(kind, type) and issubclass(kind, domains.Constrained)
}


class _Node(NamedTuple):
    kind: str
    label: str = ""
    detail: str = ""

    @property
    def width(self) -> float:
        text = _LETTER * max(len(self.label), 0.8 * len(self.detail))
        return 10 + 2 * bool(text) * (text + 6) if self.kind == "factor" else text + 22

    @property
    def half_height(self) -> int:
        return 0 if self.kind == "factor" else 17 if self.detail else 13


def _short(text: str) -> str:
    return text if len(text) <= 32 else text[:31] + "…"


def _has_density(declaration: Declaration) -> bool:
    """Whether a variable has a distribution, and not just a domain, as far as its code shows."""
    function = declaration.function
    fixed = getattr(function, "args", ())
    named = getattr(getattr(function, "__code__", None), "co_names", ())
    return not (
        _DOMAINS.intersection(named) or any(isinstance(a, domains.Constrained) for a in fixed)
    )


def _ancestors(name: str, reads: Mapping[str, Sequence[str]]) -> set[str]:
    found: set[str] = set()
    waiting = [name]
    while waiting:
        new = set(reads.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


def _graph(declarations: Sequence[Declaration]) -> tuple[dict[Hashable, _Node], list[Edge], int]:
    """Its nodes and edges, and how many declarations and inputs are left out."""
    declarations = [d for d in declarations if not d.targets]
    shown, declared = declarations[:_MOST_DECLARATIONS], {d.name for d in declarations}
    nodes: dict[Hashable, _Node] = {}
    for d in shown:
        kind = "factor" if d.kind == "logdensity" else d.kind
        nodes[d.name] = _Node(kind, _short(d.name), _short(", ".join(d.dims)))
    reads = {d.name: d.inputs for d in shown}
    observed = {d.name for d in shown if d.kind == "observed"}
    edges: list[Edge] = []
    left_out = len(declarations) - len(shown)
    for d in shown:
        reader: Hashable = d.name
        if d.kind == "observed" or (d.kind == "variable" and _has_density(d)):
            reader = ("distribution", d.name)
            nodes[reader] = _Node("factor")
            edges.append((reader, d.name))
        inputs = [n for n in d.inputs if n != d.name and (n in nodes or n not in declared)]
        left_out += len(inputs[_MOST_INPUTS:])
        for name in inputs[:_MOST_INPUTS]:
            # A prior that is scaled to the observations reads them as plain data.
            circular = name in observed and d.name in _ancestors(name, reads)
            source = ("data", name) if circular else name
            nodes.setdefault(source, _Node("data", _short(name)))
            edges.append((source, reader))
    return nodes, list(dict.fromkeys(edges)), left_out


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>' if text else ""


def _drawn(node: _Node, x: float, y: float) -> str:
    if node.kind == "factor":
        square = f'<rect x="{x - 5:.0f}" y="{y - 5:.0f}" width="10" height="10"/>'
        return f'<g class="factor">{square}{_text(x + 10, y + 4, node.label)}</g>'
    middle, half = 'text-anchor="middle"', node.half_height
    return (
        f'<g class="{node.kind}"><rect x="{x - node.width / 2:.0f}" y="{y - half:.0f}" '
        f'width="{node.width:.0f}" height="{2 * half}" {_SHAPES[node.kind]}/>'
        + _text(x, y + (-1 if node.detail else 4), node.label, middle)
        + _text(x, y + 11, node.detail, f'{middle} font-size="10" fill="{_GREY}"')
        + "</g>"
    )


def factor_graph(name: str, declarations: Sequence[Declaration]) -> str:
    nodes, edges, left_out = _graph(declarations)
    places, paths = arrange({key: node.width for key, node in nodes.items()}, edges)
    parts = [_text(_MARGIN, 22, str(name), 'font-weight="bold" font-size="14"')]
    for (source, target), path in zip(edges, paths, strict=True):
        first, *bends, last = [(x + _MARGIN, _TOP + _ROW * row) for x, row in path]
        points = [(first[0], first[1] + nodes[source].half_height), *bends]
        points.append((last[0], last[1] - nodes[target].half_height))
        curves = "".join(
            f" C{x:.0f} {(y + y2) / 2:.0f} {x2:.0f} {(y + y2) / 2:.0f} {x2:.0f} {y2}"
            if len(points) > 2
            else f" L{x2:.0f} {y2}"
            for (x, y), (x2, y2) in pairwise(points)
        )
        colour = "#b9c0c6" if nodes[source].kind == "data" else _GREY
        start = f"M{points[0][0]:.0f} {points[0][1]}"
        parts.append(f'<path d="{start}{curves}" fill="none" stroke="{colour}"/>')
    parts += (_drawn(nodes[n], x + _MARGIN, _TOP + _ROW * row) for n, (x, row) in places.items())

    y = _TOP + _ROW * max((row + 1 for _, row in places.values()), default=0) + 8.0
    x, kinds = float(_MARGIN), {node.kind for node in nodes.values()}
    parts.append('<g opacity="0.65">')
    for kind in filter(kinds.__contains__, [*_SHAPES, "factor"]):
        key = _Node(kind, "latent" if kind == "variable" else kind)
        parts.append(_drawn(key, x + (5 if kind == "factor" else key.width / 2), y))
        x += key.width / (2 if kind == "factor" else 1) + 8
    parts.append("</g>")
    remarks = [
        f"Own {d.kind} for {', '.join(d.targets)}: {d.name}" for d in declarations if d.targets
    ]
    remarks[5:] = [f"and {len(remarks) - 5} more"] * (len(remarks) > 5)
    remarks += [f"{left_out:,} more declarations and inputs are not shown."] * bool(left_out)
    for remark in remarks:
        y += 32 if remark is remarks[0] else 17
        parts.append(_text(_MARGIN, y, remark, f'fill="{_GREY}"'))
    ends = [places[key][0] + node.width / 2 for key, node in nodes.items()]
    ends += [across for path in paths for across, _ in path]
    width = 2 * _MARGIN + max(x, *ends, *(_LETTER * len(r) for r in [f"{name}    ", *remarks]))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{y + 24:.0f}" '
        f'viewBox="0 0 {width:.0f} {y + 24:.0f}" role="img" font-family="monospace" font-size="12" '
        f'fill="{_INK}" class="tex2jax_ignore"><title>Factor graph of {escape(str(name))}</title>'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>'
    )
