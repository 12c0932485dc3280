"""What the prior predicts on the user's inputs, and whether that suits the targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from bnnppl.errors import ModelError
from bnnppl.evaluate.holdout import Rows
from bnnppl.evaluate.priors.outcome import Outcome
from bnnppl.evaluate.slices import Slice, choose_slices, name_columns, name_target
from bnnppl.posterior import Prediction
from bnnppl.posterior.normalised import with_statistics
from bnnppl.posterior.prior import off_scale_note, prior_means
from bnnppl.program import Numerics, Traced, rows, trace_model

DRAWS = 200
ONE_CLASS = 0.9  # a draw is taken to predict one class if that has this share of the probability over all inputs
_ROWS = 128
_QUANTILES = {"5%": 0.05, "median": 0.5, "95%": 0.95}


class Curves(NamedTuple):
    """Function draws along one feature, or else at some rows in the order of their targets."""

    x_label: str
    y_label: str
    grid: np.ndarray
    draws: np.ndarray  # (draw, point)
    data: tuple[np.ndarray, np.ndarray]  # where some targets lie on the grid's axis, and their values
    is_slice: bool


@dataclass(frozen=True, eq=False, repr=False)
class PriorCheck(Outcome):
    """`table` sets quantiles over the draws beside the data's own value: for the function's mean and standard deviation
    over inputs, or for each class's share of the probability and the largest such share."""

    flags: list[str]  # a sentence for each fault
    draws: np.ndarray  # (draw, row, ...) at the rows `index` of x: the likelihood's mean, or class probabilities
    index: np.ndarray
    curves: list[Curves]
    class_shares: pd.DataFrame | None  # (draw, class): the mean probability over the rows


def prior_check(
    model: Callable[..., Any],
    x: Any,
    y: Any = None,
    *,
    draws: int = DRAWS,
    seed: int = 0,
    feature_names: Sequence[Any] | None = None,
    target_name: str | None = None,
    class_names: Sequence[Any] | None = None,
) -> PriorCheck:
    """Draw functions from the prior, and flag one that is far off the targets' scale or predicts a single class.

    The model sees the data as `fit` would give it, standardised if it asks for that, and answers in the target's units.
    """
    inputs = rows.as_inputs(x)
    targets = None if y is None else rows.as_targets(y, rows.count(inputs))
    traced = trace_model(model, inputs, targets, Numerics(), seed=seed)
    columns = name_columns(inputs, rows.column_names(x) if feature_names is None else feature_names)
    data = Rows(inputs, np.full(rows.count(inputs), np.nan) if targets is None else targets)
    slices = [] if traced.model.coupling else choose_slices(data, columns)
    return check_prior(traced, data, slices, name_target(y, target_name), class_names, draws, seed)


