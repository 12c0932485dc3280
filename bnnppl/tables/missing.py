"""How people mark a missing value. The marks are in lower case."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from bnnppl.errors import DataError
from bnnppl.tables.text import place

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING_TEXT = frozenset({"", "?", "na", "n/a", "nan", "null", "<na>", "\\n", *_SPREADSHEET_ERRORS})
# Among text these are real labels, as in "none", "mild", "severe" or "+", "-".
MISSING_NUMBER = MISSING_TEXT | {"none", "missing", "nat", "n.a.", "-", "--", "–", "—", ".", ".."}


def find_stand_ins(columns: list[pd.Series]) -> list[str]:
    """Numbers like -999 that stand for "missing", because they lie far from the other values of several columns.

    Where only one column shows that, or the number is an ordinary value of another, the user has to say.
    """
    suspects: dict[str, list[pd.Series]] = {}
    for column in columns:
        for text in _suspects(column.dropna().to_numpy()):
            suspects.setdefault(text, []).append(column)
    for text, (column, *others) in suspects.items():
        value = float(text)
        if not others or any(other.min() < value < other.max() and (other == value).any() for other in columns):
            raise DataError(
                f"{place(column.index, np.argmax(column == value), column.name)}: {text} is far from every other "
                f"value. If it marks a missing value, pass --missing={text}; if it is real, pass --missing=''."
            )
    return list(suspects)


def _suspects(values: np.ndarray) -> Iterator[str]:
    """The extremes that look like a mark and lie over twice the other values' range from them."""
    if not len(values):
        return
    for extreme, pattern in ((values.min(), r"-(9{2,}|[1-9]0{2,})"), (values.max(), r"9{3,}")):
        if re.fullmatch(pattern, text := f"{extreme:.15g}"):
            others = values[values != extreme]
            if len(pd.unique(others)) > 2 and np.abs(others - extreme).min() > 2 * np.ptp(others):
                yield text
