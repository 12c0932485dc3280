"""The observed site: its distribution, the targets lined up with it, and the weight of each log-likelihood term."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from bnnppl.errors import ModelError
from bnnppl.program.execution import Message, innermost

Shape = tuple[int, ...]


def is_categorical(distribution: Any) -> bool:
    return isinstance(distribution, dist.CategoricalLogits | dist.CategoricalProbs)


def is_bernoulli(distribution: Any) -> bool:
    return isinstance(distribution, dist.BernoulliLogits | dist.BernoulliProbs)


def is_classifier(distribution: Any) -> bool:
    return is_categorical(distribution) or is_bernoulli(distribution)


def aligned_shape(site: Message, rows: int) -> Shape:
    """The shape in which the site's distribution and value meet, one row to each entry of the first axis.

    NumPyro would broadcast (N, 1) against (N,) to N × N terms. Axes of length one are ignored here instead.
    """
    name, distribution = site["name"], innermost(site["fn"])
    own, value = distribution.shape(), jnp.shape(site["value"])
    if not site["is_observed"] and own[:1] != (rows,):
        value = value if value[:1] == (rows,) else (rows, *value)
    elif not site["is_observed"]:
        value = own
    shape = _meet(own, value)
    if shape is None or shape[:1] != (rows,):
        raise ModelError(
            f"Site {name!r} has a distribution of shape {own}, but the targets have shape {value}. "
            f"It must give one term per row, or per row and output, with the {rows} rows first."
        )
    if len(shape) <= distribution.event_dim:
        raise ModelError(
            f"Site {name!r} has one {type(distribution).__name__} over all the rows, but must give a term per row."
        )
    return shape


def observe(site: Message, shape: Shape, scale: Any) -> dict[str, Any]:
    """The parts of the likelihood. `terms` has one entry per row; `scale` stands in for the site's own."""
    distribution = innermost(site["fn"])
    term_shape = shape[: len(shape) - distribution.event_dim]
    weight = jnp.ones(term_shape)
    for factor in _weights(site["fn"], scale):
        met = _meet(jnp.shape(factor), term_shape)
        if met is None:
            raise ModelError(
                f"Site {site['name']!r} has a mask or scale of shape {jnp.shape(factor)} for terms of shape "
                f"{term_shape}."
            )
        weight = weight * (jnp.reshape(factor, term_shape) if met != term_shape else factor)

    given = jnp.reshape(site["value"], shape) if site["is_observed"] else _feasible(distribution, shape)
    counted = jnp.reshape(weight != 0, term_shape + (1,) * distribution.event_dim)
    value = jnp.where(counted, given, _feasible(distribution, shape))
    terms = log_prob(distribution, value)
    return {
        "distribution": distribution,
        "value": value,
        "weight": weight,
        "supported": jnp.broadcast_to(distribution.support(value), term_shape),
        "terms": jnp.where(weight != 0, weight * terms, 0).reshape(shape[0], -1).sum(1),
    }


def log_prob(distribution: Any, value: Any) -> Any:
    """The log density, also of class labels that were given as floats or booleans."""
    return distribution.log_prob(value.astype(int if is_categorical(distribution) else float))


def _feasible(distribution: Any, shape: Shape) -> Any:
    return distribution.support.feasible_like(jnp.zeros(shape))


def _weights(distribution: Any, scale: Any) -> list[Any]:
    """The site's scale and masks, each lined up with the batch axes of the innermost distribution."""
    factors = [scale]
    while distribution is not innermost(distribution):
        if isinstance(distribution, dist.MaskedDistribution):
            factors.append(distribution._mask)
        elif isinstance(distribution, dist.Independent):
            added = (1,) * distribution.reinterpreted_batch_ndims
            factors = [jnp.reshape(factor, jnp.shape(factor) + added) for factor in factors]
        distribution = distribution.base_dist
    return factors


def _meet(own: Shape, wanted: Shape) -> Shape | None:
    """`wanted` if `own` broadcasts to it, `own` if the two differ only in axes of length one, or else None."""
    if len(own) <= len(wanted) and all(a in (1, b) for a, b in zip(own[::-1], wanted[::-1], strict=False)):
        return wanted
    return own if [n for n in own if n != 1] == [n for n in wanted if n != 1] else None
