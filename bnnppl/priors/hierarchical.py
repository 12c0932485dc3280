"""Priors whose scales are themselves inferred."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Literal

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from bnnppl.errors import ModelError
from bnnppl.priors.base import Prior, Shape, sample_array


@dataclass(frozen=True)
class Hierarchical(Prior):
    """Weights are Normal given scales that have a prior of their own.

    By default the site `{name}_raw` is standard Normal and the weights are the scales times it, which spares samplers
    the funnel between weights and scales. With `centered=True` the site `name` holds the weights themselves. The
    prior is the same either way.
    """

    centered: bool = field(default=False, kw_only=True)

    @abstractmethod
    def sample_scales(self, name: str, shape: Shape) -> jax.Array:
        """Sample the weights' standard deviations, as an array that broadcasts to `shape`."""

    def __call__(self, name: str, shape: Shape) -> jax.Array:
        scales = self.sample_scales(name, shape)
        if self.centered:
            return sample_array(name, dist.Normal(0.0, scales), shape)
        return scales * sample_array(f"{name}_raw", dist.Normal(0.0, 1.0), shape)


@dataclass(frozen=True)
class LearnedScale(Hierarchical):
    """One scale for the layer: s ~ HalfNormal(scale) at the site `{name}_scale`, and w ~ N(0, s² / fan-in).

    Args:
        per_unit: Give each unit of the layer its own scale, as suits outputs that mean different things.
    """

    per_unit: bool = field(default=False, kw_only=True)

    def sample_scales(self, name: str, shape: Shape) -> jax.Array:
        groups = shape[-1:] if self.per_unit else ()
        return self.gain(shape) * sample_array(f"{name}_scale", dist.HalfNormal(self.scale), groups)


@dataclass(frozen=True)
class ARD(Hierarchical):
    """Automatic relevance determination (MacKay, 1994; Neal, 1996): one scale for each input of the layer.

    sᵢ ~ HalfNormal(scale) at the site `{name}_scale`, and wᵢⱼ ~ N(0, sᵢ² / fan-in). The scale of an input that does
    not help to predict shrinks towards zero.
    """

    def sample_scales(self, name: str, shape: Shape) -> jax.Array:
        per_input = sample_array(f"{name}_scale", dist.HalfNormal(self.scale), shape[-2:-1])
        return self.gain(shape) * per_input[..., None]


@dataclass(frozen=True)
class Horseshoe(Hierarchical):
    """The regularised horseshoe (Piironen and Vehtari, 2017): most weights vanish and the rest are barely shrunk.

    τ ~ HalfCauchy(scale) at the site `{name}_global`, and λ ~ HalfCauchy(1) at `{name}_local`. With
    s = τ λ / √fan-in, a weight is Normal with variance 1 / (1 / s² + 1 / slab²).

    Args:
        slab: The largest standard deviation of a weight. None gives the horseshoe of Carvalho et al. (2010).
        per: What shares a λ, and so is switched off together: a "weight", an "input" or a "unit" of the layer.
    """

    slab: float | None = field(default=2.0, kw_only=True)
    per: Literal["weight", "input", "unit"] = field(default="weight", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.slab is not None:
            self._require_positive("slab")
        if self.per not in ("weight", "input", "unit"):
            raise ModelError(f"Horseshoe: per must be 'weight', 'input' or 'unit', not {self.per!r}.")

    def sample_scales(self, name: str, shape: Shape) -> jax.Array:
        groups = {"weight": shape, "input": shape[-2:-1], "unit": shape[-1:]}[self.per]
        overall = sample_array(f"{name}_global", dist.HalfCauchy(self.scale), ())
        local = sample_array(f"{name}_local", dist.HalfCauchy(1.0), groups)
        scales = self.gain(shape) * overall * (local[..., None] if self.per == "input" else local)
        return scales if self.slab is None else self.slab * scales / jnp.hypot(self.slab, scales)
