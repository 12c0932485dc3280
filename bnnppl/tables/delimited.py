"""From a delimited text file to rows of cells."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bnnppl.errors import DataError

MAX_BYTES = 500_000_000
MAX_CELLS = 50_000_000
MAX_COLUMNS = 20_000

# Of two separators that split the rows equally well, the earlier wins: commas may be decimal ones.
SEPARATORS = "\t;|,"
OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".zip", ".json", ".jsonl", ".npy", ".npz")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(path: Path, encoding: str) -> tuple[list[Row], str]:
    """The rows that are not blank, each with its line number, and the separator."""
    text = _read_text(path, encoding)
    separator = _find_separator(text)
    if text.count(separator) + max(text.count("\n"), text.count("\r")) > MAX_CELLS:
        raise DataError(f"The file has more than the limit of {MAX_CELLS:,} cells. Use a sample of its rows.")
    return list(_split(text, separator, strict=True)), separator


def _read_text(path: Path, encoding: str) -> str:
    suffix = path.suffix.lower()
    if suffix in OTHER_FORMATS:
        raise DataError(f"{suffix} files cannot be read. Save the table as CSV.")
    try:
        with gzip.open(path) if suffix == ".gz" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"The file cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    if len(data) > MAX_BYTES:
        raise DataError(f"The file holds more than the limit of {MAX_BYTES:,} bytes. Use a sample of its rows.")
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise DataError(f"{encoding!r} is not the name of a text encoding.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"Line {line} is not {encoding} text. Save the file as CSV in UTF-8, or name its encoding, "
            "as in --encoding cp1252."
        ) from error


def _find_separator(text: str) -> str:
    """The separator that gives the most of the first rows one and the same number of cells."""
    if stated := re.match(r'"?sep=(.)"?[\r\n]', text, re.IGNORECASE):
        return stated[1]
    head = text[:2_000_000].strip()
    if not head:
        raise DataError("The file is empty.")

    def agreement(separator: str) -> float:
        widths = [len(row.cells) for row in islice(_split(head, separator, strict=False), 200)]
        return max(Counter(width for width in widths if width > 1).values(), default=0) / max(len(widths), 1)

    best = max(SEPARATORS, key=agreement)
    if agreement(best) > 0.3:
        return best
    if agreement(" ") > 0.8:
        return " "
    raise DataError("No table was found: it needs two or more columns, separated by commas, semicolons, tabs or bars.")


def _split(text: str, separator: str, strict: bool) -> Iterator[Row]:
    source = io.StringIO(text, newline="")
    stream = (line.strip() for line in source) if separator == " " else source
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if strict and len(cells) > MAX_COLUMNS:
                raise DataError(f"Line {line} has more than the limit of {MAX_COLUMNS:,} columns.")
            if any(map(str.strip, cells)):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise DataError(f"Line {line} has a stray or unclosed quote, or an overlong cell: {error}.") from error
