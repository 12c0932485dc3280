"""Decides whether a column of cells holds numbers, dates or text, and converts it."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pandas as pd

from bnnppl.errors import DataError
from bnnppl.tables.dates import orders_of, parse_dates, parse_hours
from bnnppl.tables.missing import MISSING_NUMBER, MISSING_TEXT
from bnnppl.tables.numerals import parse_numbers
from bnnppl.tables.text import quoted, tidy

Parser = Callable[[list[str]], np.ndarray]

# Where this share of the cells are numbers or dates, the others are typing errors and not categories.
_MOSTLY = 0.9
_MOST_CODES = 10
_LARGEST = 1e38  # about the end of float32, where some formats put their mark for "no data"


class Column:
    """A column's cells and the ways to read them. Each distinct cell is parsed once.

    Attributes:
        kind: "number", "date", "time" or "text".
        readings: The values of the distinct cells, under each convention that fits them all. A convention is a
            decimal mark for numbers, and an order of day, month and year for dates.
    """

    def __init__(self, cells: pd.Series, missing: Iterable[str], decimal: str | None, dates: str | None) -> None:
        self.name, self._lines = cells.name, cells.index
        self._codes, distinct = pd.factorize(cells.to_numpy())
        self._texts = np.array([tidy(text) for text in distinct], dtype=object)
        marks = {tidy(mark).lower() for mark in missing}
        lower = pd.Index([text.lower() for text in self._texts], dtype=object)
        self._is_label = ~lower.isin(MISSING_TEXT | marks)
        self._is_value = ~lower.isin(MISSING_NUMBER | marks)
        self._values: list[str] = self._texts[self._is_value].tolist()
        self._counts = np.bincount(self._codes)[self._is_value]

        self.kind, self.readings = "text", {}
        if not self._values:
            return
        orders = [dates] if dates else orders_of(self._values[0])
        parsers: dict[str, dict[str, Parser]] = {
            "number": {mark: partial(parse_numbers, mark=mark) for mark in decimal or ".,"},
            "date": {order: partial(parse_dates, order=order) for order in orders},
            "time": {"": parse_hours},
        }
        for kind, by_convention in parsers.items():
            if readings := self._read(kind, by_convention):
                self.kind, self.readings = kind, readings
                return

    def holds(self, character: str) -> bool:
        return any(character in value for value in self._values)

    def convert(self, convention: str | None) -> pd.Series:
        """Floats, timestamps or text. `convention` is the file's, for cells that can be read in more than one way."""
        if self.kind == "text":
            labels = np.where(self._is_label, self._texts, np.array(None))
            return pd.Series(labels[self._codes], index=self._lines, name=self.name, dtype=object)
        values = self.readings[convention] if convention in self.readings else self._only_reading()
        if self.kind == "number" and (huge := np.abs(values) > _LARGEST).any():
            raise DataError(f"{self._cell(huge)} is infinite or too large. {self._remedy(huge)}")
        distinct = pd.Series(values, index=np.flatnonzero(self._is_value))
        return distinct.reindex(self._codes).set_axis(self._lines).rename(self.name)

    def _read(self, kind: str, parsers: dict[str, Parser]) -> dict[str, np.ndarray]:
        # The commonest cells tell cheaply which conventions are worth trying on all of them.
        common = np.argsort(-self._counts, kind="stable")[:200]
        texts, weights = [self._values[index] for index in common], self._counts[common]
        readings = {
            convention: parse(self._values)
            for convention, parse in parsers.items()
            if np.average(pd.notna(parse(texts)), weights=weights) >= 0.5
        }
        complete = {convention: values for convention, values in readings.items() if pd.notna(values).all()}
        if complete or not readings:
            return complete
        failed = min((pd.isna(values) for values in readings.values()), key=lambda failed: self._counts[failed].sum())
        # A few codes such as 1, 2 and 3+ are categories.
        are_codes = (~failed).sum() <= _MOST_CODES and self._counts[failed].sum() > 1
        mixes_conventions = np.any([pd.notna(parse(self._values)) for parse in parsers.values()], axis=0).all()
        if mixes_conventions or (np.average(~failed, weights=self._counts) >= _MOSTLY and not are_codes):
            example = quoted(self._values[np.argmin(failed)])
            raise DataError(f"{self._cell(failed)} is not a {kind} written like {example}. {self._remedy(failed)}")
        return {}

    def _only_reading(self) -> np.ndarray:
        (name, values), *others = self.readings.items()
        for other_name, other in others:
            if (differs := values != other).any():
                option, index = "--decimal" if self.kind == "number" else "--dates", np.argmax(differs)
                first, second = (np.asarray(reading[index]) for reading in (values, other))
                if self.kind == "date":
                    first, second = first.astype("datetime64[D]"), second.astype("datetime64[D]")
                raise DataError(
                    f"{self._cell(differs)} is ambiguous. Pass {option} {name!r} to read it as {first}, "
                    f"or {option} {other_name!r} to read it as {second}."
                )
        return values

    def _cell(self, chosen: np.ndarray) -> str:
        """Where the first of the chosen values stands, and its text."""
        code = np.flatnonzero(self._is_value)[np.argmax(chosen)]
        line = self._lines[np.argmax(self._codes == code)]
        return f"Line {line}, column {quoted(self.name)}: {quoted(self._texts[code])}"

    def _remedy(self, chosen: np.ndarray) -> str:
        value = quoted(self._values[np.argmax(chosen)])
        return f"Correct it, or pass --missing={value} or --ignore {quoted(self.name)}."
