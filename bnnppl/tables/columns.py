"""Decides whether a column of cells holds numbers, dates or text, and converts it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from bnnppl.errors import DataError
from bnnppl.tables.dates import orders_of, parse_dates, parse_hours
from bnnppl.tables.missing import MISSING_NUMBER, MISSING_TEXT
from bnnppl.tables.numerals import parse_numbers, unit_of
from bnnppl.tables.options import ReadOptions
from bnnppl.tables.text import place, quoted, tidy, tidy_all

Parser = Callable[[list[str]], np.ndarray]

# Where this share of the cells are numbers or dates, the others are typing errors and not categories.
_MOSTLY = 0.9
_MOST_CODES = 10
_LARGEST = 1e38  # about the end of float32, where some formats put their mark for "no data"


@dataclass(frozen=True)
class Notation:
    """How a column was written.

    Attributes:
        kind: "number", "date", "time" or "text".
        convention: The decimal mark of numbers, or the order of day, month and year, if the table showed it.
        unit: What stood beside each number.
    """

    kind: str
    convention: str | None = None
    unit: str = ""


class Column:
    """A column's cells and the ways to read them. Each distinct cell is parsed once.

    Attributes:
        kind: As in `Notation`. It is found from the cells unless it is given.
        readings: The values of the distinct cells, under each convention that fits them all.
    """

    def __init__(self, cells: pd.Series, options: ReadOptions, kind: str | None = None) -> None:
        self.name, self._rows = cells.name, cells.index
        self._codes, distinct = pd.factorize(cells.to_numpy(object))
        self._texts = np.array(tidy_all(distinct.tolist()), dtype=object)
        self._marks = {tidy(mark).lower() for mark in options.missing or ()}
        self._is_value = ~self._among(MISSING_NUMBER)
        self._values: list[str] = self._texts[self._is_value].tolist()
        self._counts = np.bincount(self._codes)[self._is_value]

        self.kind, self.readings = kind or "text", {}
        if not self._values or kind == "text":
            return
        orders = [options.dates] if options.dates else orders_of(self._values[0])
        parsers: dict[str, dict[str, Parser]] = {
            "number": {mark: partial(parse_numbers, mark=mark) for mark in options.decimal or ".,"},
            "date": {order: partial(parse_dates, order=order) for order in orders},
            "time": {"": parse_hours},
        }
        for candidate in [kind] if kind else parsers:
            if readings := self._read(candidate, parsers[candidate], insist=kind is not None):
                self.kind, self.readings = candidate, readings
                return

    @property
    def is_ambiguous(self) -> bool:
        readings = list(self.readings.values())
        return any((readings[0] != other).any() for other in readings[1:])

    @property
    def notation(self) -> Notation:
        """What the cells alone show."""
        conventions = list(self.readings)
        unit = unit_of(self._values, conventions[0]) if self.kind == "number" and conventions else ""
        return Notation(self.kind, conventions[0] or None if len(conventions) == 1 else None, unit)

    def holds(self, character: str) -> bool:
        return character in "".join(self._values)

    def convert(self, convention: str | None = None) -> pd.Series:
        """Floats, timestamps or categories. `convention` is for cells that can be read in more than one way."""
        if self.kind == "text":
            codes, labels = pd.factorize(np.where(self._among(MISSING_TEXT), np.array(None), self._texts))
            categories = pd.Categorical.from_codes(codes[self._codes], pd.Index(labels, dtype=object))
            return pd.Series(categories, index=self._rows, name=self.name)
        distinct = np.full(len(self._texts), np.datetime64("NaT", "us") if self.kind == "date" else np.nan)
        if self.readings:
            values = self.readings[convention] if convention in self.readings else self._only_reading()
            if self.kind == "number" and (huge := np.abs(values) > _LARGEST).any():
                raise DataError(f"{self._cell(huge)} is infinite or too large. {self._remedy(huge)}")
            distinct[self._is_value] = values
        return pd.Series(distinct[self._codes], index=self._rows, name=self.name)

    def _among(self, marks: Iterable[str]) -> np.ndarray:
        return np.fromiter(map(self._marks.union(marks).__contains__, map(str.lower, self._texts)), bool)

    def _read(self, kind: str, parsers: dict[str, Parser], insist: bool) -> dict[str, np.ndarray]:
        # The commonest cells tell cheaply which conventions are worth trying on all of them.
        common = np.argsort(-self._counts, kind="stable")[:200]
        texts, weights = [self._values[index] for index in common], self._counts[common]
        readings = {
            convention: parse(self._values)
            for convention, parse in parsers.items()
            if np.average(pd.notna(parse(texts)), weights=weights) >= 0.5
        }
        if insist and not readings:
            readings = {convention: parse(self._values) for convention, parse in parsers.items()}
        complete = {convention: values for convention, values in readings.items() if pd.notna(values).all()}
        if complete or not readings:
            return complete
        failed = min((pd.isna(values) for values in readings.values()), key=lambda failed: self._counts[failed].sum())
        # A few codes such as 1, 2 and 3+ are categories.
        are_codes = (~failed).sum() <= _MOST_CODES and self._counts[failed].sum() > 1
        mixes_conventions = np.any([pd.notna(parse(self._values)) for parse in parsers.values()], axis=0).all()
        if insist or mixes_conventions or (np.average(~failed, weights=self._counts) >= _MOSTLY and not are_codes):
            like = "" if failed.all() else f" written like {quoted(self._values[np.argmin(failed)])}"
            raise DataError(f"{self._cell(failed)} is not a {kind}{like}. {self._remedy(failed, not insist)}")
        return {}

    def _only_reading(self) -> np.ndarray:
        (name, values), *others = self.readings.items()
        for other_name, other in others:
            if (differs := values != other).any():
                option, index = "--decimal" if self.kind == "number" else "--dates", np.argmax(differs)
                first, second = (np.asarray(reading[index]) for reading in (values, other))
                if self.kind == "date":
                    first, second = first.astype("datetime64[D]"), second.astype("datetime64[D]")
                remedy = (
                    f"Pass {option} {name!r} to read it as {first}, or {option} {other_name!r} to read it as {second}."
                    if self._is_from_file
                    else f"It may be {first} or {second}. Convert the column to {self.kind}s first."
                )
                raise DataError(f"{self._cell(differs)} is ambiguous. {remedy}")
        return values

    @property
    def _is_from_file(self) -> bool:
        return self._rows.name in ("line", "row")

    def _cell(self, chosen: np.ndarray) -> str:
        """Where the first of the chosen values stands, and its text."""
        code = np.flatnonzero(self._is_value)[np.argmax(chosen)]
        return f"{place(self._rows, np.argmax(self._codes == code), self.name)}: {quoted(self._texts[code])}"

    def _remedy(self, chosen: np.ndarray, may_ignore: bool = True) -> str:
        if not self._is_from_file:
            return "Correct it, or make it NaN."
        ignore = f" or --ignore {quoted(self.name)}" if may_ignore else ""
        return f"Correct it, or pass --missing={quoted(self._values[np.argmax(chosen)])}{ignore}."
