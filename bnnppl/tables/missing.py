"""How people mark a missing value. The marks are in lower case."""

import re

import pandas as pd

from bnnppl.errors import DataError
from bnnppl.tables.text import quoted

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING_TEXT = frozenset({"", "?", "na", "n/a", "nan", "null", "<na>", "\\n", *_SPREADSHEET_ERRORS})
# Among text these are real labels, as in "none", "mild", "severe" or "+", "-".
MISSING_NUMBER = MISSING_TEXT | {"none", "missing", "nat", "n.a.", "-", "--", "–", "—", ".", ".."}


def refuse_stand_ins(column: pd.Series) -> None:
    """Stop at a number like -999 that lies over twice the other values' range from them: it may mean "missing"."""
    values = column.dropna()
    for extreme, pattern in ((values.min(), r"-(9{2,}|[1-9]0{2,})"), (values.max(), r"9{3,}")):
        if not re.fullmatch(pattern, text := f"{extreme:.15g}"):
            continue
        others = values[values != extreme]
        if others.nunique() > 2 and (others - extreme).abs().min() > 2 * (others.max() - others.min()):
            raise DataError(
                f"Line {values.index[values == extreme][0]}, column {quoted(column.name)}: {text} is far from every "
                f"other value. If it marks a missing value, pass --missing={text}; if it is real, pass --missing=''."
            )
