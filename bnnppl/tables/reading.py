"""Reads a file into a DataFrame of numbers, dates and text."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bnnppl.errors import DataError
from bnnppl.tables.columns import Column
from bnnppl.tables.delimited import read_rows
from bnnppl.tables.layout import find_table
from bnnppl.tables.missing import refuse_stand_ins
from bnnppl.tables.numerals import parse_numbers
from bnnppl.tables.options import ReadOptions
from bnnppl.tables.text import find_column


@dataclass(frozen=True)
class Table:
    """A file's data, indexed by line, and sentences on the lines that are not in it."""

    frame: pd.DataFrame
    notes: tuple[str, ...] = ()


def read_table(path: str | Path, options: ReadOptions | None = None) -> Table:
    """Read delimited text, gzipped or not. What is ambiguous or malformed raises a `DataError` with its line."""
    options = options or ReadOptions()
    try:
        rows, separator = read_rows(Path(path), options.encoding)
        cells, notes = find_table(rows, options.header)
        del rows  # large, and no longer needed
        cells = cells.drop(columns=[find_column(name, list(cells)) for name in options.ignore])
        frame = _convert(cells, options, separator)
    except DataError as error:
        raise DataError(f"{path}: {error}") from error
    if _ends_with_totals(frame):
        notes.append(f"Left out line {frame.index[-1]}: the totals of the rows above.")
        frame = frame.iloc[:-1]
    return Table(frame, tuple(notes))


def _convert(cells: pd.DataFrame, options: ReadOptions, separator: str) -> pd.DataFrame:
    marks = list(options.missing or ())
    columns = [Column(cells[name], marks, options.decimal, options.dates) for name in cells]
    conventions = {kind: _shared_convention(columns, kind) for kind in ("number", "date")}
    converted = {}
    for column in columns:
        convention = conventions.get(column.kind)
        if column.kind == "number" and convention is None and separator in ", " and not column.holds(","):
            convention = "."  # nobody groups digits with points in a file that is separated by commas
        values = column.convert(convention)
        if column.kind == "number":
            values = values.mask(values.isin(parse_numbers(marks, ".")))  # -200 stands for -200,0 too
            if options.missing is None:
                refuse_stand_ins(values)
        converted[column.name] = values
    return pd.DataFrame(converted, index=cells.index)


def _shared_convention(columns: list[Column], kind: str) -> str | None:
    """The convention of the columns that fit only one, if they agree. It settles the columns that fit several."""
    certain = {next(iter(column.readings)) for column in columns if column.kind == kind and len(column.readings) == 1}
    return certain.pop() if len(certain) == 1 else None


def _ends_with_totals(frame: pd.DataFrame) -> bool:
    """Whether most numbers of the last row are their columns' sums, whatever its label and language."""
    numbers = frame.select_dtypes("number")
    last, above = numbers.iloc[-1], numbers.iloc[:-1]
    sums = np.isclose(last, above.sum(), rtol=1e-4, atol=0) & (last.abs() > above.abs().max())
    return len(above) > 4 and 2 * sums.sum() > last.count()
