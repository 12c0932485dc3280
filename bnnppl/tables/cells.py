"""Rows of text, and a compact store for millions of them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bnnppl.tables import limits


class Row(NamedTuple):
    """A row whose cells are all blank has none."""

    line: int
    cells: list[str]


class Cells:
    """Rows of one width, kept as one string for each column and block of rows.

    A string for each cell would take several times the file's size.
    """

    def __init__(self, width: int) -> None:
        self._blocks: list[list[str]] = [[] for _ in range(width)]
        self._lines: list[np.ndarray] = []
        self._rows = self._characters = 0

    def extend(self, rows: list[Row]) -> None:
        self._rows += len(rows)
        self._lines.append(np.array([row.line for row in rows]))
        for blocks, cells in zip(self._blocks, zip(*(row.cells for row in rows), strict=True), strict=True):
            block = "\0".join(cells)
            if block.count("\0") >= len(cells):
                block = "\0".join(cell.replace("\0", "") for cell in cells)
            blocks.append(block)
            self._characters += len(block)
            limits.check(bytes=self._characters, cells=self._rows * len(self._blocks))

    @property
    def lines(self) -> pd.Index:
        return pd.Index(np.concatenate(self._lines), name="line")

    def is_filled(self, position: int) -> bool:
        return any(block.replace("\0", "").strip() for block in self._blocks[position])

    def column(self, position: int) -> list[str]:
        return "\0".join(self._blocks[position]).split("\0")
