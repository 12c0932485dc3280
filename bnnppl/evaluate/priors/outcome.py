"""What the checks of a prior return."""

from dataclasses import dataclass

import pandas as pd

from bnnppl.text import number, plain


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """A table, and what it says in plain sentences. Printing shows both."""

    table: pd.DataFrame
    verdict: str

    def __repr__(self) -> str:
        shown = self.table.rename(index=plain).map(lambda cell: cell if isinstance(cell, float) else plain(cell))
        return f"{plain(self.verdict)}\n\n{shown.to_string(float_format=number)}"
