"""The page's figures. Each is one small panel, so that the page can reflow them, and is returned as an SVG data URL."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from bnnppl.plot.style import DASHES, GREY, INK, PALETTE, STYLE
from bnnppl.text import plain

if TYPE_CHECKING:
    from bnnppl.evaluate.monte_carlo import Gap
    from bnnppl.evaluate.views import Band, View

REGION_COLOURS = {"near": INK, "far": "#b7791f", "weights": "#9aa5b1"}

_SIZE = (3.7, 2.75)
_MOST_POINTS = 400
_MOST_RUNS = 100


def fitted(draw: Callable[[Axes], Any]) -> str:
    """The picture that `draw` makes on axes, with the margins fitted to its labels and legends."""
    return _picture(lambda figure: draw(figure.add_subplot()), layout="constrained")


def _panel[**P](draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, str]:
    """Turn a function that draws on axes into one that returns the picture."""

    @wraps(draw)
    def picture(*args: P.args, **kwargs: P.kwargs) -> str:
        def on(figure: Figure) -> None:
            axes = figure.add_axes((0.19, 0.16, 0.76, 0.77))  # with room for five digits, and a power of ten on top
            axes.locator_params(nbins=5)
            draw(axes, *args, **kwargs)

        return _picture(on)

    return picture


def _picture(draw: Callable[[Figure], Any], **options: Any) -> str:
    """It is the same whatever the user's Matplotlib settings."""
    svg = io.BytesIO()
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Matplotlib's fonts only measure the text
        draw(figure := Figure(figsize=_SIZE, **options))
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


@_panel
def bands(axes: Axes, view: View, band: Band, reference: Band, colour: str) -> None:
    """A method's mean and 90% band for the function, over the reference's."""
    axes.fill_between(view.grid, reference.low, reference.high, color=GREY, alpha=0.3, linewidth=0)
    axes.plot(view.grid, reference.mean, color=INK, linewidth=1, linestyle=DASHES)
    axes.fill_between(view.grid, band.low, band.high, color=colour, alpha=0.22, linewidth=0)
    axes.plot(view.grid, np.column_stack([band.low, band.high]), color=colour, linewidth=0.5)
    axes.plot(view.grid, band.mean, color=colour)
    if view.seen is not None and view.outcomes is not None:
        axes.plot(_thinned(view.seen), _thinned(view.outcomes), ".", color=INK, markersize=2.5, alpha=0.5)
    elif view.seen is not None:
        seen = _thinned(view.seen)
        axes.plot(seen, np.full(len(seen), 0.02), "|", color=INK, alpha=0.3, transform=axes.get_xaxis_transform())
    axes.margins(x=0)
    _label(axes, view.x_label, view.y_label)


@_panel
def spreads(axes: Axes, ours: Mapping[str, np.ndarray], reference: Mapping[str, np.ndarray], colour: str) -> None:
    """A method's epistemic standard deviation against the reference's, input by input."""
    pairs = {name: _thinned(np.column_stack([reference[name], ours[name]])) for name in reference}
    values = np.concatenate(list(pairs.values())).ravel()
    values = values[np.isfinite(values) & (values > 0)]
    low, high = (max(values.min(), values.max() * 1e-4) / 1.3, values.max() * 1.3) if values.size else (0.1, 1.0)
    # Spreads too small for the scale, such as a point estimate's zeros, lie along its edge.
    far, near = (pairs[name].clip(low * 1.1).T for name in ("far", "near"))
    axes.plot(*far, "o", markersize=2.8, markerfacecolor="none", markeredgewidth=0.5, color=GREY, label="far inputs")
    axes.plot(*near, "o", markersize=2.8, markeredgewidth=0, color=colour, alpha=0.7, label="test rows")
    axes.plot([low, high], [low, high], color=INK, linewidth=0.7)
    axes.set(xlim=(low, high), ylim=(low, high))
    _logarithmic(axes, "x")
    _logarithmic(axes, "y")
    axes.legend(loc="best", reverse=True, handletextpad=0.1, borderaxespad=0.1)
    _label(axes, "the reference's epistemic std", "this method's")


@_panel
def distance_against(
    axes: Axes,
    points: Mapping[str, tuple[float, Gap]],
    colours: Mapping[str, str],
    reference: tuple[str, float],
    floor: float,
    labels: tuple[str, str],
    from_zero: bool = True,
) -> None:
    """Each method's distance from the reference, with its Monte Carlo range, against its time or its score."""
    points = {name: (x, gap) for name, (x, gap) in points.items() if np.isfinite([x, gap.high]).all()}
    for name, (x, gap) in points.items():
        axes.plot([x, x], [gap.low, gap.high], color=colours[name], linewidth=1)
        axes.plot(x, gap.value, "o", color=colours[name], markersize=5)
    if np.isfinite(floor):
        axes.axhline(floor, color=GREY, linewidth=0.8, linestyle=DASHES)
    if np.isfinite(reference[1]):
        axes.plot(reference[1], 0, "D", color=INK, markersize=4.5, clip_on=False, zorder=3)
    axes.margins(x=0.12, y=0.12)
    axes.set_ylim(bottom=0)
    if from_zero:
        axes.set_xlim(left=0)
    places = {name: (x, gap.value) for name, (x, gap) in points.items()} | {reference[0]: (reference[1], 0.0)}
    _name_points(axes, places, colours)
    _label(axes, *labels)


