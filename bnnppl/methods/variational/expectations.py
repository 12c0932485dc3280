"""The expected log prior under independent Gaussians over the unconstrained weights: the prior's half of the KL."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import erf, gammaln

from bnnppl.program import Model, Program

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


def _normal(prior: Any, loc: jax.Array, scale: jax.Array) -> jax.Array:
    squares = ((loc - prior.loc) / prior.scale) ** 2 + (scale / prior.scale) ** 2
    return -0.5 * squares - jnp.log(prior.scale) - _LOG_ROOT_2PI


def _laplace(prior: Any, loc: jax.Array, scale: jax.Array) -> jax.Array:
    gap = loc - prior.loc
    z = gap / (math.sqrt(2) * scale)
    distance = scale * math.sqrt(2 / math.pi) * jnp.exp(-(z**2)) + gap * erf(z)
    return -distance / prior.scale - jnp.log(2 * prior.scale)


def _half_normal(prior: Any, loc: jax.Array, scale: jax.Array) -> jax.Array:
    relative = loc - jnp.log(prior.scale)
    return relative - 0.5 * jnp.exp(2 * (relative + scale**2)) + math.log(2) - _LOG_ROOT_2PI


def _gamma(prior: Any, loc: jax.Array, scale: jax.Array) -> jax.Array:
    shape, relative = getattr(prior, "concentration", 1.0), loc + jnp.log(prior.rate)
    return shape * relative - jnp.exp(relative + scale**2 / 2) - gammaln(shape)


# E log p(u) for u ~ N(loc, scale²). Positive sites are exp(u), and the Jacobian is included.
_CLOSED_FORMS: dict[type, Callable[[Any, jax.Array, jax.Array], jax.Array]] = {
    dist.Normal: _normal,
    dist.LogNormal: _normal,
    dist.Laplace: _laplace,
    dist.HalfNormal: _half_normal,
    dist.Gamma: _gamma,
    dist.Exponential: _gamma,
}


def expected_log_prior(program: Program, loc: jax.Array, scale: jax.Array, draw: jax.Array) -> jax.Array:
    """An unbiased estimate: in closed form for each site that has one, given `draw` of its parents; else at `draw`.

    `draw` needs to be random only in `sampled_sites`.
    """
    priors, terms = program.priors(draw), program.prior_terms(draw)
    for name in _closed_form_sites(program.model):
        site, prior = program.sites[name], unwrapped(priors[name])
        moments = (vector[site.span].reshape(site.shape) for vector in (loc, scale))
        terms[name] = _CLOSED_FORMS[type(prior)](prior, *moments).sum()
    return sum(terms.values(), jnp.zeros(()))


@lru_cache(maxsize=16)
def sampled_sites(model: Model) -> frozenset[str]:
    """The latent sites whose draws `expected_log_prior` reads."""
    graph, closed = model.prior, _closed_form_sites(model)
    wanted = [
        graph.outputs["priors"][name] if name in closed else term for name, term in graph.outputs["terms"].items()
    ]
    values = {name: graph.outputs["values"][name] for name in model.sites}
    operations = graph.operations_between(values.values(), wanted)
    read = {id(atom) for atom in [*jax.tree.leaves(wanted), *(atom for op in operations for atom in op.invars)]}
    return frozenset(name for name, value in values.items() if name not in closed or id(value) in read)


def _closed_form_sites(model: Model) -> list[str]:
    return [name for name, prior in model.prior.outputs["priors"].items() if type(unwrapped(prior)) in _CLOSED_FORMS]


def unwrapped(prior: Any) -> Any:
    """Without the wrappers that leave the density alone. A mask is not one of them."""
    while isinstance(prior, dist.ExpandedDistribution | dist.Independent):
        prior = prior.base_dist
    return prior
