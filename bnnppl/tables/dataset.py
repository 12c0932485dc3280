"""A table made ready for a model, with an account of how."""

from dataclasses import dataclass

import numpy as np

from bnnppl.errors import DataError
from bnnppl.tables.columns import Notation
from bnnppl.tables.encoding import Encoding
from bnnppl.tables.reading import Table
from bnnppl.tables.schema import Schema, Source
from bnnppl.tables.target import Target
from bnnppl.tables.text import find_column, lines, listed, quoted

MIN_ROWS = 10


@dataclass(frozen=True)
class Dataset:
    """Inputs `x`, (rows, inputs), and targets `y`, (rows,), with what it takes to encode more rows alike."""

    x: np.ndarray
    y: np.ndarray
    encoding: Encoding
    target: Target
    notes: tuple[str, ...]
    source: Source | None = None

    @property
    def schema(self) -> Schema:
        return Schema.of(self.encoding, self.target, self.x, self.source)

    @property
    def columns(self) -> dict[str, str]:
        """What each column that is used holds."""
        described = {}
        for feature in self.encoding.features:
            notation = self.encoding.notations.get(feature.column, Notation("number"))
            unit = "hours since midnight" if notation.kind == "time" else notation.unit
            described[feature.column] = feature.describe() + (f", in {unit}" if unit else "")
        return described

    def describe(self) -> list[str]:
        """Lines that say what was read, what was left out and which task is taken."""
        columns: dict[str, list[str]] = {}
        for name, kind in self.columns.items():
            columns.setdefault(kind, []).append(name)
        for name, reason in self.encoding.left_out.items():
            columns.setdefault(f"left out, {reason}", []).append(name)
        return [
            f"Read {len(self.y):,} rows, with {self.x.shape[1]:,} input{'s' if self.x.shape[1] > 1 else ''}.",
            *(f"  {listed(names, 40)}: {kind}" for kind, names in columns.items()),
            *self.notes,
            f"Target {quoted(self.target.column)}: {self._describe_task()}",
        ]

    def _describe_task(self) -> str:
        if classes := self.target.classes:
            return f"classification, with the classes {listed(classes, 10)} numbered from 0."
        task = f"regression, from {self.y.min():g} to {self.y.max():g}."
        if (distinct := len(np.unique(self.y))) <= 20 and not np.any(self.y % 1):
            task += f" If its {distinct} values are classes, pass --task classification."
        return task


def prepare(table: Table, target: str, task: str | None = None, keeps_constants: bool = False) -> Dataset:
    """Leave out the rows with no target, then encode the target and the other columns.

    Nothing is standardised, and only the names of the classes are taken from the target's values.
    """
    target = find_column(target, list(table.frame))
    has_target = table.frame[target].notna()
    frame, notes = table.frame[has_target], table.notes
    if len(frame) < MIN_ROWS:
        raise DataError(f"At least {MIN_ROWS} rows need a value for {quoted(target)}, but only {len(frame)} have one.")
    if not has_target.all():
        word = "row" if table.frame.index.name == "row" else "line"
        notes += (f"Left out {lines(table.frame.index[~has_target].tolist(), word)}: no target.",)
    outcome = Target.fit(frame[target], task)
    encoding = Encoding.fit(frame.drop(columns=target), table.notations, keeps_constants)
    return Dataset(encoding.apply(frame), outcome.apply(frame[target]), encoding, outcome, notes, table.source)
