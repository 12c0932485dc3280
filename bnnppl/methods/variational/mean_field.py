"""Mean-field variational inference: Bayes by Backprop."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.methods.method import Result
from bnnppl.methods.training import default_batch_size
from bnnppl.methods.variational.base import (
    NegativeElbo,
    Parameters,
    Sizes,
    Variational,
    fitted_params,
    gentle,
    params_stride,
    params_to_learn,
)
from bnnppl.methods.variational.elbo import elbo_terms, is_cold
from bnnppl.posterior import GaussianDraws
from bnnppl.program import Program
from bnnppl.program.placement import Placement, find_placement
from bnnppl.pytree import pytree, static
from bnnppl.runner import Runner, Tick


@dataclass(frozen=True, kw_only=True)
class MeanField(Variational):
    """Independent Gaussians q over the unconstrained weights, fitted by Adam (Blundell et al., 2015).

    It maximises the ELBO, E_q log p(y | w) - KL(q ‖ prior). For a Gaussian posterior with precision Λ the optimum has
    the exact mean and the variances 1 / Λⱼⱼ, which are too small wherever weights are correlated.

    Args, beside those of `Variational`:
        step_size: Relative to each weight's own size, so that it suits any data.
        initial_scale: The scales at the start, as a share of the spread of a random starting point.
        local_reparameterization: Draw the pre-activations of dense layers instead of their weights, for less noise.
        local_convolutions: Do so in convolutions too. This is approximate: it gives each position its own weights.
    """

    name = "mean-field"
    mesh_axes = ("rows",)

    initial_scale: float = 0.01
    local_reparameterization: bool = True
    local_convolutions: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("initial_scale")
        is_possible = self.local_reparameterization or not self.local_convolutions
        self.require("local_convolutions", is_possible, "False without local_reparameterization")

    def run(self, program: Program, runner: Runner) -> Result:
        batch_size = default_batch_size(program, self.batch_size)
        # A batch norm would mix the rows' separate noise, where a draw of the weights moves all the rows together.
        is_local = self.local_reparameterization and not program.has_batch_norm
        placement = find_placement(program.model, self.local_convolutions) if is_local else None
        elbo = _MeanFieldElbo(Sizes.of(program, runner.start), placement, self.warmup_steps)
        scale = self.initial_scale * runner.start.spread * min(program.temperature, 1) ** 0.5
        first = Parameters(runner.starting_points(1)[0], np.log(scale), params_to_learn(program))
        trained = self.optimise(program, runner, elbo, first, batch_size)
        loc, log_scale, learned = trained.parameters
        seeds, scale = GaussianDraws.seeds(runner.rng(), self.draws), np.exp(log_scale)
        predictor = GaussianDraws(seeds, loc, scale, fitted_params(program, learned))
        path = "general" if placement and placement.index else program.path(batch_size)
        return self.result(program, runner, trained, predictor, path)


@pytree
class _MeanFieldElbo(NegativeElbo):
    sizes: Sizes
    placement: Placement | None = static()
    warmup: int = static()

    def terms(self, program: Program, parameters: Parameters, tick: Tick) -> tuple[jax.Array, jax.Array]:
        loc, log_scale, _ = parameters
        noises = [partial(_signed_normal, tick, sign) for sign in ((1, -1) if is_cold(program) else (1,))]
        terms = [elbo_terms(program, self.placement, loc, log_scale, noise, tick.batch) for noise in noises]
        fit, divergence = (jnp.stack(term).mean() for term in zip(*terms, strict=True))
        return fit, divergence

    def strides(self, parameters: Parameters, decay: jax.Array) -> Parameters:
        """A mean first moves in proportion to its size, and in the end in proportion to its own scale."""
        loc, log_scale, params = parameters
        by_scale = jnp.where(self.sizes.is_real, 3 * gentle(decay) * jnp.exp(log_scale), 0)
        return Parameters(self.sizes.stride(loc, decay) + by_scale, gentle(decay), params_stride(params, decay))


def _signed_normal(tick: Tick, sign: int, shape: tuple[int, ...], stream: int) -> jax.Array:
    return sign * tick.normal(shape, stream)
