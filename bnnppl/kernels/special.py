"""Special functions of float32 vectors, accurate to a few units in the last place. NaN gives NaN.

Coefficients run from the constant term up. They are minimax fits of the relative error over the stated ranges.
"""

import math
from collections.abc import Sequence

from bnnppl.kernels.vector import F32, I32, Value

# tanh(x) / x and erf(x) / x as ratios of polynomials in x², up to a limit at which the result rounds to exactly one.
# Taking a constant out of the first ratio moves one step from the multipliers, which are the bottleneck, to the adders.
_TANH = (1.1842405e06, 151898.5, 3723.428, 18.746544), (1.2055289e06, 563695.56, 31440.135, 406.7396, 1)
_TANH_CONSTANT = 0.017658917
_TANH_LIMIT = 8.28
_ERF = (
    (29484.693, 4956.0156, 1376.2233, 97.68331, 7.448705, 0.05399719),
    (26130.13, 13102.184, 2974.1028, 389.71167, 30.242346, 1),
)
_ERF_LIMIT = 3.9
# Φ(-x) exp(x² / 2) on [0, 14].
_TAIL = (
    (0.5, 0.43725103, 0.18246189, 0.04037256, 0.004077608),
    (1, 1.672387, 1.199291, 0.46742922, 0.10120581, 0.01022092),
)
_TAIL_LIMIT = 14.0
# exp(x) on [-log(2) / 2, log(2) / 2].
_EXP = (1, 1, 0.49999997, 0.16666506, 0.041667137, 0.008369074, 0.0013888873)
# 2 atanh(x) / x as a polynomial in x², for x up to 1/3.
_ATANH = (2, 0.66666317, 0.4002491, 0.2796063, 0.2817822)

_LOG_2 = math.log(2)
_LOG_2_HIGH = 0.693359375  # short enough that its product with an exponent is exact
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _ratio(x: Value, coefficients: Sequence[Sequence[float]]) -> Value:
    return polynomial(x, coefficients[0]) / polynomial(x, coefficients[1])


def tanh(x: Value) -> Value:
    x = x.at_most(_TANH_LIMIT).at_least(-_TANH_LIMIT)
    return x * (_ratio(x * x, _TANH) + _TANH_CONSTANT)


def erf(x: Value) -> Value:
    x = x.at_most(_ERF_LIMIT).at_least(-_ERF_LIMIT)
    return x * polynomial(x * x, _ERF[0]) / polynomial(x * x, _ERF[1])


def exp(x: Value) -> Value:
    """2ⁿ exp(x - n log 2). It gives zero below -87.7 and infinity above 88.4."""
    x = x.at_least(-88.0).at_most(88.7)
    rounder = 1.5 * 2**_MANTISSA_BITS + _EXPONENT_BIAS  # adding it leaves the biased integer n in the lowest bits
    shifted = x.fma(1 / _LOG_2, rounder)
    n = shifted - rounder
    rest = n.fma(_LOG_2_HIGH - _LOG_2, n.fma(-_LOG_2_HIGH, x))
    power = shifted.convert("bitcast", I32).apply("shl", _MANTISSA_BITS).convert("bitcast", F32)
    return polynomial(rest, _EXP) * power


def log1p(x: Value) -> Value:
    """log(1 + x) = 2 atanh(x / (2 + x)), for x in [-1/2, 1]."""
    ratio = x / (x + 2.0)
    return ratio * polynomial(ratio * ratio, _ATANH)


def log(x: Value) -> Value:
    """The logarithm of a positive, finite, normal number."""
    bits = x.convert("bitcast", I32)
    exponent = bits.apply("ashr", _MANTISSA_BITS) - _EXPONENT_BIAS
    mantissa = (bits - exponent.apply("shl", _MANTISSA_BITS)).convert("bitcast", F32)
    return exponent.convert("sitofp", F32).fma(_LOG_2, log1p(x.fma(0.0, mantissa - 1.0)))  # 0·x carries a NaN through


def sin_and_cos(x: Value) -> tuple[Value, Value]:
    """Taylor's series, to within 2e-7 on [-π/2, π/2]."""
    terms = [(-1) ** (n // 2) / math.factorial(n) for n in range(13)]
    return x * polynomial(x * x, terms[1::2]), polynomial(x * x, terms[::2])


def sigmoid(x: Value) -> Value:
    return 1.0 / (exp(-x) + 1.0)


def normal_cdf_and_pdf(x: Value) -> tuple[Value, Value]:
    """Φ(x) and φ(x) of the standard normal distribution."""
    distance = abs(x).at_most(_TAIL_LIMIT)
    bell = exp(distance * distance * -0.5)
    tail = bell * _ratio(distance, _TAIL)
    return tail.replace(x > 0.0, 1.0 - tail), bell * (2 * math.pi) ** -0.5
