"""The precision of the weights at a point: Gauss-Newton curvature plus the prior's, in the form asked for."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.errors import InferenceError
from bnnppl.methods.trained.blocks import Solved, dense_block, diagonal_block, kronecker_block
from bnnppl.methods.trained.gauss_newton import Request, Sums, chunks
from bnnppl.methods.trained.roles import find_roles
from bnnppl.program import Program, Start
from bnnppl.program.numerics import compiled
from bnnppl.program.placement import Part, Placement, find_placement
from bnnppl.pytree import pytree

Form = Literal["kronecker", "diagonal", "full"]

MOST_DENSE = 5000  # the side of a matrix that is factorised: 200 MB, and some seconds
_FLATTEST = 1e-8  # the precision of a flat prior, in units of its nominal spread


@pytree
class Tuning:
    """Factors by which the evidence has widened the model's own scales."""

    prior: Any  # (size,), the same within a site
    noise: Any

    def as_untuned(self, weights: jax.Array, centre: jax.Array) -> jax.Array:
        """The weights that are as probable under the model's prior as these are under the tuned one."""
        return centre + (weights - centre) / self.prior


@pytree
class PriorProbe:
    """Reads the prior's precision off the change in its gradient between one spread below its centre and one above.

    That is exact for a Gaussian. A Laplace or Student-t prior, whose curvature at a point may be zero or negative,
    counts as a Gaussian of about its width.
    """

    centre: Any
    reach: Any
    is_weight: Any
    is_centred: Any  # constrained weights are probed where they are

    @classmethod
    def of(cls, program: Program, start: Start) -> PriorProbe:
        roles, size = find_roles(program.model), program.size
        return cls(start.centre, start.prior_spread, roles.is_weight[:size], (roles.is_weight & roles.is_real)[:size])

    def times(self, program: Program, vector: jax.Array, direction: Any) -> jax.Array:
        """The precision times `reach * direction`, at the vector's hyperparameters."""
        gradient = jax.grad(program.with_params(vector[program.size :]).log_prior)
        centre = jnp.where(self.is_centred, self.centre, vector[: program.size])
        step = self.reach * self.is_weight * direction
        return (gradient(centre - step) - gradient(centre + step)) / 2

    def diagonal(self, program: Program, vector: jax.Array, signs: Any = 1.0) -> jax.Array:
        """Supposing that the weights are independent, in which case `signs` make no difference."""
        return jnp.maximum(signs * self.times(program, vector, signs) / self.reach, _FLATTEST / self.reach**2)


class PriorPrecision(NamedTuple):
    diagonal: np.ndarray
    is_independent: bool


def prior_precision(program: Program, probe: PriorProbe, vector: np.ndarray, tuning: Tuning | None) -> PriorPrecision:
    """Where the weights are correlated, the diagonal holds the inverse of each one's own variance."""
    bits = np.arange(program.size) >> np.arange(program.size.bit_length() + 1)[:, None] & 1
    signs = (1 - 2 * bits).astype(vector.dtype)  # any two weights have the same sign in one row, and not in another
    found = np.asarray(_diagonals(program, probe, vector, signs), float)
    agrees = np.isclose(found, found[0], rtol=1e-2, atol=0).all(0) | ~probe.is_weight
    diagonal = np.where(agrees, found[0], probe.reach.astype(float) ** -2)
    return PriorPrecision(diagonal / (tuning.prior**2 if tuning else 1), bool(agrees.all()))


@dataclass(frozen=True)
class Precision:
    solved: list[Solved]
    sums: Sums  # over the rows that were used, scaled up to all of them

    def determined(self, size: int) -> np.ndarray:
        found = np.zeros(size)
        for solved in self.solved:
            found[solved.block.index] = solved.determined
        return found