def check_prior(
    traced: Traced,
    data: Rows,
    slices: list[Slice],
    target_name: str,
    class_names: Sequence[Any] | None,
    draws: int,
    seed: int,
) -> PriorCheck:
    """`prior_check` of a model that is already traced. Targets that are not known are NaN."""
    total = len(data.y)
    index = np.sort(np.random.default_rng(seed).permutation(total)[: total if traced.model.coupling else _ROWS])
    parts = [rows.take(data.x, index), *(line.x for line in slices)]
    predictor = with_statistics(traced, prior_means(traced, data.x, draws, seed), data.x)
    prediction = Prediction(traced, predictor, jax.tree.map(lambda *each: np.concatenate(each), *parts))
    values = (prediction.class_draws if prediction.is_classification else prediction.draws)[0].astype(float)
    at_rows, *along = np.split(values, np.cumsum([rows.count(part) for part in parts[:-1]]), axis=1)
    is_finite = np.isfinite(at_rows).reshape(draws, -1).all(1)
    if not is_finite.any():
        raise ModelError("No draw from the prior has finite predictions. Narrow the prior, or scale the data.")
    flags = [f"{1 - is_finite.mean():.0%} of the draws from the prior overflow."] * bool(is_finite.mean() < 0.95)
    y, shares = data.y.astype(float), None
    shown, label = y.reshape(total, -1)[:, 0], target_name
    if prediction.is_classification:
        classes = at_rows.shape[-1]
        names = [dict(enumerate(() if class_names is None else class_names)).get(c, c) for c in range(classes)]
        shares = pd.DataFrame(at_rows[is_finite].reshape(is_finite.sum(), -1, classes).mean(1), columns=names)
        table, flag, fine = _of_classes(shares.rename_axis(index="draw", columns="class"), y)
        shown, label = np.where(np.isnan(shown), np.nan, shown == 1), f"P({target_name} = {names[1]})"
    else:
        table, flag, fine = _of_values(at_rows[is_finite], y, traced)

    def first(values: np.ndarray) -> np.ndarray:
        """The first output or, of a classifier, the probability of class 1."""
        return values.reshape(*values.shape[:2], -1)[:, :, int(prediction.is_classification)]

    curves = [
        Curves(line.column.name, label, line.grid, first(drawn), (line.column.of(data.x)[index], shown[index]), True)
        for line, drawn in zip(slices, along, strict=True)
    ]
    if not slices:
        order, places = np.argsort(shown[index], kind="stable"), np.arange(len(index))
        curves.append(
            Curves("rows, by target", label, places, first(at_rows)[:, order], (places, shown[index][order]), False)
        )
    flags += [flag] if flag else []
    prior = traced.model.prior.outputs
    ignored = ", ".join(map(repr, sorted(prior["terms"].keys() - prior["priors"].keys())))
    caveat = f" The draws ignore the factor or scale at {ignored}." * bool(ignored)
    return PriorCheck(table, (" ".join(flags) or fine) + caveat, flags, at_rows, index, curves, shares)


def _of_values(draws: np.ndarray, y: np.ndarray, traced: Traced) -> tuple[pd.DataFrame, str | None, str]:
    """The table, the flag if there is one, and what to say if there is none."""
    draws, targets = draws.reshape(*draws.shape[:2], -1), pd.DataFrame(y.reshape(len(y), -1))
    table, flags = {}, []
    for output in range(draws.shape[2]):
        own, known = draws[:, :, output], targets[min(output, targets.shape[1] - 1)].dropna()
        suffix = f" of output {output}" * (draws.shape[2] > 1)
        table[f"mean{suffix}"] = _summary(own.mean(1), known.mean())
        table[f"standard deviation{suffix}"] = _summary(own.std(1), known.std(ddof=0))
        flags += [off_scale_note(own, known.to_numpy(), traced)] if len(known) else []
    low, high = np.quantile(draws, [0.05, 0.95])
    fine = f"90% of the prior's predictions lie between {low:.3g} and {high:.3g}."
    if not np.isnan(y).all():
        fine += " 90% of the targets lie between {:.3g} and {:.3g}.".format(*np.nanquantile(y, [0.05, 0.95]))
    return pd.DataFrame(table).T.rename_axis("over inputs"), next(filter(None, flags), None), fine


def _of_classes(shares: pd.DataFrame, y: np.ndarray) -> tuple[pd.DataFrame, str | None, str]:
    labels = y[~np.isnan(y)]
    seen = np.array([np.mean(labels == label) if labels.size else np.nan for label in range(shares.shape[1])])
    largest = shares.max(axis=1)
    summaries = [*map(_summary, shares.to_numpy().T, seen, strict=True), _summary(largest.to_numpy(), seen.max())]
    table = pd.DataFrame(summaries, pd.Index([*(f"class {name}" for name in shares), "largest"], name="share"))
    size = f"typical draw gives one class {largest.median():.0%} of the probability over all inputs"
    size += f"; in the data, the largest class has {seen.max():.0%}." if labels.size else "."
    if largest.median() < ONE_CLASS or seen.max() >= ONE_CLASS:
        return table, None, f"A {size}"
    advice = "Narrow the prior, most of all that of the biases, or centre and scale the inputs."
    return table, f"The prior puts nearly all inputs in one class. A {size} {advice}", ""


def _summary(values: np.ndarray, of_data: float) -> dict[str, float]:
    return {name: float(np.quantile(values, level)) for name, level in _QUANTILES.items()} | {"data": of_data}
