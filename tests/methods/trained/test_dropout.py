import jax.numpy as jnp
import numpy as np
import numpyro
import pytest

import bnnppl as bp
from tests.problems import NOISE, linear, linear_data, observe, wave_data, weight


def test_a_linear_model_has_the_known_weights_and_variance():
    x, y = linear_data()
    posterior, odds, gram = bp.fit(linear, x, y, bp.MCDropout(rate=0.2, draws=4000)), 0.25, x.T @ x
    exact = np.linalg.solve(gram + odds * np.diag(np.diag(gram)) + NOISE**2 * np.eye(3), x.T @ y)
    np.testing.assert_allclose(posterior.predictor.vector, exact, atol=0.015)
    prediction = posterior.predict(x)
    np.testing.assert_allclose(prediction.epistemic_std**2, odds * x**2 @ posterior.predictor.vector**2, rtol=0.1)
    np.testing.assert_allclose(prediction.draws[0], posterior.samples["w"][0] @ x.T, atol=1e-5)


def test_whole_hidden_units_are_dropped_and_the_data_is_not():
    def model(x, y=None):
        extra = weight("extra", 2)
        numpyro.deterministic("aside", x @ extra)
        observe(jnp.tanh(x @ weight("w1", 2, 8)) @ weight("w2", 8, 3) @ jnp.ones(3), y)

    x, y = wave_data()
    posterior = bp.fit(model, x, y, bp.MCDropout(rate=0.3, steps=100))
    samples = {name: values[0] for name, values in posterior.samples.items()}
    dropped = samples["w2"] == 0
    assert (dropped.any(-1) == dropped.all(-1)).all()
    assert dropped.mean() == pytest.approx(0.3, abs=0.02)
    assert samples["w1"].all()
    by_hand = (np.tanh(x @ samples["w1"]) @ samples["w2"]).sum(-1)
    np.testing.assert_allclose(posterior.predict(x).draws[0], by_hand, atol=1e-4)


def test_a_model_without_layers_and_a_bad_rate_are_refused():
    with pytest.raises(bp.ModelError, match="no layer"):
        bp.fit(lambda x, y=None: observe(x[:, 0] * weight("w"), y), *wave_data(), "mc-dropout")
    with pytest.raises(ValueError, match="rate must be"):
        bp.MCDropout(rate=1)
