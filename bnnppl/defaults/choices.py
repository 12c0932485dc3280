"""What suits a table of a given size: sampling where the gradient on all rows is cheap, and an ensemble beyond."""

from typing import Any

import numpy as np

from bnnppl import nn, priors
from bnnppl.methods import Method
from bnnppl.methods.functional import PBP
from bnnppl.methods.mcmc import MCLMC
from bnnppl.methods.sampler import Sampler
from bnnppl.methods.trained import DeepEnsemble

_SAMPLED_WIDTH, _TRAINED_WIDTH, _PLAIN_WIDTH = 16, 64, 50
_ALWAYS_SAMPLED = 5_000  # rows; with fewer, doubt about the weights matters too much to leave to an ensemble
_MOST_WORK = 1.5e7  # of a gradient that is sampled with


def network(x: np.ndarray, classes: int | None, method: Method | None = None) -> nn.MLP:
    """The network for these inputs, under `method` or the default one. `classes` is their number, or None.

    On few rows, learned scales and input-dependent noise are for samplers alone: a single mode overfits them.
    """
    if isinstance(method, PBP):
        return plain_network(classes, "relu")
    likelihood = _likelihood(classes, regression="heteroscedastic")
    if _is_large(x):
        return nn.mlp((_TRAINED_WIDTH,) * 3, "relu", priors.Normal(1.5), **likelihood)
    if not isinstance(method, Sampler | None):
        return plain_network(classes)
    scales = [priors.ARD(2.0), priors.LearnedScale(2.0), priors.LearnedScale(2.0, per_unit=True)]
    return nn.mlp((_SAMPLED_WIDTH,) * 2, "tanh", scales, **likelihood)


def plain_network(classes: int | None, activation: str = "tanh") -> nn.MLP:
    """One hidden layer, with fixed priors and constant noise: small enough for NUTS to converge."""
    return nn.mlp((_PLAIN_WIDTH,), activation, **_likelihood(classes, regression="normal"))


def method(x: np.ndarray) -> Method:
    """The method for these inputs."""
    if _is_large(x):
        return DeepEnsemble(members=6, batch_size=256)
    return MCLMC(warmup=50, draws=100, max_steps=64, energy_error=2e-3, pool_metric=False, keep_tuning=True)


def _likelihood(classes: int | None, regression: str) -> dict[str, Any]:
    if classes is None or classes == 2:
        return {"likelihood": "bernoulli" if classes else regression}
    return {"likelihood": "categorical", "classes": classes}


def _is_large(x: np.ndarray) -> bool:
    return len(x) > _ALWAYS_SAMPLED and _work(x) > _MOST_WORK


def _work(x: np.ndarray) -> int:
    """The multiplications in a pass of the sampled network over the rows, counting activations as 300 a row."""
    return len(x) * (_SAMPLED_WIDTH * (x[0].size + _SAMPLED_WIDTH) + 300)
