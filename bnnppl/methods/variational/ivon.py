"""Improved variational online Newton."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bnnppl.methods.variational.curvatures import Curvature, Gradients, Sample, misfit
from bnnppl.methods.variational.natural import NaturalGradient
from bnnppl.program import Batch, Program
from bnnppl.program.placement import find_placement
from bnnppl.runner import Tick

_LARGEST_RATE = 0.02
_JITTER = 0.1  # rate × relative variance of an estimate: twice the relative variance that is left in the precision
_VARIANCE_RATE = 0.02


@dataclass(frozen=True, kw_only=True)
class IVON(NaturalGradient):
    """Independent Gaussians whose precisions follow the Hessian itself, read off the noise (Shen et al., 2024).

    With w = μ + σ z, ĥ = ∇L(w) z / σ is an unbiased estimate of the diagonal of E_q ∇²L, so the optimum is the
    mean-field one even where the likelihood is wrong. The update h + β (ĥ - h) + ½ β² (ĥ - h)² / h keeps h positive.
    By default each weight has its own β, as large as the noise in its ĥ allows. See `NaturalGradient` for the settings.
    """

    name = "ivon"
    mesh_axes = ("rows", "samples")

    samples: int | None = 2  # the batch's own gradient, the main noise in ĥ, cancels within an opposite pair

    def curvature(self, program: Program) -> Curvature:
        return _Reparameterised(find_placement(program.model, True), self.curvature_rate)


class _Precision(NamedTuple):
    diagonal: Any
    variance: Any  # of ĥ / h


@dataclass(frozen=True)
class _Reparameterised(Curvature):
    def start(self, program: Program, loc: jax.Array, batch: Batch, weight: float, least: jax.Array) -> _Precision:
        first = least if program.model.coupling else super().start(program, loc, batch, weight, least)
        return _Precision(first, jnp.zeros_like(first))

    def diagonal(self, precision: _Precision) -> Any:
        return precision.diagonal

    def estimate(
        self, program: Program, precision: _Precision, sample: Sample, tick: Tick
    ) -> tuple[jax.Array, Gradients, jax.Array]:
        loss, gradients = misfit(program, sample)
        return loss, gradients, gradients[0] * sample.noise / sample.scale + sample.prior_hessian

    def blend(self, precision: _Precision, hessian: jax.Array, tick: Tick, decay: jax.Array) -> _Precision:
        diagonal, variance = precision
        gap = hessian / diagonal - 1
        if self.rate is None:
            change = jnp.clip(gap * jnp.minimum(_LARGEST_RATE, _JITTER * decay**0.5 / variance), -1, 1)
        else:
            change = gap * self.rate
        variance += _VARIANCE_RATE * (jnp.minimum(gap**2, 1e12) - variance)
        return _Precision(diagonal * (1 + change + change**2 / 2), variance)

    def path(self, program: Program, batch_size: int | None) -> str:
        return program.path(batch_size)
