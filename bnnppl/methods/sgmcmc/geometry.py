"""What warm-up measures: a mass matrix, the largest curvature under it, and the noise of the batch gradient.

Curvature comes from the change in the gradient, on one batch, over about the distance that the chain wanders. That
needs no second derivative, feels the kinks of a ReLU or a Laplace prior, and, unlike the gradient's own size, holds
far from the posterior too. H is the Hessian of the potential in units of the mass: M^(-1/2) ∇²U M^(-1/2).
"""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.methods.sgmcmc.integrator import Move, checked_gradient
from bnnppl.program import Program
from bnnppl.runner import Tick, keep_if_finite

Mass = Literal["identity", "diagonal", "layerwise"]

_MAX_GROWTH = 16.0  # of a mean square in one update, so that one wild probe is soon forgotten
_MAX_SCALE = 1e9  # where the potential is flat, the mass would shrink for ever
_DIRECTION_RATE = 0.3


class Geometry(NamedTuple):
    scale: jax.Array  # M^(-1/2)
    direction: jax.Array  # the stiffest: H's top eigenvector
    curvature: jax.Array  # its eigenvalue
    peak_curvature: jax.Array  # the highest single reading of that, slowly forgotten
    noise: jax.Array  # the diagonal of V, the covariance of the batch gradient over M
    noise_rank: jax.Array  # tr(V)² / tr(V²): how many directions that noise is spread over
    last_noise: jax.Array  # an earlier draw of it


def first_geometry(spread: np.ndarray, mass: Mass, program: Program, rng: np.random.Generator) -> Geometry:
    """A guess from the `spread` of the starting points."""
    scale = np.ones_like(spread) if mass == "identity" else spread.copy()
    if mass == "layerwise":
        for site in program.sites.values():
            scale[site.span] = scale[site.span].min(initial=np.inf)
    direction = rng.standard_normal(len(spread))
    one, zeros = np.ones(()), np.zeros_like(spread)
    return Geometry(scale, direction / np.linalg.norm(direction), one, one, zeros, one, zeros)  # type: ignore[arg-type]


def site_means(program: Program, values: jax.Array) -> dict[str, jax.Array]:
    return {name: values[site.span].mean() for name, site in program.sites.items() if site.size}


def probe(
    program: Program,
    geometry: Geometry,
    move: Move,
    tick: Tick,
    mass: Mass,
    of_mass: jax.Array,
    rate: jax.Array,
) -> Geometry:
    """Spend one gradient on the mass if `of_mass`, else on the curvature. `rate` is the weight of the new reading.

    For random signs z, the mean of (Hz)² is the squared length of each row of H. The mass moves until those are all
    1 (Bradley and Murray 2011), which evens out the curvature. The stiffest direction comes from power iteration.
    """
    scale, direction, curvature = geometry.scale, geometry.direction, geometry.curvature
    of_mass &= mass != "identity"
    signs = jnp.sign(tick.normal(scale.shape, stream=1))
    distance = jnp.sqrt(program.temperature / jnp.where(of_mass, 4, curvature))
    shifted = move.particle.weights + distance * scale * jnp.where(of_mass, signs, direction)
    response = scale * (checked_gradient(program, shifted, tick.batch)[1] - move.gradient) / distance

    squares = response**2
    if mass == "layerwise":
        means = site_means(program, squares)
        squares = jnp.concatenate([jnp.full(program.sites[name].size, mean) for name, mean in means.items()])
    new_scale = jnp.minimum(scale * _growth(squares, rate) ** -0.25, _MAX_SCALE)

    length = jnp.linalg.norm(response)
    pull = response / jnp.maximum(length, curvature) * jnp.sign(response @ direction)  # curvature may be negative
    turned = (1 - _DIRECTION_RATE) * direction + _DIRECTION_RATE * pull
    turned /= jnp.linalg.norm(turned)
    new_curvature = jnp.maximum(curvature * jnp.sqrt(_growth((length / curvature) ** 2, rate)), _MAX_SCALE**-2)
    peak = geometry.peak_curvature
    new_peak = jnp.clip(jnp.nan_to_num(length), peak * (1 - rate / 4), _MAX_GROWTH * jnp.maximum(peak, curvature))
    return geometry._replace(
        scale=jnp.where(of_mass, new_scale, scale),
        direction=jnp.where(of_mass, direction, keep_if_finite(turned.sum(), turned, direction)),
        curvature=jnp.where(of_mass, curvature, new_curvature),
        peak_curvature=jnp.where(of_mass, peak, new_peak),
    )


def observe_noise(geometry: Geometry, gradient_change: jax.Array, rate: jax.Array) -> Geometry:
    """Learn from the change in the gradient over one step, most of which is due to the change of batch.

    Two independent draws u and v of the noise give tr(V²) as the mean of (u·v)². That needs no fixed direction, and
    so holds where a network's noisiest directions turn as fast as the chain moves. Call it at every other step.
    """
    draw = geometry.scale * gradient_change / 2**0.5
    noise = geometry.noise + rate * (draw**2 - geometry.noise)
    overlap = (draw @ geometry.last_noise / jnp.maximum(noise.sum(), _MAX_SCALE**-2)) ** 2
    rank = 1 / ((1 - rate) / geometry.noise_rank + rate * jnp.minimum(overlap, _MAX_GROWTH))
    learned = geometry._replace(noise=noise, noise_rank=jnp.clip(rank, 0.5, 2 * noise.size), last_noise=draw)
    return keep_if_finite(rank + noise.sum(), learned, geometry)


def _growth(ratio: jax.Array, rate: jax.Array) -> jax.Array:
    """The factor on a running mean whose new reading is `ratio` times itself. NaN counts as large."""
    return jnp.fmin(1 + rate * (ratio - 1), _MAX_GROWTH ** (10 * rate))
