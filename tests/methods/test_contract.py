"""What holds for every method."""

import contextlib
import subprocess
import sys
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
import torch

import bnnppl as bp
from bnnppl.methods import METHODS, resolve
from bnnppl.posterior import WeightDraws
from bnnppl.storage import read_diagnosis
from tests.problems import linear, linear_data, linear_posterior, network, observe, wave_data, weight
from tests.program.pyro.programs import network as network_in_pyro

X, Y = wave_data()
X_TEST, Y_TEST = wave_data(40, seed=1)
MODELS = {"pyro": network_in_pyro, "numpyro": network}
MAIN_JOB = ("nuts", "sghmc", "mean-field")
RELU = {"pyro": torch.relu, "numpyro": jax.nn.relu}  # PBP is defined for no other activation


def brief(name):
    """The method with its defaults, but for fewer draws."""
    settings = {setting.name for setting in fields(METHODS[name])}
    return METHODS[name](**{key: value for key, value in {"chains": 2, "draws": 100}.items() if key in settings})


@contextlib.contextmanager
def compilations():
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


# A Pyro program is lowered into a NumPyro one, so it covers both paths. Most NumPyro twins wait for the long run.
CASES = [
    pytest.param((name, language), marks=[pytest.mark.slow] * (language == "numpyro" and name not in MAIN_JOB))
    for name in METHODS
    for language in MODELS
]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def posterior(request):
    name, language = request.param
    model = partial(MODELS[language], activation=RELU[language]) if name == "pbp" else MODELS[language]
    return bp.fit(model, X, Y, brief(name))


def test_it_learns_the_function_and_the_noise(posterior):
    prediction = posterior.predict(X_TEST)
    assert np.sqrt(np.mean((prediction.mean - Y_TEST) ** 2)) < 0.6 * Y_TEST.std()
    assert prediction.log_prob(Y_TEST).mean() > -0.8
    assert (prediction.epistemic_std > 0).all() or posterior.method.name == "map"  # one network has no doubt


def test_one_draw_is_one_function(posterior):
    draws = posterior.predict(X_TEST).draws
    assert draws.shape == (*posterior.shape, 40)
    np.testing.assert_allclose(posterior.predict(X_TEST[::-1]).draws[..., ::-1], draws, atol=1e-5)
    draw = min(3, posterior.shape[1] - 1)
    np.testing.assert_allclose(jax.jit(posterior.function(draw))(X_TEST[:5]), draws[0, draw, :5], atol=1e-5)


def test_the_seed_fixes_the_draws_and_a_second_fit_compiles_nothing(posterior):
    draws = posterior.predict(X_TEST).draws
    with compilations() as seen:
        again = bp.fit(posterior.model, X, Y, posterior.method).predict(X_TEST).draws
        other = bp.fit(posterior.model, *wave_data(seed=2), posterior.method, seed=1).predict(X_TEST).draws
    np.testing.assert_array_equal(again, draws)
    assert not np.allclose(other, draws)
    assert seen == []


def test_extending_keeps_the_draws_so_far(posterior):
    if posterior.method.name in ("map", "ensemble"):
        pytest.skip("each draw is a trained network")
    chains, draws = posterior.shape
    longer = posterior.extend(draws=10)
    assert (longer.shape, posterior.shape) == ((chains, draws + 10), (chains, draws))
    np.testing.assert_allclose(longer.predict(X_TEST).draws[:, :draws], posterior.predict(X_TEST).draws, atol=1e-6)


def test_it_is_diagnosed(posterior):
    diagnosis = posterior.diagnose()
    assert diagnosis.checks
    assert (diagnosis.max_rhat is not None) == posterior.is_mcmc
    assert diagnosis.status != ("approximate" if posterior.is_mcmc else "converged")


@pytest.fixture(scope="module")
def saved_fits(tmp_path_factory):
    return tmp_path_factory.mktemp("fits")


def test_it_is_saved_with_its_diagnosis(posterior, saved_fits, request):
    path = saved_fits / f"{request.node.callspec.id}.nc"
    posterior.save(path)
    assert repr(read_diagnosis(path)) == repr(posterior.diagnose())
    np.savez(path.with_suffix(".npz"), x=X_TEST, draws=posterior.predict(X_TEST).draws, summary=posterior.summary())


def test_a_few_more_rows_compile_nothing():
    bp.fit(network, X[:-3], Y[:-3], brief("nuts"))
    with compilations() as seen:
        bp.fit(network, X, Y, brief("nuts"))
    assert seen == []


def test_the_compilation_counter_counts():
    with compilations() as seen:
        jax.jit(lambda a: 3 * a)(1.0)
    assert len(seen) == 1


