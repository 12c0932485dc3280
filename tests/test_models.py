"""The programs in models/ stand alone, and learn what they are meant to."""

import runpy
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits

import bnnppl as bp
from bnnppl.cli import main
from bnnppl.cli.model_file import ModelFile
from bnnppl.program.numerics import run_once
from tests.problems import program_of

FOLDER = Path(__file__).parents[1] / "models" / "in_numpyro"
RNG = np.random.default_rng(0)
X, X_TEST = RNG.uniform(-1.7, 1.7, (2, 128, 2))
NOISE = RNG.normal(size=128)


def curve(x):
    return np.sin(2 * x[:, 0])


def fit(name, y):
    model = ModelFile.parse(str(FOLDER / name)).load()
    return bp.fit(model, X, y, bp.NUTS(chains=2, warmup=100, draws=50, max_tree_depth=6), progress=False)


@pytest.mark.parametrize(
    "name", [*sorted({path.name for path in FOLDER.parent.glob("*/*.py")}), "classifier.py:multiclass"]
)
def test_twins_stand_alone_and_have_equal_densities_and_gradients(name):
    files = [ModelFile.parse(str(FOLDER.parent / folder / name)) for folder in ("in_numpyro", "in_pyro")]
    lines = [line for file in files for line in file.path.read_text().splitlines()]
    assert not [line for line in lines if "import " in line and "bnnppl" in line]

    x = np.tile(X, 32) if name == "convolutional.py" else X
    (first, weights), (second, _) = (program_of(file.load(), x, np.arange(128) % 2) for file in files)
    assert (first.sites, first.layers, first.path()) == (second.sites, second.layers, second.path())
    assert first.model.coupling is second.model.coupling is None

    def density(program, weights, params):
        return program.with_params(params).log_density(weights)

    both = jax.value_and_grad(density, (1, 2))
    ours, theirs = run_once(lambda *programs: [both(p, weights, first.params) for p in programs], first, second)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-3), ours, theirs)


@pytest.mark.slow
def test_the_pyro_network_runs_from_the_command_line_on_a_table_of_pixels(tmp_path, capsys):
    load_digits(as_frame=True).frame[:200].to_csv(table := tmp_path / "digits.csv", index=False)
    model = FOLDER.parent / "in_pyro" / "convolutional.py"
    arguments = f"--target target --model {model} --standardize --methods mean-field --reference sghmc"
    assert main(["compare", str(table), *arguments.split()]) in (0, None)
    assert "accuracy" in capsys.readouterr().out.lower()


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


@pytest.mark.slow
def test_the_pretrained_example_is_less_sure_away_from_its_data(tmp_path):
    example = runpy.run_path(str(FOLDER.parents[1] / "examples" / "pretrained_last_layer.py"))
    grid, prediction = example["main"](tmp_path / "plot.png")
    near = (np.abs(grid) > 0.8) & (np.abs(grid) < 2.3)
    assert np.abs(prediction.mean - np.sin(2 * grid))[near].max() < 0.25
    assert prediction.epistemic_std[[0, -1]].mean() > 2 * np.median(prediction.epistemic_std[near])
    assert (tmp_path / "plot.png").exists()