def find_precision(
    program: Program,
    probe: PriorProbe,
    vector: np.ndarray,
    tuning: Tuning | None,
    form: Form,
    covered: np.ndarray,
    rows: np.ndarray,
) -> Precision:
    """Of the `covered` weights, from `rows`. Those outside any plain layer form one dense block, if they are few."""
    placement = Placement({}, covered) if form == "full" else find_placement(program.model, convolutions=True)
    matrices = {i: index for i, index in _matrices(placement.index).items() if covered[index].all()}
    factored = {i for i, index in matrices.items() if form == "kronecker" and max(index.shape) <= MOST_DENSE}
    is_left = covered.copy()
    for index in matrices.values():
        is_left[index] = False
    rest = np.flatnonzero(is_left)
    is_dense = form != "diagonal" and len(rest) <= MOST_DENSE

    layers = [(i, (i, "bias") in placement.index) for i in matrices]
    request = Request(
        tuple(layer for layer in layers if layer[0] in factored),
        tuple(layer for layer in layers if layer[0] not in factored),
        frozenset(name for name, site in program.sites.items() if is_left[site.span].any()),
    )
    total = None
    for sums, jacobian in chunks(program, vector, request, rest, rows):
        part = sums, jacobian.T @ jacobian if is_dense else (jacobian**2).sum(0)
        total = part if total is None else jax.tree.map(np.add, total, part)
    sums, curvature = jax.tree.map(lambda leaf: leaf * (int(program.rows) / len(rows)), total)
    require_finite((sums, curvature))

    prior, gain = prior_precision(program, probe, vector, tuning), float(tuning.noise) ** -2 if tuning else 1.0
    coefficients = _matrices(jax.device_get(_coefficients(placement, program, vector))) if matrices else {}
    solved = []
    for i, index in matrices.items():
        own, coefficient = prior.diagonal[index], np.asarray(coefficients[i], float)
        if i in factored:
            inputs, outputs = sums.factors[i]
            solved.append(kronecker_block(index, inputs / max(sums.rows, 1), gain * outputs, own, coefficient))
        else:
            solved.append(diagonal_block(index, gain * sums.squares[i] * coefficient**2, own))
    if len(rest) and is_dense:
        own = np.diag(prior.diagonal[rest]) if prior.is_independent else _matrix(program, probe, vector, tuning, rest)
        solved.append(dense_block(rest, gain * curvature, own))
    elif len(rest):
        solved.append(diagonal_block(rest, gain * curvature, prior.diagonal[rest]))
    return Precision(solved, sums)


def require_finite(curvature: Any) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(curvature)):
        raise InferenceError(
            "The likelihood's curvature is not finite at the trained weights. Standardise the data, or try "
            "dtype='float64'."
        )


def _matrices(arrays: dict[Part, np.ndarray]) -> dict[int, np.ndarray]:
    """For each layer with a placed weight, its arrays as one matrix: the weight's rows, then any placed bias."""
    found = {}
    for layer, name in arrays:
        if name == "weight":
            parts = [arrays[layer, name], *([arrays[layer, "bias"]] if (layer, "bias") in arrays else [])]
            found[layer] = np.vstack([part.reshape(-1, part.shape[-1]) for part in parts])
    return found


def _matrix(
    program: Program, probe: PriorProbe, vector: np.ndarray, tuning: Tuning | None, index: np.ndarray
) -> np.ndarray:
    """The precision of a prior under which the weights are correlated, made positive definite."""
    reach = probe.reach[index].astype(float)
    whitened = np.asarray(_columns(program, probe, vector, index.astype(np.int32)), float) * reach
    values, vectors = np.linalg.eigh((whitened + whitened.T) / 2)
    units = 1 / (reach * (tuning.prior[index] if tuning else 1))
    return (vectors * np.maximum(values, _FLATTEST)) @ vectors.T * np.outer(units, units)


@compiled(quick=True)
def _diagonals(program: Program, probe: PriorProbe, vector: jax.Array, signs: jax.Array) -> jax.Array:
    return jax.vmap(partial(probe.diagonal, program, vector))(signs)


@compiled(quick=True)
def _columns(program: Program, probe: PriorProbe, vector: jax.Array, index: jax.Array) -> jax.Array:
    return jax.lax.map(lambda j: probe.times(program, vector, jnp.arange(program.size) == j)[index], index)


@compiled(static=0, quick=True)
def _coefficients(placement: Placement, program: Program, vector: jax.Array) -> dict[Any, jax.Array]:
    weights = vector[: program.size]
    return placement.to_layers(program.with_params(vector[program.size :]), weights, jnp.ones_like(weights))
