"""The independent blocks of a Gaussian whose precision is curvature plus a prior's precision.

Each is built on the host in float64, and draws inside compiled code.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import linalg

from bnnppl.pytree import pytree


@pytree
class DiagonalBlock:
    index: Any  # where its weights lie in the flat vector
    scale: Any

    def colour(self, noise: jax.Array) -> jax.Array:
        """From N(0, I) noise to a deviation from the mode, both shaped like `index`."""
        return self.scale * noise

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """The covariance times `vector`."""
        return self.scale**2 * vector


@pytree
class DenseBlock:
    index: Any
    root: Any  # of the covariance

    def colour(self, noise: jax.Array) -> jax.Array:
        return self.root @ noise

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return self.root @ (vector @ self.root)


@pytree
class KroneckerBlock:
    index: Any  # (fan-in, units), with one more row for a bias
    left: Any  # eigenvectors of the two factors
    right: Any
    scale: Any  # in their basis
    units: Any  # from whitened weights to those of the flat vector

    def colour(self, noise: jax.Array) -> jax.Array:
        return self.units * (self.left @ (self.scale * noise) @ self.right.T)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        rotated = self.left.T @ (self.units * vector) @ self.right
        return self.units * (self.left @ (self.scale**2 * rotated) @ self.right.T)


Block = DiagonalBlock | DenseBlock | KroneckerBlock


class Solved(NamedTuple):
    block: Block
    log_determinant: float  # of the precision
    determined: np.ndarray  # for each weight, the share γ of its precision that comes from the data (MacKay, 1992)


def diagonal_block(index: np.ndarray, curvature: np.ndarray, prior: np.ndarray) -> Solved:
    precision = curvature + prior
    return Solved(DiagonalBlock(index, precision**-0.5), np.log(precision).sum(), curvature / precision)


def dense_block(index: np.ndarray, curvature: np.ndarray, prior: np.ndarray) -> Solved:
    """`prior` is a matrix. Rounding in the curvature must not make the sum indefinite."""
    precision = curvature + prior + np.diag(1e-12 * np.diag(curvature))
    factor = linalg.cholesky(precision, check_finite=False)
    root, _ = linalg.lapack.dtrtri(factor)
    determined = np.einsum("ij,ij->i", root, curvature @ root)
    return Solved(DenseBlock(index, root), 2 * np.log(np.diag(factor)).sum(), determined)


def kronecker_block(
    index: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, prior: np.ndarray, coefficient: np.ndarray
) -> Solved:
    """For the curvature `inputs ⊗ outputs` in a layer's effective weights, which are `coefficient` times the flat ones.

    Once the factors are whitened by the prior, its precision is I, which is added to the products of their eigenvalues.
    That is exact if the prior's scale is a product of one number for each input and one for each unit, as with a
    separate scale for biases, or ARD. Other scales are replaced by the nearest such product.
    """
    log_scale = np.log(np.abs(coefficient)) - 0.5 * np.log(prior)
    by_input, by_unit = np.exp(log_scale.mean(1)), np.exp(log_scale.mean(0) - log_scale.mean())
    input_values, left = np.linalg.eigh(inputs * np.outer(by_input, by_input))
    unit_values, right = np.linalg.eigh(outputs * np.outer(by_unit, by_unit))
    values = np.outer(np.maximum(input_values, 0), np.maximum(unit_values, 0))
    block = KroneckerBlock(index, left, right, (1 + values) ** -0.5, np.outer(by_input, by_unit) / coefficient)
    determined = left**2 @ (values / (1 + values)) @ right.T**2
    return Solved(block, np.log1p(values).sum() + np.log(prior).sum(), determined)
