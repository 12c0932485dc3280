"""What the calls judge: a posterior, a prediction, or a dict of them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bnnppl.errors import DataError, ModelError
from bnnppl.metrics.scores import outcomes
from bnnppl.program.rows import as_targets

type Fitted = Any  # has `predict(x)`, or is what that returns; or a dict of such things, by name
type Predicted = Any  # a `Prediction`, or a temperature-scaled one

_CLASS_MEASURES = ("entropy", "mutual_information")
_REGRESSION_MEASURES = ("std", "epistemic_std")


def named(fitted: Fitted) -> dict[str, Any]:
    """Anything but a dict goes by its method's name."""
    found = dict(fitted) if isinstance(fitted, Mapping) else {name_of(fitted): fitted}
    if not found:
        raise ValueError("The dict of posteriors or predictions is empty.")
    for one in found.values():
        if not is_prediction(one) and not hasattr(one, "predict"):
            raise TypeError(f"Pass a posterior, a prediction or a dict of them, not a {type(one).__name__}.")
    return {str(name): one for name, one in found.items()}


def name_of(fitted: Any) -> str:
    default = "prediction" if is_prediction(fitted) else "posterior"
    return getattr(getattr(fitted, "method", None) or fitted, "name", default)


def is_prediction(fitted: Any) -> bool:
    return hasattr(fitted, "log_prob")


def predictions(fitted: Fitted, x: Any, y: Any) -> Iterator[tuple[str, Predicted, np.ndarray]]:
    """Each one's name, its prediction, and the targets in that prediction's shape. Predictions need no `x`."""
    subjects = named(fitted)
    if all(map(is_prediction, subjects.values())):
        y = x if y is None else y
    elif x is None:
        raise DataError("x is None, but a posterior needs inputs to predict at.")
    for name, one in subjects.items():
        prediction = one if is_prediction(one) else one.predict(x)
        shape = prediction.probs.shape[:-1] if prediction.is_classification else prediction.mean.shape
        targets = outcomes(as_targets(_encoded(one, x, y)), shape)
        if np.isnan(targets).all() or np.isinf(targets).any():
            raise DataError("y must hold finite targets. NaN marks a missing one, but not all of them can be missing.")
        yield name, prediction, targets


def table_of(fitted: Fitted, x: Any, y: Any, judge: Callable[[Predicted, np.ndarray], pd.DataFrame]) -> pd.DataFrame:
    """The tables that `judge` makes of each prediction and its targets, one below the other."""
    return stacked({name: judge(prediction, targets) for name, prediction, targets in predictions(fitted, x, y)})


def stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The methods' tables, with their names first in the index. An index without a name is dropped."""
    if len({tuple(table.columns) for table in tables.values()}) > 1:
        raise ModelError("Some of these predict classes and some do not, so they cannot stand in one table.")
    table = pd.concat(tables, names=["method"])
    return table.droplevel(-1) if table.index.names[-1] is None else table


def uncertainty(prediction: Predicted, by: str | None, for_regression: str) -> pd.Series:
    """Each row's uncertainty, under the name of its measure. Several outputs' entropies, or variances, add up."""
    measures = _CLASS_MEASURES if prediction.is_classification else _REGRESSION_MEASURES
    by = by or ("entropy" if prediction.is_classification else for_regression)
    if by not in measures:
        raise ValueError(f"For this likelihood, by must be {measures[0]!r} or {measures[1]!r}, not {by!r}.")
    values = np.asarray(getattr(prediction, by), dtype=float)
    values = values.reshape(len(values), -1)
    return pd.Series(values.sum(1) if prediction.is_classification else np.linalg.norm(values, axis=1), name=by)


def _encoded(fitted: Any, x: Any, y: Any) -> Any:
    """A posterior that encodes a raw DataFrame also takes that table's own labels."""
    table = getattr(fitted, "table", None)
    if table is None or table.target.classes is None or y is None or not isinstance(x, pd.DataFrame):
        return y
    labels = pd.Series(np.ravel(y), name=table.target.column)
    codes = np.full(len(labels), np.nan)
    codes[labels.notna()] = table.target.apply(labels.dropna())
    return codes
