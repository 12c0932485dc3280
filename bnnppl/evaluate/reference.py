"""Running a sampler, such as the reference, until it can be trusted."""

import time

from bnnppl.posterior import Diagnosis, Posterior
from bnnppl.posterior.diagnosis import MAX_RHAT, MIN_ESS

MOST_DRAWS = 50_000  # over all chains; a fast model that cannot converge would otherwise fill memory within its budget
_SMALLEST_STEP = 250


def extend_until_converged(posterior: Posterior, seconds: float) -> tuple[Posterior, Diagnosis]:
    """Lengthen the chains by half at a time, until they have converged or `seconds` more would not be enough.

    After Ctrl-C the posterior has the draws so far, and is marked as interrupted.
    """
    deadline = time.perf_counter() + seconds
    # This first estimate includes the warm-up, so it errs on the side of keeping to the budget.
    seconds_per_draw = posterior.seconds / posterior.shape[1]
    while longer_could_help(diagnosis := posterior.diagnose()) and posterior.is_mcmc and not posterior.interrupted:
        chains, draws = posterior.shape
        started = time.perf_counter()
        affordable = (deadline - started) / seconds_per_draw
        more = int(min(max(draws // 2, _SMALLEST_STEP), affordable, MOST_DRAWS // chains - draws))
        if more < max(draws / 10, 1):
            break
        posterior = posterior.extend(draws=more)
        seconds_per_draw = (time.perf_counter() - started) / more
    return posterior, diagnosis


def longer_could_help(diagnosis: Diagnosis) -> bool:
    """Not if the chains have mixed: they have converged, or have a fault, such as divergences, that time won't mend."""
    if diagnosis.max_rhat is None or diagnosis.min_ess is None:
        return True
    return diagnosis.max_rhat > MAX_RHAT or diagnosis.min_ess < MIN_ESS
