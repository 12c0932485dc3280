"""Measuring posteriors against the test rows and against the reference."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bnnppl import metrics
from bnnppl.errors import DataError, InferenceError
from bnnppl.evaluate import monte_carlo
from bnnppl.evaluate.holdout import Rows
from bnnppl.evaluate.results import Band, Measurement, Region, View
from bnnppl.evaluate.slices import Slice
from bnnppl.metrics.calibration import LEVELS
from bnnppl.posterior import Posterior, Prediction
from bnnppl.program.rows import Inputs

_ROWS_IN_VIEW = 60


class Yardstick:
    """The reference's predictions at fixed inputs, against which any posterior of the same model can be measured.

    Function draws are held as (draw, input) in regression and (draw, input, class) in classification, chain after
    chain, where each output of a row counts as an input.

    Args:
        test: The test rows, in blocks that fit in memory. Distances are taken on the first.
    """

    def __init__(self, reference: Posterior, test: list[Rows], far: Inputs, slices: list[Slice], may_be_counts: bool) -> None:
        self._test, self._far, self._slices = test, far, slices
        self._are_counts = may_be_counts and not any(np.nan_to_num(block.y % 1).any() for block in test)
        self._chains = reference.shape[0]
        first = reference.predict(test[0].x)
        self.is_classification = first.is_classification
        self._distance = _total_variation if self.is_classification else metrics.wasserstein2
        draws = {"near": _draws(first), "far": _draws(reference.predict(far))}
        # A model need not be defined far from the data, as with the logarithm of a positive feature.
        self._defined = {region: _finite_inputs(values) for region, values in draws.items()}
        if not self._defined["near"].all():
            raise InferenceError("The reference's predictions at the test rows are not all finite.")
        if not self._defined["far"].any():
            raise DataError("The reference has no finite prediction at the far inputs. Pass your own as far=.")
        self._draws = {region: values[:, self._defined[region]] for region, values in draws.items()}
        self._errors = {
            region: monte_carlo.sampling_error(values, self._distance) for region, values in self._draws.items()
        }
        self._outputs = draws["near"][0].size // len(test[0].y)
        lines = self._lines(reference, draws["near"])
        self._columns = [self._liveliest(line) for line in lines]
        means = lines[0][:, :, self._columns[0]].mean(0)
        picks = np.linspace(0, len(means) - 1, min(len(means), _ROWS_IN_VIEW)).astype(int)
        self._order = slice(None) if slices else means.argsort()[picks]
        self.reference = self.measure(reference, first)

    def measure(self, posterior: Posterior, first: Prediction | None = None) -> Measurement:
        """Score `posterior` and set it against the reference. `first` is its prediction at the first test block."""
        first = posterior.predict(self._test[0].x) if first is None else first
        draws = {"near": _draws(first), "far": _draws(posterior.predict(self._far))}
        if not _finite_inputs(draws["near"]).all():
            raise InferenceError("Its predictions at the test rows are not all finite.")
        blocks = [_outcomes(first, self._test[0].y, self._are_counts)]
        blocks += [_outcomes(posterior.predict(block.x), block.y, self._are_counts) for block in self._test[1:]]
        outcomes = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        scores, calibration = _class_scores(outcomes) if self.is_classification else _regression_scores(outcomes)
        lines = zip(self._lines(posterior, draws["near"]), self._columns, strict=True)
        return Measurement(
            seconds=posterior.seconds,
            scores={"log_likelihood": float(outcomes["log_probs"].mean(dtype=float)), **scores},
            log_probs=outcomes["log_probs"],
            calibration=calibration,
            regions={name: self._region(name, values[:, self._defined[name]]) for name, values in draws.items()},
            bands=[_band(line[:, self._order, column]) for line, column in lines],
        )

    def floor(self) -> dict[str, dict[str, float]]:
        """The distances between one half of the reference's chains and the other (or the halves of a single chain)."""
        total = len(self._draws["near"])
        cut = total // 2 if self._chains == 1 else total // self._chains * (self._chains // 2)
        return {name: self._distances(draws[:cut], draws[cut:]) if cut else {} for name, draws in self._draws.items()}

    def views(self, target_name: str, class_names: Sequence[Any] | None) -> list[View]:
        """The axes that go with each measurement's bands."""
        labels = [self._label(column, target_name, class_names) for column in self._columns]
        if not self._slices:
            return [View("test rows, ordered by the reference's mean", labels[0], np.arange(np.size(self._order)))]
        views = []
        for line, label, column in zip(self._slices, labels, self._columns, strict=True):
            outcomes = None
            if line.outcomes is not None:
                output, label_shown = divmod(column, self._classes)
                outcomes = line.outcomes.reshape(len(line.seen), -1)[:, output]
                outcomes = outcomes == label_shown if self.is_classification else outcomes
            views.append(View(line.feature, label, line.grid, line.seen, outcomes))
        return views

    @property
    def _classes(self) -> int:
        return self._draws["near"].shape[2] if self.is_classification else 1

    def _label(self, column: int, target_name: str, class_names: Sequence[Any] | None) -> str:
        output, label = divmod(column, self._classes)
        target = target_name if self._outputs == self._classes else f"{target_name}[{output}]"
        if not self.is_classification:
            return target
        return f"P({target} = {label if class_names is None or label >= len(class_names) else class_names[label]})"

    def _lines(self, posterior: Posterior, near: np.ndarray) -> list[np.ndarray]:
        """Draws along each view, as (draw, row, column), with a column for each output and class."""
        lines = [_draws(posterior.predict(line.x)) for line in self._slices] or [near]
        return [line.reshape(len(line), -1, self._outputs) for line in lines]

    def _liveliest(self, line: np.ndarray) -> int:
        """The column to plot: the first output, and the class whose probability varies most along the line."""
        return (
            int(np.ptp(line[:, :, : self._classes].mean(0), axis=0).argmax())
            if self._classes > 2
            else self._classes - 1
        )

    def _distances(self, draws: np.ndarray, reference: np.ndarray) -> dict[str, float]:
        if self.is_classification:
            probs = draws.mean(0, dtype=float), reference.mean(0, dtype=float)
            return {"agreement": metrics.agreement(*probs), "total_variation": metrics.total_variation(*probs)}
        return {
            "w2": metrics.wasserstein2(draws, reference),
            "mean_error": metrics.mean_error(draws, reference),
            "std_ratio": metrics.std_ratio(draws, reference),
        }

    def _region(self, name: str, draws: np.ndarray) -> Region:
        reference = self._draws[name]
        with np.errstate(all="ignore"):  # far from the data, a method's draws may overflow: its distances then say so
            distances, spreads = self._distances(draws, reference), _spreads(draws)
            gap = monte_carlo.measure_gap(draws, reference, self._distance, self._errors[name])
            if not self.is_classification:
                return Region(distances, gap, spreads, distances["std_ratio"], np.nan)
            # A ratio of means: input by input, the ratio is mostly noise wherever probabilities are close to 0 or 1.
            ratio = spreads.mean() / _spreads(reference).mean()
            return Region(distances, gap, spreads, float(ratio), float(draws.mean(0).max(-1).mean()))


