"""Natural-gradient variational inference (Khan and Rue, 2023): the steps that VOGN, IVON and noisy K-FAC share.

For the negative log density L and q = N(μ, P⁻¹), a step along the ELBO's natural gradient is

    P ← (1 - β) P + β E_q ∇²L,        μ ← μ - α P⁻¹ E_q ∇L.

The methods differ in the form of P and in their estimate of the likelihood's Hessian, which a `Curvature` supplies.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.methods.method import Result
from bnnppl.methods.training import Update, default_batch_size
from bnnppl.methods.variational.base import RELATIVE_STEP, Sizes, Variational, gentle, params_stride
from bnnppl.methods.variational.curvatures import Curvature, Sample
from bnnppl.methods.variational.elbo import is_cold
from bnnppl.methods.variational.expectations import expected_log_prior
from bnnppl.program import Program
from bnnppl.program.layout import Layout
from bnnppl.program.numerics import compiled
from bnnppl.pytree import pytree, static
from bnnppl.runner import Runner, Tick

_FIRST_WARMTH = 0.1  # the KL's weight as the warm-up begins
_FIRST_SCALE = 0.03  # at most, as a share of the spread of a random start
_LARGEST_STEP = 0.1
_RADIUS = 3.0  # the length of an automatic step, in standard deviations of q
_SQUARES_RATE = 0.01


@dataclass(frozen=True, kw_only=True)
class NaturalGradient(Variational):
    """The settings of the natural-gradient methods.

    Args, beside those of `Variational`:
        step_size: α, the share of a Newton step. None chooses it at each step, and adds a step like Adam's that fades
            as the ELBO levels off: far from the optimum, estimates of the curvature are too large to get anywhere.
        momentum: The weight of the past in the running mean of the gradient.
        curvature_rate: β, the weight of each new estimate in the running mean of the curvature. None chooses it.
        samples: Monte Carlo draws of the weights in each step, in opposite pairs. None takes one, or two if cold,
            or one for each device along a mesh's "samples".
        augmentation_factor: How many rows each row is worth, when data augmentation makes several of it.
    """

    momentum: float = 0.9
    curvature_rate: float | None = None
    samples: int | None = None
    augmentation_factor: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        rate = self.curvature_rate
        self.require("momentum", isinstance(self.momentum, Real) and 0 <= self.momentum < 1, "from 0 to below 1")
        self.require("curvature_rate", rate is None or (isinstance(rate, Real) and 0 < rate <= 1), "above 0, up to 1")
        self.require_count("samples")
        self.require_positive("augmentation_factor")

    @abstractmethod
    def curvature(self, program: Program) -> Curvature:
        """The form of the precision, and its estimate. Refuses a model that lacks what they need."""

    def require_mesh(self, layout: Layout) -> None:
        super().require_mesh(layout)
        devices = layout.size("samples")
        self.require("samples", not (self.samples or 0) % devices, f"a multiple of the mesh's {devices} 'samples'")

    @property
    def other_target(self) -> str | None:
        augmented = f"augmentation factor {self.augmentation_factor:g}" if self.augmentation_factor != 1 else None
        return ", ".join(filter(None, [super().other_target, augmented])) or None

    def run(self, program: Program, runner: Runner) -> Result:
        batch_size, curvature = default_batch_size(program, self.batch_size), self.curvature(program)
        update = _NaturalStep(
            sizes=Sizes.of(program, runner.start),
            curvature=curvature,
            likelihood_weight=self.augmentation_factor / program.likelihood_temperature,
            warmup=self.warmup_steps,
            momentum=self.momentum,
            samples=self.samples or max(1 + is_cold(program), program.layout.size("samples")),
            is_automatic=self.step_size is None,
        )
        loc = runner.starting_points(1)[0]
        total = int(program.rows)
        rows = None if batch_size is None else runner.rng().choice(total, batch_size, replace=total < batch_size)
        precision = jax.device_get(_first_precision(update, program, loc, rows))
        first = _Parameters(loc, precision, np.asarray(program.params))
        trained = self.optimise(program, runner, update, first, batch_size, _LARGEST_STEP)
        loc, precision, params = trained.parameters
        predictor = curvature.predictor(runner.rng(), self.draws, loc, precision, params, program.temperature)
        return self.result(program, runner, trained, predictor, curvature.path(program, batch_size))


class _Parameters(NamedTuple):
    """With the KL's weight τ and the temperature T, q's covariance is τ T / precision: a change of τ acts at once."""

    loc: Any
    precision: Any
    params: Any


class _Memory(NamedTuple):
    count: Any
    gradients: Any  # running means, for the means and for the `param` sites
    squares: Any
    length: Any  # of gᵀ P⁻¹ g


@pytree
class _NaturalStep(Update):
    sizes: Sizes
    curvature: Curvature = static()
    likelihood_weight: float = static()
    warmup: int = static()
    momentum: float = static()
    samples: int = static()
    is_automatic: bool = static()

    def warmth(self, step: Any) -> Any:
        return jnp.minimum(_FIRST_WARMTH + (1 - _FIRST_WARMTH) * step / self.warmup, 1) if self.warmup else 1.0

    def fresh_memory(self, parameters: _Parameters) -> _Memory:
        zeros = jax.tree.map(jnp.zeros_like, (parameters.loc, parameters.params))
        return _Memory(jnp.zeros(()), zeros, zeros, jnp.zeros(()))

    def step(
        self, program: Program, parameters: Any, memory: Any, tick: Tick, step_size: jax.Array, decay: jax.Array
    ) -> tuple[jax.Array, _Parameters, _Memory]:
        loc, precision, params = parameters

        def estimate(number: Any, update: _NaturalStep, *shared: Any) -> Any:
            return update._estimate(number, *shared)

        shared = self, program.with_params(params), loc, precision, tick
        loss, gradients, hessian = program.layout.mean_over_samples(estimate, self.samples, *shared)
        precision = self.curvature.blend(precision, hessian, tick, gentle(decay))

        count = memory.count + 1
        fast, slow = (rate / (1 - (1 - rate) ** count) for rate in (1 - self.momentum, _SQUARES_RATE))
        means = jax.tree.map(lambda old, new: old + fast * (new - old), memory.gradients, gradients)
        squares = jax.tree.map(lambda old, new: old + slow * (new**2 - old), memory.squares, gradients)
        adam = jax.tree.map(lambda mean, square: RELATIVE_STEP * mean * jax.lax.rsqrt(square + 1e-30), means, squares)
        length = self.curvature.squared_length(precision, gradients[0])
        mean_length = memory.length + fast * (length - memory.length)

        move = self.curvature.solve(precision, means[0])
        if self.is_automatic:
            # Near the optimum, the root of E gᵀP⁻¹g bounds the largest eigenvalue of P⁻¹∇²L, so these steps are stable.
            variance = program.temperature * self.warmth(tick.index)
            share = jnp.minimum(step_size, _RADIUS * jnp.sqrt(variance / mean_length))
            limit = 5 * RELATIVE_STEP * self.sizes.stride(loc, 1.0)
            move = jnp.clip(gentle(decay) * share * move, -limit, limit) + decay * self.sizes.stride(loc, 1.0) * adam[0]
        else:
            move *= step_size * decay
        if program.learns_params:
            params = params - params_stride(params, decay) * adam[1]
        test = length + jnp.vdot(gradients[1], gradients[1])
        new = _Parameters(loc - move, precision, params), _Memory(count, means, squares, mean_length)
        return jnp.where(jnp.isfinite(test), loss, jnp.nan), *new

    def _estimate(self, number: Any, program: Program, loc: jax.Array, precision: Any, tick: Tick) -> Any:
        """From one draw: the negative ELBO; the gradients of the tempered loss; and what estimates its Hessian."""
        warmth = self.warmth(tick.index)
        spread = jnp.sqrt(program.temperature * warmth)
        noise = tick.normal(loc.shape, number // 2) * (1 - 2 * (number % 2))
        scale = spread * self.curvature.scale(precision)
        weights = loc + spread * self.curvature.offset(precision, noise)

        def prior_loss(loc: jax.Array, scale: jax.Array, weights: jax.Array, params: jax.Array) -> jax.Array:
            return -expected_log_prior(program.with_params(params), loc, scale, weights)

        prior, (by_loc, by_scale, by_draw, by_params) = jax.value_and_grad(prior_loss, (0, 1, 2, 3))(
            loc, scale, weights, program.params
        )
        batch = program.data if tick.batch is None else tick.batch
        # Price's theorem: E ∂²L/∂w² = ∂/∂σ E L / σ.
        prior_hessian = warmth * (by_scale + by_draw * noise) / scale
        sample = Sample(weights, noise, scale, batch, self.likelihood_weight, prior_hessian)
        misfit, (gradient, params_gradient), hessian = self.curvature.estimate(program, precision, sample, tick)
        entropy = (
            program.size * jnp.log(spread * math.sqrt(2 * math.pi * math.e)) - self.curvature.log_det(precision) / 2
        )
        gradients = gradient + warmth * (by_loc + by_draw), params_gradient + warmth * by_params
        return (misfit + prior) / program.temperature - entropy, gradients, hessian


@compiled(quick=True)
def _first_precision(update: _NaturalStep, program: Program, loc: jax.Array, rows: jax.Array | None) -> Any:
    batch = program.data if rows is None else program.batch(rows)
    least = update.warmth(0) / (_FIRST_SCALE * update.sizes.spread) ** 2
    return update.curvature.start(program, loc, batch, update.likelihood_weight, least)
