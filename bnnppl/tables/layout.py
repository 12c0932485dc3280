"""Finds the table among a file's rows: its column names and its data, apart from titles, units and totals."""

import re
from collections import Counter

import pandas as pd

from bnnppl.errors import DataError
from bnnppl.tables.delimited import Row
from bnnppl.tables.missing import MISSING_NUMBER
from bnnppl.tables.text import lines, name_key, tidy

# A number, a date or a time: digits and no letters but those of an exponent or an ISO timestamp.
_VALUE = re.compile(r"\W*\d[\d\WeETZ]*")
_SUMMARY = re.compile(r"((grand |sub-?)?totals?|sum|mean|average|median):?")
# Rows with too few or too many cells are left out while they are this rare. More mean that the file is misread.
_RAGGED_SHARE = 0.01


def find_table(rows: list[Row], header_line: int | None) -> tuple[pd.DataFrame, list[str]]:
    """The cells, as text under their column names and indexed by line, and notes on the lines that were left out."""
    if len(rows) < 2:
        raise DataError("The file has no rows of data.")
    width = Counter(len(row.cells) for row in rows if len(row.cells) > 1).most_common(1)
    if not width:
        raise DataError("No table was found: it needs two or more columns.")
    header, start = _locate(rows, width[0][0]) if header_line is None else _as_told(rows, header_line)
    notes = []
    if above := [row.line for row in rows[:start] if row is not header]:
        notes.append(f"Left out {lines(above)}: titles or units above the data.")
    body = _data_rows(rows[start:], header, width[0][0], notes)

    cells = pd.DataFrame([row.cells for row in body], index=[row.line for row in body], dtype=object)
    names = _names(header, cells)
    cells = cells[list(names)].set_axis(list(names.values()), axis=1).rename_axis("line")
    if header is None:
        notes.append(f"No line holds names (--header LINE says otherwise), so columns are 1 to {len(names)}.")
    return cells, notes


def _as_told(rows: list[Row], line: int) -> tuple[Row | None, int]:
    if line == 0:
        return None, 0
    for index, row in enumerate(rows):
        if row.line == line:
            return row, index + 1
    raise DataError(f"--header {line}: that line is blank, or past the end of the file.")


def _locate(rows: list[Row], width: int) -> tuple[Row | None, int]:
    """The row of names, and the position of the first row of data.

    A heading has words in columns that hold values further down. Of adjacent headings (groups, names, units), the one
    with the most distinct cells holds the names.
    """
    sample = [[name_key(cell) for cell in row.cells] for row in rows[:200]]
    lower = [cells for cells in sample[len(sample) // 2 :] if len(cells) == width]
    columns = [[cell for cell in column if cell not in MISSING_NUMBER] for column in zip(*lower, strict=True)]
    numeric = {index for index, column in enumerate(columns) if 2 * sum(map(_is_value, column)) > len(column)}
    used = sum(map(bool, columns))

    headings: list[Row] = []
    for start, (row, cells) in enumerate(zip(rows, sample, strict=False)):
        telling = [cell for index, cell in enumerate(cells) if index in numeric and cell not in MISSING_NUMBER]
        values = sum(map(_is_value, telling))
        words = len(telling) - values
        wide = len(cells) >= used - 1 and sum(map(bool, cells)) > max(1, used / 2)
        if not wide:
            if len(cells) == width and (values or headings) and not words:
                break
        elif words and not (headings and values >= words):
            headings = [*headings, row] if headings and headings[-1].line + 1 == row.line else [row]
        elif not headings and (_counts_up(cells) or (not values and not _recurs(cells, sample[start + 1 :]))):
            return row, start + 1
        elif len(cells) == width or headings:
            break
    else:
        raise DataError("No rows of data were found. Name the line that holds the column names with --header LINE.")
    return max(headings, key=lambda row: len({cell.strip() for cell in row.cells} - {""}), default=None), start


def _is_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell.upper()) is not None


def _counts_up(cells: list[str]) -> bool:
    """Whether these are the names 0, 1, 2, ... that pandas gives to unnamed columns."""
    names = [cell for cell in cells if cell]
    return len(names) > 2 and names == [str(index) for index in range(len(names))]


def _recurs(cells: list[str], below: list[list[str]]) -> bool:
    """Whether most cells come again in their own columns, as categories do and names do not."""
    others = [row for row in below if len(row) == len(cells)]
    return 2 * sum(any(row[index] == cell for row in others) for index, cell in enumerate(cells)) > len(cells)


def _data_rows(rows: list[Row], header: Row | None, width: int, notes: list[str]) -> list[Row]:
    names = [cell.strip() for cell in header.cells] if header else []
    body, headings, ragged = [], [], []
    for row in rows:
        repeats_header = names and row.cells[0].strip() == names[0] and [cell.strip() for cell in row.cells] == names
        lone_word = not any(map(str.strip, row.cells[1:])) and not _is_value(row.cells[0])
        if lone_word or (repeats_header and not _counts_up(names)):
            headings.append(row.line)
        elif len(row.cells) != width:
            ragged.append(row)
        else:
            body.append(row)
    if len(ragged) > _RAGGED_SHARE * len(body):
        raise DataError(
            f"Line {ragged[0].line} has {len(ragged[0].cells)} cells where most lines have {width}. Look for a "
            f"missing separator, or one inside a value that is not quoted, on {lines([row.line for row in ragged])}."
        )
    if not body:
        raise DataError("The file has no rows of data.")
    if headings:
        notes.append(f"Left out {lines(headings)}: text in the first cell alone, or the column names again.")
    if ragged:
        notes.append(f"Left out {lines([row.line for row in ragged])}: not {width} cells, so they fit no columns.")
    while len(body) > 1 and _is_summary(body):
        notes.append(f"Left out line {body.pop().line}: a summary of the rows above.")
    return body


def _is_summary(body: list[Row]) -> bool:
    """Whether the last row starts with a word like "Total" that is no category of its column."""
    column, label = next((index, cell) for index, cell in enumerate(body[-1].cells) if cell.strip())
    return bool(_SUMMARY.fullmatch(name_key(label))) and all(row.cells[column] != label for row in body[:-1])


def _names(header: Row | None, cells: pd.DataFrame) -> dict[int, str]:
    """A distinct name for each column, by position. Columns with neither a name nor a value have none."""
    given = [tidy(cell) for cell in header.cells] if header else []
    filled = [index for index in cells if any(map(str.strip, cells[index]))]
    if header and (filled[-1] >= len(given) or any(given[cells.shape[1] :])):
        raise DataError(
            f"Line {header.line} has {len(given)} column names, but the rows have {cells.shape[1]} cells. Give every "
            "column a name, row names too, and quote values that hold the separator."
        )
    given += [""] * cells.shape[1]
    kept = set(filled)
    names = {index: given[index] or str(index + 1) for index in cells if given[index] or index in kept}
    counts = Counter(names.values())
    return {index: name if counts[name] == 1 else f"{name} (column {index + 1})" for index, name in names.items()}
