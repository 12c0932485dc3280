"""Hyperparameters by the evidence instead of the joint density (MacKay, 1992).

The Laplace evidence is the joint density less ½ log det of the weights' precision. With γ the number of weights that
the data determine, it turns the joint optimum σ² = RSS / N into RSS / (N - γ), and s² = |w|² / d into |w|² / γ,
neither of which collapses. Training sees it as an `Anchor`, which is renewed between stages.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import linalg

from bnnppl.methods.trained.gauss_newton import Request, Sums, chunks, output_count
from bnnppl.methods.trained.precision import Form, PriorProbe, Tuning, find_precision, prior_precision, require_finite
from bnnppl.methods.trained.roles import find_roles
from bnnppl.program import Program
from bnnppl.program.numerics import compiled
from bnnppl.pytree import pytree

_MOST_ROWS = 4096  # on which γ is estimated
_EXACT_SIDE, _EXACT_ENTRIES = 1500, 2**24  # of a Jacobian that gives γ exactly; a larger one gives way to Kronecker
_WIDEST_TUNING = 1e4


@pytree
class Anchor:
    """½ log det near the hyperparameters `at`: its slope, and walls that keep a stage from going far on that slope."""

    index: Any  # of the hyperparameters in the vector
    at: Any
    slope: Any
    stiffness: Any

    def __call__(self, vector: jax.Array) -> jax.Array:
        move = vector[self.index] - self.at
        return jnp.sum(self.slope * move + self.stiffness / 2 * jnp.sinh(jnp.clip(move, -20, 20)) ** 2)


def count_determined(
    program: Program, probe: PriorProbe, vector: np.ndarray, tuning: Tuning | None, form: Form | None
) -> tuple[np.ndarray, Sums]:
    """γ for each entry of the vector, from curvature of the given form or else exactly, where that is cheap.

    Weights without a prior fit the data too, so the exact count takes them in as if they were N(0, 1).
    """
    total = int(program.rows)
    rows = np.arange(total)
    if total > _MOST_ROWS and not program.model.coupling:
        rows = np.sort(np.random.default_rng(0).choice(total, _MOST_ROWS, replace=False))
    if form or not _is_exact(program):
        found = find_precision(program, probe, vector, tuning, form or "kronecker", probe.is_weight, rows)
        return found.determined(len(vector)), found.sums

    request, entries = Request(sites=frozenset(program.model.value_shapes)), _counted_entries(program)
    parts, jacobians = zip(*chunks(program, vector, request, entries, rows), strict=True)
    require_finite(jacobians)
    prior = np.append(prior_precision(program, probe, vector, tuning).diagonal, np.ones(program.params.size))
    whitened = np.vstack(jacobians) * np.sqrt(total / len(rows) / prior[entries]) / (tuning.noise if tuning else 1)
    determined = np.zeros(len(vector))
    determined[entries] = _leverages(whitened)
    return determined, jax.tree.map(lambda *leaves: sum(leaves) * total / len(rows), *parts)


def anchor_at(
    program: Program, probe: PriorProbe, vector: np.ndarray, determined: np.ndarray, targets: float
) -> Anchor:
    roles = find_roles(program.model)
    index = np.flatnonzero(roles.is_hyper)
    found = _slopes(program, probe, vector, determined.astype(vector.dtype))
    of_prior, of_scales, of_noise = np.nan_to_num(jax.device_get(found), posinf=0, neginf=0)
    if len(program.layers) > 1 and _is_exact(program):  # the Kronecker form overstates γ by itself
        of_noise = of_noise * _overfit_factor(determined.sum() / max(targets, 1))
    slope = np.where(roles.is_noise, of_noise, of_prior + of_scales)
    stiffness = np.abs(np.where(roles.is_noise, of_noise, of_scales))
    return Anchor(index.astype(np.int32), vector[index], slope[index], stiffness[index])


def retuned(
    program: Program,
    probe: PriorProbe,
    vector: np.ndarray,
    tuning: Tuning,
    determined: np.ndarray,
    sums: Sums,
    tunes_noise: bool,
) -> Tuning:
    """MacKay's updates of the factor on each site's prior scale, and of that on a Normal likelihood's."""

    def towards(old: float, squares: float, freedom: float) -> float:
        new = np.sqrt(squares / max(freedom, 1e-6))
        return float(np.clip(np.clip(new, old / 3, old * 3), 1 / _WIDEST_TUNING, _WIDEST_TUNING))

    squares = prior_precision(program, probe, vector, None).diagonal * (vector[: program.size] - probe.centre) ** 2
    prior, noise = tuning.prior.copy(), tuning.noise
    for site in program.sites.values():
        if site.size and probe.is_centred[site.span].all():
            prior[site.span] = towards(prior[site.start], squares[site.span].sum(), determined[site.span].sum())
    if tunes_noise and isinstance(program.model.probe.outputs["distribution"], dist.Normal):
        noise = np.asarray(towards(noise, sums.misfit, sums.terms - determined.sum()), noise.dtype)
    return Tuning(prior, noise)


