"""Telling chains that sit in different modes from chains that are slow or still drifting."""

import numpy as np

MODES_RHAT = 1.1  # chains that disagree less are taken to need more draws
_LEAST_DRAWS = 50  # in a chain; with fewer, its own ESS is too rough to tell
_SURE_ESS = 50  # with this many effective draws each, chains in one mode would not disagree so much
_SETTLED_ESS, _LEAST_ESS = 10, 5  # of a typical chain and of the slowest; a trend or a random walk has 2 or 3
_APART = 10  # in one mode, the ninth decile of the ratio below stays under 6


def are_in_different_modes(traces: np.ndarray) -> bool:
    """Of (quantity, chain, draw) traces on which the chains disagree: whether each has settled, but somewhere else.

    Short chains count if the variance of their means is far above what their own Monte Carlo errors explain.
    """
    from arviz_stats.base import array_stats

    if traces.shape[-1] < _LEAST_DRAWS:
        return False
    own_ess = array_stats.ess(traces[:, :, None, :], method="bulk")  # of split chains, so a drift scores low
    typical = np.median(own_ess, axis=0)
    if typical.min() >= _SURE_ESS:
        return True
    with np.errstate(all="ignore"):
        ratio = traces.mean(-1).var(1, ddof=1) / (traces.var(-1) / own_ess).mean(1)
    return bool(np.median(typical) >= _SETTLED_ESS and typical.min() >= _LEAST_ESS and np.quantile(ratio, 0.9) > _APART)
