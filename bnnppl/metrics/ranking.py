"""Areas under the ROC curve: the chance that a positive outranks a negative, with ties as a half."""

import math

import numpy as np
from numpy.typing import ArrayLike

from bnnppl.errors import DataError
from bnnppl.metrics.scores import labelled


def auc(probs: ArrayLike, y: ArrayLike) -> float:
    """The mean area of each class that occurs against the rest. It is NaN if only one class occurs."""
    from sklearn.metrics import roc_auc_score

    probs, labels = labelled(probs, y)
    if len(present := np.unique(labels)) < 2:
        return math.nan
    return float(np.mean([roc_auc_score(labels == c, probs[:, c]) for c in contrasted(present, probs.shape[1])]))


def auroc(inside: ArrayLike, outside: ArrayLike) -> float:
    """The chance that an uncertainty from `outside` the training distribution exceeds one from `inside` it."""
    from sklearn.metrics import roc_auc_score

    inside, outside = np.ravel(inside), np.ravel(outside)
    if not inside.size or not outside.size:
        raise DataError(f"The AUROC needs values on both sides, but has {inside.size} and {outside.size}.")
    return float(roc_auc_score(np.arange(inside.size + outside.size) >= inside.size, np.concatenate([inside, outside])))


def contrasted(present: np.ndarray, classes: int) -> np.ndarray:
    """The classes to set against the rest. Of two, the first has the same area as the second."""
    return present[present == 1] if classes == 2 else present


def weighted_areas(values: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The area under each column of `weights`, (row, weighting), or NaN where one side has no weight.

    A bootstrap needs thousands of areas of the same values. scikit-learn would sort them again for each.
    """
    negatives = np.flatnonzero(~positive)[np.argsort(values[~positive])]
    below = np.zeros((len(negatives) + 1, weights.shape[1]), weights.dtype)
    np.cumsum(weights[negatives], axis=0, out=below[1:])
    strictly, at_most = (np.searchsorted(values[negatives], values[positive], side) for side in ("left", "right"))
    wins = (weights[positive] * (below[strictly] + below[at_most])).sum(0) / 2
    with np.errstate(invalid="ignore"):
        return wins / (weights[positive].sum(0) * below[-1])
