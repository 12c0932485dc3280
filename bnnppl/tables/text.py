"""Users' names and labels: when two are the same, and how they are quoted in messages."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import SupportsIndex

import pandas as pd

from bnnppl.errors import DataError

_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ufeff]")


def tidy(text: str) -> str:
    """One line of text, without padding or control characters."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def tidy_all(texts: list[str]) -> list[str]:
    """`tidy` for each text, at little cost where all are plain numbers or words."""
    joined = "".join(texts)
    return texts if joined.isascii() and joined.isprintable() and " " not in joined else list(map(tidy, texts))


def name_key(name: object) -> str:
    """Column names match whatever their letter case and padding."""
    return unicodedata.normalize("NFKC", tidy(str(name))).casefold()


def label_key(label: object) -> str:
    """Labels match like names, except for short codes, where case has a meaning: grades a and A, genes Aa and AA."""
    key = name_key(label)
    return key if len(key) > 2 or key in ("no", "ok") else tidy(str(label))


def find_column(wanted: str, names: Sequence[str]) -> str:
    """The column that `wanted` refers to, or an error with the nearest names."""
    if wanted in names:
        return wanted
    keys = [name_key(name) for name in names]
    if keys.count(key := name_key(wanted)) == 1:
        return names[keys.index(key)]
    close = difflib.get_close_matches(key, keys) + [other for other in keys if key in other]
    nearest = [name for name, other in zip(names, keys, strict=True) if other in close]
    hint = f"Did you mean {listed(nearest, 5)}?" if nearest else f"The columns are {listed(names, 30)}."
    raise DataError(f"There is no column {quoted(wanted)}. {hint}")


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(values: Iterable[object], most: int = 6) -> str:
    """The first few values, with text in quotes."""
    values = list(values)
    shown = ", ".join(quoted(value) if isinstance(value, str) else str(value) for value in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")


def place(rows: pd.Index, position: SupportsIndex, column: object) -> str:
    """Where a cell stands."""
    return f"{'Line' if rows.name == 'line' else 'Row'} {rows[position]}, column {quoted(column)}"


def lines(numbers: Sequence[int], word: str = "line") -> str:
    return f"{word}{'s' if len(numbers) > 1 else ''} {listed(numbers)}"
