"""Mean-field variational inference: Bayes by Backprop."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bnnppl.methods.method import Method, Result
from bnnppl.methods.training import MAX_STEPS, Schedule, default_batch_size, train
from bnnppl.methods.variational.collapse import examine_scales, real_weights
from bnnppl.methods.variational.elbo import elbo_terms
from bnnppl.posterior import Findings, GaussianDraws
from bnnppl.program import Program
from bnnppl.program.placement import Placement, find_placement
from bnnppl.pytree import pytree, static
from bnnppl.runner import Runner, Tick

_STEP_SIZE = 0.02
_WARMUP = 1000


@dataclass(frozen=True, kw_only=True)
class MeanField(Method):
    """Independent Gaussians q over the unconstrained weights, fitted by Adam (Blundell et al., 2015).

    It maximises the ELBO, E_q log p(y | w) - KL(q ‖ prior). For a Gaussian posterior with precision Λ the optimum has
    the exact mean and the variances 1 / Λⱼⱼ, which are too small wherever weights are correlated.

    Args:
        steps: None runs until the ELBO has levelled off.
        batch_size: None takes 128 rows, or all of them if they are few or affect each other.
        step_size: Relative to each weight's own size, so that it suits any data. A number is cut as the ELBO levels
            off; a function of the step, such as an Optax schedule, is followed as it is and needs `steps`.
        warmup: The steps over which the KL's weight rises from zero, so that units can fit the data before they are
            pruned. None takes 1,000, or a fifth of `steps` if that is fewer.
        initial_scale: The scales at the start, as a share of the spread of a random starting point.
        local_reparameterization: Draw the pre-activations of dense layers instead of their weights, for less noise.
        likelihood_temperature: The weight of the KL against the likelihood.
    """

    name = "mean-field"
    optimises_params = True

    steps: int | None = None
    batch_size: int | None = None
    step_size: float | Schedule | None = None
    warmup: int | None = None
    initial_scale: float = 0.01
    local_reparameterization: bool = True
    draws: int = 1000
    temperature: float = 1.0
    likelihood_temperature: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        is_positive = isinstance(self.initial_scale, Real) and 0 < self.initial_scale < math.inf
        self.require("initial_scale", is_positive, "a positive number")
        self.require("warmup", (self.warmup or 0) < (self.steps or math.inf), "less than steps")

    def run(self, program: Program, runner: Runner) -> Result:
        start, batch_size = runner.start, default_batch_size(program, self.batch_size)
        placement = find_placement(program.model) if self.local_reparameterization else None
        warmup = min(_WARMUP, (self.steps or MAX_STEPS) // 5) if self.warmup is None else self.warmup
        elbo = _NegativeElbo(start.centre, start.spread, real_weights(program), placement, warmup)
        params = np.asarray(program.params) if program.learns_params else None
        first = _Parameters(runner.starting_points(1)[0], np.log(self.initial_scale * start.spread), params)
        (trained,) = train(
            program,
            runner,
            elbo,
            [first],
            step_size=self.step_size or _STEP_SIZE,
            steps=self.steps,
            warmup=warmup,
            batch_size=batch_size,
        )
        loc, log_scale, params = trained.parameters
        scale, trace = np.exp(log_scale), -trained.losses
        seeds = GaussianDraws.seeds(runner.rng(), self.draws)
        predictor = GaussianDraws(seeds, loc, scale, np.asarray(program.params) if params is None else params)
        run, scales = trained.findings("ELBO"), examine_scales(program, start, loc, scale)
        finite = trace[np.isfinite(trace)]
        checks = {"ELBO": float(finite[-math.ceil(len(finite) / 10) :].mean()), **run.checks, **scales.checks}
        path = "general" if placement and placement.index else program.path(batch_size)
        return Result(predictor, path, Findings(checks, run.faults, run.warnings + scales.warnings), objective=trace)


class _Parameters(NamedTuple):
    loc: Any
    log_scale: Any
    params: Any  # None unless they are learned


@pytree
class _NegativeElbo:
    centre: Any  # of the prior
    spread: Any  # of a random start
    is_real: Any  # the other weights are logarithms or logits, which have no units
    placement: Placement | None = static()
    warmup: int = static()

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(b2=0.99, eps=1e-15)

    def gradient(self, program: Program, parameters: _Parameters, tick: Tick) -> tuple[jax.Array, _Parameters]:
        def loss(parameters: _Parameters) -> tuple[jax.Array, jax.Array]:
            loc, log_scale, params = parameters
            current = program if params is None else program.with_params(params)
            fit, divergence = elbo_terms(current, self.placement, loc, log_scale, tick.key, tick.batch)
            weight = jnp.minimum((tick.index + 1) / self.warmup, 1) if self.warmup else 1
            return weight * divergence - fit, divergence - fit

        gradient, value = jax.grad(loss, has_aux=True)(parameters)
        return value, gradient

    def strides(self, parameters: _Parameters, decay: jax.Array) -> _Parameters:
        """A mean first moves in proportion to its size, and in the end in proportion to its own scale.

        Badly scaled data takes many cuts, which must not freeze what has no units, or a mean whose scale is large.
        """
        loc, log_scale, params = parameters
        gentle = jnp.maximum(decay, 0.1)
        travel = decay * (self.spread + jnp.abs(loc - self.centre)) + 3 * gentle * jnp.exp(log_scale)
        of_params = None if params is None else 0.3 * decay + jnp.sqrt(decay) * jnp.abs(params)
        return _Parameters(jnp.where(self.is_real, travel, gentle), gentle, of_params)
