"""Scores of a prediction against test outcomes, gathered block by block."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bnnppl import metrics
from bnnppl.metrics.calibration import LEVELS
from bnnppl.posterior import Prediction

Outcomes = dict[str, np.ndarray]

_PLOTTED_BINS = 10  # coarser than the score's, so that each point of the plot rests on more rows


class Scores(NamedTuple):
    columns: dict[str, float]
    log_probs: np.ndarray  # of each test row
    calibration: tuple[np.ndarray, np.ndarray]  # probabilities, and how often the events with them happened


def outcomes(prediction: Prediction, y: np.ndarray, are_counts: bool) -> Outcomes:
    """What the scores need from one block of rows, less the rows whose targets are all NaN."""
    found = {"y": y, "log_probs": prediction.log_prob(y)}
    if prediction.is_classification:
        found["probs"] = prediction.class_draws.mean((0, 1), dtype=float)
    else:
        found["mean"] = prediction.draws.mean((0, 1), dtype=float)
        found["cdf"] = prediction.cdf(y)
        # Just under y, not at y - 1: whole numbers may have a continuous likelihood.
        found["below"] = prediction.cdf(y - 1e-6 * (1 + np.abs(y))) if are_counts else found["cdf"]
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
