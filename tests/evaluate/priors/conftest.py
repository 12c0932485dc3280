from dataclasses import dataclass

import matplotlib
import numpy as np
import pytest

import bnnppl as bp
from bnnppl.posterior import WeightDraws
from tests.problems import linear_posterior

matplotlib.use("agg")


@dataclass(frozen=True, kw_only=True)
class Exact(bp.Method):
    """Independent draws from the posterior of `tests.problems.linear`, in closed form."""

    name = "exact"
    temperature: float = 1.0
    likelihood_temperature: float = 1.0

    def run(self, program, runner):
        x, y = (np.asarray(part)[: int(program.rows)] for part in (program.data.x, program.data.y))
        exact = linear_posterior(x, y, program.temperature, program.likelihood_temperature)
        draws = runner.rng().multivariate_normal(*exact, (1, 4000)).astype("float32")
        return bp.Result(WeightDraws(draws, np.asarray(program.params)), "general")


@pytest.fixture
def exact():
    return Exact()
