"""Out-of-distribution detection: whether a method is less certain about inputs unlike those that it was fitted to."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bnnppl.errors import DataError
from bnnppl.evaluate.uncertainty.bootstrap import RESAMPLES, bootstrap
from bnnppl.evaluate.uncertainty.subjects import Fitted, is_prediction, named, stacked, uncertainty
from bnnppl.metrics.ranking import weighted_areas

_SHARES = np.arange(101) / 100


def out_of_distribution(
    fitted: Fitted,
    x: Any,
    x_outside: Any = None,
    *,
    by: str | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each method: the `auroc` of its uncertainty as a detector, and its mean `inside` and `outside`.

    The AUROC is the chance that an outside row is less certain than an inside row (Hendrycks and Gimpel 2017), so 0.5
    is a guess. The bootstrap resamples each set within itself.

    Args:
        fitted: A posterior, or a dict of them. Predictions come in pairs: `out_of_distribution(inside, outside)`, each
            a prediction or a dict of them.
        x: Test inputs from the training distribution.
        x_outside: Inputs from elsewhere.
        by: "entropy" (the default) or "mutual_information"; for regression "epistemic_std" (the default) or "std".
    """

    def judge(inside: pd.Series, outside: pd.Series) -> pd.DataFrame:
        values = np.concatenate([inside, outside])
        is_outside = np.arange(len(values)) >= len(inside)

        def statistic(counts: np.ndarray) -> dict[str, np.ndarray]:
            return {
                "auroc": weighted_areas(values, is_outside, counts),
                "inside": inside.to_numpy() @ counts[: len(inside)] / len(inside),
                "outside": outside.to_numpy() @ counts[len(inside) :] / len(outside),
            }

        return bootstrap(statistic, [len(inside), len(outside)], resamples, seed)

    return _table(fitted, x, x_outside, by, judge)


def uncertainty_cdf(fitted: Fitted, x: Any, x_outside: Any = None, *, by: str | None = None) -> pd.DataFrame:
    """The empirical distribution functions of the entropy, or of another measure, inside and outside.

    For each method, `data` ("inside" or "outside") and `share` of the rows (0, 0.01, ..., 1), the one column has the
    value that so many rows do not exceed. The arguments are those of `out_of_distribution`.
    """

    def judge(inside: pd.Series, outside: pd.Series) -> pd.DataFrame:
        index = pd.MultiIndex.from_product([["inside", "outside"], _SHARES], names=["data", "share"])
        quantiles = [np.quantile(values, _SHARES, method="inverted_cdf") for values in (inside, outside)]
        return pd.DataFrame({inside.name: np.concatenate(quantiles)}, index)

    return _table(fitted, x, x_outside, by, judge)


def _table(
    fitted: Fitted, x: Any, x_outside: Any, by: str | None, judge: Callable[[pd.Series, pd.Series], pd.DataFrame]
) -> pd.DataFrame:
    subjects = named(fitted)
    if any(is_prediction(one) != (x_outside is None) for one in subjects.values()):
        raise DataError("Pass posteriors, x and x_outside; or the predictions inside, and the predictions outside.")
    if x_outside is None:
        others = named(x) if is_prediction(x) or isinstance(x, Mapping) else {}
        if others.keys() != subjects.keys() or not all(map(is_prediction, others.values())):
            raise DataError(f"There must be a prediction outside for each of those inside: {list(subjects)}.")
    tables = {}
    for name, one in subjects.items():
        pair = (one, others[name]) if x_outside is None else map(one.predict, (x, x_outside))
        tables[name] = judge(*(uncertainty(prediction, by, "epistemic_std") for prediction in pair))
    return stacked(tables)
