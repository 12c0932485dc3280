"""The agents that Thompson sampling with a Bayesian network has to beat."""

from numbers import Real
from typing import Any

import jax
import numpy as np

from bnnppl.bandits.player import Player
from bnnppl.bandits.rewards import DEFAULT_NETWORK
from bnnppl.bandits.sampling import Agent, evaluate
from bnnppl.errors import ModelError
from bnnppl.methods import Method
from bnnppl.methods.trained import MAP
from bnnppl.nn.network import Network
from bnnppl.posterior import Posterior, Predictor
from bnnppl.program import Model
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import pad
from bnnppl.runner import one_blas_thread

_RIDGE = 0.25  # the prior precision of a coefficient, over the noise's
_CHUNK = 256  # rows whose features are computed at once


class UniformAgent(Player):
    """Every arm is as likely as any other."""

    name = "uniform"

    def act(self, context: Any) -> int:
        return int(self.values(self._checked(context)).argmax())

    def values(self, context: np.ndarray) -> np.ndarray:
        return self._rng.random(self.arms)


class Regressions:
    """For each arm, reward = β · (features, 1) + N(0, σ²), under β ~ N(0, σ² I / ridge) and σ² ~ InverseGamma(1, v).

    v is the variance of all the rewards, so nothing depends on their unit.
    """

    def __init__(self, arms: int, features: int) -> None:
        self.precision = np.tile(_RIDGE * np.eye(features + 1), (arms, 1, 1))
        self.covariance = self.precision / _RIDGE**2
        self.products = np.zeros((arms, features + 1))  # of the features with the rewards; the last is their sum
        self.squares, self.counts = np.zeros(arms), np.zeros(arms)

    def add(self, arm: int, features: np.ndarray, rewards: np.ndarray) -> None:
        rows = np.column_stack([features, np.ones(len(features))])
        with one_blas_thread():
            self.precision[arm] += rows.T @ rows
            self.covariance[arm] = np.linalg.inv(self.precision[arm])
        self.products[arm] += rewards @ rows
        self.squares[arm] += rewards @ rewards
        self.counts[arm] += len(rewards)

    def sample(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(arms,): one posterior draw of each arm's expected reward at one row of features."""
        row, total = np.append(features, 1), self.counts.sum()
        variance = self.squares.sum() / total - (self.products[:, -1].sum() / total) ** 2
        coefficients = (self.covariance @ self.products[..., None])[..., 0]
        misfit = self.squares - (coefficients * self.products).sum(1)
        noise = ((variance if variance > 0 else 1) + np.maximum(misfit, 0) / 2) / rng.gamma(1 + self.counts / 2)
        return rng.normal(coefficients @ row, np.sqrt(noise * np.maximum(self.covariance @ row @ row, 0)))


class LinearAgent(Player):
    """Exact Thompson sampling with a Bayesian linear regression on the context for each arm, updated every round."""

    name = "linear"

    def observe(self, context: np.ndarray, arm: int, reward: float) -> None:
        if not self.rewards:
            self._regressions = Regressions(self.arms, context.size)
        self._regressions.add(arm, context.reshape(1, -1), np.array([reward]))

    def values(self, context: np.ndarray) -> np.ndarray:
        return self._regressions.sample(context.ravel(), self._rng)


class _Trained(Agent):
    """One network, trained warm by least squares with its prior as the weight decay."""

    noise = 0.3

    def __init__(self, arms: int, model: Any = None, **settings: Any) -> None:
        super().__init__(arms, model, MAP(steps=500), **settings)


class EpsilonGreedyAgent(_Trained):
    """With probability `epsilon` a random arm, and else the best by one trained network. The rest is as in `Agent`."""

    def __init__(self, arms: int, model: Any = None, *, epsilon: float = 0.05, **settings: Any) -> None:
        if not (isinstance(epsilon, Real) and 0 <= epsilon <= 1):
            raise ValueError(f"epsilon must be from 0 to 1, not {epsilon!r}.")
        super().__init__(arms, model, **settings)
        self.epsilon: float = float(epsilon)

    def label(self, method: Method) -> str:
        return "epsilon-greedy"

    def values(self, context: np.ndarray) -> np.ndarray:
        return self._rng.random(self.arms) if self._rng.random() < self.epsilon else super().values(context)


class NeuralLinearAgent(_Trained):
    """`LinearAgent` on the last hidden layer of one trained network (Riquelme et al., 2018).

    `model` is a `bnnppl.nn` network with a normal likelihood. The other settings are those of `Agent`.
    """

    def __init__(self, arms: int, model: Network = DEFAULT_NETWORK, **settings: Any) -> None:
        if not (isinstance(model, Network) and model.likelihood == "normal" and model.outputs in (None, arms)):
            raise ModelError("Neural-linear needs a bp.nn network with a normal likelihood and an output for each arm.")
        super().__init__(arms, model, **settings)
        self._regressed: tuple[Posterior | None, int] = None, 0  # on whose features, and how many rounds

    def label(self, method: Method) -> str:
        return "neural-linear"

    def values(self, context: np.ndarray) -> np.ndarray:
        posterior = self.current()
        features = evaluate(_features, posterior, 0, context[None])[0]
        done = self._regressed[1] if self._regressed[0] is posterior else 0
        if not done:
            self._regressions = Regressions(self.arms, len(features))
        for start in range(done, len(self.rewards), _CHUNK):
            history = self.contexts, self.actions, self.rewards
            contexts, actions, rewards = (np.array(part[start : start + _CHUNK]) for part in history)
            rows = evaluate(_features, posterior, 0, pad(contexts, _CHUNK))[: len(contexts)]
            for arm in np.unique(actions):
                self._regressions.add(arm, rows[actions == arm], rewards[actions == arm])
        self._regressed = posterior, len(self.rewards)
        return self._regressions.sample(features, self._rng)


@compiled(static=0)
def _features(model: Model, draw: Predictor, x: jax.Array) -> jax.Array:
    return draw.run(model, model.predictive_graph(x), x, "sites")["features"]
