"""Thompson sampling learns with every method, and compiles nothing after its first fit."""

import numpy as np
import pytest
from numpyro.infer.autoguide import AutoNormal

import bnnppl as bp
from bnnppl.methods import METHODS
from tests.compilations import compilations


@pytest.mark.slow
@pytest.mark.parametrize("method", [*METHODS, pytest.param(bp.Guide(AutoNormal), id="guide")])
def test_it_learns_without_recompiling(method):
    x = np.random.default_rng(0).normal(size=(360, 2))
    agent = bp.bandits.Agent(2, bp.nn.mlp((8,), "relu"), method, refit_every=80, capacity=len(x))

    def share_right(contexts):
        right = []
        for context in contexts:
            arm = agent.act(context)
            right.append(arm == (context[0] > 0))
            agent.update(context, arm, right[-1])
        return np.mean(right)

    share_right(x[:21])
    with compilations() as compiled:
        share_right(x[21:260])
        late = share_right(x[260:])
    assert len(agent.posterior.x) == 340
    assert late > 0.8
    assert compiled == []
