"""From the columns of a DataFrame to a matrix of inputs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_datetime64_any_dtype, is_numeric_dtype

from bnnppl.errors import DataError
from bnnppl.tables.columns import Notation
from bnnppl.tables.conversion import convert
from bnnppl.tables.features import MAX_CATEGORIES, Category, Date, Feature, Number, as_floats, count_labels
from bnnppl.tables.options import ReadOptions
from bnnppl.tables.text import find_column, quoted

MAX_ENCODED_VALUES = 250_000_000

_KINDS = {Number: "number", Date: "date", Category: "text"}
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?id([\W_].*)?)|.*[a-z](Id|ID)")
_COUNTER_NAME = re.compile(r"(.*[\W_])?(index|idx|key|no|nr|num|number|row|rownames)\.?|#|1|unnamed: 0", re.IGNORECASE)


@dataclass(frozen=True)
class Encoding:
    """What was learnt from the input columns of one table, as plain settings. It never sees the target.

    Attributes:
        features: One for each column that is used.
        left_out: The reason for each column that is not.
        notations: How the numbers and dates that came as text were written.
    """

    features: tuple[Feature, ...]
    left_out: dict[str, str]
    notations: dict[str, Notation] = field(default_factory=dict)

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, notations: Mapping[str, Notation] | None = None, keeps_constants: bool = False
    ) -> Encoding:
        """Text that holds numbers or dates counts as those; a column of the dtype "category" never does.

        `notations` are those of the file that `frame` was read from. `keeps_constants` is for a user's own model, which
        counts on the positions of its numbers: a blank pixel's, or an intercept's.
        """
        frame = _with_text_names(frame)
        columns, found = convert((_codes_as_labels(values) for _, values in frame.items()), ReadOptions())
        features: list[Feature] = []
        left_out = {}
        for name, values in columns.items():
            if reason := _reason_to_leave_out(values, frame.shape[1] == 1, keeps_constants):
                left_out[name] = reason
            elif is_datetime64_any_dtype(values):
                features.append(Date.fit(values))
            else:
                features.append(Number.fit(values) if is_numeric_dtype(values) else Category.fit(values))
        if not features:
            reasons = "".join(f" {quoted(name)}: {reason}." for name, reason in list(left_out.items())[:5])
            raise DataError(f"No column is left to predict from.{reasons}")
        found |= notations or {}
        return cls(tuple(features), left_out, {f.column: found[f.column] for f in features if f.column in found})

    @property
    def names(self) -> list[str]:
        """The name of each input."""
        return [name for feature in self.features for name in feature.names]

    @property
    def expected(self) -> dict[str, Notation]:
        """The columns that are used, and how they were written."""
        return {f.column: self.notations.get(f.column, Notation(_KINDS[type(f)])) for f in self.features}

    def columns_of(self, frame: pd.DataFrame) -> list[pd.Series]:
        """Each feature's column in `frame`, matched by name, as floats, timestamps or categories."""
        frame, expected = _with_text_names(frame), self.expected
        names = list(frame)
        columns = (frame[name if name in frame else find_column(name, names)].rename(name) for name in expected)
        return list(convert(columns, ReadOptions(), fitted=expected)[0].values())

    def apply(self, frame: pd.DataFrame) -> np.ndarray:
        """(rows, inputs), in the columns' own units. Columns are matched by name, and others are ignored."""
        width = len(self.names)
        if len(frame) * width > MAX_ENCODED_VALUES:
            raise DataError(
                f"{len(frame):,} rows of {width:,} inputs are more than the limit of "
                f"{MAX_ENCODED_VALUES:,} values. Use fewer rows or columns."
            )
        x, start = np.empty((len(frame), width)), 0
        for feature, values in zip(self.features, self.columns_of(frame), strict=True):
            end = start + len(feature.names)
            x[:, start:end], start = feature.apply(values), end
        return x


def _with_text_names(frame: pd.DataFrame) -> pd.DataFrame:
    names = pd.Index([str(name) for name in frame.columns], dtype=object)
    if names.has_duplicates:
        raise DataError(f"More than one column is called {quoted(names[names.duplicated()][0])}. Rename them.")
    return frame.set_axis(names, axis=1)


def _codes_as_labels(values: pd.Series) -> pd.Series:
    """A few strings of digits that recur, such as postcodes, were made text on purpose."""
    if infer_dtype(values) == "string":
        distinct = values.dropna().unique()
        if len(distinct) <= min(MAX_CATEGORIES, max(5, len(values) / 2)) and all(map(str.isdigit, distinct)):
            return values.astype("category")
    return values


def _reason_to_leave_out(values: pd.Series, alone: bool, keeps_constants: bool) -> str | None:
    present = values.dropna()
    if present.empty:
        return "empty"
    is_text = not (is_numeric_dtype(values) or is_datetime64_any_dtype(values))
    distinct = len(count_labels(present)) if is_text else present.nunique()
    if distinct == 1 and len(present) == len(values) and not (keeps_constants and is_numeric_dtype(values)):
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
