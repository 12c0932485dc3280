"""Activations and their derivatives, on vectors. Derivatives at zero follow `jax.nn`."""

import math

from bnnppl.kernels import special
from bnnppl.kernels.chain import Activation
from bnnppl.kernels.vector import Value

_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


def keeps_derivative(activation: Activation) -> bool:
    """Whether the forward pass must keep the derivative, because the activation's value does not determine it."""
    if activation.name == "leaky_relu":
        return activation.slope <= 0
    return activation.name in ("silu", "gelu", "gelu_exact", "erf")


def activate(activation: Activation, x: Value) -> tuple[Value, Value]:
    """The activation's value, and what `pull_back` needs: the derivative if that is kept, or else the value again."""
    match activation.name:
        case "identity":
            value = x
        case "relu":
            value = x.at_least(0.0)
        case "tanh":
            value = special.tanh(x)
        case "sigmoid":
            value = special.sigmoid(x)
        case "leaky_relu":
            value = x.replace(x < 0.0, x * activation.slope)
            if keeps_derivative(activation):
                return value, x.like(1.0).replace(x < 0.0, activation.slope)
        case "silu":
            return _gated(x, x, x.like(1.0))
        case "gelu":  # (1 + tanh(u)) / 2 = sigmoid(2u)
            square = (x * x).at_most(1e4)  # the gate is saturated long before; this avoids 0·∞ in the derivative
            return _gated(x, x * square.fma(_GELU_CUBIC, _GELU_LINEAR), square.fma(3 * _GELU_CUBIC, _GELU_LINEAR))
        case "gelu_exact":
            cdf, pdf = special.normal_cdf_and_pdf(x)
            return x * cdf, x.fma(pdf, cdf)
        case "erf":
            return special.erf(x), special.exp(-x * x) * (2 / math.sqrt(math.pi))
    return value, value


def _gated(x: Value, logit: Value, logit_derivative: Value) -> tuple[Value, Value]:
    """x · sigmoid(logit) and its derivative."""
    gate = special.sigmoid(logit)
    value = x * gate
    return value, (value * (1.0 - gate)).fma(logit_derivative, gate)


def pull_back(activation: Activation, kept: Value, cotangent: Value) -> Value:
    """The cotangent of the activation's input from that of its value."""
    if keeps_derivative(activation):
        return cotangent * kept
    match activation.name:
        case "relu":
            return kept.like(0.0).replace(kept > 0.0, cotangent)
        case "leaky_relu":
            return cotangent.replace(kept < 0.0, cotangent * activation.slope)
        case "tanh":
            return (cotangent * kept).fma(-kept, cotangent)
        case "sigmoid":
            return (cotangent * kept).fma(-kept, cotangent * kept)
    return cotangent