def _counted_entries(program: Program) -> np.ndarray:
    roles = find_roles(program.model)
    return np.flatnonzero(~roles.is_hyper & (roles.is_latent | program.learns_params))


def _is_exact(program: Program) -> bool:
    """Whether the Jacobian is small enough to be formed."""
    rows = int(program.rows) if program.model.coupling else min(int(program.rows), _MOST_ROWS)
    shape = rows * output_count(program.model), len(_counted_entries(program))
    return min(shape) <= _EXACT_SIDE and shape[0] * shape[1] <= _EXACT_ENTRIES


def _overfit_factor(share: float) -> float:
    """On γ, where it is this share of the targets, in σ² = RSS / (N - γ).

    That formula takes the features as given. A network with few rows learns them from the noise too, and can have an
    optimum that passes through every row. So γ counts fourfold beyond N / 3, which keeps it below N / 2.
    """
    return 1 + 3 * max(1 - 1 / (3 * share + 1e-9), 0)


def _leverages(whitened: np.ndarray) -> np.ndarray:
    """The diagonal of BᵀB (BᵀB + I)⁻¹, through the smaller of B's two Gram matrices."""
    is_wide = whitened.shape[0] < whitened.shape[1]
    gram = whitened @ whitened.T if is_wide else whitened.T @ whitened
    gram[np.diag_indices_from(gram)] += 1 + 1e-12 * np.diag(gram)
    root, _ = linalg.lapack.dtrtri(linalg.cholesky(gram, check_finite=False))
    return ((root.T @ whitened) ** 2).sum(0) if is_wide else 1 - (root**2).sum(1)


@compiled(quick=True)
def _slopes(program: Program, probe: PriorProbe, vector: jax.Array, determined: jax.Array) -> list[jax.Array]:
    """Of the three parts of ½ log det = ½ Σⱼ (log prior precisionⱼ + γⱼ log effective prior varianceⱼ + γⱼ log Fisher).

    Written so, the effective weights stay as they are, and centred and non-centred priors get the same answer.
    """
    size = program.size

    def prior(vector: jax.Array) -> jax.Array:
        return 0.5 * jnp.sum(probe.is_weight * jnp.log(probe.diagonal(program, vector)))

    def scales(vector: jax.Array) -> jax.Array:
        def effective(weights: jax.Array) -> jax.Array:
            arrays = jax.tree.leaves(program.with_params(vector[size:]).layer_parameters(weights))
            return sum((array.sum() for array in arrays), jnp.zeros(()))

        variance = (jax.grad(effective)(vector[:size]) ** 2 + 1e-30) / probe.diagonal(program, vector)
        return 0.5 * jnp.sum(determined[:size] * jnp.log(variance))

    def noise(vector: jax.Array) -> jax.Array:
        batch = program.data if program.model.coupling else program.batch(jnp.arange(16) % program.rows)
        likelihood = program.with_params(vector[size:]).likelihood(vector[:size], batch)
        try:
            variance = likelihood.scale**2 if "scale" in vars(likelihood) else likelihood.variance
        except NotImplementedError:
            return jnp.zeros(())
        return -0.5 * determined.sum() * jnp.mean(jnp.log(variance))

    roles = find_roles(program.model)
    wanted = ((prior, roles.is_scale), (scales, roles.is_scale), (noise, roles.is_noise))
    return [jax.grad(part)(vector) if mask.any() else jnp.zeros_like(vector) for part, mask in wanted]
