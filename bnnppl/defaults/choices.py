"""What suits a table of a given size."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bnnppl import nn, priors
from bnnppl.methods import Method
from bnnppl.methods.mcmc import MCLMC


def network(x: np.ndarray, y: np.ndarray, classes: int | None) -> nn.MLP:
    """Two hidden layers whose scales are learned. `classes` is their number, or None for regression."""
    scales = [priors.ARD(), priors.LearnedScale(), priors.LearnedScale(per_unit=True)]
    if classes is None:
        return nn.mlp((16, 16), "silu", scales, "heteroscedastic")
    if classes == 2:
        return nn.mlp((16, 16), "silu", scales, "bernoulli")
    return nn.mlp((16, 16), "silu", scales, "categorical", classes=classes)


def method(model: Callable[..., Any], x: np.ndarray) -> Method:
    return MCLMC(warmup=75, draws=250, max_steps=64, energy_error=3e-3)
