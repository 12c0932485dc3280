"""Reads a file into a DataFrame of numbers, dates and text."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from bnnppl.errors import DataError
from bnnppl.tables import delimited, limits, workbook
from bnnppl.tables.columns import Notation
from bnnppl.tables.conversion import convert
from bnnppl.tables.features import as_labels
from bnnppl.tables.layout import find_table
from bnnppl.tables.missing import find_stand_ins
from bnnppl.tables.numerals import parse_numbers
from bnnppl.tables.options import ReadOptions
from bnnppl.tables.schema import Schema, Source
from bnnppl.tables.text import find_column

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OTHER_FORMATS = (".ods", ".xlsb", ".numbers", ".zip", ".bz2", ".xz", ".zst", ".json", ".jsonl", ".npy", ".npz", ".nc")


@dataclass(frozen=True)
class Table:
    """A file's data, indexed by line.

    Attributes:
        notes: Sentences on what is not in it.
        notations: How the numbers and dates that came as text were written.
        unreadable: The lines of rows to predict whose cells fit no columns. They are rows of gaps in `frame`.
        kept: Columns to pass on as text.
    """

    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    notations: dict[str, Notation] = field(default_factory=dict)
    source: Source | None = None
    unreadable: tuple[int, ...] = ()
    kept: dict[str, pd.Series] = field(default_factory=dict)


def read_table(
    path: str | Path, options: ReadOptions | None = None, fitted: Schema | None = None, keep: tuple[str, ...] = ()
) -> Table:
    """Read delimited text, gzipped or not, an Excel workbook or a Parquet file; its first bytes say which.

    What is ambiguous or malformed raises a `DataError` with its line. With a `fitted` table these are rows to predict:
    only its inputs are read, as the kinds and in the notations that they had, and no row is left out for its gaps.
    """
    path = Path(path)
    try:
        if path.suffix.lower() in _OTHER_FORMATS:
            raise DataError(f"{path.suffix} files cannot be read. Save the table as CSV, xlsx or Parquet.")
        with path.open("rb") as opened:
            # A pipe can be read only once.
            file = opened if opened.seekable() else io.BytesIO(opened.read(limits.LIMITS["bytes"] + 1))
            limits.check(bytes=file.seek(0, io.SEEK_END))
            return _read(file, options or ReadOptions(), fitted, keep)
    except OSError as error:
        raise DataError(f"{path}: The file cannot be read: {error.strerror or error}.") from error
    except DataError as error:
        raise DataError(f"{path}: {error}") from error


def _read(file: BinaryIO, options: ReadOptions, fitted: Schema | None, keep: tuple[str, ...]) -> Table:
    file.seek(0)
    start = file.read(4)
    file.seek(0)
    if options.sheet is not None and start not in _WORKBOOK_STARTS:
        raise DataError("--sheet was given, but this is no Excel workbook.")
    if fitted and fitted.source:
        options = replace(options, missing=(*fitted.source.missing, *(options.missing or ())))

    separator, layout = "", None
    if start == b"PAR1":
        from bnnppl.tables.parquet import ParquetTable

        parquet = ParquetTable(file)
        names, notes, read = parquet.names, parquet.notes, parquet.columns
    else:
        if start in _WORKBOOK_STARTS:
            rows, notes = workbook.read_rows(file, options)
        else:
            (rows, separator), notes = delimited.read_rows(file, options.encoding, fitted), []
        layout = find_table(rows, options.header, fitted)
        names, notes, read = list(layout.names.values()), notes + layout.notes, layout.columns

    kept = {str(values.name): as_labels(values, gap="") for values in read(find_column(name, names) for name in keep)}
    if fitted:
        expected, known = _expected(fitted, separator), set(names)
        found = [name if name in known else find_column(name, names) for name in expected]
        columns: Iterator[pd.Series] = map(pd.Series.rename, read(found), expected, strict=True)
    else:
        expected, ignored = {}, {find_column(name, names) for name in options.ignore}
        columns = read(name for name in names if name not in ignored)
    values, notations = convert(columns, options, separator, expected)

    marks = list(options.missing or ())
    numbers = {name: column for name, column in values.items() if is_float_dtype(column)}
    if options.missing is None and not fitted:
        marks = find_stand_ins(list(numbers.values()))
        notes += [f"Took {mark} to mark a missing value (--missing='' says that it is real)." for mark in marks]
    if marks:  # -200 stands for -200,0 too
        values |= {name: column.mask(column.isin(parse_numbers(marks, "."))) for name, column in numbers.items()}
    frame = pd.DataFrame(values, copy=False)
    if layout and not fitted and _ends_with_totals(frame):
        notes.append(f"Left out line {frame.index[-1]}: the totals of the rows above.")
        frame = frame.iloc[:-1]
    source = Source(tuple(names), not layout or layout.has_names, separator, tuple(marks))
    return Table(frame, tuple(notes), notations, source, tuple(layout.ragged if layout and fitted else ()), kept)


def _expected(fitted: Schema, separator: str) -> dict[str, Notation]:
    """Semicolons in the place of commas are a sign that the decimal mark may have changed too."""
    expected = fitted.encoding.expected
    if separator == ";" and fitted.source and fitted.source.separator != ";":
        return {name: replace(n, convention=None) if n.convention == "." else n for name, n in expected.items()}
    return expected


def _ends_with_totals(frame: pd.DataFrame) -> bool:
    """Whether most numbers of the last row are their columns' sums, whatever its label and language."""
    numbers = frame.select_dtypes("number")
    if numbers.empty:
        return False
    last, above = numbers.iloc[-1], numbers.iloc[:-1]
    sums = np.isclose(last, above.sum(), rtol=1e-4, atol=0) & (last.abs() > above.abs().max())
    return len(above) > 4 and 2 * sums.sum() > last.count()
