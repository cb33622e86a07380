"""The report's pictures, as PNG. Names and labels stay out of them, in the page's own text."""

from __future__ import annotations

import io
import math

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from gibbsdsl.reporting.survey import Survey, evenly

MOST_CHAINS = 6
STYLE = [
    "default",
    {
        "font.size": 8,
        "axes.titlesize": 8,
        "axes.titlecolor": "#555555",
        "axes.titley": 1.0,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "#999999",
        "axes.formatter.limits": (-3, 6),
        "lines.linewidth": 0.9,
    },
]
_BLUE = "#2a6f9e"
_MOST_POINTS = 1000


def _png(figure: Figure) -> bytes:
    canvas, file = FigureCanvasAgg(figure), io.BytesIO()
    canvas.draw()
    picture = Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3])
    picture.quantize(256, Image.Quantize.FASTOCTREE).save(file, "png")  # A third of the size.
    return file.getvalue()


def _panels(widths: list[float], height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10, height), dpi=110)
    margins = {"left": 0.06, "right": 0.985, "bottom": 0.36 / height, "top": 1 - 0.24 / height}
    grid = margins | {"wspace": 0.26, "width_ratios": widths}
    panels = list(figure.subplots(1, len(widths), squeeze=False, gridspec_kw=grid)[0])
    for axes in panels:
        axes.locator_params(nbins=4)
    return figure, panels


def element(draws: np.ndarray, discrete: bool, step: float) -> bytes:
    """Trace, rank, autocorrelation and posterior of (chain, draw), whose draws are `step` apart."""
    figure, (trace, rank, memory, posterior) = _panels([2, 1, 1, 1.2], 1.6)
    draws = np.where(np.abs(draws) < 1e150, draws, np.nan)
    chains = _telling_chains(draws)
    points = evenly(draws.shape[1], _MOST_POINTS)
    marker = "." if len(points) < 4 else None
    width = 0.5 if np.diff(draws[chains]).any() else 2
    trace.plot(points * step, draws[np.ix_(chains, points)].T, lw=width, alpha=0.75, marker=marker)
    trace.margins(x=0)
    if discrete:
        trace.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    _ranks(rank, draws, chains)
    _autocorrelations(memory, draws[chains], step)
    _posterior(posterior, draws[np.isfinite(draws)], discrete)
    titles = ("Trace", "Rank", "Autocorrelation", "Posterior")
    for axes, title in zip((trace, rank, memory, posterior), titles, strict=True):
        axes.set_title(title)
    return _png(figure)


def _telling_chains(draws: np.ndarray) -> np.ndarray:
    """All the chains, or those with the lowest and highest means and some between."""
    return np.sort(np.argsort(draws.mean(1))[evenly(len(draws), MOST_CHAINS)])


def _ranks(axes: Axes, draws: np.ndarray, chains: np.ndarray) -> None:
    """Each chain's share of each quantile, which is flat if they agree. Ties go at random."""
    order = np.lexsort((np.random.default_rng(0).random(draws.size), draws.ravel()))
    ranks = ((order.argsort() + 0.5) / draws.size).reshape(draws.shape)
    edges = np.linspace(0, 1, int(np.clip(draws.shape[1] // 50, 4, 16)) + 1)
    for chain in chains:
        shares = np.histogram(ranks[chain], edges, density=True)[0]
        axes.plot(edges, [*shares, shares[-1]], drawstyle="steps-post")
    axes.axhline(1, color="#777777", linestyle=":")
    axes.set(xlim=(0, 1), xticks=[0, 0.5, 1], ylim=(0, max(2, axes.get_ylim()[1])))


def _autocorrelations(axes: Axes, draws: np.ndarray, step: float) -> None:
    values = xr.DataArray(draws, dims=("chain", "draw")).azstats.autocorr(dim="draw").to_numpy()
    if np.isnan(values).all():
        axes.text(0.5, 0.5, "undefined", color="#777777", ha="center", transform=axes.transAxes)
    faded = np.flatnonzero(np.nanmean(values, 0) < 0.05)
    lags = min(max(3 * int(faded[0]), 20) if len(faded) else math.inf, draws.shape[1] // 2 + 1)
    points = evenly(int(lags), 200)
    axes.plot(points * step, values[:, points].T)
    axes.axhline(0, color="#777777", linestyle=":")
    axes.set(xlim=(0, max(points[-1] * step, 1)), yticks=[0, 0.5, 1])
    axes.set_ylim(min(-0.25, axes.get_ylim()[0]), 1.05)


def _posterior(axes: Axes, values: np.ndarray, discrete: bool) -> None:
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) <= (60 if discrete else 1):
        width = 0.8 * (np.diff(levels).min() if len(levels) > 1 else 1)
        axes.bar(levels, counts / max(len(values), 1), width, color=_BLUE)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=discrete))
        if len(levels) <= 4:
            axes.set_xticks(levels)
        return
    low, left, right, high = np.quantile(values, [0.002, 0.055, 0.945, 0.998])
    edges = np.linspace(low, high, int(np.clip(len(values) ** 0.5, 8, 40)) + 1)
    if discrete:  # Each bin holds as many integers as the next.
        edges = np.arange(low - 0.5, high + 1, max(math.ceil(edges[1] - edges[0]), 1))
    axes.stairs(np.histogram(values, edges)[0], edges, fill=True, color=_BLUE, alpha=0.8)
    axes.plot([left, right], [0, 0], color="black", linewidth=3, solid_capstyle="butt")
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)


def band(survey: Survey) -> bytes:
    """A vector's mean, with two standard deviations on each side."""
    figure, (axes,) = _panels([1], 2.0)
    points = evenly(len(survey.mean), 2 * _MOST_POINTS)
    mean, sd = survey.mean[points], survey.sd[points]
    axes.fill_between(points, mean - 2 * sd, mean + 2 * sd, color=_BLUE, alpha=0.25, linewidth=0)
    axes.plot(points, mean, color=_BLUE)
    axes.set_title("Mean ± 2 sd, by position")
    axes.margins(x=0)
    return _png(figure)


def maps(survey: Survey, plane: tuple[int | slice, ...]) -> bytes:
    """The mean, standard deviation and R-hat over one plane of a field."""
    figure, panels = _panels([1, 1, 1], 3.0)
    fields = {
        "Mean": (survey.mean, "viridis", None, None),
        "Standard deviation": (survey.sd, "magma", 0, None),
        "R-hat": (np.nan_to_num(survey.r_hat, nan=1, posinf=9), "Reds", 1, 1.5),
    }
    for axes, (title, (values, colours, low, high)) in zip(panels, fields.items(), strict=True):
        field = values.reshape(survey.variable.shape)[plane]
        rows, columns = field.shape
        for along, n in enumerate(field.shape):
            if title == "R-hat":  # A single bad site must still show.
                field = np.maximum.reduceat(field, range(0, n, math.ceil(n / 128)), along)
            else:
                field = field.take(evenly(n, _MOST_POINTS), along)
        image = axes.imshow(
            field.astype(np.float32),
            colormaps[colours].with_extremes(bad="white"),
            vmin=low,
            vmax=high,
            aspect="equal" if 1 / 3 <= rows / columns <= 3 else "auto",
            extent=(-0.5, columns - 0.5, rows - 0.5, -0.5),
            interpolation_stage="data",
        )
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=True))
        figure.colorbar(image, ax=axes, shrink=0.85)
        axes.set_title(title)
    return _png(figure)
