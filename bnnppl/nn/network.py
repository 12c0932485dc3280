"""What the ready-made networks share: their settings for priors and targets, and the observed site."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from bnnppl.errors import DataError, ModelError
from bnnppl.nn.layers import ACTIVATIONS, Activation, dense
from bnnppl.nn.likelihoods import LIKELIHOODS, Noise, check_counts, count_classes
from bnnppl.nn.resolution import SMALLEST_NOISE, least_noise
from bnnppl.nn.settings import require_choice, whole
from bnnppl.priors import Prior


class _Positional:
    """Settings that each network declares itself, after its sizes and with its own defaults."""

    activation: str | Activation
    prior: Prior | Sequence[Prior]
    likelihood: str
    bias_prior: Prior | Sequence[Prior]


@dataclass(frozen=True, kw_only=True)
class Network(_Positional, ABC):
    """A network with a prior on every weight. Call it as `(x, y=None)`, like any NumPyro model.

    `y` is (rows,) or (rows, outputs), and the observed site is named `y`. The priors assume data of unit scale, which
    `bnnppl.fit` arranges.

    Args:
        activation: "relu", "leaky_relu", "tanh", "sigmoid", "silu", "gelu", "erf", or a function.
        prior: The prior of the weights: one for all layers, or one for each, the output layer included.
        likelihood: "normal", "heteroscedastic", "student-t", "bernoulli", "categorical" or "poisson".
        bias_prior: The prior of the biases: one for all layers, or one for each.
        noise_scale: The noise's prior is HalfNormal(noise_scale).
        least_noise: Added to heteroscedastic noise. `bnnppl.fit` takes half the resolution of `y`, and at least 0.001.
        outputs: The number of targets in a row. `bnnppl.fit` takes it from `y`; elsewhere None means one.
        classes: The number of classes of a categorical likelihood. `bnnppl.fit` takes it from `y`.
        base_rate: The Poisson rate when the network gives 0. A standardised fit takes the mean of `y`.
        standardize: Have `bnnppl.fit` standardise `x` and real-valued `y`, and answer in the target's units.
    """

    noise_scale: float = 1.0
    least_noise: float | None = None
    outputs: int | None = None
    classes: int | None = None
    base_rate: float | None = None
    standardize: bool = True

    def __post_init__(self) -> None:
        for setting in ("prior", "bias_prior"):
            object.__setattr__(self, setting, _checked_priors(setting, getattr(self, setting), self.depth))
        for setting, least in (("outputs", 1), ("classes", 2)):
            if (count := getattr(self, setting)) is not None:
                object.__setattr__(self, setting, whole(setting, count, least))
        if not callable(self.activation):
            require_choice("activation", self.activation, ACTIVATIONS)
        require_choice("likelihood", self.likelihood, LIKELIHOODS)
        self._check_likelihood_settings()

    @property
    @abstractmethod
    def depth(self) -> int:
        """The number of layers, the output layer included."""

    @abstractmethod
    def features(self, x: jax.Array) -> jax.Array:
        """The input of the output layer, (rows, features)."""

    def __call__(self, x: jax.Array, y: jax.Array | None = None) -> None:
        h = self._layer(dense, self.depth - 1, self.features(jnp.asarray(x)), self._output_units())
        if self.base_rate is not None:
            h = h + math.log(self.base_rate)

        target = LIKELIHOODS[self.likelihood](h, Noise(self.noise_scale, self.least_noise or SMALLEST_NOISE))
        if y is not None:
            self._check_shape(y, self.outputs or 1)
            y = jnp.asarray(y).reshape(len(y), *target.batch_shape[1:])
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", target.to_event(len(target.batch_shape) - 1), obs=y)

    def for_data(self, x: np.ndarray, y: np.ndarray) -> Self:
        """Check the targets, and return a copy with the settings fixed that depend on them: prediction has no `y`.

        Settings that are already fixed stay as they are.
        """
        if isinstance(x, dict):
            raise DataError(
                f"{type(self).__name__} takes x as one array, not a dict. Join the arrays, or write a model with dense."
            )
        y = np.asarray(y)
        outputs = self.outputs or (1 if self.likelihood == "categorical" else math.prod(y.shape[1:]))
        self._check_shape(y, outputs)
        fixed = replace(self, outputs=outputs)
        if self.likelihood == "categorical":
            return replace(fixed, classes=count_classes(y, self.classes))
        if self.likelihood == "heteroscedastic" and self.least_noise is None:
            return replace(fixed, least_noise=least_noise(y, self.standardize))
        if self.likelihood == "bernoulli":
            count_classes(y, 2)
        if self.likelihood == "poisson":
            check_counts(y)
            if self.standardize and self.base_rate is None:
                counts = y[np.isfinite(y)]
                return replace(fixed, base_rate=max(float(counts.mean()), 1 / counts.size))
        return fixed

    def _layer(self, kind: Callable[..., jax.Array], index: int, x: jax.Array, units: int, **options: Any) -> jax.Array:
        """Layer `index`, counted from 0, under its own priors."""
        priors = {"prior": of_layer(self.prior, index), "bias_prior": of_layer(self.bias_prior, index)}
        return kind(f"layer{index + 1}", x, units, **{**priors, **options})

    def _activate(self, x: jax.Array) -> jax.Array:
        return self.activation(x) if callable(self.activation) else ACTIVATIONS[self.activation](x)

    def _set_widths(self, setting: str) -> None:
        """Make a setting a tuple of widths; a lone number is one width."""
        given = getattr(self, setting)
        widths = given if np.iterable(given) else [given]
        object.__setattr__(self, setting, tuple(whole(f"A width in {setting}", width, least=1) for width in widths))

    def _output_units(self) -> int:
        if self.likelihood != "categorical":
            return (self.outputs or 1) * (2 if self.likelihood == "heteroscedastic" else 1)
        if self.classes is None:
            raise ModelError("The number of classes is not known yet. Pass classes= to the network.")
        return self.classes

    def _check_shape(self, y: np.ndarray | jax.Array, outputs: int) -> None:
        if y.ndim in (1, 2) and math.prod(y.shape[1:]) == outputs:
            return
        if self.likelihood == "categorical":
            raise DataError(f"y has shape {y.shape}, but needs one label a row. If it is one-hot, pass y.argmax(1).")
        raise DataError(f"y has shape {y.shape}, but needs (rows, outputs), and the network has outputs={outputs}.")

    def _check_likelihood_settings(self) -> None:
        for setting in ("noise_scale", "least_noise", "base_rate"):
            value = getattr(self, setting)
            unset = setting != "noise_scale" and value is None
            if not unset and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise ModelError(f"{setting} must be a positive number, not {value!r}.")
        unused = {
            "classes": self.classes is not None and self.likelihood != "categorical",
            "outputs": self.outputs not in (None, 1) and self.likelihood == "categorical",
            "base_rate": self.base_rate is not None and self.likelihood != "poisson",
            "least_noise": self.least_noise is not None and self.likelihood != "heteroscedastic",
            "noise_scale": self.noise_scale != 1 and self.likelihood in ("bernoulli", "categorical", "poisson"),
        }
        for setting, is_unused in unused.items():
            if is_unused:
                raise ModelError(f"{setting}= does not apply to likelihood={self.likelihood!r}.")


def of_layer(priors: Prior | Sequence[Prior], index: int) -> Prior:
    return priors if isinstance(priors, Prior) else priors[index]


def _checked_priors(setting: str, priors: Any, layers: int) -> Prior | tuple[Prior, ...]:
    if isinstance(priors, Prior):
        return priors
    if not (isinstance(priors, list | tuple) and all(isinstance(prior, Prior) for prior in priors)):
        raise ModelError(f"{setting} must be a prior such as bp.priors.Normal(), or a list of them, not {priors!r}.")
    if len(priors) != layers:
        raise ModelError(f"{setting} lists {len(priors)} priors for {layers} layers, the output layer included.")
    return tuple(priors)
