"""The one-pass Langevin step against NumPy."""

import jax
import numpy as np
import pytest

from bnnppl.kernels import host, kick_and_drift, normal


@pytest.mark.parametrize(
    ("size", "sd_varies", "has_unit"), [(1, False, True), (128, False, True), (301, True, True), (301, True, False)]
)
def test_it_matches_its_formula_and_reports_any_entry_that_is_not_finite(size, sd_varies, has_unit, monkeypatch):
    if not has_unit:
        monkeypatch.setattr(host, "vector_unit", lambda: None)
    key, rng = jax.random.key(3), np.random.default_rng(0)
    weights, momentum, gradient, scale = vectors = rng.standard_normal((4, size), np.float32)
    sd = rng.random(size) if sd_varies else 0.7
    step = jax.jit(lambda vectors: kick_and_drift(key, 5, tuple(vectors), 0.9, 0.2, sd))

    kicked = 0.9 * momentum - 0.2 * scale * gradient + sd * np.asarray(normal(key, (size,), 5))
    expected = weights + 0.2 * scale * kicked, kicked, np.abs(kicked).max()
    for found, wanted in zip(step(vectors), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-6)
    for position in (0, size - 1):
        for bad in (np.nan, -np.inf):
            spoiled = vectors.copy()
            spoiled[2, position] = bad
            np.testing.assert_equal(float(step(spoiled)[2]), abs(bad))
