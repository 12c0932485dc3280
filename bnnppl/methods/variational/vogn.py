"""Variational online Gauss-Newton."""

from dataclasses import dataclass

import jax

from bnnppl.methods.curvature import backward, squared_gradients
from bnnppl.methods.variational.curvatures import Curvature, Gradients, Sample, running_mean
from bnnppl.methods.variational.natural import NaturalGradient
from bnnppl.program import Batch, Program
from bnnppl.program.placement import find_placement
from bnnppl.runner import Tick

_RATE = 0.02


@dataclass(frozen=True, kw_only=True)
class VOGN(NaturalGradient):
    """Independent Gaussians whose precisions follow the rows' squared gradients (Osawa et al., 2019).

    At the optimum 1 / σⱼ² = Σ_rows E_q (∂ⱼ log p(y | w))² plus the prior's expected curvature. That is the mean-field
    optimum if the likelihood matches the residuals, and narrower if they are larger than it expects. The squares are
    those of each row, not of the batch's mean. See `NaturalGradient` for the settings.
    """

    name = "vogn"
    may_fuse = False
    mesh_axes = ("rows", "samples")

    def curvature(self, program: Program) -> Curvature:
        program.require_independent_rows()
        return _SquaredGradients(find_placement(program.model, True), self.curvature_rate)


@dataclass(frozen=True)
class _SquaredGradients(Curvature):
    def estimate(
        self, program: Program, precision: jax.Array, sample: Sample, tick: Tick
    ) -> tuple[jax.Array, Gradients, jax.Array]:
        def sums(program: Program, weights: jax.Array, batch: Batch) -> tuple[jax.Array, ...]:
            signals = backward(program, weights, batch)
            squares = squared_gradients(program, self.placement, weights, batch, signals)
            return signals.log_likelihood, signals.gradient, signals.params_gradient, squares

        fit, gradient, params_gradient, squares = program.sum_over_shards(sums, sample.weights, sample.batch)
        weight = sample.likelihood_weight * sample.batch.factor
        return -weight * fit, (-weight * gradient, -weight * params_gradient), weight * squares + sample.prior_hessian

    def blend(self, precision: jax.Array, hessian: jax.Array, tick: Tick, decay: jax.Array) -> jax.Array:
        return running_mean(precision, hessian, self.rate or _RATE * decay**0.5)
