"""Pyro's constraint `unit_lower_cholesky`, which its full-rank autoguide uses and NumPyro lacks."""

import jax
import jax.numpy as jnp
from numpyro.distributions import biject_to, constraints, transforms


class _UnitTriangle(constraints.ParameterFreeConstraint):
    event_dim = 2

    def __call__(self, matrix: jax.Array) -> jax.Array:
        return jnp.all(jnp.triu(matrix) == jnp.eye(matrix.shape[-1]), (-2, -1))


unit_lower_cholesky = _UnitTriangle()


class _BelowDiagonal(transforms.ParameterFreeTransform):
    """As in Pyro, the entries on and above the diagonal are there but unused."""

    domain = constraints.real_matrix
    codomain = unit_lower_cholesky

    def __call__(self, free: jax.Array) -> jax.Array:
        return jnp.tril(free, -1) + jnp.eye(free.shape[-1])

    def _inverse(self, matrix: jax.Array) -> jax.Array:
        return matrix


biject_to.register(_UnitTriangle, lambda constraint: _BelowDiagonal())
