"""Scoring several fits on the same held-out rows, so that their differences can be paired."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from bnnppl.errors import DataError, InferenceError, ModelError
from bnnppl.evaluate.holdout import Rows, checked_rows, given_test
from bnnppl.evaluate.probes import BLOCK_ROWS, are_counts
from bnnppl.evaluate.scoring import Outcomes, outcomes, score
from bnnppl.fitting import fit
from bnnppl.methods import Method
from bnnppl.metrics.scores import known_rows
from bnnppl.posterior import Posterior
from bnnppl.program import Traced, rows
from bnnppl.program.observation import is_classifier

_WORST_FIRST = ("unconverged", "multimodal", "approximate", "converged")


class Fold(NamedTuple):
    """Row numbers."""

    train: np.ndarray
    test: np.ndarray


class Validation(NamedTuple):
    table: pd.DataFrame  # a row for each candidate
    log_probs: pd.DataFrame  # a row for each scored row, and a column for each candidate that ran
    mixes_counts_and_densities: bool

    def against(self, baseline: Any) -> pd.DataFrame:
        """The table, with each row's mean log-likelihood less the baseline's, and that difference's standard error."""
        differences, table = self.log_probs.sub(self.log_probs[baseline], axis=0), self.table.copy()
        table.insert(2, "difference", differences.mean())
        table.insert(3, "difference_se", differences.sem())
        return table

    def caveats(self, label: Callable[[Any], str]) -> list[str]:
        status, sentences = self.table["status"], []
        if len(unsure := status.index[status == "unconverged"]):
            sentences.append(f"Not every fit has converged ({', '.join(map(label, unsure))}), which may sway this.")
        if self.mixes_counts_and_densities:
            sentences.append("Some give a probability and others a density, which compare only for large counts.")
        errors = self.table.get("error", pd.Series()).dropna()
        return [*sentences, *(f"{label(name)} failed: {error}" for name, error in errors.items())]


def fit_whole(*arguments: Any, **options: Any) -> Posterior:
    """`fit`, except that Ctrl-C ends the whole sweep and not just this run."""
    posterior = fit(*arguments, **options)
    if posterior.interrupted:
        raise KeyboardInterrupt
    return posterior


def standard_errors_needed(comparisons: int, rows: int) -> float:
    """Beyond which a difference is not chance, at the two-sided 5% level over all the comparisons (Bonferroni)."""
    return float(stats.t.isf(0.025 / max(comparisons, 1), rows - 1))


def make_folds(y: np.ndarray, cv: int, are_labels: bool, seed: int) -> list[Fold]:
    """Every row is tested once, and every fold trains on the same number of rows, so that all share compiled code.

    Rows are dealt out in turn, class after class. A fold with a test row fewer leaves out a row of the largest class.
    """
    if not isinstance(cv, Integral) or not 2 <= cv <= len(y):
        raise ValueError(f"cv must be a whole number of folds from 2 to the number of rows, {len(y)}, not {cv!r}.")
    labels = y.reshape(len(y), -1)[:, 0] if are_labels else np.zeros(len(y))
    _, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(y)), groups, sizes[groups]))
    dealt, size = np.arange(len(y)) % cv, len(y) - math.ceil(len(y) / cv)
    return [Fold(np.sort(order[dealt != fold][:size]), np.sort(order[dealt == fold])) for fold in range(cv)]


