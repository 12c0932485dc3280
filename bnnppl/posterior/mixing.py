"""Rank-normalised R-hat and effective sample sizes (Vehtari et al., 2021) of traces (quantity, chain, draw).

The figures are ArviZ's, and the tests hold them to that. ArviZ takes one quantity at a time and is slow to import,
which together would be a fifth of a small fit's time.
"""

from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import gelman_rubin
from scipy import fft, special

_TAILS = (0.05, 0.95)


class Mixing(NamedTuple):
    """Each is (quantity,)."""

    rhat: np.ndarray  # the larger of that of the ranks, and that of the ranks of the distances from the median
    bulk_ess: np.ndarray
    tail_ess: np.ndarray  # the smaller of the two tails'


def mixing(traces: np.ndarray) -> Mixing:
    """R-hat compares chains, so it takes the halves of a lone one for two."""
    halves = _split(traces)
    scores = _normal_scores(halves)
    compared = halves if traces.shape[1] > 1 else _split(halves)
    distances = np.abs(compared - np.median(compared, (1, 2), keepdims=True))
    ranked = scores if compared is halves else _normal_scores(compared), _normal_scores(distances)
    with np.errstate(all="ignore"):
        rhat = np.fmax(*(gelman_rubin(np.moveaxis(z, 0, -1)) for z in ranked))
    tails = [_ess(halves <= limit) for limit in np.quantile(traces, _TAILS, (1, 2), keepdims=True)]
    return Mixing(rhat, _ess(scores), np.minimum(*tails))


def bulk_ess(traces: np.ndarray) -> np.ndarray:
    """Chains are split in halves, so one that is still drifting scores low even alone."""
    return _ess(_normal_scores(_split(traces)))


def _split(traces: np.ndarray) -> np.ndarray:
    half = traces.shape[-1] // 2
    return np.concatenate([traces[..., :half], traces[..., -half:]], 1)


def _normal_scores(traces: np.ndarray) -> np.ndarray:
    """Φ⁻¹((rank - 3/8) / (count + 1/4)) over all of a quantity's draws. Ties share their mean rank."""
    flat = traces.reshape(len(traces), -1)
    count = flat.shape[1]
    of_rank = special.ndtri((np.arange(1, count + 0.5, 0.5) - 3 / 8) / (count + 1 / 4))
    scores = np.empty(flat.shape)
    for values, row in zip(flat, scores, strict=True):
        _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
        row[:] = of_rank[2 * ties.cumsum() - ties - 1][which]
    return scores.reshape(traces.shape)


def _ess(traces: np.ndarray) -> np.ndarray:
    """Draws over the autocorrelation time, whose sum is cut and made to fall as by Geyer (1992)."""
    _, chains, draws = traces.shape
    means, length = traces.mean(-1, keepdims=True), fft.next_fast_len(2 * draws, real=True)
    spectra = fft.rfft(traces - means, length)
    covariance = fft.irfft((spectra.real**2 + spectra.imag**2).mean(1), length)[:, :draws] / draws
    variance = covariance[:, :1] + means.var(1, ddof=1)
    is_constant = variance[:, 0] == 0
    correlation = 1 - (covariance[:, :1] * draws / (draws - 1) - covariance) / np.where(variance, variance, 1)
    correlation[:, 0] = 1

    pairs = correlation[:, : (draws - 1) // 2 * 2].reshape(len(traces), -1, 2).sum(-1)
    is_summed = np.logical_and.accumulate(pairs[:, :-1] > 0, 1)
    time = 2 * (np.minimum.accumulate(pairs[:, :-1], 1) * is_summed).sum(1) - 1
    each, cut = np.arange(len(traces)), is_summed.sum(1)
    following = correlation[each, 2 * cut]  # the next even lag helps antithetic chains
    time += following * ((following > 0) | (pairs[each, cut] >= 0))
    return chains * draws / np.where(is_constant, 1, np.maximum(time, 1 / np.log10(chains * draws)))
