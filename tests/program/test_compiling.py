"""What is compiled, and when. The methods' contract counts compilations for each method."""

import subprocess
import sys

import jax
import numpy as np

import bnnppl as bp
from bnnppl.program import model as model_module
from bnnppl.program.numerics import compiled
from tests.methods.test_contract import compilations
from tests.problems import network, program_of, wave_data


def test_a_second_fold_compiles_nothing_for_any_statistic():
    x, y = wave_data(75)
    model = bp.nn.mlp(hidden=(3,), prior=bp.priors.LearnedScale())

    def fold(held_out):
        fitted = np.delete(x, held_out, 0), np.delete(y, held_out)
        posterior = bp.fit(model, *fitted, bp.Laplace(steps=20, draws=20), progress=False)
        prediction = posterior.predict(x[held_out])
        return prediction.mean, prediction.interval(), prediction.log_prob(y[held_out]), posterior.diagnose()

    with compilations() as first:
        fold(np.s_[:13])
    with compilations() as second:
        fold(np.s_[-12:])
    assert first
    assert second == []


def test_importing_leaves_the_choice_of_devices_open():
    code = "import bnnppl.fitting, jax, numpyro; numpyro.set_host_device_count(3); print(jax.device_count('cpu'))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "3\n"


def test_a_long_vector_is_split_into_the_same_sites(monkeypatch):
    def density_and_gradient():
        program = program_of(network, *wave_data())[0]
        weights = np.linspace(-1, 1, program.size, dtype=np.float32)
        evaluate = compiled(quick=True)(lambda w: (program.constrain(w), jax.value_and_grad(program.log_prior)(w)))
        return {op.primitive.name for op in program.model.prior.operations}, jax.tree.leaves(evaluate(weights))

    operations, expected = density_and_gradient()
    monkeypatch.setattr(model_module, "_MOST_PADDED", 0)
    other_operations, found = density_and_gradient()
    assert "split" in other_operations - operations
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-6)
