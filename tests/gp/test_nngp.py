import jax
import numpy as np
import pytest
from scipy import special

import bnnppl as bp

X = np.random.default_rng(0).normal(size=(6, 2)) * [1, 2]
ACTIVATIONS = {
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.where(z > 0, z, 0.01 * z),
    "erf": special.erf,
    "tanh": np.tanh,
    "sigmoid": special.expit,
}


def by_double_quadrature(function, weights, biases):
    """The recursion with each expectation as a sum over a grid in the plane."""
    z = np.linspace(-7, 7, 301)
    mass = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()

    def expectation(a, b, c):
        v = c / a**0.5 * z[:, None] + max(b - c**2 / a, 0) ** 0.5 * z
        return mass * function(a**0.5 * z) @ function(v) @ mass

    k = biases[0] + weights[0] * X @ X.T / X.shape[1]
    for weight, bias in zip(weights[1:], biases[1:], strict=True):
        k = bias + weight * np.array([[expectation(k[i, i], k[j, j], k[i, j]) for j in range(6)] for i in range(6)])
    return k


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_two_layers_equal_a_double_quadrature(name):
    weights, biases = [2.0, 1.5, 0.7], [0.3, 0.1, 0.0]
    found = bp.gp.NNGP(name, 2, weights, biases)(X)
    tolerance = 1e-3 if "relu" in name else 1e-6  # the grid is the less exact at a kink
    np.testing.assert_allclose(found, by_double_quadrature(ACTIVATIONS[name], weights, biases), atol=tolerance)


@pytest.mark.parametrize(("variance", "tolerance"), [(1, 1e-8), (10, 1e-4), (1000, 0.01)])
def test_the_series_meets_the_closed_form_and_stays_a_kernel(variance, tolerance):
    x = np.random.default_rng(0).normal(size=(100, 1))
    series, exact = (bp.gp.NNGP(activation, 1, [variance, 1], [1, 0])(x) for activation in (jax.lax.erf, "erf"))
    np.testing.assert_allclose(series, exact, atol=tolerance)
    assert np.linalg.eigvalsh(series).min() > -1e-10


@pytest.mark.slow
@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_its_hyperparameters_can_be_fitted(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=48)
    fitted = bp.gp.fit(bp.gp.NNGP(name), x, 5 * np.abs(x) + 0.3 * rng.normal(size=48))
    assert fitted.noise == pytest.approx(0.3, rel=0.3)
    np.testing.assert_allclose(fitted.mean([-1.0, 1.0]), 5, atol=0.4)
    assert f"NNGP({'activation=' * (name == 'relu')}" in repr(fitted)


@pytest.mark.parametrize(
    "settings", [{"activation": "swish"}, {"depth": -1}, {"weight_variance": [1, 1, 1]}, {"bias_variance": -1}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(bp.ModelError, match=f"NNGP: .*{next(iter(settings))}"):
        bp.gp.NNGP(**settings)
