"""Dataset shift: the scores on test rows that move further and further from the training distribution."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from bnnppl.errors import DataError
from bnnppl.evaluate.uncertainty.bootstrap import RESAMPLES
from bnnppl.evaluate.uncertainty.corruptions import corrupt, corruptions_of, numbers_in
from bnnppl.evaluate.uncertainty.scoring import scores
from bnnppl.evaluate.uncertainty.subjects import Fitted, is_prediction, named
from bnnppl.program.rows import as_numpy

Shift = Callable[[Any, float], Any]  # from inputs and an intensity to as many changed inputs

_TAIL_SHARE = 0.7  # of the rows that each step of intensity keeps


def shift(
    fitted: Fitted,
    x: Any,
    y: Any,
    *,
    shifts: str | Sequence[str] | Mapping[str, str | Shift] | None = None,
    intensities: Sequence[float] = (1, 2, 3, 4, 5),
    level: float = 0.9,
    bins: int = 15,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> pd.DataFrame:
    """The table of `scores`, with a row for each method, shift and intensity (Ovadia et al. 2019).

    Every shift starts with intensity 0, the rows as they are, and all methods see the same shifted rows.

    Args:
        fitted: A posterior, or a dict of them.
        shifts: By default, all that suit `x`. They are the kinds of `corrupt` and, for tables, "tails": the share
            0.7^intensity of the rows that lie furthest from the centre. That one leaves p(y | x) as it is, whereas a
            corruption keeps the target of the clean row. In a dict, a shift may be a function `(x, intensity) -> x`.

    The other arguments are those of `scores`.
    """
    subjects = named(fitted)
    if any(map(is_prediction, subjects.values())):
        raise DataError("A prediction cannot be moved to shifted inputs. Pass the posterior.")
    inputs = numbers_in(x)
    chosen = _chosen(shifts, inputs)
    steps = sorted({0, *intensities})
    if not all(0 <= step < math.inf for step in steps):
        raise ValueError(f"intensities must be 0 or more, not {intensities!r}.")

    def scored(x: Any, y: Any) -> pd.DataFrame:
        return scores(subjects, x, y, level=level, bins=bins, resamples=resamples, seed=seed)

    def tables() -> Iterator[pd.DataFrame]:
        clean = scored(x, y)
        for how in chosen.values():
            yield clean
            for step in steps[1:]:
                if how == "tails":
                    yield scored(*_tails(x, inputs, as_numpy(y), step))
                else:
                    yield scored(how(x, step) if callable(how) else corrupt(x, how, step, seed=seed), y)

    found = list(tables())
    levels = [pd.Index(list(values)) for values in (subjects, chosen, steps)]
    codes = np.indices([len(values) for values in levels]).reshape(3, -1)  # in order, so that `.loc` needs no sorting
    index = pd.MultiIndex(levels, codes, names=["method", "shift", "intensity"])
    return pd.DataFrame(np.stack(found, axis=1).reshape(len(index), -1), index, found[0].columns)


def _chosen(shifts: Any, inputs: Any) -> dict[str, str | Shift]:
    suited = corruptions_of(inputs) + ["tails"] * all(part.ndim <= 2 for part in jax.tree.leaves(inputs))
    shifts = suited if shifts is None else [shifts] if isinstance(shifts, str) else shifts
    if callable(shifts):
        raise TypeError("Give a shift of your own a name: shifts={'name': function}.")
    chosen = dict(shifts) if isinstance(shifts, Mapping) else {name: name for name in shifts}
    unknown = [how for how in chosen.values() if not callable(how) and how not in suited]
    if unknown or not chosen:
        cause = f"The shift {unknown[0]!r} is unknown or does not suit x" if unknown else "There is no shift to apply"
        raise DataError(f"{cause}. Choose from {suited}, or pass shifts={{'name': function}}.")
    return chosen


def _tails(x: Any, inputs: Any, y: np.ndarray, intensity: float) -> tuple[Any, np.ndarray]:
    """The rows whose standardised columns are furthest from zero."""
    table = np.column_stack(jax.tree.leaves(inputs)).astype(float)
    table = table[:, np.ptp(table, axis=0) > 0]
    distances = np.square((table - table.mean(0)) / table.std(0)).sum(1)
    kept = np.sort(np.argsort(-distances, kind="stable")[: math.ceil(len(y) * _TAIL_SHARE**intensity)])
    return x.iloc[kept] if isinstance(x, pd.DataFrame) else jax.tree.map(lambda part: part[kept], inputs), y[kept]
