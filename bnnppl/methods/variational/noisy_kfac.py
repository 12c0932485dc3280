"""Noisy K-FAC: natural-gradient variational inference with matrix-normal layers."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.errors import ModelError
from bnnppl.methods.curvature import backward, input_factor, output_factor, squared_gradients
from bnnppl.methods.variational.curvatures import Curvature, Gradients, Sample, misfit, running_mean
from bnnppl.methods.variational.expectations import sampled_sites
from bnnppl.methods.variational.matrix_normal import MatrixNormalDraws, by_block
from bnnppl.methods.variational.natural import NaturalGradient
from bnnppl.program import Batch, Program
from bnnppl.program.placement import find_placement
from bnnppl.runner import Tick

_EVERY = 10  # steps between estimates of the curvature
_RATE = 0.15
_JITTER = 1e-5  # added to a factor's diagonal, relative to it, so that rounding leaves it positive definite


@dataclass(frozen=True, kw_only=True)
class NoisyKFAC(NaturalGradient):
    """A matrix-normal distribution over each layer's weights and bias (Zhang et al., 2018).

    A layer's precision is U ⊗ V, one factor for its inputs and one for its outputs. They follow A ⊗ S + D, where A
    and S are the Kronecker factors of the Fisher information, with targets drawn from the model, and D is the prior's
    precision. The paper splits D between the factors by a rule of thumb; here they take the split that maximises the
    ELBO, which is exact for a linear model. Weights in no layer are independent. The settings are in
    `NaturalGradient`.
    """

    name = "noisy-kfac"

    def curvature(self, program: Program) -> Curvature:
        program.require_independent_rows()
        placement, blocks = find_placement(program.model, True), []
        for layer in program.layers:
            if (weight := placement.index.get((layer.index, "weight"))) is not None:
                bias = placement.index.get((layer.index, "bias"))
                blocks.append(_Block(layer.index, _stacked(np, weight, bias), bias is not None))
        if not blocks:
            raise ModelError(
                "NoisyKFAC needs a dense or convolutional layer whose weights are `sample` sites used nowhere else, "
                f"but the sites {list(program.sites)} form none. Use VOGN or IVON."
            )
        for name in sorted(sampled_sites(program.model)):
            site = program.sites[name]
            if any(((block.positions >= site.start) & (block.positions < site.span.stop)).any() for block in blocks):
                raise ModelError(
                    f"NoisyKFAC needs independent Normal or Laplace priors on the layers, but site {name!r} has "
                    "another prior, or enters another site's. Their scales may be learned. Use VOGN or IVON."
                )
        return _Kronecker(placement, self.curvature_rate, tuple(blocks))


class _Block(NamedTuple):
    layer: int
    positions: np.ndarray  # in the flat vector, (inputs, outputs); the last input is the bias, if there is one
    has_bias: bool


class _Factor(NamedTuple):
    matrix: Any
    root: Any  # triangular, with root @ root.T the inverse of the matrix

    @classmethod
    def of(cls, matrix: jax.Array) -> _Factor:
        lower = jnp.linalg.cholesky(matrix + _JITTER * jnp.diag(jnp.diag(matrix)))
        return cls(matrix, jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(matrix)), lower=True).T)

    @property
    def variances(self) -> Any:
        return (self.root**2).sum(1)

    def solve(self, matrix: jax.Array) -> jax.Array:
        return self.root @ (self.root.T @ matrix)


class _Precision(NamedTuple):
    diagonal: Any  # read only outside the blocks
    inputs: list[_Factor]
    outputs: list[_Factor]


@dataclass(frozen=True)
class _Kronecker(Curvature):
    blocks: tuple[_Block, ...] = field(compare=False)  # they follow from the placement

    @property
    def indices(self) -> list[np.ndarray]:
        return [block.positions for block in self.blocks]

    def start(self, program: Program, loc: jax.Array, batch: Batch, weight: float, least: jax.Array) -> _Precision:
        diagonal = super().start(program, loc, batch, weight, least)
        rows = [diagonal[index].mean(1) for index in self.indices]
        inputs = [_Factor(jnp.diag(row), jnp.diag(row**-0.5)) for row in rows]
        return _Precision(diagonal, inputs, [_Factor(*[jnp.eye(index.shape[1])] * 2) for index in self.indices])

    def diagonal(self, precision: _Precision) -> Any:
        return precision.diagonal

    def estimate(
        self, program: Program, precision: _Precision, sample: Sample, tick: Tick
    ) -> tuple[jax.Array, Gradients, Any]:
        old = precision.diagonal, [u.matrix for u in precision.inputs], [v.matrix for v in precision.outputs]
        hessian = jax.lax.cond(tick.index % _EVERY, lambda: old, lambda: self._fisher(program, precision, sample, tick))
        return *misfit(program, sample), hessian

    def _fisher(self, program: Program, precision: _Precision, sample: Sample, tick: Tick) -> Any:
        """For each factor, the best one given the other. The effective weights are c ∘ weights, hence the c."""
        batch = _with_simulated_targets(program, sample.weights, sample.batch, tick.key)
        signals, weight = backward(program, sample.weights, batch), sample.likelihood_weight * batch.factor
        rows = len(batch.y) if batch.mask is None else batch.mask.sum()
        coefficients = self.placement.to_layers(program, sample.weights, jnp.ones_like(sample.weights))
        inputs, outputs = [], []
        for (layer, index, has_bias), u, v in zip(self.blocks, precision.inputs, precision.outputs, strict=True):
            a = input_factor(signals.calls[layer], batch, has_bias) / rows
            s = weight * output_factor(signals.output_gradients[layer])
            c = _stacked(jnp, coefficients[layer, "weight"], coefficients.get((layer, "bias")))
            prior = sample.prior_hessian[index]
            for_inputs = a * (c @ (s * (v.root @ v.root.T)) @ c.T) + jnp.diag(prior @ v.variances)
            for_outputs = s * (c.T @ (a * (u.root @ u.root.T)) @ c) + jnp.diag(u.variances @ prior)
            inputs.append(for_inputs / index.shape[1])
            outputs.append(for_outputs / index.shape[0])
        squares = squared_gradients(program, self.placement, sample.weights, batch, signals)
        return weight * squares + sample.prior_hessian, inputs, outputs

    def blend(self, precision: _Precision, hessian: Any, tick: Tick, decay: jax.Array) -> _Precision:
        rate = self.rate or _RATE * decay**0.5

        def blended() -> _Precision:
            inputs, outputs = [], []
            for u, v, new_u, new_v in zip(precision.inputs, precision.outputs, *hessian[1:], strict=True):
                # Only the product has a size, and U carries it.
                new_v *= len(new_v) / jnp.vdot(v.root, new_v @ v.root)
                inputs.append(_Factor.of(u.matrix + rate * (new_u - u.matrix)))
                outputs.append(_Factor.of(v.matrix + rate * (new_v - v.matrix)))
            return _Precision(running_mean(precision.diagonal, hessian[0], rate), inputs, outputs)

        return jax.lax.cond(tick.index % _EVERY, lambda: precision, blended)

    def scale(self, precision: _Precision) -> jax.Array:
        def variances(k: int, _: jax.Array) -> jax.Array:
            return jnp.outer(precision.inputs[k].variances, precision.outputs[k].variances)

        return jnp.sqrt(by_block(precision.diagonal, 1 / precision.diagonal, self.indices, variances))

    def offset(self, precision: _Precision, noise: jax.Array) -> jax.Array:
        _, u, v = precision
        return by_block(noise, super().offset(precision, noise), self.indices, lambda k, z: u[k].root @ z @ v[k].root.T)

    def solve(self, precision: _Precision, vector: jax.Array) -> jax.Array:
        diagonal, u, v = precision
        return by_block(vector, vector / diagonal, self.indices, lambda k, g: v[k].solve(u[k].solve(g).T).T)

    def log_det(self, precision: _Precision) -> jax.Array:
        diagonal, u, v = precision

        def logs(k: int, _: jax.Array) -> jax.Array:
            return -2 * (jnp.log(jnp.diag(u[k].root))[:, None] + jnp.log(jnp.diag(v[k].root)))

        return by_block(diagonal, jnp.log(diagonal), self.indices, logs).sum()

    def path(self, program: Program, batch_size: int | None) -> str:
        return program.path(batch_size)

    def predictor(
        self, rng: np.random.Generator, draws: int, loc: Any, precision: _Precision, params: Any, temperature: float
    ) -> MatrixNormalDraws:
        variances = 1 / precision.diagonal
        for index, u, v in zip(self.indices, precision.inputs, precision.outputs, strict=True):
            variances[index] = np.outer(u.variances, v.variances)
        return MatrixNormalDraws(
            draws=MatrixNormalDraws.seeds(rng, draws),
            loc=loc,
            scale=np.sqrt(temperature * variances),
            params=params,
            indices=[index.astype(np.int32) for index in self.indices],
            input_roots=[temperature**0.5 * u.root for u in precision.inputs],
            output_roots=[v.root for v in precision.outputs],
        )


def _stacked(library: Any, weight: Any, bias: Any) -> Any:
    return library.vstack([weight.reshape(-1, weight.shape[-1]), *([] if bias is None else [bias])])


def _with_simulated_targets(program: Program, weights: jax.Array, batch: Batch, key: jax.Array) -> Batch:
    """Missing targets stay missing."""
    likelihood = program.likelihood(weights, batch)
    try:
        targets = likelihood.sample(key)
    except NotImplementedError:
        raise ModelError(
            f"NoisyKFAC draws targets from the model, but the {type(likelihood).__name__} at site "
            f"{program.model.observed!r} has no `sample`. Use VOGN or IVON."
        ) from None
    targets = jnp.broadcast_to(targets, (len(batch.y), *program.model.site_shape)).reshape(batch.y.shape)
    return Batch(batch.x, jnp.where(jnp.isnan(batch.y), batch.y, targets), batch.mask, batch.factor)
