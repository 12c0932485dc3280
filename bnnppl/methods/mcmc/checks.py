"""Checks that all full-batch samplers make."""

import numpy as np

from bnnppl.posterior import Findings

_DIVERGENT_SHARE = 0.02  # more divergent transitions than this bias the draws


def divergence_findings(divergences: int, transitions: float, remedy: str) -> Findings:
    share = divergences / transitions
    sentence = (
        f"{divergences} of the transitions diverged ({share:.1%}), so part of the posterior may be missed. "
        f"Try {remedy}, or write hierarchical priors non-centred.",
    )
    return Findings(faults=sentence) if share > _DIVERGENT_SHARE else Findings(warnings=sentence * bool(divergences))


def precision_hints(weights: np.ndarray, potential: np.ndarray, strides: np.ndarray) -> list[str]:
    """Rounding disturbs a sampler once it nears 0.1 in the energy, or a weight's stride nears its spacing."""
    if weights.dtype == np.float32 and (
        np.spacing(np.abs(potential)).max() > 0.05 or (strides < 100 * np.spacing(np.abs(weights))).any()
    ):
        return ["The steps are near the limit of float32. Rescale the data, or fit with dtype='float64'."]
    return []
