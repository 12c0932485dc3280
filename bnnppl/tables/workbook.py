"""From a sheet of an Excel workbook to rows of cells, as text that leaves no doubt about a number or a date."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO, NamedTuple

from bnnppl.errors import DataError
from bnnppl.tables import limits
from bnnppl.tables.cells import Row
from bnnppl.tables.options import ReadOptions
from bnnppl.tables.text import listed, name_key, quoted

MAX_PACKING = 100  # real workbooks unpack to 3 to 30 times their size
SMALL = 5_000_000  # bytes to which any workbook may unpack
MAX_SETTINGS = 50_000_000  # bytes in a part that holds no cells, such as the styles
_LAST_ROW = 2**20  # of an Excel sheet
_DATA_PARTS = re.compile(r"xl/(worksheets/|sharedStrings|calcChain|pivotCache/|media/|model/)", re.IGNORECASE)
_HEAD = 1000  # rows that show how wide a table is


class Sheet(NamedTuple):
    name: str
    is_visible: bool
    values: Callable[[], Iterator[Sequence[Any]]]


def read_rows(file: BinaryIO, options: ReadOptions) -> tuple[Iterator[Row], list[str]]:
    """The rows of the named sheet, or else of the first with a table, and a note on that choice."""
    is_zip, size = file.read(2) == b"PK", file.seek(0, io.SEEK_END)
    most = max(SMALL, MAX_PACKING * size)
    file.seek(0)
    with _damage_named():
        sheets = _xlsx_sheets(file) if is_zip else _xls_sheets(file)
        sheet = _choose(sheets, options.sheet)
    others = [other.name for other in sheets if other.is_visible and other is not sheet]
    notes = [f"Read the sheet {quoted(sheet.name)}, and not {listed(others)} (--sheet NAME says otherwise)."]
    return _of_one_width(_rows(sheet, options.decimal or ".", most)), notes if others else []


@contextmanager
def _damage_named() -> Iterator[None]:
    """The libraries raise errors of many kinds at a damaged file, and warn of styles, which do not matter here."""
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        yield
    except DataError, ImportError:
        raise
    except Exception as error:
        raise DataError(
            f"The file is damaged, locked by a password, or not an Excel workbook ({error}). Save it as xlsx or CSV."
        ) from error


def _xlsx_sheets(file: BinaryIO) -> list[Sheet]:
    import openpyxl

    # zipfile gives no more of a part than its stated size.
    parts = zipfile.ZipFile(file).infolist()
    limits.check(bytes=sum(part.file_size for part in parts))
    _check_packing(sum(max(part.file_size - MAX_PACKING * part.compress_size, 0) for part in parts), SMALL)
    if any(part.file_size > MAX_SETTINGS for part in parts if not _DATA_PARTS.match(part.filename)):
        raise DataError(f"The workbook's styles pass the limit of {MAX_SETTINGS:,} bytes. Save the sheet as CSV.")
    book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # many programs state them wrongly
    return [Sheet(s.title, s.sheet_state == "visible", partial(s.iter_rows, values_only=True)) for s in book.worksheets]


def _xls_sheets(file: BinaryIO) -> list[Sheet]:
    import xlrd

    book = xlrd.open_workbook(file_contents=file.read(), logfile=io.StringIO(), ragged_rows=True)

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return moment.time() if cell.value < 1 else moment
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return "#N/A"
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    def values(sheet: Any) -> Iterator[list[Any]]:
        return (list(map(value, row)) for row in sheet.get_rows())

    return [Sheet(sheet.name, not sheet.visibility, partial(values, sheet)) for sheet in book.sheets()]


def _check_packing(size: int, most: int) -> None:
    if size > most:
        raise DataError(f"The workbook unpacks to more than the limit of {MAX_PACKING} times its size. Save it as CSV.")


def _choose(sheets: list[Sheet], name: str | None) -> Sheet:
    if name is not None:
        for sheet in sheets:
            if name_key(sheet.name) == name_key(name):
                return sheet
        raise DataError(f"There is no sheet {quoted(name)}. The sheets are {listed(s.name for s in sheets)}.")

    def likeness(sheet: Sheet) -> tuple[bool, int, int]:
        """A cover or a list of the columns' meanings has few rows, or few with numbers."""
        rows = [[value for value in row if value not in (None, "")] for row in islice(sheet.values(), 50)]
        with_numbers = sum(any(isinstance(value, int | float) for value in row) for row in rows)
        return sheet.is_visible, min(sum(map(bool, rows)), 2) + (with_numbers >= 10), min(with_numbers, 1)

    return max(sheets, key=likeness)


def _rows(sheet: Sheet, decimal: str, most: int) -> Iterator[Row]:
    """Rows without their trailing blanks. Blank rows at the end of the sheet are not given."""
    cell_count = characters = last = 0
    with _damage_named():
        for line, values in enumerate(sheet.values(), 1):
            if line > _LAST_ROW:
                raise DataError(f"The sheet has more than Excel's limit of {_LAST_ROW:,} rows.")
            if not values:
                continue
            limits.check(columns=len(values), cells=(cell_count := cell_count + len(values)))
            if values.count(None) == len(values):
                continue
            cells = ["" if value is None else _text(value, decimal) for value in values]
            _check_packing(characters := characters + sum(map(len, cells)), most)  # many cells can share one text
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield from (Row(blank, []) for blank in range(last + 1, line) if last)
                yield Row(last := line, cells)


def _of_one_width(rows: Iterable[Row]) -> Iterator[Row]:
    """Cells to the right of all those in the first rows belong to no column."""
    head = list(islice(rows, _HEAD))
    width = max((len(row.cells) for row in head), default=0)
    for line, cells in chain(head, rows):
        cells = cells[:width]
        yield Row(line, cells + [""] * (width - len(cells)) if any(cells) else [])


def _text(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return (text + "0" if text[-4:-3] == "." and "e" not in text else text).replace(".", decimal)  # not 1.234
    if isinstance(value, datetime.timedelta):
        return _text(value / datetime.timedelta(hours=1), decimal)
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else str(value)
