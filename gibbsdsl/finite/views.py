"""A chain in a notebook, and its plots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csgraph

from gibbsdsl.errors import ModelError
from gibbsdsl.finite.transitions import Floats

SHOWN = 12
"""The most states in the notebook's table."""
DRAWN = 200
"""The most states in a drawing of the graph."""


def table(corner: Floats, labels: Sequence[Any], law: Floats | None) -> str:
    names = [str(label) for label in labels]
    frame = pd.DataFrame(corner, index=names, columns=names)
    if law is not None:
        frame.insert(len(names), "stationary", law, allow_duplicates=True)
    return frame.to_html(float_format=lambda p: f"{p:.3g}" if p else "·")


def graph(
    matrix: Floats, labels: Sequence[Any], masses: Floats, classes: Any, positions: Any, ax: Any
) -> Any:
    """Arrows by probability, areas by stationary mass, a colour for each recurrent class."""
    ax = _axes(ax)
    places = _layout(matrix) if positions is None else _places(positions, labels)
    few = len(matrix) <= SHOWN
    areas = (1 + 2 * masses / masses.max()) * min(400, 6000 / len(matrix))
    colours = [f"C{c % 10}" if c >= 0 else "lightgrey" for c in classes]
    ax.scatter(*places.T, s=areas, c=colours, alpha=0.6, zorder=2)
    for i, j in zip(*np.nonzero(matrix - np.diag(matrix.diagonal())), strict=True):
        arrow = {
            "arrowstyle": "-|>",
            "connectionstyle": "arc3,rad=0.15",
            "color": "0.35",
            "linewidth": 0.4 + 2 * matrix[i, j],
            "shrinkA": areas[i] ** 0.5 / 2,
            "shrinkB": areas[j] ** 0.5 / 2,
        }
        ax.annotate("", places[j], places[i], arrowprops=arrow)
        if few:
            across, up = places[j] - places[i]
            middle = (places[i] + places[j]) / 2 + 0.12 * np.array([up, -across])
            ax.text(*middle, f"{matrix[i, j]:.2g}", size=7, ha="center", va="center")
    for place, label, stay in zip(places, labels, matrix.diagonal(), strict=True):
        text = f"{label}\n↻{stay:.2g}" if few and stay else str(label)
        ax.text(*place, text, size=9 if few else 6, ha="center", va="center", parse_math=False)
    ax.set_aspect("equal", adjustable="datalim")
    ax.margins(0.15)
    ax.set_axis_off()
    return ax


def convergence(distances: Floats, epsilon: float, ax: Any) -> Any:
    ax = _axes(ax)
    ax.plot(distances, marker="." if len(distances) < 100 else None)
    ax.axhline(epsilon, color="0.5", linestyle=":")
    ax.set(xlabel="step", ylabel="total variation from the stationary law", ylim=(0, 1))
    return ax


def _axes(ax: Any) -> Any:
    import matplotlib.pyplot as plt

    return plt.subplots()[1] if ax is None else ax


def _places(positions: Any, labels: Sequence[Any]) -> Floats:
    if isinstance(positions, Mapping):
        positions = [positions[label] for label in labels if label in positions]
    places = np.asarray(positions, float)
    if places.shape != (len(labels), 2):
        raise ModelError(f"`positions` must give an (x, y) for each of the {len(labels)} states.")
    return places


def _layout(matrix: Floats) -> Floats:
    """Places whose distances resemble those in the graph, by stress majorisation from a circle."""
    apart = csgraph.shortest_path(matrix > 0, directed=False, unweighted=True)
    apart[np.isinf(apart)] = apart[np.isfinite(apart)].max() + 1
    angles = 2 * np.pi * np.arange(len(matrix)) / len(matrix)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    for _ in range(200):
        offsets = places[:, None] - places
        lengths = np.maximum(np.linalg.norm(offsets, axis=-1), 1e-9)
        places = (offsets * (apart / lengths)[..., None]).mean(axis=1)
    return places
