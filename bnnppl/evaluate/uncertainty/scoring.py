"""Scores and reliability curves of predictions, with bootstrap intervals."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bnnppl.evaluate.uncertainty.bootstrap import RESAMPLES, bootstrap
from bnnppl.evaluate.uncertainty.subjects import Fitted, Predicted, table_of
from bnnppl.metrics.calibration import LEVELS, bin_of, coverage_terms, just_below
from bnnppl.metrics.scores import brier_terms, crps_terms, known_rows, row_totals, top_class

# Behind the CRPS. Many targets need fewer samples each, since the errors average out.
_FEWEST_SAMPLES, _MOST_SAMPLES, _SAMPLES_IN_ALL = 32, 1000, 2**18


def scores(
    fitted: Fitted,
    x: Any = None,
    y: Any = None,
    *,
    level: float = 0.9,
    bins: int = 15,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> pd.DataFrame:
    """Test scores, a row for each method.

    Classes get `log_likelihood`, `accuracy`, `brier` and `calibration_error`. Regression gets `log_likelihood`, `rmse`,
    `crps`, `coverage`, `width` and `calibration_error`. Each has its standard error and 95% interval in further
    columns, ending in `_se`, `_low` and `_high`.

    Args:
        fitted: A posterior, a prediction, or a dict of them by name.
        x: The test inputs. Predictions need none: `scores(prediction, y)`.
        y: The test targets. Those that are NaN are left out.
        level: Of the central interval whose coverage and width are given.
        bins: Of confidence, for the calibration error of classes.
        resamples: Of the rows, for the bootstrap. 0 leaves its columns out.
    """
    return table_of(fitted, x, y, partial(scores_of, level=level, bins=bins, resamples=resamples, seed=seed))


def calibration(
    fitted: Fitted, x: Any = None, y: Any = None, *, bins: int = 10, resamples: int = RESAMPLES, seed: int = 0
) -> pd.DataFrame:
    """The reliability curve of each method. A calibrated one lies on the diagonal.

    For classes, the `accuracy` in each bin of `confidence` that holds any `rows`. For regression, the `coverage` of the
    central intervals of each `level`, 5% to 95%. The arguments are those of `scores`.
    """

    def of_classes(prediction: Predicted, y: np.ndarray) -> pd.DataFrame:
        confidence, correct = top_class(prediction.probs, y)
        member = _membership(confidence, bins)
        rows, hits = row_totals(member, y), row_totals(member * correct[:, None], y)
        table = bootstrap(
            lambda counts: {"accuracy": hits.T @ counts / (rows.T @ counts)}, [len(rows)], resamples, seed
        )
        table.index = pd.Index(confidence @ member / member.sum(0), name="confidence")
        return table.assign(rows=member.sum(0))

    def of_regression(prediction: Predicted, y: np.ndarray) -> pd.DataFrame:
        inside = _inside(prediction, y)
        sizes, inside = row_totals(np.ones(len(inside)), y), row_totals(inside, y)
        table = bootstrap(
            lambda counts: {"coverage": inside.T @ counts / (sizes @ counts)}, [len(sizes)], resamples, seed
        )
        return table.set_axis(pd.Index(LEVELS, name="level"))

    return table_of(fitted, x, y, lambda p, y: (of_classes if p.is_classification else of_regression)(p, y))


def scores_of(prediction: Predicted, y: np.ndarray, level: float, bins: int, resamples: int, seed: int) -> pd.DataFrame:
    """One prediction's row. Every score is a function of means over targets, so a resample costs a matrix product."""
    log_probs = prediction.log_prob(y)[known_rows(y)].astype(float)
    is_classification = prediction.is_classification
    terms = _class_terms(prediction, y, bins) if is_classification else _regression_terms(prediction, y, level, seed)
    sizes = row_totals(np.ones(len(terms["calibration_error"])), y)
    totals = {name: row_totals(values, y).T for name, values in terms.items()}

    def statistic(counts: np.ndarray) -> dict[str, np.ndarray]:
        means = {name: values @ counts / (sizes @ counts) for name, values in totals.items()}
        gaps = np.abs(means["calibration_error"])
        means["calibration_error"] = gaps.sum(0) if is_classification else gaps.mean(0)
        if not is_classification:
            means["rmse"] = np.sqrt(means["rmse"])
        return {"log_likelihood": log_probs @ counts / len(log_probs), **means}

    return bootstrap(statistic, [len(sizes)], resamples, seed, recentred=["calibration_error"])


def _class_terms(prediction: Predicted, y: np.ndarray, bins: int) -> dict[str, np.ndarray]:
    confidence, correct = top_class(prediction.probs, y)
    return {
        "accuracy": correct,
        "brier": brier_terms(prediction.probs, y),
        "calibration_error": _membership(confidence, bins) * (correct - confidence)[:, None],
    }


def _regression_terms(prediction: Predicted, y: np.ndarray, level: float, seed: int) -> dict[str, np.ndarray]:
    known, (low, high) = ~np.isnan(y), prediction.interval(level)
    return {
        "rmse": np.square(prediction.mean - y)[known],
        "crps": crps_terms(_samples(prediction, y, seed), y)[known],
        "coverage": ((low <= y) & (y <= high))[known],
        "width": (high - low)[known],
        "calibration_error": _inside(prediction, y) - LEVELS,
    }


def _membership(confidence: np.ndarray, bins: int) -> np.ndarray:
    """(label, bin), for the bins that are not empty."""
    index = bin_of(confidence, bins)
    return index[:, None] == np.unique(index)


def _inside(prediction: Predicted, y: np.ndarray) -> np.ndarray:
    """(target, level). Whole numbers may be counts, whose distribution function jumps at each."""
    are_whole = np.array_equal(y, y.round(), equal_nan=True)
    below = prediction.cdf(just_below(y)) if are_whole else None
    return coverage_terms(prediction.cdf(y), LEVELS, below)


def _samples(prediction: Predicted, y: np.ndarray, seed: int) -> np.ndarray:
    """(sample, row, ...): new observations, equally many from each draw or, of very many draws, from some."""
    rng = np.random.default_rng(seed)
    wanted = np.clip(_SAMPLES_IN_ALL // y.size, _FEWEST_SAMPLES, _MOST_SAMPLES)
    found: list[np.ndarray] = []
    while not found or len(found) * len(found[0]) < wanted:
        samples = prediction.sample(int(rng.integers(2**31))).reshape(-1, *y.shape)
        found.append(samples[rng.permutation(len(samples))[:_MOST_SAMPLES]])
    return np.concatenate(found)
