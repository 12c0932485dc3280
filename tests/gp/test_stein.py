"""Score estimates against known scores."""

import jax
import numpy as np
import pytest

import bnnppl as bp
from bnnppl.gp.stein import whitened_score

score = jax.jit(bp.gp.spectral_score)


@pytest.mark.parametrize(("dimension", "low", "high"), [(1, -1.0, -0.88), (25, -0.95, -0.87), (100, -0.62, -0.52)])
def test_a_gaussian_score_shrinks_with_the_dimension_as_it_should(dimension, low, high):
    samples = np.random.default_rng(0).normal(size=(8, 100, dimension))
    assert low < np.mean([score(each) * each for each in samples]) < high


@pytest.mark.parametrize("estimate", [score, jax.jit(lambda *arrays: whitened_score(*arrays)[0])])
def test_a_curved_score_at_new_points(estimate):
    rng = np.random.default_rng(0)
    samples = rng.choice([-1.5, 1.5], (500, 1)) + rng.normal(size=(500, 1))
    points = np.linspace(-2.5, 2.5, 21)[:, None]
    exact = 1.5 * np.tanh(1.5 * points) - points
    linear = -points / 3.25
    assert np.std(estimate(samples, points) - exact) < 0.6 * np.std(linear - exact)


def test_whitening_copes_with_very_unequal_scales():
    scales = np.geomspace(1e-3, 1, 10)
    samples, points = np.split(np.random.default_rng(0).normal(size=(1500, 10)) * scales, [1000])
    slopes = np.mean(jax.jit(whitened_score)(samples, points)[0] * points, 0) / np.mean((points / scales) ** 2, 0)
    np.testing.assert_allclose(slopes, -1, atol=0.2)
    assert slopes.mean() == pytest.approx(-1, abs=0.05)


def test_bad_shapes_are_refused():
    with pytest.raises(bp.DataError, match=r"\(count, dimension\)"):
        bp.gp.spectral_score(np.zeros(5))
