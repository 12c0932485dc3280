"""Plots of the tables that judge uncertainty. Each has the name of the call in `bnnppl.evaluate` that makes its table.

Bands and bars are the 95% bootstrap intervals, where the table has them. A plot of one panel takes `axes` and returns
it; a plot of several takes a sequence of axes, one for each panel, and returns the figure. `colours` maps methods'
names to colours.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from bnnppl.errors import DataError
from bnnppl.plot.panels import grid
from bnnppl.plot.style import DASHES, GREY, PALETTE, styled
from bnnppl.text import plain

Colours = Mapping[str, str] | None

_LABELS = {
    "log_likelihood": "Log-likelihood",
    "brier": "Brier score",
    "rmse": "RMSE",
    "crps": "CRPS",
    "auc": "AUC",
    "auroc": "AUROC",
    "std": "Predictive sd",
    "epistemic_std": "Epistemic sd",
}
_DASHED: dict[str, Any] = {"linestyle": DASHES, "linewidth": 0.8}
_LONGEST_NAME = 30
_panels = partial(grid, footer=0.3)  # for a legend


@styled
def scores(table: pd.DataFrame, *, colours: Colours = None, axes: Sequence[Axes] | None = None) -> Figure:
    """A panel for each score, with a row for each method."""
    _require(table, "scores", "method")
    names = _scores_in(table)
    columns = 3 if len(names) > 4 else len(names)
    figure, panels = _panels(axes, len(names), columns, (2.1, 0.7 + 0.22 * len(table)), sharey=True)
    for panel, name in zip(panels, names, strict=True):
        _dots(panel, table, name, colours)
    return figure


@styled
def out_of_distribution(table: pd.DataFrame, *, colours: Colours = None, axes: Axes | None = None) -> Axes:
    """Each method's AUROC. The dashed line is a guess."""
    _require(table, "out_of_distribution", "method")
    axes = axes or _panels(None, 1, 1, (4.5, 0.8 + 0.22 * len(table)))[1][0]
    _dots(axes, table, "auroc", colours)
    axes.axvline(0.5, color=GREY, **_DASHED)
    return axes


@styled
def calibration(table: pd.DataFrame, *, colours: Colours = None, axes: Axes | None = None) -> Axes:
    """The reliability curves. Below the diagonal, a method is overconfident."""
    are_classes = "accuracy" in table
    _require(table, "calibration", "method", "confidence" if are_classes else "level")
    axes = axes or _panels(None, 1, 1, (4, 3.6))[1][0]
    axes.plot([0, 1], [0, 1], color=GREY, **_DASHED)
    _curves(axes, table, "accuracy" if are_classes else "coverage", colours)
    axes.set(xlim=(0, 1.01), ylim=(0, 1.01), xlabel="Confidence" if are_classes else "Level of the interval")
    axes.legend(*_key(table, colours), loc="upper left")
    return axes


@styled
def shift(
    table: pd.DataFrame,
    score: str | Sequence[str] = "log_likelihood",
    *,
    colours: Colours = None,
    axes: Sequence[Axes] | None = None,
) -> Figure:
    """A score against the intensity, with a panel for each shift. Several scores get a row of panels each."""
    _require(table, "shift", "method", "shift", "intensity")
    names, shifts = [score] if isinstance(score, str) else list(score), table.index.unique("shift")
    if unknown := [name for name in names if name not in table]:
        raise DataError(f"The table has no score {unknown[0]!r}. It has: {', '.join(_scores_in(table))}.")
    columns = len(names) if len(shifts) == 1 else min(len(shifts), 4) if len(names) == 1 else len(shifts)
    sharey = len(names) == 1 or (len(shifts) > 1 and "row")
    size = (max(2.1, 6 / columns), 2.1 if len(shifts) > 1 else 2.7)
    figure, panels = _panels(axes, len(names) * len(shifts), columns, size, sharey=sharey)
    for panel, (name, kind) in zip(panels, [(name, kind) for name in names for kind in shifts], strict=True):
        _curves(panel, table.xs(kind, level="shift"), name, colours)
        panel.set(title=plain(kind, _LONGEST_NAME), xlabel="Intensity")
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 3, 5, 10]))
        if axes is None and sharey and not panel.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            panel.set_ylabel("")
    _legend(figure, panels, axes, *_key(table, colours))
    return figure


