"""The sections of a comparison's page that judge the prior and the uncertainty, and those of results passed to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from bnnppl import plot
from bnnppl.evaluate import priors
from bnnppl.evaluate.uncertainty import referral
from bnnppl.evaluate.uncertainty.bootstrap import RESAMPLES, bootstrap
from bnnppl.report.section import Section

if TYPE_CHECKING:
    from bnnppl.evaluate.comparison import Comparison

Colours = Mapping[str, str]

_MOST_RESAMPLED = 20_000  # rows times classes, beyond which a referral curve's bands are thin and slow to find
_PAIRED = "Bars are two standard errors of the row-by-row differences."
_INTERVALS = "Brackets, bars and bands are 95% bootstrap intervals over the test rows."
_CAPTIONS = {
    "log_likelihood": "Log-likelihood",
    "difference": "Log-likelihood, less the reference's",
    "brier": "Brier score",
    "crps": "CRPS",
    "accuracy": "Accuracy",
    "auc": "AUC",
    "rmse": "RMSE",
}

# The title, the note and the plot of each result that has one panel.
_OUTCOMES: dict[type, tuple[str, str, Callable[..., Any]]] = {
    priors.ModelComparison: ("Models compared", f"On held-out rows. {_PAIRED}", plot.compare_models),
    priors.TemperatureSweep: ("Temperature", f"On held-out rows. {_PAIRED}", plot.temperature_sweep),
    priors.WidthSweep: ("Width", "Bars span the distances that endless draws could give.", plot.width_sweep),
    priors.Linearity: ("Linearity in the targets", "Bars are two standard errors between runs.", plot.linearity),
}


def own_sections(comparison: Comparison, colours: Colours) -> list[Section]:
    """From what the comparison already holds."""
    fits = {result.name: result.measured for result in (comparison.reference, *comparison.results.values())}
    seed, reference = comparison.setting.seed, comparison.reference.measured.held_out
    scores = {name: _proper_scores(fit.held_out.terms, reference.terms, seed) for name, fit in fits.items()}
    table = pd.concat(scores, names=["method"]).droplevel(-1)
    other = "Brier score" if comparison.setting.is_classification else "CRPS"
    note = (
        f"These reward honest probabilities: a higher log-likelihood and a lower {other} are better. {_INTERVALS} The "
        f"difference is in log-likelihood from {comparison.reference.name}, row by row."
    )
    sections = [replace(_of_table(table, colours), title="Proper scores", note=note)]
    if reference.probs is not None:
        recorded = {
            name: _Recorded(fit.held_out.probs, fit.held_out.terms["log_likelihood"]) for name, fit in fits.items()
        }
        resamples = 200 if reference.probs.size <= _MOST_RESAMPLED else 0
        sections.append(replace(_of_table(referral(recorded, reference.y, resamples=resamples), colours), table=None))
    return sections if comparison.prior is None else [*sections, section_of(comparison.prior, colours)]


def extra_sections(extra: Any, colours: Colours) -> list[Section]:
    """Of one result, a list of them, or a dict of them by title."""
    if isinstance(extra, Mapping):
        return [replace(section_of(result, colours), title=str(title)) for title, result in extra.items()]
    return [section_of(result, colours) for result in (extra if isinstance(extra, list | tuple) else [extra])]


def section_of(result: Any, colours: Colours) -> Section:
    if isinstance(result, pd.DataFrame):
        return _of_table(result, colours)
    if isinstance(result, priors.PriorCheck):
        along = [f"Along {curves.x_label}" if curves.is_slice else "At some rows" for curves in result.curves]
        plots = [(caption, _on(plot.prior_draws, result, number)) for number, caption in enumerate(along)]
        plots += [("Classes in each draw", _on(plot.class_shares, result))] * (result.class_shares is not None)
        note = (
            "What the model predicts before it has seen a target: some draws, and the 90% band. Dots are the data. "
            "The table gives quantiles over the draws, beside the data's own value."
        )
        return Section("The prior", [result.verdict], note, plots, result.table)
    if isinstance(result, priors.PriorCorrelations):
        plots = [
            (f"{name}, scale {scale:g}", _on(plot.correlation_map, result, name, scale))
            for name, scale in result.inputs
        ]
        return Section("Prior correlations", [result.verdict], "Each map has its own range.", plots, result.table)
    if type(result) in _OUTCOMES:
        title, note, draw = _OUTCOMES[type(result)]
        return Section(title, [result.verdict], note, [(title, _on(draw, result))], result.table)
    raise TypeError(f"extra takes results of bnnppl.evaluate and DataFrames, not a {type(result).__name__}.")


def _of_table(table: pd.DataFrame, colours: Colours) -> Section:
    """The tables that judge uncertainty are known by their index. Any other is shown as it is."""
    levels, columns = tuple(table.index.names), [str(name) for name in table]
    note = _INTERVALS if any(name.endswith("_low") for name in columns) else ""

    def only(score: str) -> pd.DataFrame:
        return table.filter([score, f"{score}_low", f"{score}_high", f"random_{score}"])

    def panel(draw: Callable[..., Any], *arguments: Any) -> Callable[[Axes], Any]:
        return lambda axes: draw(*arguments, colours=colours, axes=[axes]).axes[0].set_title("")

    if levels == ("method", "shift", "intensity") and "log_likelihood" in table:
        shifts = table.groupby("shift", sort=False)
        plots = [(str(kind), panel(plot.shift, rows)) for kind, rows in shifts]
        return Section("Dataset shift", [], f"Scores as the test rows move from the fitted ones. {note}", plots, table)
    if levels == ("method", "kept"):
        plots = [
            (_CAPTIONS[score], panel(plot.referral, only(score))) for score in _CAPTIONS if f"random_{score}" in table
        ]
        return Section("Referral", [], f"Scores once the least certain rows are handed on. {note}", plots, table)
    if levels == ("method",) and "auroc" in table:
        plots = [("AUROC", _on(partial(plot.out_of_distribution, colours=colours), table))]
        return Section("Out-of-distribution detection", [], note, plots, table)
    if levels == ("method", "data", "share"):
        return Section(
            "Uncertainty",
            plots=[("In and out of distribution", _on(partial(plot.uncertainty_cdf, colours=colours), table))],
        )
    if levels in (("method", "confidence"), ("method", "level")):
        return Section(
            "Reliability", [], note, [("Reliability", _on(partial(plot.calibration, colours=colours), table))]
        )
    if levels == ("method",) and "log_likelihood" in table:
        plots = [(_CAPTIONS[score], panel(plot.scores, only(score))) for score in _CAPTIONS if score in table]
        return Section("Scores", [], note, plots, table)
    return Section("Table", table=table)


def _on(draw: Callable[..., Any], *arguments: Any) -> Callable[[Axes], Any]:
    return lambda axes: draw(*arguments, axes=axes)


def _proper_scores(terms: dict[str, np.ndarray], reference: dict[str, np.ndarray], seed: int) -> pd.DataFrame:
    with np.errstate(invalid="ignore"):
        ours = terms["log_likelihood"]
        terms = {"log_likelihood": ours, "difference": ours - reference["log_likelihood"]} | terms
    rows = len(ours)
    return bootstrap(
        lambda counts: {name: values @ counts / rows for name, values in terms.items()}, [rows], RESAMPLES, seed
    )


@dataclass(frozen=True, eq=False)
class _Recorded:
    """As much of a classifier's prediction at the test rows as a comparison keeps."""

    probs: Any
    log_probs: np.ndarray
    is_classification = True

    @property
    def entropy(self) -> np.ndarray:
        return special.entr(self.probs).sum(-1)

    def log_prob(self, y: Any) -> np.ndarray:
        return self.log_probs
