"""The programs in models/ stand alone, and learn what they are meant to."""

from pathlib import Path

import jax
import numpy as np
import pytest
from numpyro import handlers

import bnnppl as bp
from bnnppl.cli.model_file import ModelFile

FOLDER = Path(__file__).parents[1] / "models" / "in_numpyro"
RNG = np.random.default_rng(0)
X, X_TEST = RNG.uniform(-1.7, 1.7, (2, 128, 2))
NOISE = RNG.normal(size=128)


def curve(x):
    return np.sin(2 * x[:, 0])


def fit(name, y):
    model = ModelFile.parse(str(FOLDER / name)).load()
    return bp.fit(model, X, y, bp.NUTS(chains=2, warmup=100, draws=50, max_tree_depth=6), progress=False)


@pytest.mark.parametrize("name", [*sorted(path.name for path in FOLDER.glob("*.py")), "classifier.py:multiclass"])
def test_programs_are_plain_numpyro_with_one_term_a_row(name):
    file = ModelFile.parse(str(FOLDER / name))
    assert not [line for line in file.path.read_text().splitlines() if "import " in line and "bnnppl" in line]

    def terms(key):
        site = handlers.trace(handlers.seed(file.load(), key)).get_trace(X, np.arange(128) % 2)["y"]
        return site["fn"].log_prob(site["value"])

    assert jax.eval_shape(terms, jax.random.key(0)).shape == (128,)


@pytest.mark.parametrize("name", ["regression.py", "partly_bayesian.py"])
def test_regression_finds_the_curve(name):
    prediction = fit(name, curve(X) + 0.1 * NOISE).predict(X_TEST)
    assert np.std(prediction.mean - curve(X_TEST)) < 0.15


@pytest.mark.slow
def test_heteroscedastic_noise_follows_the_input():
    posterior = fit("heteroscedastic.py", 0.4 * np.exp(X[:, 0]) * NOISE)
    noise = posterior.predict(np.array([[-1.0, 0], [1, 0]])).aleatoric_std
    np.testing.assert_allclose(noise, 0.4 * np.exp([-1, 1]), rtol=0.35)


@pytest.mark.slow
def test_the_sparse_model_switches_off_the_idle_input():
    used, idle = fit("sparse.py", curve(X) + 0.1 * NOISE).samples["relevance"].mean((0, 1))
    assert idle < used / 5


@pytest.mark.slow
@pytest.mark.parametrize(("name", "edges"), [("classifier.py", [0]), ("classifier.py:multiclass", [-0.6, 0.6])])
def test_classifiers_find_the_boundaries(name, edges):
    probs = fit(name, np.digitize(X[:, 0], edges)).predict(X_TEST).probs
    assert np.mean(probs.argmax(1) == np.digitize(X_TEST[:, 0], edges)) > 0.9
