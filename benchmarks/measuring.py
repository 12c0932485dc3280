"""How the benchmarks measure: each run in a new process, and the effective sample size of its predictions."""

import multiprocessing
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np


def in_new_process[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """So that nothing is compiled or cached beforehand."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes() -> int:
    """Of this process, or of the largest of its finished children."""
    return max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) // 1000


def show_row(*cells: Any, is_head: bool = False, texts: int = 1) -> None:
    """Of a Markdown table, whose first `texts` columns are aligned left."""
    print("\n" * is_head + "| " + " | ".join(map(str, cells)) + " |", flush=True)
    if is_head:
        print("|---" * texts + "|--:" * (len(cells) - texts) + "|")


def prediction_ess(draws: np.ndarray) -> np.ndarray:
    """For (chain, draw, row): the smaller of the bulk ESS of the draws and of their squared deviations.

    Antithetic draws, which flatter the first, gain nothing on the second.
    """
    from arviz_stats.base import array_stats

    series = np.moveaxis(np.asarray(draws, float), -1, 0)
    squares = (series - series.mean((1, 2), keepdims=True)) ** 2
    return np.minimum(array_stats.ess(series, method="bulk"), array_stats.ess(squares, method="bulk"))


def disagreement(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """The root mean square differences of two runs' predictive means and sds, in Monte Carlo standard errors.

    Two exact samplers give about 1.
    """
    from arviz_stats.base import array_stats

    a, b = (np.moveaxis(np.asarray(draws, float), -1, 0) for draws in (ours, theirs))

    def score(method: str, statistic: Callable[..., np.ndarray]) -> float:
        error = np.hypot(array_stats.mcse(a, method=method), array_stats.mcse(b, method=method))
        return float(np.sqrt(np.mean(((statistic(a, (1, 2)) - statistic(b, (1, 2))) / error) ** 2)))

    return score("mean", np.mean), score("sd", np.std)


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.mean(np.log(values))))
