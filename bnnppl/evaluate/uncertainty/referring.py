"""Referral: how good the predictions are once the least certain rows are handed to somebody else."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnnppl.evaluate.uncertainty.bootstrap import RESAMPLES, bootstrap
from bnnppl.evaluate.uncertainty.subjects import Fitted, Predicted, table_of, uncertainty
from bnnppl.metrics.ranking import contrasted, weighted_areas
from bnnppl.metrics.scores import known_rows, row_totals, top_class

KEPT = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


def referral(
    fitted: Fitted,
    x: Any = None,
    y: Any = None,
    *,
    kept: Sequence[float] = KEPT,
    by: str | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> pd.DataFrame:
    """`accuracy` and `auc`, or for regression `rmse`, on the most certain ⌊share × rows⌋ rows (Filos et al. 2019).

    The table has a row for each method and share. Referring rows at random leaves a score's expectation as it is on all
    rows, which is what the columns `random_accuracy`, `random_auc` and `random_rmse` hold. An AUC is that of
    `bnnppl.metrics.auc`, and NaN where one class is left.

    Args:
        kept: The shares of rows to keep.
        by: What orders the rows: "entropy" (the default) or "mutual_information"; for regression "std" (the default) or
            "epistemic_std". Ties are broken at random.

    The other arguments are those of `scores`.
    """
    shares = np.unique(np.asarray(kept, dtype=float))
    if not shares.size or not ((shares > 0) & (shares <= 1)).all():
        raise ValueError(f"kept must hold shares above 0 and up to 1, not {kept!r}.")

    def judge(prediction: Predicted, y: np.ndarray) -> pd.DataFrame:
        doubt = uncertainty(prediction, by, "std").to_numpy()[known_rows(y)]
        order = np.lexsort([np.random.default_rng(seed).random(len(doubt)), doubt])
        score = _scorer(prediction, y)

        def statistic(counts: np.ndarray) -> dict[str, np.ndarray]:
            ahead = np.empty_like(counts)
            ahead[order] = counts[order].cumsum(0) - counts[order]
            sizes = np.floor(shares * len(doubt) + 1e-9).clip(1)
            found = [score(np.minimum((size - ahead).clip(0), counts)) for size in sizes]
            return {name: np.stack([scores[name] for scores in found]) for name in found[0]}

        table = bootstrap(statistic, [len(doubt)], resamples, seed).set_axis(pd.Index(shares, name="kept"))
        on_all = score(np.ones((len(doubt), 1)))
        for place, (name, value) in enumerate(on_all.items(), len(on_all)):
            table.insert(place, f"random_{name}", value.item())
        return table

    return table_of(fitted, x, y, judge)


def _scorer(prediction: Predicted, y: np.ndarray) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """From weights, (row with a target, weighting), to the scores under each weighting."""
    known = ~np.isnan(y)
    sizes = row_totals(np.ones(known.sum()), y)
    if not prediction.is_classification:
        squares = row_totals(np.square(prediction.mean - y)[known], y)
        return lambda weights: {"rmse": np.sqrt(squares @ weights / (sizes @ weights))}

    hits = row_totals(top_class(prediction.probs, y)[1], y)
    probs, labels = prediction.probs[known], y[known].astype(int)
    classes = contrasted(np.unique(labels), probs.shape[1])

    def score(weights: np.ndarray) -> dict[str, np.ndarray]:
        of_labels = weights.repeat(sizes.astype(int), axis=0)
        areas = np.reshape(
            [weighted_areas(probs[:, c], labels == c, of_labels) for c in classes], (-1, weights.shape[1])
        )
        with np.errstate(invalid="ignore"):
            auc = np.nansum(areas, 0) / np.isfinite(areas).sum(0)
        return {"accuracy": hits @ weights / (sizes @ weights), "auc": auc}

    return score
