"""The forms that a natural-gradient method's precision can take. Here is the contract, and the diagonal form."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.methods.curvature import backward, squared_gradients
from bnnppl.posterior import GaussianDraws, Predictor
from bnnppl.program import Batch, Program
from bnnppl.program.placement import Placement
from bnnppl.runner import Tick

Gradients = tuple[jax.Array, jax.Array]  # in the weights, and in the `param` sites


class Sample(NamedTuple):
    """One draw from q, and the rows on which to evaluate it."""

    weights: jax.Array
    noise: jax.Array  # the standard normal numbers behind it
    scale: jax.Array  # each weight's standard deviation
    batch: Batch
    likelihood_weight: float
    prior_hessian: jax.Array  # an estimate of its diagonal


@dataclass(frozen=True)
class Curvature(ABC):
    """Functions of a precision P, which is any pytree of arrays. Unless a subclass says otherwise, it is a diagonal."""

    placement: Placement
    rate: float | None  # of the running mean; None to choose it

    @abstractmethod
    def estimate(
        self, program: Program, precision: Any, sample: Sample, tick: Tick
    ) -> tuple[jax.Array, Gradients, Any]:
        """The weighted negative log-likelihood, its gradients, and arrays whose mean over draws `blend` takes."""

    @abstractmethod
    def blend(self, precision: Any, hessian: Any, tick: Tick, decay: jax.Array) -> Any:
        """The precision after a step. `decay` falls from 1 as the ELBO levels off."""

    def start(self, program: Program, loc: jax.Array, batch: Batch, weight: float, least: jax.Array) -> Any:
        """As in Adam, from the first batch's squared gradients; `least` keeps the first draws near the mean."""
        squares = squared_gradients(program, self.placement, loc, batch, backward(program, loc, batch))
        return least + weight * batch.factor * jnp.where(jnp.isfinite(squares), squares, 0)

    def diagonal(self, precision: Any) -> Any:
        return precision

    def scale(self, precision: Any) -> jax.Array:
        """The root of the diagonal of P⁻¹."""
        return jax.lax.rsqrt(self.diagonal(precision))

    def offset(self, precision: Any, noise: jax.Array) -> jax.Array:
        """A draw from N(0, P⁻¹)."""
        return jax.lax.rsqrt(self.diagonal(precision)) * noise

    def solve(self, precision: Any, vector: jax.Array) -> jax.Array:
        return vector / self.diagonal(precision)

    def squared_length(self, precision: Any, gradient: jax.Array) -> jax.Array:
        return jnp.vdot(gradient, self.solve(precision, gradient))

    def log_det(self, precision: Any) -> jax.Array:
        return jnp.log(self.diagonal(precision)).sum()

    def path(self, program: Program, batch_size: int | None) -> str:
        return "general"

    def predictor(
        self, rng: np.random.Generator, draws: int, loc: Any, precision: Any, params: Any, temperature: float
    ) -> Predictor:
        scale = np.sqrt(temperature / self.diagonal(precision))
        return GaussianDraws(GaussianDraws.seeds(rng, draws), loc, scale, params)


def misfit(program: Program, sample: Sample) -> tuple[jax.Array, Gradients]:
    """The weighted negative log-likelihood and its gradients, by the fused kernel where that applies."""

    def loss(weights: jax.Array, params: jax.Array) -> jax.Array:
        return -sample.likelihood_weight * program.with_params(params).log_likelihood(weights, sample.batch)

    return jax.value_and_grad(loss, (0, 1))(sample.weights, program.params)


def running_mean(precision: jax.Array, hessian: jax.Array, rate: Any) -> jax.Array:
    """A prior that is not log-concave can give a negative estimate, so no step more than halves the precision."""
    return jnp.maximum(precision + rate * (hessian - precision), precision / 2)