@_panel
def calibration(
    axes: Axes, curves: Mapping[str, tuple[np.ndarray, np.ndarray]], colours: Mapping[str, str], labels: tuple[str, str]
) -> None:
    """How often events happened against the probability that they were given."""
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.7, linestyle=DASHES)
    for name, (stated, observed) in curves.items():
        axes.plot(stated, observed, "o-", color=colours[name], markersize=2.5, linewidth=1.1, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    _label(axes, *labels)


@_panel
def traces(axes: Axes, chains: np.ndarray, labels: tuple[str, str]) -> None:
    """One line for each row of `chains`, (chain, draw)."""
    steps = _thinned(np.arange(chains.shape[1]))
    for chain, colour in zip(chains, PALETTE, strict=False):
        axes.plot(steps, chain[steps], color=colour, linewidth=0.6, alpha=0.8)
    axes.margins(x=0)
    _label(axes, *labels)


@_panel
def objective(axes: Axes, trace: np.ndarray, unit: str) -> None:
    """What was maximised, as the medians and quartiles of runs of steps. The steep start may leave the panel."""
    steps = np.flatnonzero(np.isfinite(trace))
    runs = np.array_split(steps, min(len(steps), _MOST_RUNS))
    middles = [run.mean() + 1 for run in runs]
    low, median, high = np.transpose([np.quantile(trace[run], [0.25, 0.5, 0.75]) for run in runs])
    axes.fill_between(middles, low, high, color=PALETTE[0], alpha=0.25, linewidth=0)
    axes.plot(middles, median, color=PALETTE[0], linewidth=1.1)
    bottom, top = low[len(runs) // 10 :].min(), high.max()
    if low.min() < bottom - (top - bottom) < top:
        axes.set_ylim(bottom - (top - bottom), top + 0.1 * (top - bottom))
    axes.set_xlim(left=0)
    axes.ticklabel_format(axis="y", useOffset=False)
    _label(axes, unit, "objective (higher is better)")


@_panel
def distributions(axes: Axes, groups: Mapping[str, np.ndarray], label: str) -> None:
    """The cumulative distribution of a diagnostic within each group of quantities."""
    shares = np.linspace(0, 1, 101)
    for name, values in groups.items():
        if (finite := values[np.isfinite(values)]).size:
            axes.plot(np.quantile(finite, shares), shares, color=REGION_COLOURS[name], label=name)
    if axes.lines:
        axes.legend(loc="best")
    _label(axes, label, "cumulative share")


def _label(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(plain(x, longest=48))
    axes.set_ylabel(plain(y, longest=36))


def _logarithmic(axes: Axes, which: str) -> None:
    """A log scale with plain ticks: Matplotlib's own are written in mathtext, which is turned off."""
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    axes.set(**{f"{which}scale": "log"})
    axis.set_major_locator(LogLocator(subs=(1,) if high / low > 100 else (1, 2, 5), numticks=12))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def _name_points(axes: Axes, places: Mapping[str, tuple[float, float]], colours: Mapping[str, str]) -> None:
    """Write each name beside its point, towards the middle, and above any name that it would cover."""
    line_height, letter_width = 0.06, 0.021  # as shares of the axes
    to_shares = (axes.transData + axes.transAxes.inverted()).transform
    shares = {name: to_shares(place) for name, place in places.items() if np.isfinite(place).all()}
    written: list[tuple[float, float, float]] = []
    for name in sorted(shares, key=lambda name: shares[name][1]):
        (x, y), text = shares[name], plain(name, longest=20)
        width, to_right = letter_width * len(text), x < 0.55
        left, y = x + 0.03 if to_right else x - 0.03 - width, max(y, line_height * 0.7)
        for other_left, other_right, other_y in sorted(written, key=lambda box: box[2]):
            if left < other_right and other_left < left + width and abs(y - other_y) < line_height:
                y = other_y + line_height
        written.append((left, left + width, y))
        anchor, side = (left, "left") if to_right else (left + width, "right")
        backing = {"facecolor": "white", "linewidth": 0, "pad": 0.5}  # hides the floor's line behind the name
        axes.text(anchor, y, text, color=colours[name], ha=side, va="center", transform=axes.transAxes, bbox=backing)


def _thinned(values: np.ndarray) -> np.ndarray:
    return values[:: -(-len(values) // _MOST_POINTS)]
