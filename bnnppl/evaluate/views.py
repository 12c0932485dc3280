"""What the plots of predictive bands show: which inputs, which output or class, and under what labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bnnppl.evaluate.probes import Readings
from bnnppl.evaluate.slices import Slice

_MOST_TEST_ROWS = 60


class Band(NamedTuple):
    """The function's mean and central 90% interval."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class View:
    """A slice along a feature or, where there is none, test rows in the order of the reference's mean."""

    x_label: str
    y_label: str
    grid: np.ndarray
    index: tuple[Any, ...]  # into one draw: rows, the output and, if there are classes, the class
    slice_number: int | None = None
    seen: np.ndarray | None = None  # the feature's values in the training data
    outcomes: np.ndarray | None = None  # the targets at `seen`, if no other feature bears on them

    def band(self, readings: Readings) -> Band:
        draws = (readings.near if self.slice_number is None else readings.slices[self.slice_number])[:, *self.index]
        with np.errstate(invalid="ignore"):
            return Band(draws.mean(0, dtype=float), *np.quantile(draws, [0.05, 0.95], axis=0))


def choose_views(
    reference: Readings, slices: list[Slice], target_name: str, class_names: Sequence[Any] | None
) -> list[View]:
    """One view for each slice. With several outputs, the views show the first ones in turn."""
    outputs = reference.near.shape[2]

    def choose(draws: np.ndarray, output: int) -> tuple[tuple[Any, ...], str]:
        target = target_name if outputs == 1 else f"{target_name}[{output}]"
        if draws.ndim == 3:
            return (output,), target
        probs = np.nan_to_num(draws[:, :, output].mean(0))
        label = 1 if probs.shape[1] == 2 else int(np.ptp(probs, axis=0).argmax())  # the class that varies most
        return (output, label), f"P({target} = {dict(enumerate(class_names or ())).get(label, label)})"

    if not slices:
        column, label = choose(reference.near, 0)
        order = reference.near[:, :, *column].mean(0).argsort()
        places = np.linspace(0, len(order) - 1, min(len(order), _MOST_TEST_ROWS)).astype(int)
        return [View("test rows, by the reference's mean", label, places, (order[places], *column))]
    views = []
    for number, (line, draws) in enumerate(zip(slices, reference.slices, strict=True)):
        column, label = choose(draws, number % outputs)
        outcomes = None if line.outcomes is None else line.outcomes.reshape(len(line.seen), -1)[:, column[0]]
        if outcomes is not None and len(column) == 2:
            outcomes = outcomes == column[1]
        views.append(View(line.column.name, label, line.grid, (slice(None), *column), number, line.seen, outcomes))
    return views