def partly_bayesian(x, y=None):
    noise = numpyro.param("noise", 3.0, constraint=numpyro.distributions.constraints.positive)
    observe(x @ weight("w", 3) + numpyro.param("tree", {"offset": jnp.zeros(())})["offset"], y, noise)


@pytest.mark.parametrize("name", ["nuts", "mean-field"])
def test_param_sites_are_optimised_and_named(name):
    x, y = linear_data(300)
    posterior = bp.fit(partly_bayesian, x, y + 2, brief(name))
    assert posterior.params["noise"] == pytest.approx(0.5, abs=0.06)
    assert posterior.params["tree"]["offset"] == pytest.approx(2, abs=0.1)
    assert "noise, tree.offset" in posterior.summary()
    held = bp.fit(partly_bayesian, x, y + 2, brief(name), params={"noise": 1.5, "tree": {"offset": 1.0}})
    assert held.params["noise"] == pytest.approx(1.5)


@dataclass(frozen=True)
class Stay(bp.Method):
    """A user's own method: it returns its starting points."""

    name = "stay"

    def run(self, program, runner):
        return bp.Result(WeightDraws(runner.starting_points(2)[:, None], np.asarray(program.params)), "general")


def test_a_fit_starts_from_given_values_or_from_another_fit():
    first = bp.fit(network, X, Y, Stay(), init={"noise": 0.3, "b1": np.arange(8)})
    np.testing.assert_allclose(first.samples["noise"], 0.3, rtol=1e-6)
    np.testing.assert_array_equal(first.samples["b1"][:, 0], [np.arange(8)] * 2)
    assert not np.array_equal(*first.samples["w1"])
    np.testing.assert_array_equal(bp.fit(network, X, Y, Stay(), init=first, seed=5).samples["w1"], first.samples["w1"])
    for init, message in [({"nois": 1}, "no site 'nois'"), ({"b1": [1]}, r"shape \(8,\)"), ({"noise": -1}, "support")]:
        with pytest.raises(bp.ModelError, match=message):
            bp.fit(network, X, Y, Stay(), init=init)


def test_standardisation_is_kept_from_the_fit_that_is_started_from():
    model = bp.nn.mlp(hidden=(4,))
    first = bp.fit(model, X, 100 + Y, Stay())
    second = bp.fit(model, X[:20] + 3, 101 + 2 * Y[:20], Stay(), init=first)
    np.testing.assert_allclose(second.predict(X_TEST).draws, first.predict(X_TEST).draws, rtol=1e-6)


def test_a_prior_far_off_the_scale_of_the_data_is_pointed_out(recwarn):
    bp.fit(network, X, Y, Stay())
    bp.fit(bp.standardized(network), X, 500 + 20 * Y, Stay())
    assert not recwarn
    with pytest.warns(UserWarning, match="The prior predicts about"):
        assert "The prior predicts about" in bp.fit(network, X, 500 + 20 * Y, Stay()).summary()


def test_standardised_fits_answer_in_the_users_units():
    x, y = linear_data()
    x, y = (x - x.mean(0)) / x.std(0), (y - y.mean()) / y.std()
    posterior = bp.fit(bp.standardized(linear), 1e9 + 10 * x, 1e7 + 3 * y, bp.NUTS(draws=2000))
    prediction, exact = posterior.predict(1e9 + 10 * x), linear_posterior(x, y)
    sd = np.sqrt(np.sum(x @ exact.covariance * x, 1) + 0.25)
    np.testing.assert_allclose(prediction.mean - 1e7, 3 * x @ exact.mean, atol=0.05)
    np.testing.assert_allclose(prediction.std, 3 * sd, rtol=0.01)
    np.testing.assert_allclose(prediction.interval(0.9)[1] - 1e7, 3 * (x @ exact.mean + 1.645 * sd), atol=0.05)
    density = -0.5 * ((y - x @ exact.mean) / sd) ** 2 - np.log(3 * sd * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(prediction.log_prob(1e7 + 3 * y), density, atol=0.05)


@pytest.mark.parametrize("name", METHODS)
def test_bad_settings_are_refused(name):
    for setting in {setting.name for setting in fields(METHODS[name])} & {"draws", "steps", "step_size", "temperature"}:
        with pytest.raises(ValueError, match=f"{setting} must be"):
            METHODS[name](**{setting: 0})
    assert resolve(name.upper()) == METHODS[name]()
    with pytest.raises(ValueError, match=f"Did you mean '{name}'"):
        resolve(name + "s")


def test_the_fits_saved_above_reopen_in_a_new_process(saved_fits):
    names = sorted(path.stem for path in saved_fits.glob("*.nc"))
    if not names:
        pytest.skip("no fit was saved in this run")
    command = [sys.executable, "-m", "tests.storage.reopen", saved_fits]
    run = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert run.returncode == 0, run.stderr
    assert sorted(run.stdout.split()) == names
