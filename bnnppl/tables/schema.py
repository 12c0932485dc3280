"""What a fit remembers of its table. Saved fits hold these classes field by field, so fields may only be added."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bnnppl.errors import DataError
from bnnppl.tables.encoding import Encoding
from bnnppl.tables.extent import Extent
from bnnppl.tables.features import Category, as_labels, label_codes
from bnnppl.tables.target import Target
from bnnppl.tables.text import listed


@dataclass(frozen=True)
class Source:
    """How a file was read.

    Attributes:
        columns: All its columns, in order.
        has_names: Whether a line held their names.
        separator: What stood between cells; "" for a workbook or a Parquet file.
        missing: The further marks of a missing value.
    """

    columns: tuple[str, ...]
    has_names: bool
    separator: str
    missing: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Schema:
    """How to read and encode more rows like the fitted ones, and what the target was. It holds no row of the table."""

    encoding: Encoding
    target: Target
    extent: Extent
    source: Source | None = None  # None if the table came from no file

    @classmethod
    def of(cls, encoding: Encoding, target: Target, x: np.ndarray, source: Source | None = None) -> Schema:
        """`x` is the fitted rows as `encoding` gave them, (rows, inputs)."""
        starts = np.cumsum([0, *(len(feature.names) for feature in encoding.features)])[:-1]
        is_number = np.array([not isinstance(feature, Category) for feature in encoding.features])
        return cls(encoding, target, Extent.of(x, starts[is_number]), source)

    def for_refit(self, frame: pd.DataFrame, y: Any) -> tuple[np.ndarray, Any, Schema]:
        """More rows and their targets, encoded as the fitted ones were, and the schema of a fit to them."""
        x = self.encoding.apply(frame)
        if (classes := self.target.classes) is not None:
            labels = np.asarray(as_labels(pd.Series(np.ravel(y))), object)
            y = pd.Index(classes).get_indexer(labels)
            if (y < 0).any():
                raise DataError(f"y holds {labels[y < 0][0]!r}, but the earlier fit's classes are {listed(classes)}.")
        return x, y, Schema.of(self.encoding, self.target, x, self.source)

    def remarks(self, frame: pd.DataFrame, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row of `frame`, encoded as `x`, is far from the fitted ones, and a few words on it.

        The words give the first reason for which it is far, or else its first gap, or else "ok".
        """
        far, words = np.zeros(len(x), bool), np.full(len(x), "ok", dtype=object)
        outside = iter(self.extent.outside(x).T)
        has_gap = np.zeros(len(x), bool)
        for feature, values in zip(self.encoding.features, self.encoding.columns_of(frame), strict=True):
            gaps = values.isna().to_numpy()
            if isinstance(feature, Category):
                reason = "unseen label"
                strange = (label_codes(values, feature.labels) < 0) & (not feature.has_others)
            else:
                reason, strange = "unusual value", next(outside)
            words[gaps & ~has_gap & ~far] = f"gap in {feature.column}"
            words[strange & ~gaps & ~far] = f"{reason} in {feature.column}"
            far |= strange & ~gaps
            has_gap |= gaps
        jointly = self.extent.jointly_outside(x)
        words[jointly & ~far & ~has_gap] = "unusual combination"
        return far | jointly, words
