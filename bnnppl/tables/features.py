"""How one column becomes inputs of a network. Each kind is fitted on one table and applied to any other."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnnppl.errors import DataError
from bnnppl.tables.text import label_key, listed, place, quoted

MAX_CATEGORIES = 50
MISSING_LABEL = "(missing)"


@dataclass(frozen=True)
class Number:
    """The number itself. A gap takes the median, and a second input marks it if the fitted table had gaps."""

    column: str
    median: float
    marks_gaps: bool

    @classmethod
    def fit(cls, values: pd.Series) -> Number:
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
    def fit(cls, values: pd.Series) -> Date:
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
    has_others: bool = False  # whether the fitted table had rarer labels too

    @classmethod
    def fit(cls, values: pd.Series) -> Category:
        labels = count_labels(values).index
        common = tuple(sorted(labels[:MAX_CATEGORIES], key=label_key))
        return cls(str(values.name), common, len(labels) > MAX_CATEGORIES)

    @property
    def names(self) -> list[str]:
        return [f"{self.column} = {label}" for label in (self.labels[1:] if len(self.labels) == 2 else self.labels)]

    def describe(self) -> str:
        count = len(self.labels)
        return f"{'the commonest ' if self.has_others else ''}{count} categories: {listed(self.labels, 4)}"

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
    counts = as_labels(values).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spellings: dict[str, str] = {}
    merged = [spellings.setdefault(label_key(label), label) for label in counts.index]
    return counts.groupby(pd.Index(merged)).sum().sort_values(ascending=False, kind="stable")


def label_codes(values: pd.Series, labels: tuple[str, ...]) -> np.ndarray:
    """Each value's position in `labels`, or -1."""
    positions = {label_key(label): index for index, label in enumerate(labels)}
    codes, distinct = pd.factorize(as_labels(values))
    found = [positions.get(key, positions.get(key.removesuffix(".0"), -1)) for key in map(label_key, distinct)]
    return np.array(found, dtype=int)[codes]


def cell(values: pd.Series, chosen: np.ndarray) -> str:
    """Where the first of the chosen values stands, and its text."""
    index = int(np.argmax(chosen))
    return f"{place(values.index, index, values.name)}: {quoted(values.iloc[index])}"


def as_labels(values: pd.Series, gap: str = MISSING_LABEL) -> pd.Series:
    """The values as text. Codes may be text in one table and numbers in another, so 2.0 is the label "2"."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError as error:
        raise DataError(f"Column {quoted(values.name)} must hold numbers, dates or text: {error}.") from error
    labels = [f"{value:.15g}" if isinstance(value, float) else str(value) for value in distinct]
    return pd.Series(np.array([*labels, gap], dtype=object)[codes], index=values.index, name=values.name, dtype=object)


def _days_since(origin: str, values: pd.Series) -> pd.Series:
    return (values - np.datetime64(origin)) / pd.Timedelta(days=1)
