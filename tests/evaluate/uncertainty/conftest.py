"""Posteriors whose draws are set by hand, so that every prediction is known without bnnppl."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bnnppl as bp
from tests.problems import linear, weight


def softmax(x, y=None):
    numpyro.sample("y", dist.Categorical(logits=x @ weight("w", 3, 3)), obs=y)


@pytest.fixture(scope="session")
def x():
    return np.random.default_rng(0).normal(size=(400, 3))


@pytest.fixture(scope="session")
def slopes():
    return np.array([1.0, -0.5, 0.25]) + 0.2 * np.random.default_rng(1).normal(size=(20, 3))


@pytest.fixture(scope="session")
def regressor(slopes, x):
    return bp.Posterior.from_samples(linear, {"w": slopes[None]}, x)


@pytest.fixture(scope="session")
def targets(x, slopes):
    return x @ slopes.mean(0) + 0.9 * np.random.default_rng(2).normal(size=len(x))


@pytest.fixture(scope="session")
def classifier(x):
    draws = 2 * np.eye(3) + 0.3 * np.random.default_rng(3).normal(size=(1, 5, 3, 3))
    return bp.Posterior.from_samples(softmax, {"w": draws}, x)


@pytest.fixture(scope="session")
def labels(x):
    return (x + np.random.default_rng(4).gumbel(size=x.shape)).argmax(1)
