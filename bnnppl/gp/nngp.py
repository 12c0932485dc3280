"""The kernel of an infinitely wide multilayer perceptron (Neal, 1996; Matthews et al., 2018)."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.errors import ModelError
from bnnppl.gp.activations import Nonlinearity, as_function, product_moment, second_moment
from bnnppl.gp.kernel import Kernel
from bnnppl.gp.kernels import check_settings, column_spreads, filled, for_columns, recentred
from bnnppl.kernels import Activation
from bnnppl.pytree import static

_LEAK = 0.01  # the slope that the name "leaky_relu" stands for, as in `bnnppl.nn`


@dataclass(frozen=True, eq=False, repr=False)
class NNGP(Kernel):
    """The covariance of a network with weights N(0, weight_variance / fan-in) and biases N(0, bias_variance).

    K⁰ = bias_variance + weight_variance · x · x' / columns, and each hidden layer turns K into
    bias_variance + weight_variance · E[φ(u) φ(v)], with (u, v) ~ N(0, K). That is exact for one hidden layer of any
    width, and for more layers as they widen. ReLU, leaky ReLU and erf have closed forms; others take quadrature.

    Args:
        activation: A name as in `bnnppl.nn.mlp` or an elementwise JAX function; or one for each hidden layer.
        depth: The number of hidden layers.
        weight_variance, bias_variance: One number, or one for each layer, the output layer included.
        variance: Multiplies the whole kernel.
        center, lengthscale: The network sees (x - center) / lengthscale. One number, or one for each column.
    """

    activation: str | Nonlinearity | tuple[str | Nonlinearity, ...] = field(default="tanh", metadata={"static": True})
    depth: int = static(default=1)
    weight_variance: Any = None
    bias_variance: Any = None
    variance: Any = None
    center: Any = 0.0
    lengthscale: Any = 1.0

    def __post_init__(self) -> None:
        check_settings(self, per_column=("lengthscale",))
        if not isinstance(self.depth, Integral) or self.depth < 0:
            raise ModelError(f"NNGP: depth must be a whole number from 0 up, not {self.depth!r}.")
        if isinstance(self.activation, list):
            object.__setattr__(self, "activation", tuple(self.activation))
        if len(self._activations) != self.depth:
            raise ModelError(f"NNGP: activation lists {len(self._activations)} for {self.depth} hidden layers.")
        for name in ("weight_variance", "bias_variance"):
            if (given := getattr(self, name)) is None:
                continue
            value = np.asarray(given)
            is_valid = value.dtype.kind in "iuf" and ((value >= 0) & (value < np.inf)).all()
            if not is_valid or value.shape not in ((), (self.depth + 1,)):
                wanted = f"a number from 0 up, or one for each of the {self.depth + 1} layers"
                raise ModelError(f"NNGP: {name} must be {wanted}, not {given!r}.")
            object.__setattr__(self, name, value.astype(float))

    def gram(self, a: jax.Array, b: jax.Array) -> jax.Array:
        weights, biases = self._per_layer()
        products = jnp.matmul(self._seen(a), self._seen(b).T, precision="highest") / a.shape[1]
        covariance = biases[0] + weights[0] * products
        layers = zip(self._activations, self._variances(a), self._variances(b), weights[1:], biases[1:], strict=False)
        for activation, of_a, of_b, weight, bias in layers:
            covariance = bias + weight * product_moment(activation, of_a, of_b, covariance)
        return self.variance * covariance

    def diagonal(self, x: jax.Array) -> jax.Array:
        """That of `gram(x, x)`, without the rest of it."""
        return self.variance * self._variances(x)[-1]

    def random_features(self, x: jax.Array, key: jax.Array, width: int) -> jax.Array:
        """Φ, (rows, features), with Φ Φᵀ ≈ `gram(x, x)`: the last hidden layer of one random network."""
        weights, biases = self._per_layer()

        def with_bias(h: jax.Array, layer: int) -> jax.Array:
            return jnp.hstack([h * jnp.sqrt(weights[layer] / h.shape[1]), jnp.full((len(h), 1), biases[layer] ** 0.5)])

        features = with_bias(self._seen(x), 0)
        for layer, activation in enumerate(self._activations, 1):
            normals = jax.random.normal(jax.random.fold_in(key, layer), (features.shape[1], width), jnp.float32)
            features = with_bias(as_function(activation)(features @ normals), layer)
        return jnp.sqrt(self.variance) * features

    def completed(self, x: np.ndarray, y: np.ndarray, variance: float) -> Self:
        return filled(self, weight_variance=1.0, bias_variance=1.0, variance=variance, lengthscale=column_spreads(x))

    def relative_to(self, origin: np.ndarray) -> Self:
        return recentred(self, origin)

    @property
    def _activations(self) -> list[Nonlinearity]:
        given = self.activation if isinstance(self.activation, tuple) else (self.activation,) * self.depth
        try:
            return [
                each
                if callable(each) or isinstance(each, Activation)
                else Activation(each, _LEAK * (each == "leaky_relu"))
                for each in given
            ]
        except ValueError as error:
            raise ModelError(f"NNGP: {error}") from None

    def _per_layer(self) -> list[jax.Array]:
        return [jnp.broadcast_to(value, self.depth + 1) for value in (self.weight_variance, self.bias_variance)]

    def _seen(self, x: jax.Array) -> jax.Array:
        return (x - for_columns(self, "center", x)) / for_columns(self, "lengthscale", x)

    def _variances(self, x: jax.Array) -> list[jax.Array]:
        """Of a unit in each layer, at each row."""
        weights, biases = self._per_layer()
        variances = [biases[0] + weights[0] * jnp.mean(self._seen(x) ** 2, 1)]
        for activation, weight, bias in zip(self._activations, weights[1:], biases[1:], strict=True):
            variances.append(bias + weight * second_moment(activation, variances[-1]))
        return variances
