"""The column to predict: which task it sets, and its values as an array."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from bnnppl.errors import DataError
from bnnppl.tables.features import as_floats, cell, count_labels, label_codes
from bnnppl.tables.text import label_key, listed, quoted

MAX_CLASSES = 1000

_CLASS_NAME = re.compile(r"(.*[\W_])?(class|classes|label|category|type|species|digit)", re.IGNORECASE)


@dataclass(frozen=True)
class Target:
    """A number to predict or, if there are `classes`, a label; label k is `classes[k]`."""

    column: str
    classes: tuple[str, ...] | None = None

    @classmethod
    def fit(cls, values: pd.Series, task: str | None = None) -> Target:
        """`values` has no gaps. Without a `task`, text is classified, and so are numbers that look like codes."""
        name = str(values.name)
        if task not in (None, "regression", "classification"):
            raise DataError(f"The task must be 'regression' or 'classification', not {task!r}.")
        if is_datetime64_any_dtype(values):
            raise DataError(f"The target {quoted(name)} holds dates. It must hold numbers or classes.")
        is_number = is_numeric_dtype(values)
        distinct = values.nunique() if is_number else len(count_labels(values))
        if distinct < 2:
            raise DataError(f"The target {quoted(name)} has the same value in every row: there is nothing to predict.")
        if task == "regression" or (task is None and is_number and not _are_codes(values, distinct)):
            return cls(name)
        labels = list(count_labels(values).index)
        if distinct > min(MAX_CLASSES, len(values) / 2):
            raise DataError(
                f"The target {quoted(name)} has {distinct:,} different values in {len(values):,} rows "
                f"({listed(labels, 3)}): too many for classes. If it holds numbers, write them all alike."
            )
        by_value = is_number and values.dtype.kind != "b"
        return cls(name, tuple(sorted(labels, key=float) if by_value else sorted(labels, key=label_key)))

    def apply(self, values: pd.Series) -> np.ndarray:
        """(rows,): floats, or class numbers from 0."""
        if self.classes is None:
            return as_floats(values)
        codes = label_codes(values, self.classes)
        if (codes < 0).any():
            raise DataError(f"{cell(values, codes < 0)} is not one of the classes {listed(self.classes)}.")
        return codes


def _are_codes(values: pd.Series, distinct: int) -> bool:
    named_so = _CLASS_NAME.fullmatch(str(values.name)) and not np.any(as_floats(values) % 1)
    return distinct == 2 or bool(named_so and distinct <= len(values) / 5)
