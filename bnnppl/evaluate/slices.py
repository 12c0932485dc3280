"""Lines through input space along which to draw the predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from bnnppl.errors import DataError
from bnnppl.evaluate.holdout import Rows
from bnnppl.program import rows
from bnnppl.program.rows import Inputs

POINTS = 64
OVERHANG = 0.4  # how far a slice runs past each end of the data, as a share of the data's range
_MOST_ROWS = 1000
_MOST_COLUMNS = 1000


class Column(NamedTuple):
    name: str
    key: Any  # its array, in a dict of inputs
    number: int

    def of(self, x: Inputs) -> np.ndarray:
        """The column's values, as a view."""
        part = x if self.key is None else x[self.key]
        return part if part.ndim == 1 else part[:, self.number]


@dataclass(frozen=True)
class Slice:
    """Inputs `x` in which one feature runs over `grid` and the others stay at a central training row."""

    column: Column
    grid: np.ndarray
    x: Inputs
    seen: np.ndarray  # the feature's values in the training data
    outcomes: np.ndarray | None  # their targets, if no other feature bears on them


def name_columns(x: Inputs, names: Sequence[Any] | None) -> list[Column]:
    """The columns of the vectors and matrices in `x`. Arrays with more axes, such as images, have none."""
    columns = []
    for key, part in x.items() if isinstance(x, dict) else [(None, x)]:
        stem = "x" if key is None else str(key)
        if part.ndim == 1:
            columns.append(Column(stem, key, 0))
        elif part.ndim == 2:
            columns += [Column(f"{stem}[{number}]", key, number) for number in range(part.shape[1])]
    if names is None:
        return columns
    if len(names) != len(columns):
        raise DataError(f"feature_names has {len(names)} names, but x has {len(columns)} columns.")
    return [column._replace(name=str(name)) for column, name in zip(columns, names, strict=True)]


def name_target(y: Any, name: str | None) -> str:
    return str(name or getattr(y, "name", None) or "y")


def choose_slices(train: Rows, columns: list[Column], count: int = 2) -> list[Slice]:
    """Slices along the continuous features that tell most about the target."""
    sample = train.take(slice(None, None, -(-len(train.y) // _MOST_ROWS)))
    if not columns or len(columns) > _MOST_COLUMNS:
        return []
    ranks = rankdata(np.column_stack([column.of(sample.x) for column in columns]), axis=0)
    target = np.nan_to_num(sample.y.reshape(len(ranks), -1)[:, 0].astype(float))
    strength = {index: _explained(ranks[:, index], target) for index in _continuous(columns, sample.x)}
    # A real row, unlike the columns' medians, keeps one-hot groups and other constraints intact.
    centre = np.abs(ranks - ranks.mean(0)).sum(1).argmin()
    slices = []
    for index in sorted(strength, key=lambda index: -strength[index])[:count]:
        column = columns[index]
        low, high = float(column.of(train.x).min()), float(column.of(train.x).max())
        start, stop = low - OVERHANG * (high - low), high + OVERHANG * (high - low)
        # Among several features, one that is never negative is likely an amount.
        grid = np.linspace(max(start, 0) if low >= 0 and len(columns) > 1 else start, stop, POINTS)
        x = rows.take(sample.x, np.full(POINTS, centre))
        column.of(x)[:] = grid
        slices.append(Slice(column, grid, x, column.of(sample.x), sample.y if len(columns) == 1 else None))
    return slices


def _continuous(columns: list[Column], x: Inputs) -> Iterator[int]:
    for index, column in enumerate(columns):
        values = column.of(x)
        if values.dtype.kind == "f" and len(np.unique(values)) > min(10, len(values) // 2):
            yield index


def _explained(ranks: np.ndarray, target: np.ndarray) -> float:
    """The variance of the target's mean across five bins of a feature; unlike a correlation, it sees curves too."""
    bins = ((ranks - 1) * 5 // len(ranks)).astype(int)
    return float(np.sum(np.bincount(bins, target - target.mean()) ** 2 / np.bincount(bins).clip(1)))
