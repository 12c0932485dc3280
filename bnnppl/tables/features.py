"""How one column becomes inputs of a network. Each kind is fitted on one table and applied to any other."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnnppl.errors import DataError
from bnnppl.tables.text import label_key, listed, quoted

MAX_CATEGORIES = 50
MISSING_LABEL = "(missing)"


@dataclass(frozen=True)
class Number:
    """The number itself. A gap takes the median, and a second input marks it if the fitted table had gaps."""

    column: str
    median: float
    marks_gaps: bool

    @classmethod
    def fit(cls, values: pd.Series) -> "Number":
        return cls(str(values.name), float(np.nanmedian(as_floats(values))), bool(values.isna().any()))

    @property
    def names(self) -> list[str]:
        return [self.column, f"{self.column} is missing"] if self.marks_gaps else [self.column]

    def describe(self) -> str:
        return "number, with gaps" if self.marks_gaps else "number"

    def apply(self, values: pd.Series) -> np.ndarray:
        numbers = as_floats(values)
        gaps = np.isnan(numbers)
        return np.column_stack([np.where(gaps, self.median, numbers), gaps])[:, : len(self.names)]


@dataclass(frozen=True)
class Date:
    """The number of days since the first date of the fitted table."""

    origin: str
    days: Number

    @classmethod
    def fit(cls, values: pd.Series) -> "Date":
        origin = str(values.min().to_datetime64())
        return cls(origin, Number.fit(_days_since(origin, values)))

    @property
    def column(self) -> str:
        return self.days.column

    @property
    def names(self) -> list[str]:
        return [f"{self.column} (days)", *self.days.names[1:]]

    def describe(self) -> str:
        return f"date, as days since {self.origin[:10]}" + (", with gaps" if self.days.marks_gaps else "")

    def apply(self, values: pd.Series) -> np.ndarray:
        return self.days.apply(_days_since(self.origin, values))


@dataclass(frozen=True)
class Category:
    """An input of 0 or 1 for each of the commonest labels; a gap is a label too. Rare and unseen labels give zeros.

    Two labels share one input, and there an unseen label gives one half.
    """

    column: str
    labels: tuple[str, ...]

    @classmethod
    def fit(cls, values: pd.Series) -> "Category":
        return cls(str(values.name), tuple(sorted(count_labels(values).index[:MAX_CATEGORIES], key=label_key)))

    @property
    def names(self) -> list[str]:
        return [f"{self.column} = {label}" for label in (self.labels[1:] if len(self.labels) == 2 else self.labels)]

    def describe(self) -> str:
        count = len(self.labels)
        return f"{'the commonest ' if count == MAX_CATEGORIES else ''}{count} categories: {listed(self.labels, 4)}"

    def apply(self, values: pd.Series) -> np.ndarray:
        codes = label_codes(values, self.labels)[:, None]
        return np.where(codes < 0, 0.5, codes) if len(self.labels) == 2 else codes == np.arange(len(self.labels))


Feature = Number | Date | Category


def as_floats(values: pd.Series) -> np.ndarray:
    """The values, NaN for gaps. Text and infinities are refused."""
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := values.notna().to_numpy() & ~np.isfinite(numbers)).any():
        raise DataError(f"{cell(values, bad)} is not a finite number.")
    return numbers


def count_labels(values: pd.Series) -> pd.Series:
    """How often each label occurs, commonest first. Labels that differ only in case go by their commonest spelling."""
    counts = _as_labels(values).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spellings: dict[str, str] = {}
    merged = [spellings.setdefault(label_key(label), label) for label in counts.index]
    return counts.groupby(pd.Index(merged)).sum().sort_values(ascending=False, kind="stable")


def label_codes(values: pd.Series, labels: tuple[str, ...]) -> np.ndarray:
    """Each value's position in `labels`, or -1."""
    positions = {label_key(label): index for index, label in enumerate(labels)}
    codes, distinct = pd.factorize(_as_labels(values))
    return np.array([positions.get(label_key(label), -1) for label in distinct], dtype=int)[codes]


def cell(values: pd.Series, chosen: np.ndarray) -> str:
    """Where the first of the chosen values stands, and its text."""
    index = int(np.argmax(chosen))
    row = f"{'Line' if values.index.name == 'line' else 'Row'} {values.index[index]}"
    return f"{row}, column {quoted(values.name)}: {quoted(values.iloc[index])}"


def _as_labels(values: pd.Series) -> pd.Series:
    # A column of codes may be text in one table and numbers in another: 2.0 is the label "2".
    codes, distinct = pd.factorize(values)
    labels = [f"{value:.15g}" if isinstance(value, float) else str(value) for value in distinct]
    return pd.Series(np.array([*labels, MISSING_LABEL], dtype=object)[codes], dtype=object)


def _days_since(origin: str, values: pd.Series) -> pd.Series:
    if values.isna().all():
        return pd.Series(np.nan, index=values.index, name=values.name)
    if not pd.api.types.is_datetime64_any_dtype(values):
        raise DataError(f"{cell(values, values.notna().to_numpy())} is not a date.")
    return (pd.to_datetime(values, utc=True) - pd.Timestamp(np.datetime64(origin), tz="UTC")) / pd.Timedelta(days=1)
