"""From the columns of a DataFrame to a matrix of inputs."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from bnnppl.errors import DataError
from bnnppl.tables.features import Category, Date, Feature, Number, as_floats, count_labels
from bnnppl.tables.text import find_column, quoted

MAX_ENCODED_VALUES = 250_000_000

_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?id([\W_].*)?)|.*[a-z](Id|ID)")
_COUNTER_NAME = re.compile(r"(.*[\W_])?(index|idx|key|no|nr|num|number|row|rownames)\.?|#|1|unnamed: 0", re.IGNORECASE)


@dataclass(frozen=True)
class Encoding:
    """What was learnt from the input columns of one table, as plain settings. It never sees the target.

    Attributes:
        features: One for each column that is used.
        left_out: The reason for each column that is not.
    """

    features: tuple[Feature, ...]
    left_out: dict[str, str]

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> "Encoding":
        features: list[Feature] = []
        left_out = {}
        for name, values in frame.items():
            if reason := _reason_to_leave_out(values, alone=frame.shape[1] == 1):
                left_out[str(name)] = reason
            elif is_datetime64_any_dtype(values):
                features.append(Date.fit(values))
            else:
                features.append(Number.fit(values) if is_numeric_dtype(values) else Category.fit(values))
        if not features:
            reasons = "".join(f" {quoted(name)}: {reason}." for name, reason in list(left_out.items())[:5])
            raise DataError(f"No column is left to predict from.{reasons}")
        return cls(tuple(features), left_out)

    @property
    def names(self) -> list[str]:
        """The name of each input."""
        return [name for feature in self.features for name in feature.names]

    def apply(self, frame: pd.DataFrame) -> np.ndarray:
        """(rows, inputs), in the columns' own units. Columns are matched by name, and others are ignored."""
        if len(frame) * len(self.names) > MAX_ENCODED_VALUES:
            raise DataError(
                f"{len(frame):,} rows of {len(self.names):,} inputs are more than the limit of "
                f"{MAX_ENCODED_VALUES:,} values. Use fewer rows or columns."
            )
        frame = frame.rename(columns=str)
        columns = list(frame)
        blocks = [feature.apply(frame[find_column(feature.column, columns)]) for feature in self.features]
        return np.concatenate(blocks, axis=1, dtype=float)


def _reason_to_leave_out(values: pd.Series, alone: bool) -> str | None:
    present = values.dropna()
    if present.empty:
        return "empty"
    is_text = not (is_numeric_dtype(values) or is_datetime64_any_dtype(values))
    distinct = len(count_labels(present)) if is_text else present.nunique()
    if distinct == 1 and len(present) == len(values):
        return "constant"
    if is_text and distinct > max(5, len(present) / 2):
        return "free text or identifiers"
    if is_numeric_dtype(values) and not alone and _is_identifier(present, distinct):
        return "an identifier"
    return None


def _is_identifier(values: pd.Series, distinct: int) -> bool:
    """Whole numbers that seldom repeat, under a name that says so. A year or a time step is an input."""
    numbers, name = as_floats(values), str(values.name)
    if np.any(numbers % 1) or distinct < 0.8 * len(numbers):
        return False
    counts_rows = distinct == len(numbers) and np.ptp(numbers) < 2 * len(numbers)
    return bool(_IDENTIFIER_NAME.fullmatch(name) or (counts_rows and _COUNTER_NAME.fullmatch(name)))
