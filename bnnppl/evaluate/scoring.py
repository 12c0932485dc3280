"""Scores of a prediction against test outcomes, gathered block by block."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from bnnppl import metrics
from bnnppl.evaluate.holdout import Rows
from bnnppl.metrics.calibration import LEVELS, just_below
from bnnppl.metrics.scores import brier_terms, crps_terms, known_rows, row_totals
from bnnppl.posterior import Posterior, Prediction

Outcomes = dict[str, np.ndarray]

_CDF_DRAWS = 256  # enough for coverage; a Student-t or Poisson distribution function costs a microsecond a value
_FEWEST_SAMPLES = 64  # behind the CRPS of a method with few draws
_PLOTTED_BINS = 10  # coarser than the score's, so that each point of the plot rests on more rows


class HeldOut(NamedTuple):
    """The test rows that have a target, one by one."""

    y: np.ndarray
    probs: np.ndarray | None  # of a classifier
    terms: dict[str, np.ndarray]  # of each proper score: "log_likelihood", and "brier" or "crps"


class Scores(NamedTuple):
    columns: dict[str, float]
    held_out: HeldOut
    calibration: tuple[np.ndarray, np.ndarray]  # probabilities, and how often the events with them happened


def outcomes(posterior: Posterior, block: Rows, prediction: Prediction, are_counts: bool) -> Outcomes:
    """What the scores need from the rows of `block` that have a target. `prediction` may go on to further rows."""
    y = block.y
    draws = prediction.class_draws if prediction.is_classification else prediction.draws
    padded = np.concatenate([y, np.full((draws.shape[2] - len(y), *y.shape[1:]), np.nan)])
    found = {"y": y, "log_probs": prediction.log_prob(padded)[: len(y)]}
    found["probs" if prediction.is_classification else "mean"] = draws[:, :, : len(y)].mean((0, 1), dtype=float)
    if not prediction.is_classification:
        thinned = _thinned(posterior).predict(block.x)
        cdf, samples = thinned.cdf, _samples(thinned, y)
        found["crps"] = crps_terms(samples, y)
        found["cdf"] = cdf(y)
        found["below"] = cdf(just_below(y)) if are_counts else found["cdf"]
    known = known_rows(y)
    return {name: values[known] for name, values in found.items()}


def score(blocks: Sequence[Outcomes]) -> Scores:
    found = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    y, columns = found["y"], {"log_likelihood": float(found["log_probs"].mean(dtype=float))}
    terms = {"log_likelihood": found["log_probs"].astype(float)}
    if "probs" in found:
        terms["brier"] = _by_row(brier_terms(found["probs"], y), y)
        columns["accuracy"] = metrics.accuracy(found["probs"], y)
        columns["calibration_error"] = metrics.calibration_error(found["probs"], y)
        diagram = metrics.reliability(found["probs"], y, _PLOTTED_BINS)
        return Scores(columns, HeldOut(y, found["probs"], terms), (diagram.confidence, diagram.accuracy))
    columns["rmse"] = metrics.rmse(found["mean"], y)
    columns["calibration_error"] = metrics.coverage_error(found["cdf"], found["below"])
    terms["crps"] = _by_row(found["crps"][~np.isnan(y)], y)
    return Scores(columns, HeldOut(y, None, terms), (LEVELS, metrics.coverage(found["cdf"], LEVELS, found["below"])))


def _by_row(terms: np.ndarray, y: np.ndarray) -> np.ndarray:
    """From a term for each known target to the mean in each row."""
    return row_totals(terms, y) / row_totals(np.ones(len(terms)), y)


def _samples(prediction: Prediction, y: np.ndarray) -> np.ndarray:
    """(sample, row, ...): new observations, equally many from each draw. NaN if the likelihood cannot be sampled."""
    try:
        found = [prediction.sample(0).reshape(-1, *y.shape)]
    except NotImplementedError:
        return np.full((2, *y.shape), np.nan)
    more = range(1, _FEWEST_SAMPLES // len(found[0]))
    return np.concatenate(found + [prediction.sample(seed).reshape(-1, *y.shape) for seed in more])


def _thinned(posterior: Posterior) -> Posterior:
    """Draws taken at random: a stride could meet only one of the members that take turns in a mixture."""
    chains, length = posterior.shape
    kept = np.sort(np.random.default_rng(0).permutation(length)[: math.ceil(_CDF_DRAWS / chains)])
    draws = jax.tree.map(lambda leaf: leaf[:, kept], posterior.predictor.draws)
    return replace(posterior, predictor=replace(posterior.predictor, draws=draws))