def validate(
    candidates: Mapping[Any, tuple[Callable[..., Any], Method]], x: Any, y: Any, cv: int, test: Any, **options: Any
) -> Validation:
    """Fit each model by its method in each fold, or once if there is a `test` set. `options` go to `fit`."""
    checked: dict[int, tuple[Rows, Rows, Traced]] = {}
    for name, (model, _) in candidates.items():  # all before the first fit
        try:
            if id(model) not in checked:
                checked[id(model)] = checked_rows(model, x, y, options.get("dtype", "float32"))
        except (ModelError, DataError) as error:
            raise type(error)(f"In {name!r}: {error}" if isinstance(name, str) else str(error)) from error
    likelihoods = [traced.model.probe.outputs["distribution"] for _, _, traced in checked.values()]
    if len({is_classifier(likelihood) for likelihood in likelihoods}) > 1:
        raise ModelError("Some of the models are classifiers and some are not, so their scores cannot be compared.")
    data, are_labels = next(iter(checked.values()))[0], is_classifier(likelihoods[0])
    views = [seen if test is None else given_test(test, x, data.y, traced) for _, seen, traced in checked.values()]
    # Only what no model masks is scored.
    tested = Rows(views[0].x, np.where(np.isnan(np.stack([view.y for view in views])).any(0), np.nan, views[0].y))
    if test is None:
        folds = make_folds(tested.y, cv, are_labels, options["seed"])
    else:
        folds = [Fold(np.arange(len(data.y)), np.arange(len(tested.y)))]
    order = np.concatenate([fold.test for fold in folds])
    scored = order[known_rows(tested.y)[order]]
    if len(scored) < 2:
        raise DataError("Fewer than two test targets are neither masked nor NaN, so there is nothing to compare.")

    table: dict[Any, dict[str, Any]] = {}
    log_probs = {}
    for name, (model, method) in candidates.items():
        traced = checked[id(model)][2]
        try:  # a classifier keeps the classes of all the rows, since a fold may lack a rare one
            table[name], log_probs[name] = _run(
                traced.function if are_labels else model, method, data, tested, folds, options
            )
        except InferenceError as error:
            table[name] = {"status": "failed", "error": str(error)}
    if not log_probs:
        raise InferenceError(f"Every fit failed. The last: {table[name]['error']}")
    frame = pd.DataFrame(list(table.values()), index=list(table))
    frame = frame[list(dict.fromkeys([*table[next(iter(log_probs))], *frame]))]
    mixed = len({likelihood.support.is_discrete for likelihood in likelihoods if not are_labels}) > 1
    return Validation(frame, pd.DataFrame(log_probs, index=scored).sort_index().rename_axis("row"), mixed)


def _run(
    model: Callable[..., Any], method: Method, data: Rows, tested: Rows, folds: list[Fold], options: dict[str, Any]
) -> tuple[dict[str, Any], np.ndarray]:
    found: list[Outcomes] = []
    seconds, statuses, most = 0.0, set(), max(len(fold.test) for fold in folds)
    for number, fold in enumerate(folds):
        posterior = fit_whole(model, *data.take(fold.train), method, **options | {"seed": options["seed"] + number})
        found += _outcomes(posterior, tested, fold.test, most)
        seconds += posterior.seconds
        statuses.add(posterior.diagnose().status)
    columns, held_out, _ = score(found)
    columns |= {name: terms.mean() for name, terms in held_out.terms.items()}
    if not np.isfinite(log_probs := held_out.terms["log_likelihood"]).all():
        raise InferenceError(f"It gives {np.sum(~np.isfinite(log_probs))} test rows no finite log-likelihood.")
    row = {"log_likelihood": log_probs.mean(), "se": stats.sem(log_probs), **columns, "seconds": seconds}
    return row | {"status": min(statuses, key=_WORST_FIRST.index)}, log_probs


def _outcomes(posterior: Posterior, tested: Rows, index: np.ndarray, most: int) -> list[Outcomes]:
    """In blocks of one size, whose spare rows have no target."""
    assert posterior.traced is not None
    model = posterior.traced.model
    size, found = len(index) if model.coupling else min(most, BLOCK_ROWS), []
    for part in np.split(index, range(size, len(index), size)):
        block = Rows(*rows.pad(tuple(tested.take(part)), size))
        block.y[len(part) :] = np.nan
        found.append(outcomes(posterior, block, posterior.predict(block.x), are_counts(model, tested.y)))
    return found
