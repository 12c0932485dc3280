"""Measuring posteriors against the test rows and against the reference."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bnnppl import metrics
from bnnppl.errors import DataError, InferenceError
from bnnppl.evaluate import monte_carlo
from bnnppl.evaluate.probes import Readings
from bnnppl.evaluate.results import Measurement, Region
from bnnppl.evaluate.scoring import score
from bnnppl.evaluate.views import View


class Yardstick:
    """The reference's function draws, against which those of any posterior of the same model can be measured.

    Here draws are (draw, input) in regression and (draw, input, class) in classification: each output of a row counts
    as an input.
    """

    def __init__(self, reference: Readings, chains: int, views: list[View]) -> None:
        self._chains, self._views = chains, views
        self.is_classification = reference.near.ndim == 4
        self._distance = _total_variation if self.is_classification else metrics.wasserstein2
        draws = _by_region(reference)
        # A model need not be defined far from the data, as with the logarithm of a positive feature.
        self._defined = {name: _finite_inputs(values) for name, values in draws.items()}
        if not self._defined["near"].all():
            raise InferenceError("The reference's predictions at the test rows are not all finite.")
        if not self._defined["far"].any():
            raise DataError("The reference has no finite prediction at the far inputs. Pass others as far=.")
        self._draws = {name: values[:, self._defined[name]] for name, values in draws.items()}
        self._errors = {name: monte_carlo.sampling_error(kept, self._distance) for name, kept in self._draws.items()}

    def measure(self, readings: Readings, seconds: float) -> Measurement:
        draws = _by_region(readings)
        if not _finite_inputs(draws["near"]).all():
            raise InferenceError("Its predictions at the test rows are not all finite.")
        regions = {name: self._region(name, values[:, self._defined[name]]) for name, values in draws.items()}
        return Measurement(seconds, *score(readings.outcomes), regions, [view.band(readings) for view in self._views])

    def floor(self) -> dict[str, dict[str, float]]:
        """The distances between one half of the reference's chains and the other (or the halves of a single chain)."""
        total = len(self._draws["near"])
        cut = total // 2 if self._chains == 1 else total // self._chains * (self._chains // 2)
        return {name: self._distances(draws[:cut], draws[cut:]) if cut else {} for name, draws in self._draws.items()}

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

    terms = {name: np.mean([run.held_out.terms[name] for run in runs], 0) for name in runs[0].held_out.terms}
    return replace(
        runs[0],
        seconds=float(np.mean([run.seconds for run in runs])),
        scores=mean_of([run.scores for run in runs]),
        held_out=runs[0].held_out._replace(terms=terms),
        regions={name: average_region([run.regions[name] for run in runs]) for name in runs[0].regions},
    )


def _by_region(readings: Readings) -> dict[str, np.ndarray]:
    regions = {"near": readings.near, "far": readings.far}
    return {name: draws.reshape(len(draws), -1, *draws.shape[3:]) for name, draws in regions.items()}


def _finite_inputs(draws: np.ndarray) -> np.ndarray:
    return np.isfinite(draws).all(axis=(0, *range(2, draws.ndim)))


def _total_variation(draws: np.ndarray, reference: np.ndarray) -> float:
    return metrics.total_variation(draws.mean(0, dtype=float), reference.mean(0, dtype=float))


def _spreads(draws: np.ndarray) -> np.ndarray:
    """The standard deviation at each input; for classes, that of either probability if there were two."""
    variance = draws.var(0, dtype=float)
    return np.sqrt(variance if draws.ndim == 2 else variance.sum(-1) / 2)
