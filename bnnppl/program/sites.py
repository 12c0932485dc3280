"""What a program samples and learns, and where each site lies in the flat unconstrained vectors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import biject_to, constraints

from bnnppl.errors import ModelError
from bnnppl.program.execution import Message, Trace, innermost, is_factor, is_real

# How far apart chains start in a constrained site, on its unconstrained scale.
_CONSTRAINED_SPREAD = 0.2


@dataclass(frozen=True)
class Site:
    """A latent site. Its unconstrained value is `weights[site.span].reshape(site.free_shape)`."""

    name: str
    shape: tuple[int, ...]
    free_shape: tuple[int, ...]
    start: int
    is_real: bool  # unconstrained already: its weights are its values

    @property
    def size(self) -> int:
        return math.prod(self.free_shape)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)


def transform_of(site: Message) -> Any:
    """The map from unconstrained values to the support of a sample or `param` site."""
    support = site["fn"].support if site["type"] == "sample" else site["kwargs"].get("constraint", constraints.real)
    if support.is_discrete:
        raise ModelError(
            f"Site {site['name']!r} is discrete and has no `obs=`. Pass `obs=y` if it is the likelihood; "
            "otherwise sum it out, for example with `MixtureSameFamily`."
        )
    return biject_to(support)


def latent_sites(trace: Trace, observed: str) -> dict[str, Site]:
    sites, start = {}, 0
    for name, site in trace.items():
        if site["type"] == "sample" and not site["is_observed"] and name != observed:
            shape = tuple(site["fn"].shape())
            free_shape = tuple(transform_of(site).inverse_shape(shape))
            sites[name] = Site(name, shape, free_shape, start, is_real(site["fn"].support))
            start += sites[name].size
    return sites


def observed_site(with_y: Trace | None, without_y: Trace) -> str:
    """The site that is observed only when there is a `y`; with no targets at hand, the last sample site."""
    free = [name for name, site in without_y.items() if site["type"] == "sample" and not site["is_observed"]]
    if with_y is None:
        names = free[-1:]
    else:
        given = [n for n, s in with_y.items() if s["type"] == "sample" and s["is_observed"] and not is_factor(s)]
        names = [name for name in given if name in free]
        if not names and (lost := [name for name in given if name not in without_y]):
            raise ModelError(f"Site {lost[0]!r} is skipped when y is None. Sample it either way, with `obs=y`.")
    if len(names) > 1:
        raise ModelError(f"Sites {names} all observe y, but only one may. Join them into one distribution.")
    if not names:
        raise ModelError("The model has no observed site. It needs one `sample(name, distribution, obs=y)`.")
    return names[0]


def typical_value(site: Message) -> tuple[jax.Array, jax.Array]:
    """The centre of a site's prior and the spread around it, both unconstrained. Heavy tails do not count."""
    prior, transform = innermost(site["fn"]), transform_of(site)
    shape = site["fn"].shape()
    zeros = jnp.zeros(transform.inverse_shape(shape))

    def first_finite(candidates: list[Callable[[], Any]], default: float) -> jax.Array:
        chosen = zeros + default
        for candidate in reversed(candidates):
            try:
                value = jnp.broadcast_to(candidate(), zeros.shape)
            except AttributeError, NotImplementedError, TypeError, ValueError:
                continue
            chosen = jnp.where(jnp.isfinite(value), value, chosen)
        return chosen

    def unconstrained(attribute: str) -> Callable[[], Any]:
        return lambda: transform.inv(jnp.broadcast_to(getattr(prior, attribute), shape))

    if is_real(site["fn"].support):
        centre = first_finite([unconstrained("mean"), unconstrained("loc")], 0.0)
        return centre, first_finite([lambda: jnp.sqrt(prior.variance), lambda: prior.scale], 1.0)
    return first_finite([unconstrained("mean"), unconstrained("scale")], 0.0), zeros + _CONSTRAINED_SPREAD


def log_prior_terms(trace: Trace, observed: str) -> dict[str, jax.Array]:
    """The log density of each sample site and factor but the observed one, on the constrained scale."""
    return {
        name: jnp.sum(site["fn"].log_prob(site["value"]) * (1.0 if site["scale"] is None else site["scale"]))
        for name, site in trace.items()
        if site["type"] == "sample" and name != observed
    }
