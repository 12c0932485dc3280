"""Priors under which weights are independent, with a scale that is given. Each samples one site, the weights."""

from abc import abstractmethod
from dataclasses import dataclass, field

import jax
import numpy as np
import numpyro.distributions as dist

from bnnppl.errors import ModelError
from bnnppl.priors.base import Prior, Shape, sample_array


@dataclass(frozen=True)
class Independent(Prior):
    """Every weight has the same distribution."""

    @abstractmethod
    def distribution(self, scale: float) -> dist.Distribution:
        """The distribution of one weight, given its scale after fan-in scaling."""

    def __call__(self, name: str, shape: Shape) -> jax.Array:
        return sample_array(name, self.distribution(self.scale * self.gain(shape)), shape)


@dataclass(frozen=True)
class Normal(Independent):
    """w ~ N(0, scale² / fan-in). As the layer widens, the network tends to a Gaussian process."""

    def distribution(self, scale: float) -> dist.Distribution:
        return dist.Normal(0.0, scale)


@dataclass(frozen=True)
class Laplace(Independent):
    """p(w) ∝ exp(-|w| / b), with b = scale / √fan-in. The standard deviation is √2 b."""

    def distribution(self, scale: float) -> dist.Distribution:
        return dist.Laplace(0.0, scale)


@dataclass(frozen=True)
class StudentT(Independent):
    """w = t · scale / √fan-in, where t has `df` degrees of freedom: most weights are small, and a few are large."""

    df: float = field(default=3.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive("df")

    def distribution(self, scale: float) -> dist.Distribution:
        return dist.StudentT(self.df, 0.0, scale)


@dataclass(frozen=True)
class ScaleMixture(Independent):
    """w ~ π N(0, s²) + (1 - π) N(0, (ratio · s)²), with s = scale / √fan-in and π = `wide_share`.

    The prior of Bayes by Backprop (Blundell et al., 2015): a smooth stand-in for a spike and a slab.
    """

    ratio: float = field(default=0.1, kw_only=True)
    wide_share: float = field(default=0.5, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        for setting in ("ratio", "wide_share"):
            self._require_positive(setting)
            if (value := getattr(self, setting)) >= 1:
                raise ModelError(f"ScaleMixture: {setting} must be below 1, not {value!r}.")

    def distribution(self, scale: float) -> dist.Distribution:
        which = dist.Categorical(logits=np.log([self.wide_share, 1 - self.wide_share]))
        return dist.MixtureSameFamily(which, dist.Normal(0.0, scale * np.array([1.0, self.ratio])))
