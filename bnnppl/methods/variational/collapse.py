"""Whether the scales of a Gaussian approximation have collapsed, to zero or to the prior."""

import numpy as np

from bnnppl.posterior import Findings
from bnnppl.program import Program, Start

_MOST = 0.9  # the share of the weights from which a collapse is reported
_VANISHED = 1e-3  # of the prior's scale


def real_weights(program: Program) -> np.ndarray:
    """(size,): whether a weight belongs to a site without constraints."""
    return np.concatenate([np.full(site.size, site.is_real) for site in program.sites.values()])


def examine_scales(program: Program, start: Start, loc: np.ndarray, scale: np.ndarray) -> Findings:
    """Compare each real-valued weight's Gaussian with its prior at typical values of the hyperpriors."""
    real = real_weights(program)
    if not real.any():
        return Findings()
    ratio, shift = (scale / start.prior_spread)[real], ((loc - start.centre) / start.prior_spread)[real]
    at_prior = float(np.mean((ratio > 0.7) & (np.abs(shift) < 0.3)))
    # Enough rows pin down all the weights of a linear model, but never those of hidden units.
    vanished = (scale < np.spacing(np.abs(loc)))[real] | ((ratio < _VANISHED) & (len(program.layers) > 1))
    at_zero = float(np.mean(vanished))
    warnings = []
    if at_prior > _MOST and program.has_own_prior:  # a few new rows rightly leave an earlier posterior as it was
        warnings.append(
            f"{at_prior:.0%} of the weights have collapsed to the prior, so few of them explain the data and the fit "
            "may be too smooth. Compare with NUTS, or lower `likelihood_temperature`."
        )
    if at_zero > _MOST:
        warnings.append(
            f"The scales of {at_zero:.0%} of the weights have collapsed to zero, so the fit is all but a point "
            "estimate. Check the noise level, the temperatures and the scale of the prior."
        )
    return Findings(
        {"share of weights at the prior": at_prior, "share of scales at zero": at_zero}, (), tuple(warnings)
    )
