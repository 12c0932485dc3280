"""Plots of the checks of a prior. Most have the name of the call in `bnnppl.evaluate` whose result they take."""

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnnppl.errors import DataError
from bnnppl.plot.panels import grid
from bnnppl.plot.style import DASHES, GREY, INK, PALETTE, styled
from bnnppl.text import plain

if TYPE_CHECKING:
    from bnnppl import evaluate

_SIZE = (3.7, 2.9)
_LINES, _BARS = 12, 30  # how many draws are shown
_MOST_TICKS = 20
_DASHED: dict[str, Any] = {"color": GREY, "linestyle": DASHES, "linewidth": 0.8}
_DOTS: dict[str, Any] = {"fmt": "o", "markersize": 4, "elinewidth": 1, "color": PALETTE[0]}
_JOINED: dict[str, Any] = _DOTS | {"fmt": "o-"}


@styled
def prior_check(result: evaluate.PriorCheck, *, axes: Sequence[Axes] | None = None) -> Figure:
    """`prior_draws` along each feature and, for a classifier, `class_shares`."""
    count = len(result.curves) + (result.class_shares is not None)
    figure, panels = grid(axes, count, count, _SIZE)
    for number in range(len(result.curves)):
        prior_draws(result, number, axes=panels[number])
    if result.class_shares is not None:
        class_shares(result, axes=panels[-1])
    return figure


@styled
def prior_draws(result: evaluate.PriorCheck, feature: int = 0, *, axes: Axes | None = None) -> Axes:
    """Some function draws and their 90% band, with the targets as dots. `feature` counts through `result.curves`."""
    axes, curves = _one(axes), result.curves[feature]
    band = pd.DataFrame(curves.draws).quantile([0.05, 0.95], interpolation="nearest").to_numpy()  # it skips NaN
    axes.fill_between(curves.grid, *band, color=PALETTE[0], alpha=0.12, linewidth=0)
    lines = curves.draws[: _LINES if curves.is_slice else 3]
    axes.plot(curves.grid, lines.T, color=PALETTE[0], linewidth=0.7, alpha=0.7)
    axes.plot(*curves.data, ".", color=INK, markersize=2.5, alpha=0.5)
    axes.margins(x=0)
    return _labelled(axes, curves.x_label, curves.y_label)


@styled
def class_shares(result: evaluate.PriorCheck, *, axes: Axes | None = None) -> Axes:
    """A bar for each of some draws, cut by its mean class probabilities, and a last one for the data."""
    if result.class_shares is None:
        raise DataError("The model is not a classifier, so its draws have no class shares.")
    axes, shares = _one(axes), result.class_shares.to_numpy()[:_BARS]
    shares = np.vstack([shares[np.lexsort([-shares.max(1), shares.argmax(1)])], result.table["data"].iloc[:-1]])
    places = np.append(np.arange(len(shares) - 1), len(shares) + 1)
    bottoms = shares.cumsum(1) - shares
    sides = np.ravel(places[:, None] + [-0.42, 0.42, np.nan])  # one shape for each class, however many there are
    for share, bottom, colour in zip(shares.T, bottoms.T, cycle(PALETTE), strict=False):
        axes.fill_between(sides, bottom.repeat(3), (bottom + share).repeat(3), color=colour, linewidth=0)
    if shares.shape[1] <= len(PALETTE):
        names = [plain(name, 10) for name in result.class_shares]
        place: dict[str, Any] = {
            "loc": "upper left",
            "bbox_to_anchor": (1, 1),
            "borderaxespad": 0.2,
            "labelspacing": 0.3,
        }
        axes.legend(list(axes.collections[-len(names) :]), names, reverse=True, **place)
    axes.set_xticks([places[-2] / 2, places[-1]], ["draws from the prior", "data"])
    axes.tick_params(axis="x", length=0)
    axes.set(ylim=(0, 1), xlim=(-1, places[-1] + 1))
    return _labelled(axes, "", "share of the probability")


