"""How much a score would vary over other test sets of the same size."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from bnnppl.runner import one_blas_thread

# From how often each row is counted, (row, resample), to named scores, each (resample,) or (point, resample).
Statistic = Callable[[np.ndarray], Mapping[str, np.ndarray]]

RESAMPLES = 1000
_PERCENTILES = (2.5, 97.5)
_BATCH_SIZE = 2**20  # counts held at a time


def bootstrap(
    statistic: Statistic, groups: Sequence[int], resamples: int, seed: int, recentred: Collection[str] = ()
) -> pd.DataFrame:
    """A row for each point: the scores, then their standard errors and 95% percentile intervals (Efron 1979).

    The rows come in `groups` of the given sizes, and each group is resampled within itself. Resampling adds noise,
    which raises a sum of absolute gaps, so the intervals of the `recentred` scores are moved by that rise. Resamples
    in which a score is undefined do not count.
    """
    if resamples < 0:
        raise ValueError(f"resamples must be 0 or more, not {resamples}.")
    rng, batch = np.random.default_rng(seed), max(_BATCH_SIZE // sum(groups), 16)
    with one_blas_thread(), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        columns = {name: np.ravel(value) for name, value in statistic(np.ones((sum(groups), 1))).items()}
        batches = [
            statistic(np.concatenate([_counts(rng, rows, min(batch, resamples - start)) for rows in groups]))
            for start in range(0, resamples, batch)
        ]
        for name in list(columns) if batches else ():
            found = np.hstack([np.atleast_2d(scores[name]) for scores in batches])
            columns[f"{name}_se"] = np.nanstd(found, axis=1, ddof=1)
            if name in recentred:
                found = (found - (found.mean(1) - columns[name])[:, None]).clip(0)
            columns[f"{name}_low"], columns[f"{name}_high"] = np.nanpercentile(found, _PERCENTILES, axis=1)
    return pd.DataFrame(columns)


def _counts(rng: np.random.Generator, rows: int, resamples: int) -> np.ndarray:
    picks = rng.integers(rows, size=(resamples, rows)) + rows * np.arange(resamples)[:, None]
    return np.bincount(picks.ravel(), minlength=rows * resamples).reshape(resamples, rows).T.astype(float, order="C")
