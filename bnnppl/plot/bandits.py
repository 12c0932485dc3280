"""Regret curves."""

import math
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnnppl.errors import DataError
from bnnppl.plot.style import GREY, PALETTE, styled
from bnnppl.text import plain

if TYPE_CHECKING:
    from bnnppl.bandits import Run

_UNIFORM = "uniform"
_COLUMNS = 3


@styled
def regret(runs: Run | Iterable[Run] | Mapping[str, Run | Iterable[Run]], *, axes: Any = None) -> Axes | Figure:
    """Cumulative regret against the step, from `bnnppl.bandits`.

    Runs with the same name count as repeats, and show as their mean and its standard error. A dict gives them other
    names. Several problems give a figure with a panel for each. Uniform play is dashed, and may leave the panel.
    """
    import matplotlib.pyplot as plt

    curves = _curves(runs)
    if axes is None:
        columns, rows = min(len(curves), _COLUMNS), math.ceil(len(curves) / _COLUMNS)
        figure = plt.figure(figsize=(2.2 + 2.7 * columns, 0.6 + 2.3 * rows), layout="constrained")
        panels: list[Any] = [figure.add_subplot(rows, columns, 1 + index) for index in range(len(curves))]
    elif len(panels := list(np.ravel(axes))) < len(curves):
        raise ValueError(f"The runs are on {len(curves)} problems, so they need as many axes, not {len(panels)}.")
    names = dict.fromkeys(name for agents in curves.values() for name in agents if name != _UNIFORM)
    colours = dict(zip(names, cycle(PALETTE)))
    lines: dict[str, Any] = {}
    for panel, (problem, agents) in zip(panels, curves.items(), strict=False):
        lines |= _draw(panel, agents, colours)
        panel.set(title=plain(problem, 40), xlabel="Step", ylabel="Cumulative regret")
    legend = list(lines.values()), [plain(name, 30) for name in lines]
    if axes is None:
        figure.legend(*legend, loc="outside right upper")
    else:
        panels[0].legend(*legend)
    return panels[0] if len(curves) == 1 else panels[0].figure


def _curves(runs: Any) -> dict[str, dict[str, list[np.ndarray]]]:
    """By problem, and then by name."""
    curves: dict[str, dict[str, list[np.ndarray]]] = {}
    for label, group in runs.items() if isinstance(runs, Mapping) else [(None, runs)]:
        for run in group if isinstance(group, Iterable) else [group]:
            if not hasattr(run, "regret"):
                raise DataError(f"regret plots the runs of bp.bandits, not a {type(run).__name__}.")
            curves.setdefault(run.problem, {}).setdefault(run.name if label is None else label, []).append(run.regret)
    if not curves:
        raise DataError("There are no runs to plot.")
    return curves


def _draw(axes: Axes, agents: dict[str, list[np.ndarray]], colours: dict[str, str]) -> dict[str, Any]:
    lines, highest = {}, 0.0
    for name, repeats in agents.items():
        steps = np.arange(1, min(map(len, repeats)) + 1)
        curves, colour = np.array([curve[: len(steps)] for curve in repeats]), colours.get(name, GREY)
        mean = curves.mean(0)
        (lines[name],) = axes.plot(steps, mean, color=colour, linestyle="-" if name in colours else "--")
        error = curves.std(0, ddof=1) / math.sqrt(len(curves)) if len(curves) > 1 else 0 * mean
        if len(curves) > 1:
            axes.fill_between(steps, mean - error, mean + error, color=colour, alpha=0.15, linewidth=0)
        if name in colours:
            highest = max(highest, mean[-1] + error[-1])
    axes.margins(x=0)
    axes.set_ylim(0, min(axes.get_ylim()[1], 1.3 * highest or math.inf))
    return lines
