"""Finds the row that names a table's columns, and gives each column a name of its own."""

import re
from collections import Counter
from typing import NamedTuple

from bnnppl.errors import DataError
from bnnppl.tables.cells import Row
from bnnppl.tables.missing import MISSING_NUMBER
from bnnppl.tables.schema import Schema
from bnnppl.tables.text import listed, name_key, tidy

# A number, a date or a time: digits and no letters but those of an exponent or an ISO timestamp.
_VALUE = re.compile(r"\W*\d[\d\WeETZ]*")


class Heading(NamedTuple):
    """The row of names, the row of their groups just above it, and the first line that may hold data."""

    names: Row | None
    groups: Row | None
    end: int

    def repeatable(self) -> list[str]:
        """The names, if a later row like them can only be the heading again."""
        names = [cell.strip() for cell in self.names.cells] if self.names else []
        return [] if _counts_up(names) or len(names) == 1 else names

    def column_names(self, filled: list[int], width: int, fitted: Schema | None) -> dict[int, str]:
        """A distinct name for each column, by position. Columns with neither a name nor a value have none."""
        if self.names is None:
            return _by_position(filled, width, fitted) if fitted else {index: str(index + 1) for index in filled}
        given = [tidy(cell) for cell in self.names.cells]
        if max(filled, default=0) >= len(given) or any(given[width:]):
            raise DataError(
                f"Line {self.names.line} has {len(given)} column names, but the rows have {width} cells. Give every "
                "column a name, row names too, and quote values that hold the separator."
            )
        kept = set(filled)
        names = {index: name or str(index + 1) for index, name in enumerate(given) if name or index in kept}

        groups, group = [tidy(cell) for cell in self.groups.cells] if self.groups else [], ""
        counts, expected = Counter(names.values()), _keys(fitted)
        for index, name in names.items():
            group = "".join(groups[index : index + 1]) or group  # a merged cell names those to its right too
            grouped = f"{name} ({group})"
            if group and (counts[name] > 1 or (name_key(grouped) in expected and name_key(name) not in expected)):
                names[index] = grouped
        counts = Counter(names.values())
        return {i: name if counts[name] == 1 else f"{given[i] or name} (column {i + 1})" for i, name in names.items()}


def find_heading(rows: list[Row], width: int, line: int | None, fitted: Schema | None) -> Heading:
    """`rows` are the file's first, and `line` is the one with the names if the user gave it."""
    if line is not None:
        names, start = _as_told(rows, line)
    elif fitted:
        names, start = _recognise(rows, width, fitted)
    else:
        names, start = _locate(rows, width)
    above = [row for row in rows[:start] if names and row.line == names.line - 1 and len(row.cells) == width]
    return Heading(names, above[0] if above else None, rows[start - 1].line + 1 if start else 0)


def _as_told(rows: list[Row], line: int) -> tuple[Row | None, int]:
    if line == 0:
        return None, 0
    for index, row in enumerate(rows):
        if row.line == line:
            return row, index + 1
    raise DataError(f"--header {line}: that line is blank, or not among the file's first rows.")


def _recognise(rows: list[Row], width: int, fitted: Schema) -> tuple[Row | None, int]:
    """Like `_locate`, by the fitted table's names, which works however few the rows are."""
    kinds = {name_key(name): notation.kind for name, notation in fitted.encoding.expected.items()}
    if fitted.source and not fitted.source.has_names:
        numbered = [cell.strip() for cell in rows[0].cells]
        if len(kinds) > 1 and list(map(name_key, numbered)) in (list(kinds), list(fitted.source.columns)):
            return rows[0], 1
        return None, next(index for index, row in enumerate(rows) if len(row.cells) == width)
    sample = [[name_key(cell) for cell in row.cells] for row in rows[:200]]
    matches = [len(kinds.keys() & set(cells)) for cells in sample]
    if not max(matches):
        raise DataError(
            f"No line holds the names of the fitted columns, {listed(fitted.encoding.expected)}. "
            "If the file has no names, and its columns are in the fitted file's order, pass --header 0."
        )
    start = matches.index(max(matches))
    header, names = rows[start], sample[start]
    kinds[name_key(fitted.target.column)] = "text" if fitted.target.classes else "number"
    for cells in sample[start + 1 : start + 3]:
        numbers = [cell for name, cell in zip(names, cells, strict=False) if kinds.get(name) == "number"]
        units = [cell for cell in numbers if cell not in MISSING_NUMBER]
        is_alone = len(numbers) > 1 and sum(cell not in MISSING_NUMBER for cell in cells) == 1
        if len(units) < (1 if is_alone else 2) or any(re.match(r"\W*\d", cell) for cell in units):
            break
        start += 1
    return header, start + 1


def _by_position(filled: list[int], width: int, fitted: Schema) -> dict[int, str]:
    """Columns without names are those of the fitted file, with or without the target."""
    columns = list(fitted.source.columns if fitted.source else fitted.encoding.expected)
    inputs = [name for name in columns if name != fitted.target.column]
    for positions in (range(width), filled):
        for names in (columns, inputs):
            if len(names) == len(positions):
                return dict(zip(positions, names, strict=True))
    raise DataError(
        f"The file has {width} columns and no names, but the fit needs {len(inputs)}, and the target or not."
    )


def _keys(fitted: Schema | None) -> set[str]:
    return set(map(name_key, fitted.encoding.expected)) if fitted else set()


def _locate(rows: list[Row], width: int) -> tuple[Row | None, int]:
    """The row of names, and the position of the first row of data.

    A heading has words in columns that hold values further down. Of adjacent headings (groups, names, units), the one
    with the most distinct cells holds the names.
    """
    sample = [[name_key(cell) for cell in row.cells] for row in rows[:200]]
    lower = [cells for cells in sample[len(sample) // 2 :] if len(cells) == width]
    columns = [[cell for cell in column if cell not in MISSING_NUMBER] for column in zip(*lower, strict=True)]
    numeric = {index for index, column in enumerate(columns) if 2 * sum(map(is_value, column)) > len(column)}
    used = sum(map(bool, columns))

    headings: list[Row] = []
    for start, (row, cells) in enumerate(zip(rows, sample, strict=False)):
        telling = [cell for index, cell in enumerate(cells) if index in numeric and cell not in MISSING_NUMBER]
        values = sum(map(is_value, telling))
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


def is_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell.upper()) is not None


def _counts_up(cells: list[str]) -> bool:
    """Whether these are the names 0, 1, 2, ... that pandas gives to unnamed columns."""
    names = [cell for cell in cells if cell]
    return len(names) > 2 and names == [str(index) for index in range(len(names))]


def _recurs(cells: list[str], below: list[list[str]]) -> bool:
    """Whether most cells come again in their own columns, as categories do and names do not."""
    others = [row for row in below if len(row) == len(cells)]
    return 2 * sum(any(row[index] == cell for row in others) for index, cell in enumerate(cells)) > len(cells)
