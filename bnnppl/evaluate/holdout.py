"""The rows that a comparison fits, and those that it tests on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bnnppl.errors import DataError, ModelError
from bnnppl.program import Model, Numerics, Traced, build_program, rows, trace_model
from bnnppl.program.observation import is_categorical
from bnnppl.program.rows import Inputs


class Rows(NamedTuple):
    x: Inputs
    y: np.ndarray

    def take(self, index: Any) -> Rows:
        return Rows(rows.take(self.x, index), self.y[index])


class Split(NamedTuple):
    train: Rows
    test: Rows  # its targets are floats, and NaN where the model masks them
    traced: Traced

    @property
    def model(self) -> Model:
        return self.traced.model


def split(function: Callable[..., Any], x: Any, y: Any, test: Any, dtype: str, seed: int) -> Split:
    """Divide the rows; without `test`, a random fifth is held out.

    All of them are checked against the model first, so that an error comes before the fits and names the user's row.
    """
    data, observed, traced = checked_rows(function, x, y, dtype)
    model = traced.model
    if test is None:
        held_out = _random_fifth(observed.y, is_categorical(model.probe.outputs["distribution"]), seed)
        train, tested = data.take(~held_out), observed.take(held_out)
    else:
        train, tested = data, given_test(test, x, data.y, traced)
    if np.isnan(tested.y).all():
        raise DataError("Every test target is masked or NaN, so there is nothing to score.")
    return Split(train, tested, traced)


def checked_rows(function: Callable[..., Any], x: Any, y: Any, dtype: Any) -> tuple[Rows, Rows, Traced]:
    """The rows as given, the same with NaN where the model masks a target, and the model traced on them."""
    inputs = rows.as_inputs(x)
    data = Rows(inputs, rows.as_targets(y, rows.count(inputs)))
    traced = trace_model(function, *data, Numerics(np.dtype(dtype).name))
    observed = _unmasked(traced, data)
    if latents := traced.model.row_latents:
        raise ModelError(f"Site {latents[0]!r} has a latent value for each row, so test rows have none.")
    return data, observed, traced


def inputs_like(new: Any, x: Any, argument: str) -> Inputs:
    """`new` as inputs, once it is seen to have the columns of `x`: a mistake should not have to wait for the fits."""
    new = rows.in_order(new, rows.column_names(x), argument)
    with _blaming(argument):
        inputs = rows.as_inputs(new)
    if (found := _row_shapes(inputs)) != (wanted := _row_shapes(rows.as_inputs(x))):
        raise DataError(f"A row of {argument} has shape {found}, but a row of x has shape {wanted}.")
    return inputs


def given_test(test: Any, x: Any, y: np.ndarray, traced: Traced) -> Rows:
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise DataError("test must be a pair, (x_test, y_test).")
    inputs = inputs_like(test[0], x, "test")
    with _blaming("test"):
        targets = rows.as_targets(test[1], rows.count(inputs))
        if targets[0].squeeze().shape != y[0].squeeze().shape:
            raise DataError(f"y has shape {targets.shape}, but the training targets have shape {y.shape}.")
        given = Rows(inputs, targets.reshape(len(targets), *y.shape[1:]).astype(float))
        # A model whose rows affect each other has a likelihood only for the rows that it was traced on.
        return given if traced.model.coupling else _unmasked(traced, given)


def _unmasked(traced: Traced, data: Rows) -> Rows:
    _, counted = build_program(traced, *data)
    return Rows(data.x, np.where(counted, data.y.astype(float), np.nan))


def _random_fifth(y: np.ndarray, are_labels: bool, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(y))
    if are_labels:  # a row of each class stays: a network that takes its size from y must see them all
        order = np.delete(order, np.unique(y[order].reshape(len(y), -1)[:, 0], return_index=True)[1])
    if len(y) < 5 or not order.size:
        raise DataError(f"{len(y)} rows are too few to hold out a fifth. Pass test=(x_test, y_test).")
    return np.isin(np.arange(len(y)), order[: round(len(y) / 5)])


@contextmanager
def _blaming(argument: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"In {argument}: {error}") from None


def _row_shapes(x: Inputs) -> Any:
    return {name: part.shape[1:] for name, part in x.items()} if isinstance(x, dict) else x.shape[1:]
