"""A part of the page that is made elsewhere: some sentences, some plots and a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Section:
    title: str
    sentences: Sequence[str] = ()
    note: str = ""  # how to read it
    plots: Sequence[tuple[str, Callable[[Axes], Any]]] = ()  # a caption, and a function that draws on given axes
    table: pd.DataFrame | None = None  # columns ending in _se, _low and _high are shown with their values
