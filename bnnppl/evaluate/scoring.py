"""Scores of a prediction against test outcomes, gathered block by block."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from bnnppl import metrics
from bnnppl.evaluate.holdout import Rows
from bnnppl.metrics.calibration import LEVELS
from bnnppl.posterior import Posterior, Prediction

Outcomes = dict[str, np.ndarray]

_CDF_DRAWS = 256  # enough for coverage; a Student-t or Poisson distribution function costs a microsecond a value
_PLOTTED_BINS = 10  # coarser than the score's, so that each point of the plot rests on more rows


class Scores(NamedTuple):
    columns: dict[str, float]
    log_probs: np.ndarray  # of each test row
    calibration: tuple[np.ndarray, np.ndarray]  # probabilities, and how often the events with them happened


def outcomes(posterior: Posterior, block: Rows, prediction: Prediction, are_counts: bool) -> Outcomes:
    """What the scores need from the rows of `block` that have a target. `prediction` may go on to further rows."""
    y = block.y
    draws = prediction.class_draws if prediction.is_classification else prediction.draws
    padded = np.concatenate([y, np.full((draws.shape[2] - len(y), *y.shape[1:]), np.nan)])
    found = {"y": y, "log_probs": prediction.log_prob(padded)[: len(y)]}
    found["probs" if prediction.is_classification else "mean"] = draws[:, :, : len(y)].mean((0, 1), dtype=float)
    if not prediction.is_classification:
        cdf = _thinned(posterior).predict(block.x).cdf
        found["cdf"] = cdf(y)
        # Just under y, not at y - 1: whole numbers may have a continuous likelihood.
        found["below"] = cdf(y - 1e-6 * (1 + np.abs(y))) if are_counts else found["cdf"]
    known = ~np.isnan(y).reshape(len(y), -1).all(1)
    return {name: values[known] for name, values in found.items()}


def score(blocks: Sequence[Outcomes]) -> Scores:
    found = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    y, columns = found["y"], {"log_likelihood": float(found["log_probs"].mean(dtype=float))}
    if "probs" in found:
        columns["accuracy"] = metrics.accuracy(found["probs"], y)
        columns["calibration_error"] = metrics.calibration_error(found["probs"], y)
        diagram = metrics.reliability(found["probs"], y, _PLOTTED_BINS)
        return Scores(columns, found["log_probs"], (diagram.confidence, diagram.accuracy))
    columns["rmse"] = metrics.rmse(found["mean"], y)
    columns["calibration_error"] = metrics.coverage_error(found["cdf"], found["below"])
    return Scores(columns, found["log_probs"], (LEVELS, metrics.coverage(found["cdf"], LEVELS, found["below"])))


def _thinned(posterior: Posterior) -> Posterior:
    stride = math.ceil(math.prod(posterior.shape) / _CDF_DRAWS)
    draws = jax.tree.map(lambda leaf: leaf[:, ::stride], posterior.predictor.draws)
    return replace(posterior, predictor=replace(posterior.predictor, draws=draws))