@styled
def referral(table: pd.DataFrame, *, colours: Colours = None, axes: Sequence[Axes] | None = None) -> Figure:
    """Accuracy and AUC, or the RMSE, against the share of rows kept. The dashed lines are random referral."""
    _require(table, "referral", "method", "kept")
    names = [name for name in _scores_in(table) if f"random_{name}" in table]
    figure, panels = _panels(axes, len(names), len(names), (max(3.6, 5.5 / len(names)), 3))
    for panel, name in zip(panels, names, strict=True):
        _curves(panel, table, name, colours)
        for rows, colour in _methods(table, colours):
            panel.plot(rows.index, rows[f"random_{name}"], color=colour, **_DASHED)
        panel.set_xlabel("Share of rows kept")
    lines, labels = _key(table, colours)
    _legend(figure, panels, axes, [*lines, Line2D([], [], color=GREY, **_DASHED)], [*labels, "random referral"])
    return figure


@styled
def uncertainty_cdf(table: pd.DataFrame, *, colours: Colours = None, axes: Axes | None = None) -> Axes:
    """The distribution functions, dashed inside and solid outside. A good detector's two curves lie far apart."""
    _require(table, "uncertainty_cdf", "method", "data", "share")
    axes = axes or _panels(None, 1, 1, (6, 3.2))[1][0]
    for data, look in (("inside", _DASHED), ("outside", {})):
        for rows, colour in _methods(table.xs(data, level="data"), colours):
            axes.plot(rows.iloc[:, 0], rows.index, color=colour, **look)
    axes.set(xlabel=_label(table.columns[0]), ylabel="Share of rows at or below", ylim=(0, 1.01))
    lines, labels = _key(table, colours)
    lines += [Line2D([], [], color=GREY, **_DASHED), Line2D([], [], color=GREY)]
    axes.legend(lines, [*labels, "inside", "outside"], loc="center left", bbox_to_anchor=(1, 0.5))
    return axes


def _require(table: Any, call: str, *levels: str) -> None:
    if not isinstance(table, pd.DataFrame) or tuple(table.index.names) != levels:
        raise DataError(f"This plot takes the table of `bnnppl.evaluate.{call}`, indexed by {', '.join(levels)}.")


def _scores_in(table: pd.DataFrame) -> list[str]:
    return [name for name in table if not name.endswith(("_se", "_low", "_high"))]


def _label(score: str) -> str:
    return _LABELS.get(score, plain(score).replace("_", " ").capitalize())


def _palette(table: pd.DataFrame, colours: Colours) -> dict[str, str]:
    pairs = zip(table.index.unique("method"), cycle(PALETTE))
    return {name: (colours or {}).get(name, colour) for name, colour in pairs}


def _methods(table: pd.DataFrame, colours: Colours) -> Iterator[tuple[pd.DataFrame, str]]:
    return ((table.xs(name, level="method"), colour) for name, colour in _palette(table, colours).items())


def _key(table: pd.DataFrame, colours: Colours) -> tuple[list[Line2D], list[str]]:
    palette = _palette(table, colours)
    return [Line2D([], [], color=c) for c in palette.values()], [plain(name, _LONGEST_NAME) for name in palette]


def _legend(figure: Figure, panels: list[Axes], given: Any, lines: list[Line2D], labels: list[str]) -> None:
    """Below a figure of our own, and inside the last of somebody else's panels."""
    if given is None:
        columns = max(int(figure.get_figwidth() / (0.45 + 0.065 * max(map(len, labels)))), 1)
        figure.legend(lines, labels, loc="outside lower center", ncols=columns)
    else:
        panels[-1].legend(lines, labels)


def _curves(axes: Axes, table: pd.DataFrame, score: str, colours: Colours) -> None:
    for rows, colour in _methods(table, colours):
        if f"{score}_low" in rows:
            axes.fill_between(rows.index, rows[f"{score}_low"], rows[f"{score}_high"], color=colour, alpha=0.1, lw=0)
        axes.plot(rows.index, rows[score], "o-", color=colour, markersize=2.5, linewidth=1.2)
    axes.set_ylabel(_label(score))


def _dots(axes: Axes, table: pd.DataFrame, score: str, colours: Colours) -> None:
    places, palette = np.arange(len(table)), list(_palette(table, colours).values())
    if f"{score}_low" in table:
        axes.hlines(places, table[f"{score}_low"], table[f"{score}_high"], colors=palette)
    axes.scatter(table[score], places, s=16, c=palette, zorder=3)
    axes.set_yticks(places, [plain(name, _LONGEST_NAME) for name in table.index], parse_math=False)
    axes.set(xlabel=_label(score), ylim=(len(table) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.tick_params(axis="y", length=0)
