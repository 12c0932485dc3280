"""A comparison as one HTML page that needs no other file, no network and no script."""

import os
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, NamedTuple

import jinja2
import numpy as np

from bnnppl.files import replacing
from bnnppl.plot.style import PALETTE
from bnnppl.posterior.prior import OFF_SCALE_NOTE
from bnnppl.report import plots, tables
from bnnppl.report.section import Section
from bnnppl.text import figure, number, plain

if TYPE_CHECKING:
    from bnnppl.evaluate import Comparison
    from bnnppl.evaluate.results import Result


class Panel(NamedTuple):
    caption: str
    picture: str


def write(comparison: Comparison, path: str | os.PathLike[str], sections: Sequence[Section] = ()) -> None:
    html = render(comparison, sections)
    with replacing(path) as file:
        file.write(html)


def colours_of(comparison: Comparison) -> dict[str, str]:
    return dict(zip(comparison.names, cycle(PALETTE))) | {comparison.reference.name: plots.INK}


def render(comparison: Comparison, sections: Sequence[Section] = ()) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bnnppl.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plain": plain, "number": number, "figure": figure}
    colours = colours_of(comparison)
    fits = [comparison.reference, *comparison.results.values()]
    return environment.get_template("page.html").render(
        comparison=comparison,
        setting=comparison.setting,
        verdict=comparison.findings,
        colours=colours,
        fits=fits,
        scores=tables.scores(comparison),
        distances=tables.distances(comparison),
        bands={name: _bands(comparison, result, colours[name]) for name, result in comparison.results.items()},
        distance_panels=_distance_panels(comparison, colours),
        calibration=_calibration(fits, colours, comparison.setting.is_classification),
        levels=(0.5, 0.8, 0.9, 0.95),
        interpolate=np.interp,
        sections=[_laid_out(section) for section in sections],
        flagged=OFF_SCALE_NOTE if comparison.prior_flags else (),
        diagnostics={fit.name: _diagnostics(fit) for fit in fits},
    )


def _laid_out(section: Section) -> tuple[Section, list[Panel], tables.Table | None]:
    panels = [Panel(caption, plots.fitted(draw)) for caption, draw in section.plots]
    return section, panels, None if section.table is None else tables.of_frame(section.table)


def _bands(comparison: Comparison, result: Result, colour: str) -> list[Panel]:
    ours, theirs = result.measured, comparison.reference.measured
    panels = []
    for view, band, reference_band in zip(comparison.setting.views, ours.bands, theirs.bands, strict=True):
        caption = "At the test rows" if view.seen is None else f"Along {view.x_label}"
        panels.append(Panel(caption, plots.bands(view, band, reference_band, colour)))
    spreads = ({name: region.spreads for name, region in side.regions.items()} for side in (ours, theirs))
    return [*panels, Panel("Doubt, input by input", plots.spreads(next(spreads), next(spreads), colour))]


def _distance_panels(comparison: Comparison, colours: dict[str, str]) -> list[Panel]:
    column, reference = comparison.setting.distance, comparison.reference.name
    distance = "total variation" if comparison.setting.is_classification else "W2"

    def panel(caption: str, region: str, against: str, label: str) -> Panel:
        x = comparison.table[against]
        points = {name: (x[name], result.measured.regions[region].gap) for name, result in comparison.results.items()}
        floor = comparison.floor[region].get(column, np.nan)
        picture = plots.distance_against(
            points, colours, (reference, x[reference]), floor, (label, distance), from_zero=against == "seconds"
        )
        return Panel(caption, picture)

    return [
        panel("On the test rows", "near", "seconds", "seconds"),
        panel("Far from the data", "far", "seconds", "seconds"),
        panel("Against the score", "near", "log_likelihood", "test log-likelihood"),
    ]


def _calibration(fits: list[Result], colours: dict[str, str], is_classification: bool) -> Panel:
    curves = {fit.name: fit.measured.calibration for fit in fits}
    if is_classification:
        return Panel("Reliability", plots.calibration(curves, colours, ("probability of the top class", "accuracy")))
    return Panel("Coverage", plots.calibration(curves, colours, ("level of the interval", "share of outcomes inside")))


def _diagnostics(fit: Result) -> list[Panel]:
    diagnosis, objective = fit.diagnosis, fit.posterior.objective
    if diagnosis.worst is not None:
        return [
            Panel("Chains at the worst prediction", plots.traces(diagnosis.worst, ("draw", "prediction"))),
            Panel("R-hat", plots.distributions(diagnosis.rhat, "R-hat")),
            Panel("Effective sample size", plots.distributions(diagnosis.ess, "ESS")),
        ]
    if objective is not None and np.isfinite(objective).any():
        unit = "pass" if "passes" in diagnosis.checks else "step"
        return [Panel("The objective while fitting", plots.objective(np.ravel(objective), unit))]
    return []