def average(runs: Sequence[Measurement]) -> Measurement:
    """The first run, with its numbers replaced by their means over all the runs."""

    def mean_of(tables: list[dict[str, float]]) -> dict[str, float]:
        return {name: float(np.mean([table[name] for table in tables])) for name in tables[0]}

    def average_region(regions: list[Region]) -> Region:
        return replace(
            regions[0],
            distances=mean_of([region.distances for region in regions]),
            gap=monte_carlo.pool([region.gap for region in regions]),
            spread_ratio=float(np.mean([region.spread_ratio for region in regions])),
            confidence=float(np.mean([region.confidence for region in regions])),
        )

    return replace(
        runs[0],
        seconds=float(np.mean([run.seconds for run in runs])),
        scores=mean_of([run.scores for run in runs]),
        log_probs=np.mean([run.log_probs for run in runs], axis=0),
        regions={name: average_region([run.regions[name] for run in runs]) for name in runs[0].regions},
    )


def _draws(prediction: Prediction) -> np.ndarray:
    if prediction.is_classification:
        draws = prediction.class_draws
        return draws.reshape(draws.shape[0] * draws.shape[1], -1, draws.shape[-1])
    return prediction.draws.reshape(prediction.draws.shape[0] * prediction.draws.shape[1], -1)


def _finite_inputs(draws: np.ndarray) -> np.ndarray:
    return np.isfinite(draws).all(axis=(0, *range(2, draws.ndim)))


def _total_variation(draws: np.ndarray, reference: np.ndarray) -> float:
    return metrics.total_variation(draws.mean(0, dtype=float), reference.mean(0, dtype=float))


def _spreads(draws: np.ndarray) -> np.ndarray:
    """The standard deviation at each input; for classes, that of either probability if there were two."""
    variance = draws.var(0, dtype=float)
    return np.sqrt(variance if draws.ndim == 2 else variance.sum(-1) / 2)


def _band(draws: np.ndarray) -> Band:
    with np.errstate(invalid="ignore"):
        return Band(draws.mean(0, dtype=float), *np.quantile(draws, [0.05, 0.95], axis=0))


def _outcomes(prediction: Prediction, y: np.ndarray, are_counts: bool) -> dict[str, np.ndarray]:
    """What the scores need from one block of rows."""
    known = ~np.isnan(y).reshape(len(y), -1).all(1)
    shared = {"y": y, "log_probs": prediction.log_prob(y)[known]}
    if prediction.is_classification:
        return shared | {"probs": prediction.class_draws.mean((0, 1), dtype=float)}
    cdf = prediction.cdf(y)
    # Just under y, not at y - 1: whole numbers may have a continuous likelihood.
    below = prediction.cdf(y - 1e-6 * (1 + np.abs(y))) if are_counts else cdf
    return shared | {"mean": prediction.draws.mean((0, 1), dtype=float), "cdf": cdf, "below": below}


Scores = tuple[dict[str, float], tuple[np.ndarray, np.ndarray]]


def _class_scores(outcomes: dict[str, np.ndarray]) -> Scores:
    probs, y = outcomes["probs"], outcomes["y"]
    # Coarser than the score's bins, so that each point of the plot rests on more than a few rows.
    diagram = metrics.reliability(probs, y, bins=10)
    scores = {"accuracy": metrics.accuracy(probs, y), "calibration_error": metrics.calibration_error(probs, y)}
    return scores, (diagram.confidence, diagram.accuracy)


def _regression_scores(outcomes: dict[str, np.ndarray]) -> Scores:
    cdf, below = outcomes["cdf"], outcomes["below"]
    error = metrics.coverage_error(cdf, below)
    scores = {"rmse": metrics.rmse(outcomes["mean"], outcomes["y"]), "calibration_error": error}
    return scores, (LEVELS, metrics.coverage(cdf, LEVELS, below))
