"""One-sample estimates of the evidence lower bound of independent Gaussians over the unconstrained weights."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.methods.variational.expectations import expected_log_prior, sampled_sites
from bnnppl.program import Batch, LayerCall, Program
from bnnppl.program.fused import masked_sum
from bnnppl.program.placement import Placement


def elbo_terms(
    program: Program,
    placement: Placement | None,
    loc: jax.Array,
    log_scale: jax.Array,
    normal: Callable[[tuple[int, ...], int], jax.Array],
    batch: Batch | None,
) -> tuple[jax.Array, jax.Array]:
    """The expected log-likelihood and the KL divergence, temperatures included. The ELBO is their difference.

    Placed weights are integrated out of their layers (Kingma et al., 2015): a row's pre-activations are drawn from
    N(a μ, a² σ²), where a is the layer's input. All other weights are drawn once for the whole batch.
    `normal(shape, stream)` gives the noise.
    """
    batch, scale = program.data if batch is None else batch, jnp.exp(log_scale)
    placed = np.zeros(program.size, bool) if placement is None else placement.placed
    local = [] if placement is None else [index for index, _ in placement.index]
    sites = program.sites.values()
    drawn = [site for site in sites if site.name in sampled_sites(program.model) or not placed[site.span].all()]

    noise = {site.name: normal((site.size,), stream) for stream, site in enumerate(drawn, len(program.layers))}
    moves = [scale[site.span] * noise[site.name] if site in drawn else jnp.zeros(site.size) for site in sites]
    draw = loc + jnp.concatenate(moves)

    if placement is None or not local:
        fit = program.log_likelihood(draw, batch)
    else:
        weights = jnp.where(placed, loc, draw) if any(placed[site.span].any() for site in drawn) else draw
        spreads = placement.to_layers(program, weights, scale)

        def through(call: LayerCall) -> jax.Array:
            mean, index = call.product(call.inputs, call.weight) + call.bias, call.layer.index
            if index not in local:
                return mean
            variance = jnp.square(spreads.get((index, "bias"), 0.0))
            if (index, "weight") in spreads:
                variance += call.product(call.inputs**2, spreads[index, "weight"] ** 2)
            rows = len(mean)
            return mean + _root(variance) * _windows(normal((rows + mean[0].size - 1,), index), rows).reshape(
                mean.shape
            )

        fit = batch.factor * masked_sum(program.row_log_likelihood(weights, batch, through), batch.mask)

    entropy = log_scale.sum() + program.size * 0.5 * math.log(2 * math.pi * math.e)
    divergence = -expected_log_prior(program, loc, scale, draw) / program.temperature - entropy
    return fit / (program.temperature * program.likelihood_temperature), divergence


def is_cold(program: Program) -> bool:
    """Whether the scales are so small that the gradient at the mean drowns the effect of the noise on the gradient.

    Noise is then used in opposite pairs, between which that gradient cancels.
    """
    return program.temperature * program.likelihood_temperature < 0.1


def _root(variance: jax.Array) -> jax.Array:
    """A row of zeros has no variance, where the root has no derivative."""
    return jnp.sqrt(jnp.maximum(variance, 1e-30))


def _windows(normals: jax.Array, rows: int) -> jax.Array:
    """(rows, units) noise from rows + units - 1 normals: row i is the window that starts at i.

    The likelihood is a sum over rows, so the estimate is unbiased as long as each row's own noise is independent.
    Each unit's noise is independent across the rows too, which is what lowers the variance.
    """
    units = len(normals) - rows + 1
    return jax.vmap(lambda start: jax.lax.dynamic_slice(normals, (start,), (units,)))(jnp.arange(rows))
