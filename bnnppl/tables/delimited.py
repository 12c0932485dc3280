"""From a delimited text file to rows of cells."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import BinaryIO

from bnnppl.errors import DataError
from bnnppl.tables import limits
from bnnppl.tables.cells import Row
from bnnppl.tables.schema import Schema
from bnnppl.tables.text import name_key

# Of two separators that split the rows equally well, the earlier wins: commas may be decimal ones.
SEPARATORS = "\t;|,"
_ONE_COLUMN = "\x1f"  # stands for the separator of a file that has none
_BLOCK = 2**24  # bytes at a time; a line must be shorter


def read_rows(file: BinaryIO, encoding: str, fitted: Schema | None = None) -> tuple[Iterator[Row], str]:
    """The rows of text, gzipped or not, and the separator. Only the inputs of a `fitted` table may be one column."""
    is_packed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    stream = gzip.GzipFile(fileobj=file) if is_packed else file
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError as error:
        raise DataError(f"{encoding!r} is not the name of a text encoding.") from error
    try:
        separator = _survey(_blocks(stream, encoding), fitted)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"The file cannot be read: {error}.") from error
    stream.seek(0)
    text = io.TextIOWrapper(stream, encoding, newline="")
    return _split(chain([text.readline().removeprefix("\ufeff")], text), separator, strict=True), separator


def _blocks(stream: BinaryIO | gzip.GzipFile, encoding: str) -> Iterator[str]:
    decoder, size, line = codecs.getincrementaldecoder(encoding)(), 0, 1
    while True:
        block = stream.read(_BLOCK)
        limits.check(bytes=(size := size + len(block)))
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            line += block.count(b"\n", 0, getattr(error, "start", 0))
            raise DataError(
                f"Line {line} is not {encoding} text. Save the file as CSV in UTF-8, or name its encoding, "
                "as in --encoding cp1252."
            ) from error
        ends = max(text.count("\n"), text.count("\r"))
        if len(block) == _BLOCK and not ends:
            raise DataError(f"Line {line} is longer than the limit of {_BLOCK:,} bytes.")
        limits.check(rows=(line := line + ends))
        yield text
        if not block:
            return


def _survey(blocks: Iterator[str], fitted: Schema | None) -> str:
    """The separator, after a quick pass that refuses a file that is too large or not text."""
    first = next(blocks)
    separator, cells = _find_separator(first[:2_000_000].removeprefix("\ufeff"), fitted), 0
    for text in chain([first], blocks):
        if separator != " ":  # spaces also pad
            limits.check(cells=(cells := cells + text.count(separator) + text.count("\n")))
    return separator


def _find_separator(text: str, fitted: Schema | None) -> str:
    """The separator that gives the most of the first rows one and the same number of cells."""
    if stated := re.match(r'"?sep=([^"\r\n])"?[\r\n]', text, re.IGNORECASE):
        return stated[1]
    if not (head := text.strip(" \r\n")).strip():
        raise DataError("The file is empty.")

    def sample(separator: str) -> list[list[str]]:
        rows = _split(io.StringIO(head, newline=""), separator, strict=False)
        return list(islice((row.cells for row in rows if row.cells), 200))

    def agreement(separator: str) -> float:
        widths = list(map(len, sample(separator)))
        return max(Counter(width for width in widths if width > 1).values(), default=0) / max(len(widths), 1)

    if fitted and len(fitted.encoding.features) == 1:
        if name_key(fitted.encoding.features[0].column) in (name_key(cells[0]) for cells in sample(_ONE_COLUMN)[:1]):
            return _ONE_COLUMN
        if fitted.source and not fitted.source.has_names and fitted.source.separator:
            return fitted.source.separator  # a comma in a lone column may be a decimal one
    best = max(SEPARATORS, key=agreement)
    if agreement(best) > 0.3:
        return best
    if agreement(" ") > 0.8:
        return " "
    if fitted:
        return _ONE_COLUMN
    raise DataError("No table was found: it needs two or more columns, separated by commas, semicolons, tabs or bars.")


def _split(source: Iterable[str], separator: str, strict: bool) -> Iterator[Row]:
    """An empty line is no row, except between the values of a lone column, where it is how a gap is saved."""
    stream = (line.strip() for line in source) if separator == " " else source
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)
    line, empty, widest = 1, 0, limits.LIMITS["columns"]
    try:
        for cells in reader:
            if strict and len(cells) > widest:
                limits.check(columns=len(cells))
            if separator == _ONE_COLUMN and not cells:
                empty += 1
            elif empty:
                yield from (Row(earlier, []) for earlier in range(line - empty, line))
                empty = 0
            if any(map(str.strip, cells)):
                yield Row(line, cells)
            elif len(cells) > (separator != _ONE_COLUMN):
                yield Row(line, [])
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise DataError(f"Line {line} has a stray or unclosed quote, or an overlong cell: {error}.") from error
