"""Verdicts on chains whose truth is known by construction."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal

import bnnppl as bp
from bnnppl.posterior.far import far_inputs
from tests.problems import linear, linear_data, observe, weight

X, Y = linear_data(120)


def chains(count=4, draws=500, correlation=0.0, seed=0):
    noise = np.random.default_rng(seed).normal(size=(count, draws, 3))
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=1).astype(np.float32)


def diagnose(w, model=linear, x=X):
    return bp.Posterior.from_samples(model, {"w": w}, x).diagnose()


@pytest.mark.parametrize(
    ("w", "status", "problem"),
    [
        (chains(correlation=0.6), "converged", None),
        (chains(count=1, draws=2000), "converged", None),
        (chains(correlation=0.99), "unconverged", "Run longer"),
        (chains() + np.linspace(0, 5, 500, dtype=np.float32)[:, None], "unconverged", "have not mixed"),
        (chains() + np.float32([0, 0, 3, 3])[:, None, None], "multimodal", "its own mode"),
        (chains(draws=200, correlation=0.85) + np.float32([0, 1, 2, 3])[:, None, None], "multimodal", "own mode"),
        (chains(draws=20) + np.float32([0, 1, 2, 3])[:, None, None], "unconverged", "Run longer"),
        (chains(draws=200, correlation=0.95), "unconverged", "Run longer"),
        (chains(draws=200).cumsum(1), "unconverged", "Run longer"),
        (chains() * np.float32([1, 1, 0, 1])[:, None, None], "unconverged", "Chain 2 never moved"),
        (chains(draws=3), "unconverged", "too few"),
    ],
    ids=[
        "mixing",
        "one chain",
        "slow",
        "drifting",
        "modes",
        "short modes",
        "too short for modes",
        "short and slow",
        "walking",
        "stuck",
        "short",
    ],
)
def test_status(w, status, problem):
    diagnosis = diagnose(w)
    assert (diagnosis.status, diagnosis.ok) == (status, status != "unconverged")
    assert problem in diagnosis.problems[0] if problem else diagnosis.problems == []
    assert status in repr(diagnosis)


def test_the_effective_sample_size_is_that_of_the_autocorrelation():
    assert np.median(diagnose(chains(draws=2000, correlation=0.6)).ess["near"]) == pytest.approx(2000, rel=0.2)


def test_chains_that_differ_only_by_a_symmetry_have_converged():
    w = (5 + chains()) * np.float32([1, -1, 1, -1])[:, None, None]
    diagnosis = diagnose(w, lambda x, y=None: observe(x @ jnp.abs(weight("w", 3)), y))
    assert diagnosis.status == "converged"
    assert diagnosis.max_rhat < 1.02 < 1.5 < diagnosis.table.max_rhat["weights"]


def test_chains_that_disagree_only_far_from_the_data_have_not():
    def model(x, y=None):
        w = weight("w", 3)
        observe(x[:, 0] * w[0] + jnp.maximum(jnp.abs(x[:, 0]) - 1, 0) * w[1], y)

    w = chains() + np.float32([0, 0, 30, 30])[:, None, None] * np.float32([0, 1, 0])
    diagnosis = diagnose(w, model, np.linspace(-1, 1, 120)[:, None])
    assert diagnosis.status == "multimodal"
    assert diagnosis.table.max_rhat["near"] < 1.02


def test_without_inputs_the_weights_are_judged():
    diagnosis = bp.Posterior.from_samples(linear, {"w": chains()}).diagnose()
    assert (diagnosis.status, list(diagnosis.rhat)) == ("converged", ["weights"])
    assert "Pass x" in diagnosis.problems[0]


def test_far_inputs_leave_the_data_but_stay_valid():
    rng = np.random.default_rng(0)
    columns = [rng.uniform(-1, 1, 200), np.full(200, 7.0), rng.integers(3, size=200), rng.integers(18, 70, 200)]
    x = np.column_stack([*columns, rng.lognormal(size=200)])
    far = far_inputs({"table": x, "group": np.arange(200)}, 100)
    free, constant, level, age, positive = far["table"].T
    assert (np.abs(free) > 1).sum() > 15
    assert (constant == 7).all()
    assert set(level) == {0, 1, 2}
    assert (age == age.round()).all()
    assert positive.min() > 0
    assert set(far["group"]) <= set(range(200))
