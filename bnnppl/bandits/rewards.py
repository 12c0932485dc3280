"""From a model of ordinary targets to a model of rewards, of which each round shows only one arm's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.primitives import Messenger

from bnnppl.errors import DataError, ModelError
from bnnppl.nn import dense, mlp
from bnnppl.nn.network import Network, of_layer
from bnnppl.program import Model, Numerics
from bnnppl.program.build import in_numpyro
from bnnppl.program.execution import Message, is_factor
from bnnppl.program.model import PROBE_ROWS
from bnnppl.program.observation import is_categorical

DEFAULT_NETWORK = mlp(hidden=(50,), activation="relu")
_LEAST_NOISE = 0.1  # of the rewards' standard deviation


@dataclass(frozen=True)
class RewardNetwork:
    """A `bnnppl.nn` network with an output for each arm, and one noise level for all of them.

    An arm whose rewards have so far been constant would take a noise of its own to zero, and with it a sampler's step
    size and all doubt about that arm. The floor does the same for rewards that the network can fit exactly.
    """

    network: Network
    arms: int
    noise: float | None = None  # None learns it

    def __call__(self, x: jax.Array, y: jax.Array | None = None) -> None:
        network, last = self.network, self.network.depth - 1
        features = numpyro.deterministic("features", network.features(jnp.asarray(x)))
        priors = of_layer(network.prior, last), of_layer(network.bias_prior, last)
        means = dense(f"layer{last + 1}", features, self.arms, *priors)
        noise = self.noise or _LEAST_NOISE + numpyro.sample("noise", dist.HalfNormal(network.noise_scale))
        numpyro.sample("y", dist.Normal(means, noise), obs=y)


@dataclass(frozen=True)
class Played:
    """`model`, with the targets that are NaN left out of its likelihood."""

    model: Callable[..., Any]
    standardize: bool
    takes_images: bool

    def for_data(self, x: np.ndarray, y: np.ndarray) -> Played:
        model = self.model.for_data(x, y) if hasattr(self.model, "for_data") else self.model
        whole = np.where(np.isnan(y), np.nanmax(y), y)  # a Pyro program is recorded on these
        return replace(self, model=in_numpyro(model, x.astype(np.float32), whole.astype(np.float32)))

    def __call__(self, x: jax.Array, y: jax.Array | None = None) -> None:
        if y is None:
            self.model(x, None)
            return
        is_played = ~jnp.isnan(y)
        with _MaskTargets(is_played):
            self.model(x, y)


class _MaskTargets(Messenger):
    """Unlike NumPyro's `mask`, it leaves the priors alone, and reaches into `to_event`."""

    def __init__(self, mask: jax.Array) -> None:
        super().__init__()
        self.mask = mask

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "sample" and msg["is_observed"] and not is_factor(msg):
            msg["fn"] = self._masked(msg["fn"])

    def _masked(self, distribution: Any) -> Any:
        if isinstance(distribution, dist.Independent):
            return self._masked(distribution.base_dist).to_event(distribution.reinterpreted_batch_ndims)
        if distribution.event_dim:
            raise ModelError(
                f"A {type(distribution).__name__} ties the arms' rewards together, but each round shows only one."
            )
        return distribution.mask(self.mask)


@dataclass(frozen=True)
class RewardModel:
    """A program, and how rounds become its rows."""

    program: Callable[..., Any]
    arms: int
    arm_is_input: bool  # one-hot, after the context, with one output; otherwise there is an output for each arm
    support: Any  # of the rewards, if it is fixed

    @classmethod
    def of(cls, model: Callable[..., Any], arms: int, context: np.ndarray, noise: float | None = None) -> RewardModel:
        """Find out how `model` is laid out, by running it on some copies of `context`."""
        settings = getattr(model, "standardize", False), getattr(model, "takes_images", False)
        if isinstance(model, Network) and model.outputs in (None, arms) and model.likelihood != "categorical":
            is_normal = model.likelihood == "normal"
            model = RewardNetwork(model, arms, noise) if is_normal else replace(model, outputs=arms)
        contexts = np.repeat(context[None], max(PROBE_ROWS) + arms, axis=0)
        try:
            likelihood, shape = _likelihood(model, contexts)
        except ModelError as error:  # it may be written for the longer input
            try:
                likelihood, shape = _likelihood(model, _with_arms(contexts, np.zeros(len(contexts), int), arms))
            except ModelError:
                raise error from None
        if is_categorical(likelihood) or shape not in ((), (1,), (arms,)):
            given = "classes" if is_categorical(likelihood) else f"shape {shape}"
            raise ModelError(
                f"The model must predict one reward, or one for each of {arms} arms, but predicts {given}."
            )
        support = None if jax.tree.leaves(likelihood.support) else likelihood.support
        if shape == (arms,):
            return cls(Played(model, *settings), arms, False, support)
        return cls(model, arms, True, support)

    def check(self, reward: float) -> None:
        if self.support is not None and not np.all(self.support(np.full(self.arms, reward))):
            raise DataError(f"The model's likelihood cannot give the reward {reward:g}: its support is {self.support}.")

    def rows(self, contexts: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.arm_is_input:
            return _with_arms(contexts, actions, self.arms), rewards
        return contexts, np.where(actions[:, None] == np.arange(self.arms), rewards[:, None], np.nan)

    def inputs(self, context: np.ndarray) -> np.ndarray:
        """The rows whose outputs, flattened, are those of all the arms."""
        if self.arm_is_input:
            return _with_arms(np.repeat(context[None], self.arms, axis=0), np.arange(self.arms), self.arms)
        return context[None]


def _with_arms(contexts: np.ndarray, actions: np.ndarray, arms: int) -> np.ndarray:
    return np.hstack([contexts.reshape(len(contexts), -1), actions[:, None] == np.arange(arms)])


def _likelihood(model: Callable[..., Any], x: np.ndarray) -> tuple[Any, tuple[int, ...]]:
    """The observed site's distribution, and the shape of a row of it."""
    if not callable(model):
        raise ModelError(f"The model must be a callable (x, y=None), not a {type(model).__name__}.")
    x = x.astype(np.float32)
    traced = Model(in_numpyro(model, x, None), x, None, Numerics())
    return traced.probe.outputs["distribution"], traced.site_shape
