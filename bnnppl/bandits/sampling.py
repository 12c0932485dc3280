"""Thompson sampling with any model and any method."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bnnppl.bandits.player import INITIAL_PULLS, Player
from bnnppl.bandits.rewards import DEFAULT_NETWORK, RewardModel
from bnnppl.errors import InferenceError
from bnnppl.methods import Method, resolve
from bnnppl.nn.settings import whole
from bnnppl.posterior import Posterior, Predictor, statistics
from bnnppl.program import Model, Scaling
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import Inputs
from bnnppl.program.scaling import Affine
from bnnppl.refitting import Refitter


class Agent(Player):
    """Thompson sampling: each decision takes one function from the posterior, and plays the arm that it rates highest.

    Args, beside those of `Player`:
        model: A `bnnppl.nn` network, by default of 50 ReLU units; or any program `(x, y=None)`. With an output for each
            arm, it is given the contexts, and only the arm played counts in its likelihood. With one output, it is
            given each context followed by the arm, one-hot.
        method: Any method. Its settings apply to each warm refit, as in `Refitter`.
        refit_every: `act` refits when this many rewards have come since the last time.
        capacity: How many rounds to make room for, if that is known; see `Refitter`.
    """

    noise: float | None = None  # of a `bnnppl.nn` network, in standard deviations of the rewards; None learns it

    def __init__(
        self,
        arms: int,
        model: Callable[..., Any] | None = None,
        method: str | Method = "sghmc",
        *,
        refit_every: int = 20,
        initial_pulls: int = INITIAL_PULLS,
        capacity: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(arms, initial_pulls=initial_pulls, seed=seed)
        self.name, self.refit_every = self.label(resolve(method)), whole("refit_every", refit_every, least=1)
        model = DEFAULT_NETWORK if model is None else model
        self._refitter = _PooledRefitter(model, method, capacity=capacity, seed=seed)
        self._reward_model: RewardModel | None = None  # known from the first context
        self._fitted_rounds = 0
        self._unused: list[int] = []  # draws

    @property
    def posterior(self) -> Posterior | None:
        """The latest fit, or None before the first. It predicts in the rewards' units."""
        return self._refitter.posterior

    def label(self, method: Method) -> str:
        """The agent's name in runs and plots."""
        return method.name

    def observe(self, context: np.ndarray, arm: int, reward: float) -> None:
        if self._reward_model is None:
            self._reward_model = RewardModel.of(self._refitter.model, self.arms, context, self.noise)
            self._refitter.model = self._reward_model.program
        self._reward_model.check(reward)

    def values(self, context: np.ndarray) -> np.ndarray:
        """One draw's expected rewards, on the model's scale. No draw is used twice while another is unused."""
        posterior = self.current()
        assert self._reward_model is not None
        self._unused = self._unused or list(self._rng.permutation(math.prod(posterior.shape)))
        values = evaluate(_mean, posterior, self._unused.pop(), self._reward_model.inputs(context)).ravel()
        if np.isnan(values).any():
            raise InferenceError("The model's expected reward is NaN in this context.")
        return values

    def current(self) -> Posterior:
        """The posterior, refitted if that is due."""
        if self.posterior is not None and len(self.rewards) < self._fitted_rounds + self.refit_every:
            return self.posterior
        assert self._reward_model is not None
        history = np.array(self.contexts), np.array(self.actions), np.array(self.rewards)
        posterior = self._refitter.fit(*self._reward_model.rows(*history))
        self._fitted_rounds, self._unused = len(self.rewards), []
        return posterior


class _PooledRefitter(Refitter):
    def standardisation(self, first: Scaling, x: Inputs, y: np.ndarray) -> Scaling:
        """All arms share one scale, so that an arm that has paid little so far is still thought able to pay more."""
        scaling = super().standardisation(first, x, y)
        if scaling.target is None:
            return scaling
        pooled = Affine.of(y[~np.isnan(y)])
        return replace(scaling, target=Affine(np.full(y.shape[1:], pooled.shift), np.full(y.shape[1:], pooled.scale)))


def evaluate(function: Callable[..., jax.Array], posterior: Posterior, draw: int, x: np.ndarray) -> np.ndarray:
    """A compiled `function(model, one draw, inputs)`. Unlike `predict`, it spends nothing on the other draws."""
    traced = posterior.traced
    assert traced is not None
    with traced.model.numerics.applied():
        return np.asarray(function(traced.model, posterior.predictor.select(draw), traced.inputs(x)), float)


@compiled(static=0)
def _mean(model: Model, draw: Predictor, x: jax.Array) -> jax.Array:
    return statistics.mean(draw.run(model, model.predictive_graph(x), x, "distribution"), (len(x), *model.site_shape))
