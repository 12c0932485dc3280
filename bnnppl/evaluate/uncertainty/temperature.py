"""Temperature scaling (Guo et al. 2017): one number, fitted to validation rows, that softens predictions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize, special

from bnnppl.errors import DataError, ModelError
from bnnppl.evaluate.uncertainty.subjects import Fitted, Predicted, is_prediction, name_of, predictions
from bnnppl.metrics.scores import known_rows, labelled, outcomes
from bnnppl.program.rows import as_targets

_LOG_LIMIT = math.log(1e4)  # the temperature stays within this factor of 1
_TINY = np.finfo(np.float32).tiny


@dataclass(frozen=True)
class TemperatureScaled:
    """Stands in for a posterior in the calls that judge uncertainty."""

    fitted: Any  # the posterior, or the prediction that the temperature was fitted to
    temperature: float

    @property
    def name(self) -> str:
        """Its row in a table of scores."""
        return f"{name_of(self.fitted)}, scaled"

    @property
    def table(self) -> Any:
        """How the fit encodes a DataFrame, if it does."""
        return getattr(self.fitted, "table", None)

    def predict(self, x: Any) -> ScaledClasses | ScaledRegression:
        """The fit's prediction at this temperature."""
        if is_prediction(self.fitted):
            raise ModelError("This temperature was fitted to a prediction. Pass another prediction to `rescale`.")
        return self.rescale(self.fitted.predict(x))

    def rescale(self, prediction: Predicted) -> ScaledClasses | ScaledRegression:
        """Any prediction at this temperature."""
        if prediction.is_classification:
            return ScaledClasses(_log_probs(prediction), self.temperature)
        return ScaledRegression(prediction, math.sqrt(self.temperature))


def temperature_scaling(fitted: Fitted, x: Any = None, y: Any = None) -> Any:
    """The posterior at the temperature T that maximises the likelihood of validation rows; of a dict, a dict of them.

    Class probabilities become p^(1/T), normalised, after the average over draws, so the top class stays the same. In
    regression the predictive distribution is stretched about its mean until its variance is T times as large. The rows
    must be neither fitted rows nor test rows. The arguments are those of `scores`.
    """
    subjects = fitted.values() if isinstance(fitted, Mapping) else [fitted]
    found = [
        TemperatureScaled(one, _best_temperature(prediction, targets))
        for one, (_, prediction, targets) in zip(subjects, predictions(fitted, x, y), strict=True)
    ]
    return dict(zip(fitted, found, strict=True)) if isinstance(fitted, Mapping) else found[0]


@dataclass(frozen=True, eq=False, repr=False)
class ScaledClasses:
    """A prediction of classes at a temperature. It has no draws, and so no mutual information."""

    unscaled: np.ndarray  # log probabilities, (row, ..., class)
    temperature: float
    is_classification = True

    @cached_property
    def log_probs(self) -> np.ndarray:
        return special.log_softmax(self.unscaled / self.temperature, axis=-1)

    @cached_property
    def probs(self) -> np.ndarray:
        return np.exp(self.log_probs)

    @property
    def entropy(self) -> np.ndarray:
        return special.entr(self.probs).sum(-1)

    @property
    def mutual_information(self) -> np.ndarray:
        raise ModelError("Temperature scaling acts on the mean over draws, so it leaves no mutual information.")

    def log_prob(self, y: Any) -> np.ndarray:
        y = outcomes(as_targets(y), self.probs.shape[:-1])
        labels, known, terms = labelled(self.probs, y)[1], ~np.isnan(y), np.zeros(y.shape)
        terms[known] = self.log_probs[known][np.arange(len(labels)), labels]
        return np.where(known_rows(y), terms.reshape(len(y), -1).sum(1), np.nan)


@dataclass(frozen=True, eq=False, repr=False)
class ScaledRegression:
    """The distribution of mean + stretch × (Y - mean), where Y follows the `unscaled` prediction."""

    unscaled: Predicted
    stretch: float
    is_classification = False

    @property
    def mean(self) -> np.ndarray:
        return self.unscaled.mean

    @property
    def std(self) -> np.ndarray:
        return self.stretch * self.unscaled.std

    @property
    def epistemic_std(self) -> np.ndarray:
        return self.stretch * self.unscaled.epistemic_std

    def interval(self, level: float = 0.9, noise: bool = True) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._stretched(np.stack(self.unscaled.interval(level, noise)))
        return low, high

    def sample(self, seed: int = 0) -> np.ndarray:
        return self._stretched(self.unscaled.sample(seed))

    def cdf(self, y: Any) -> np.ndarray:
        return self.unscaled.cdf(self._unstretched(y))

    def log_prob(self, y: Any) -> np.ndarray:
        y = self._unstretched(y)
        return self.unscaled.log_prob(y) - (~np.isnan(y)).reshape(len(y), -1).sum(1) * math.log(self.stretch)

    def _stretched(self, values: np.ndarray) -> np.ndarray:
        return self.mean + self.stretch * (values - self.mean)

    def _unstretched(self, y: Any) -> np.ndarray:
        return self.mean + (outcomes(as_targets(y), self.mean.shape) - self.mean) / self.stretch


def _best_temperature(prediction: Predicted, y: np.ndarray) -> float:
    if prediction.is_classification:
        if (prediction.probs.argmax(-1) == y)[~np.isnan(y)].all():
            raise DataError(
                "Every validation row is predicted right, so the best temperature would be 0. Use more rows."
            )
        log_probs = _log_probs(prediction)
    elif prediction.sample().dtype.kind != "f":
        raise ModelError("Counts cannot be stretched, so temperature scaling needs classes or a continuous likelihood.")
    elif (impossible := np.isneginf(prediction.log_prob(y))).any():
        raise DataError(f"The target in row {impossible.argmax()} has no density under the model's likelihood.")

    def loss(log_temperature: float) -> float:
        scaled = (
            ScaledClasses(log_probs, math.exp(log_temperature))
            if prediction.is_classification
            else ScaledRegression(prediction, math.exp(log_temperature / 2))
        )
        # Sharpening can move the edge of a bounded support past a target, whose density is then zero.
        return min(-scaled.log_prob(y)[known_rows(y)].mean(dtype=float), 1e30 * (1 + math.exp(-log_temperature)))

    return math.exp(optimize.minimize_scalar(loss, bounds=(-_LOG_LIMIT, _LOG_LIMIT), method="bounded").x)


def _log_probs(prediction: Predicted) -> np.ndarray:
    """The log of `probs`. Where those were rounded away, as 1 - p soon is, it comes from the likelihood itself."""
    probs = prediction.probs
    found = np.log(np.maximum(probs, _TINY), dtype=float)
    for *output, label in np.argwhere((probs < (1e-4 if probs.shape[-1] == 2 else 1e-30)).any(0)):
        column: tuple[Any, ...] = (slice(None), *output)
        y = np.full(probs.shape[:-1], np.nan)
        y[column] = label
        exact = prediction.log_prob(y)
        found[*column, label] = np.where(np.isfinite(exact), exact, found[*column, label])
    return found
