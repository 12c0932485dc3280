"""Gives every column of a table one of three types: floats, timestamps or categories."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_complex_dtype, is_datetime64_any_dtype, is_numeric_dtype

from bnnppl.errors import DataError
from bnnppl.tables.columns import Column, Notation
from bnnppl.tables.features import as_labels
from bnnppl.tables.numerals import CURRENCY
from bnnppl.tables.options import ReadOptions
from bnnppl.tables.text import quoted

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


def convert(
    columns: Iterable[pd.Series],
    options: ReadOptions,
    separator: str = "",
    fitted: Mapping[str, Notation] | None = None,
) -> tuple[dict[str, pd.Series], dict[str, Notation]]:
    """The columns' values, and the notation of the numbers and dates that came as text.

    A column that can be read in two ways follows the table's other columns, or else its notation in the `fitted`
    table, which also fixes its kind. `separator` is the one between the cells of a text file.
    """
    fitted = fitted or {}
    values, notations, ambiguous = {}, {}, {}
    for cells in columns:
        name = str(cells.name)
        kind = fitted[name].kind if name in fitted else None
        values[name] = cells = _native(cells, kind)
        if cells.dtype != object:
            continue
        column = Column(cells, options, kind)
        if column.kind != "text":
            notations[name] = column.notation
        if column.is_ambiguous:
            ambiguous[name] = column
        else:
            values[name] = column.convert()

    shown = {name: notation for name, notation in notations.items() if notation.convention}
    known = {name: notation.convention for name, notation in fitted.items() if notation.convention}
    like_fitted = all(known.get(name, notation.convention) == notation.convention for name, notation in shown.items())
    shared = {kind: _shared(shown.values(), kind) for kind in ("number", "date")}
    for name, notation in notations.items():
        _check_unit(name, notation, fitted.get(name, notation))
        convention = notation.convention or (known.get(name) if like_fitted else None) or shared.get(notation.kind)
        if name in ambiguous:
            column = ambiguous[name]
            by_default = not shared["number"] if separator in (",", " ") else not (separator or convention)
            if column.kind == "number" and by_default and not column.holds(","):
                convention = "."  # nobody groups digits with points in a file that is separated by commas
            values[name] = column.convert(convention)
        notations[name] = replace(notation, convention=convention)
    return values, notations


def _shared(notations: Iterable[Notation], kind: str) -> str | None:
    """The convention of the columns that fit only one, if they agree."""
    conventions = {notation.convention for notation in notations if notation.kind == kind}
    return conventions.pop() if len(conventions) == 1 else None


def _check_unit(name: str, found: Notation, fitted: Notation) -> None:
    # A currency only says what bare numbers meant, but 7% or 7k is not 7.
    if found.unit and found.unit != fitted.unit and (fitted.unit or not re.fullmatch(CURRENCY, found.unit)):
        before = f"in {quoted(fitted.unit)}" if fitted.unit else "bare numbers"
        raise DataError(f"Column {quoted(name)} is in {quoted(found.unit)}, but the fitted values were {before}.")


def _native(values: pd.Series, kind: str | None) -> pd.Series:
    """The values as floats, timestamps in UTC or categories if that is what they are, and otherwise as text cells."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        if kind in (None, "text"):
            return values
        values = values.astype(object)
    if is_complex_dtype(values):
        raise DataError(f"Complex data not supported: column {quoted(values.name)}.")
    found = infer_dtype(values.dropna() if values.dtype == object else values)
    if kind == "text":
        return as_labels(values, gap="")
    if found == "period":
        values = values.astype(pd.PeriodIndex(values).dtype).dt.to_timestamp()
    elif found in ("timedelta", "timedelta64"):
        values = pd.to_timedelta(values).dt.total_seconds()
    if kind != "date" and (is_numeric_dtype(values) or found in _NUMBERS):
        return pd.Series(values.to_numpy(float, na_value=np.nan), index=values.index, name=values.name)
    if kind in (None, "date") and (is_datetime64_any_dtype(values) or found in ("date", "datetime", "datetime64")):
        return pd.to_datetime(values, utc=True).dt.tz_localize(None).dt.as_unit("us")
    cells = values.to_numpy(object, na_value="")
    if found != "string":
        cells = np.array([str(cell) for cell in cells], dtype=object)
    return pd.Series(cells, index=values.index, name=values.name, dtype=object)
