"""What suits a table of a given size: sampling where the gradient on all rows is cheap, and an ensemble beyond."""

import numpy as np

from bnnppl import nn, priors
from bnnppl.methods import Method
from bnnppl.methods.mcmc import MCLMC
from bnnppl.methods.trained import DeepEnsemble

_SAMPLED_WIDTH, _TRAINED_WIDTH = 16, 64
_ALWAYS_SAMPLED = 5_000  # rows; with fewer, doubt about the weights matters too much to leave to an ensemble
_MOST_WORK = 1.5e7  # of a gradient that is sampled with


def network(x: np.ndarray, classes: int | None) -> nn.MLP:
    """The network for these inputs. `classes` is their number, or None for regression with input-dependent noise."""
    likelihood = {None: "heteroscedastic", 2: "bernoulli"}.get(classes, "categorical")
    classes = classes if likelihood == "categorical" else None
    if _is_large(x):
        return nn.mlp((_TRAINED_WIDTH,) * 3, "relu", priors.Normal(1.5), likelihood, classes=classes)
    scales = [priors.ARD(2.0), priors.LearnedScale(2.0), priors.LearnedScale(2.0, per_unit=True)]
    return nn.mlp((_SAMPLED_WIDTH,) * 2, "tanh", scales, likelihood, classes=classes)


def method(x: np.ndarray) -> Method:
    """The method for these inputs."""
    if _is_large(x):
        return DeepEnsemble(members=6, batch_size=256)
    return MCLMC(warmup=50, draws=100, max_steps=64, energy_error=2e-3, pool_metric=False, keep_tuning=True)


def _is_large(x: np.ndarray) -> bool:
    return len(x) > _ALWAYS_SAMPLED and _work(x) > _MOST_WORK


def _work(x: np.ndarray) -> int:
    """The multiplications in a pass of the sampled network over the rows, counting activations as 300 a row."""
    return len(x) * (_SAMPLED_WIDTH * (x[0].size + _SAMPLED_WIDTH) + 300)
