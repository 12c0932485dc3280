"""Finds the table among a file's rows: its column names and its data, apart from titles, units and totals."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice

import pandas as pd

from bnnppl.errors import DataError
from bnnppl.tables.cells import Cells, Row
from bnnppl.tables.features import Category
from bnnppl.tables.heading import Heading, find_heading, is_value
from bnnppl.tables.missing import MISSING_NUMBER
from bnnppl.tables.schema import Schema
from bnnppl.tables.text import lines, name_key

_HEAD = 2000  # rows that show the layout
_BLOCK = 100_000  # cells that are stored at a time
_SUMMARY = re.compile(r"((grand |sub-?)?totals?|sum|mean|average|median):?")
_STARTS_AS_VALUE = re.compile(r"\W*\d|[a-z]{3,9}\.? \d")
# Rows with too few or too many cells are tolerated while they are this rare. More mean that the file is misread.
_RAGGED_SHARE = 0.01


@dataclass
class Layout:
    """A table's cells and the names of its columns, by position.

    Attributes:
        notes: Sentences on the lines that were left out.
        ragged: The lines whose cells fit no columns.
    """

    cells: Cells
    names: dict[int, str] = field(default_factory=dict)
    has_names: bool = True
    notes: list[str] = field(default_factory=list)
    ragged: list[int] = field(default_factory=list)

    def columns(self, names: Iterable[str]) -> Iterator[pd.Series]:
        """One at a time, indexed by line."""
        positions, index = {name: position for position, name in self.names.items()}, self.cells.lines
        return (pd.Series(self.cells.column(positions[name]), index, object, name) for name in names)


def find_table(rows: Iterator[Row], header_line: int | None, fitted: Schema | None = None) -> Layout:
    """With a `fitted` table these are rows to predict, so blank and ragged ones are kept, as rows of gaps."""
    rows = dropwhile(lambda row: not row.cells, rows) if fitted else (row for row in rows if row.cells)
    head = list(islice(rows, _HEAD))
    filled = [row for row in head if row.cells]
    if len(filled) < (1 if fitted else 2):
        raise DataError("The file has no rows of data.")
    widths = Counter(len(row.cells) for row in filled if len(row.cells) > 1).most_common(1)
    if not widths and not fitted:
        raise DataError("No table was found: it needs two or more columns.")
    width = widths[0][0] if widths else 1
    heading = find_heading(filled, width, header_line, fitted)

    layout = Layout(Cells(width), has_names=heading.names is not None)
    if above := [row.line for row in filled if row.line < heading.end and row is not heading.names]:
        layout.notes.append(f"Left out {lines(above)}: titles or units above the data.")
    first = min((_first_filled(row) for row in filled if len(row.cells) == width), default=0)
    body = (row for row in chain(head, rows) if row.line >= heading.end)
    _store(_data_rows(body, heading, width, first, fitted, layout), width, fitted, layout)
    layout.names = heading.column_names(
        [index for index in range(width) if layout.cells.is_filled(index)], width, fitted
    )
    if heading.names is None and not fitted:
        count = len(layout.names)
        layout.notes.append(f"No line holds names (--header LINE says otherwise), so columns are 1 to {count}.")
    return layout


def _data_rows(
    rows: Iterable[Row], heading: Heading, width: int, first: int, fitted: Schema | None, layout: Layout
) -> Iterator[Row]:
    """`first` is the position of the table's first column."""
    names = heading.repeatable()
    lead = name_key(heading.names.cells[first]) if heading.names and first < len(heading.names.cells) else ""
    is_number = fitted and any(name_key(n) == lead and v.kind != "text" for n, v in fitted.encoding.expected.items())
    headings, blanks, gaps = [], [], [""] * width
    count, stray_width, follows_data = 0, 0, True
    for row in rows:
        if not (cells := row.cells):
            blanks += [row.line] * follows_data
            continue
        start = first if len(cells) > first else 0
        is_heading = bool(names) and cells[start].strip() == names[start] and list(map(str.strip, cells)) == names
        if width > 1 and not (any(map(str.strip, cells[start + 1 :])) or is_value(cells[start])):
            word = name_key(cells[start])
            may_be_data = not is_number or word in MISSING_NUMBER or _STARTS_AS_VALUE.match(word)
            is_heading = not (
                fitted and len(cells) == width and may_be_data and (not blanks or word in _labels(fitted))
            )
        follows_data = not is_heading
        if is_heading:
            headings.append(row.line)
            blanks = []
            continue
        if blanks:
            yield from (Row(line, gaps) for line in blanks)
            blanks = []
        if len(cells) == width:
            count += 1
            yield row
        else:
            stray_width = stray_width or len(cells)
            layout.ragged.append(row.line)
            yield from [Row(row.line, gaps)] * bool(fitted)
    if len(blanks) == 1:  # more are a spreadsheet's padding
        yield Row(blanks[0], gaps)

    if len(ragged := layout.ragged) > _RAGGED_SHARE * count:
        raise DataError(
            f"Line {ragged[0]} has {stray_width} cells where most lines have {width}. Look for a "
            f"missing separator, or one inside a value that is not quoted, on {lines(ragged)}."
        )
    if headings:
        layout.notes.append(f"Left out {lines(headings)}: text in the first cell alone, or the column names again.")
    if ragged:
        verb = "No prediction for" if fitted else "Left out"
        layout.notes.append(f"{verb} {lines(ragged)}: not {width} cells, so they fit no columns.")


def _store(rows: Iterator[Row], width: int, fitted: Schema | None, layout: Layout) -> None:
    size = max(50, _BLOCK // width)
    last = list(islice(rows, size))
    while len(more := list(islice(rows, size))) == size:
        layout.cells.extend(last)
        last = more
    last += more
    while len(last) > 1 and _is_summary(last, fitted):
        layout.notes.append(f"Left out line {last.pop().line}: a summary of the rows above.")
    if not last:
        raise DataError("The file has no rows of data.")
    layout.cells.extend(last)


def _is_summary(rows: list[Row], fitted: Schema | None) -> bool:
    """Whether the last row starts with a word like "Total" that is no category of its column."""
    column = _first_filled(rows[-1])
    label = rows[-1].cells[column]
    if not _SUMMARY.fullmatch(name_key(label)) or (fitted and name_key(label) in _labels(fitted)):
        return False
    return all(row.cells[column] != label for row in rows[:-1])


def _first_filled(row: Row) -> int:
    return next((index for index, cell in enumerate(row.cells) if cell.strip()), 0)


def _labels(fitted: Schema) -> set[str]:
    groups = [feature.labels for feature in fitted.encoding.features if isinstance(feature, Category)]
    return set(map(name_key, chain(*groups, fitted.target.classes or ())))
