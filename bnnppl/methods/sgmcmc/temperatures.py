"""Two thermometers for each site, which catch a chain that runs hot or cold although it has no Metropolis test.

At the target, the kinetic temperature mean(p²) and the configurational temperature mean((θ - c) ∇U), for any fixed c,
both have the expectation T (Wenzel et al. 2020).
"""

from collections.abc import Mapping

import jax
import numpy as np

from bnnppl.methods.sgmcmc.geometry import site_means
from bnnppl.methods.sgmcmc.integrator import Particle, checked_gradient
from bnnppl.posterior import Findings
from bnnppl.program import Batch, Program

KINDS = ("kinetic", "configurational")

_TOLERANCE = 1.5  # the factor on T, about a fifth on standard deviations, beyond which a site is hot or cold
_STANDARD_ERRORS = 3  # by which a reading must pass that
_BLOCKS = 5  # of each chain, whose means give the standard error


def read_temperatures(
    program: Program, particle: Particle, centre: jax.Array, friction: jax.Array | float, batch: Batch | None
) -> dict[str, jax.Array]:
    """Statistics named like "kinetic_temperature[w1]". `batch` must be independent of the weights.

    The integrator's momentum has the variance T / (1 - a/2) however small the step; that factor is taken out.
    """
    _, gradient = checked_gradient(program, particle.weights, batch)
    readings = ((1 - friction / 2) * particle.momentum**2, (particle.weights - centre) * gradient)
    return {
        _label(kind, site): mean
        for kind, values in zip(KINDS, readings, strict=True)
        for site, mean in site_means(program, values).items()
    }


def judge_temperatures(program: Program, stats: Mapping[str, np.ndarray], has_momentum: bool) -> Findings:
    """Each site's mean readings with their standard errors, and a fault if any is clearly off the target.

    Without momentum, the kinetic reading is the size of single steps. That counts batch noise which cancels over an
    epoch and never heats the weights, so it is shown but not judged.
    """
    target, checks = program.temperature, {}
    hot, cold = [], []
    for kind in KINDS:
        for site in (name for name, site in program.sites.items() if site.size):
            mean, error = _mean_and_error(stats[_label(kind, site)])
            checks[f"{kind} temperature of {site}"] = f"{mean:.3g} ± {error:.2g}"
            if kind == "kinetic" and not has_momentum:
                continue
            reading = (mean, f"the {kind} temperature of {site!r} is {mean:.3g}, where {target:g} is wanted")
            if not mean - _STANDARD_ERRORS * error < target * _TOLERANCE:
                hot.append(reading)
            elif mean + _STANDARD_ERRORS * error < target / _TOLERANCE:
                cold.append(reading)
    faults = []
    if hot:
        faults.append(
            f"The chains run hot: {max(hot)[1]}. Try a smaller `step_size`, a larger `batch_size` or a longer `warmup`."
        )
    if cold:
        faults.append(f"The chains run cold, or have yet to spread out: {min(cold)[1]}. Try a longer `warmup`.")
    return Findings(checks, tuple(faults))


def hottest(program: Program, stats: Mapping[str, np.ndarray]) -> float:
    """The highest median kinetic temperature of any site in any chain, over the target."""
    sites = (name for name, site in program.sites.items() if site.size)
    return max(float(np.median(stats[_label("kinetic", site)], 1).max()) for site in sites) / program.temperature


def _label(kind: str, site: str) -> str:
    return f"{kind}_temperature[{site}]"


def _mean_and_error(readings: np.ndarray) -> tuple[float, float]:
    blocks = np.array_split(readings.astype(float), min(_BLOCKS, readings.shape[1]), axis=1)
    with np.errstate(invalid="ignore"):
        means = np.concatenate([block.mean(1) for block in blocks])
        return float(means.mean()), float(means.std() / np.sqrt(len(means) - 1)) if len(means) > 1 else np.inf