@styled
def prior_correlations(
    result: evaluate.PriorCorrelations, between: str | None = None, *, axes: Sequence[Axes] | None = None
) -> Figure:
    """`correlation_map` with a row of panels for each model, and a column for each scale."""
    models, scales = (len(result.table.index.unique(level)) for level in ("model", "scale"))
    figure, panels = grid(axes, models * scales, scales, (2.9, 2.4))
    for panel, (model, scale) in zip(panels, result.table.index, strict=True):
        correlation_map(result, model, scale, between, axes=panel)
        name = f"{plain(model, 24)}, " * (models > 1)
        panel.set_title(f"{name}scale {scale:g}", fontsize="medium")
    return figure


@styled
def correlation_map(
    result: evaluate.PriorCorrelations,
    model: str,
    scale: float,
    between: str | None = None,
    *,
    axes: Axes | None = None,
) -> Axes:
    """The correlations `between` "classes" (the default, if there are any) or "inputs". Each map has its own range."""
    between = between or ("classes" if result.classes else "inputs")
    if between not in (choices := ["inputs"] + ["classes"] * bool(result.classes)):
        raise ValueError(f"For this result, between must be one of {choices}, not {between!r}.")
    axes, matrix = _one(axes), pd.DataFrame(getattr(result, between)[model, scale])
    image = axes.imshow(matrix.to_numpy(), cmap="viridis", interpolation="none")
    bar = axes.figure.colorbar(image, ax=axes, shrink=0.85, label="correlation")
    bar.ax.ticklabel_format(useOffset=False)
    if between == "classes" and len(matrix) <= _MOST_TICKS:
        names = [plain(name, 10) for name in matrix.index]
        axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 2), parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
    return _labelled(axes, "class" if between == "classes" else "rows, by target", "")


@styled
def width_sweep(result: evaluate.WidthSweep, *, axes: Axes | None = None) -> Axes:
    """The distance from the limit against the width. Each bar spans the distances that endless draws could give."""
    axes, table = _one(axes), result.table
    errors = [table["w2"] - table["w2_low"], table["w2_high"] - table["w2"]]
    axes.errorbar(table.index, table["w2"], errors, **_JOINED)
    axes.set_ylim(bottom=0)
    _logarithmic(axes, table.index)
    return _labelled(axes, "width", "W2 from the infinite-width limit")


@styled
def linearity(result: evaluate.Linearity, *, axes: Axes | None = None) -> Axes:
    """The violation at each input, with two standard errors. Those of a linear mean straddle zero."""
    axes = _one(axes)
    axes.axhline(0, **_DASHED)
    look: dict[str, Any] = _DOTS | {"markersize": 2.5, "elinewidth": 0.5}
    axes.errorbar(result.averaged, result.violations, 2 * result.standard_errors, **look)
    return _labelled(axes, "average of the two predictive means", "mean at halfway targets, less that")


@styled
def compare_models(result: evaluate.ModelComparison, *, axes: Axes | None = None) -> Axes:
    """Each model's log-likelihood less the best one's, with two paired standard errors."""
    table = result.table
    axes, places = _one(axes, (4.5, 1 + 0.3 * len(table))), np.arange(len(table))
    axes.axvline(0, **_DASHED)
    axes.errorbar(table["difference"], places, xerr=2 * table["difference_se"], **_DOTS)
    axes.set_yticks(places, [plain(name, 24) for name in table.index], parse_math=False)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(table) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=5)
    return _labelled(axes, "log-likelihood per row, less the best", "")


@styled
def temperature_sweep(result: evaluate.TemperatureSweep, *, axes: Axes | None = None) -> Axes:
    """The log-likelihood at each temperature less that at 1, with two paired standard errors."""
    axes, table = _one(axes), result.table
    axes.axhline(0, **_DASHED)
    axes.errorbar(table.index, table["difference"], 2 * table["difference_se"], **_JOINED)
    _logarithmic(axes, table.index)
    return _labelled(axes, str(table.index.name).replace("_", " "), "log-likelihood per row, less T = 1's")


def _one(axes: Axes | None, size: tuple[float, float] = _SIZE) -> Axes:
    return grid(axes, 1, 1, size)[1][0]


def _labelled(axes: Axes, x: str, y: str) -> Axes:
    axes.set_xlabel(plain(x, 48), parse_math=False)
    axes.set_ylabel(plain(y, 40), parse_math=False)
    return axes


def _logarithmic(axes: Axes, values: pd.Index) -> None:
    axes.set_xscale("log")
    axes.set_xticks(values, [f"{value:g}" for value in values])
    axes.minorticks_off()
