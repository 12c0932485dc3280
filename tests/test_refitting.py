"""Warm refits: the right posterior as the rows grow, from code that is compiled once."""

import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpyro
import pytest

import bnnppl as bp
from bnnppl.posterior import WeightDraws
from bnnppl.refitting import Refitter
from tests.compilations import compilations
from tests.problems import linear, linear_data, linear_posterior, observe, weight


@dataclass(frozen=True)
class Shift(bp.Method):
    """Ends at its start plus one, and compiles nothing."""

    name = "shift"

    def run(self, program, runner):
        return bp.Result(WeightDraws(runner.starting_points(3)[None] + 1, np.asarray(program.params)), "general")


@pytest.mark.parametrize(
    "method",
    [
        bp.SGHMC(draws=1500),
        pytest.param(bp.NUTS(draws=1000), marks=pytest.mark.slow),
        pytest.param(bp.NoisyKFAC(steps=1500), marks=pytest.mark.slow),
    ],
    ids=lambda method: method.name,
)
def test_each_refit_has_the_exact_posterior_and_compiles_nothing(method):
    x, y = linear_data(600)
    refitter = Refitter(linear, method, capacity=600)
    fits = {10: refitter.fit(x[:10], y[:10])}
    with compilations() as compiled:
        fits |= {rows: refitter.fit(x[:rows], y[:rows]) for rows in (50, 130, 600)}
    assert compiled == []
    for rows, posterior in fits.items():
        exact, draws = linear_posterior(x[:rows], y[:rows]), posterior.samples["w"].reshape(-1, 3)
        assert np.abs((draws.mean(0) - exact.mean) / exact.sd).max() < 0.3
        np.testing.assert_allclose(draws.std(0), exact.sd, rtol=0.2)


def test_a_refit_goes_on_from_the_last_good_fit_even_past_its_capacity():
    x, y = linear_data(600)
    refitter = Refitter(linear, Shift(), capacity=140)
    first = refitter.fit(x[:10], y[:10]).samples["w"]
    with pytest.raises(bp.DataError, match="y is nan at row 3"):
        refitter.fit(x[:10], np.where(np.arange(10) == 3, np.nan, y[:10]))
    with pytest.raises(bp.DataError, match="fitted to"):
        refitter.fit(x[:, :2], y)
    with pytest.raises(bp.DataError, match="A row of y"):
        refitter.fit(x, x)
    with compilations() as compiled:
        second = refitter.fit(x[:151], y[:151])
    np.testing.assert_allclose(second.samples["w"], first + 1, atol=1e-5)
    assert refitter.capacity == 560
    assert compiled  # so the counter does see compilations


def test_a_standardised_model_is_standardised_by_all_the_rows_so_far():
    x, y = linear_data(600)
    y[10:] += 100
    refitter = Refitter(bp.standardized(linear), Shift(), capacity=600)
    refitter.fit(x[:10], y[:10])
    assert refitter.fit(x, y).function()(x.mean(0)[None]) == pytest.approx(y.mean(), rel=1e-4)


def test_only_settings_at_their_defaults_are_shortened():
    method = Refitter(linear, bp.SGHMC(draws=7, temperature=0.5)).method
    assert (method.draws, method.temperature, method.warmup) == (7, 0.5, bp.SGHMC.refit_defaults["warmup"])


def test_rows_that_affect_each_other_are_refused():
    x, y = linear_data()
    with pytest.raises(bp.ModelError, match="affect each other"):
        Refitter(lambda x, y=None: linear(x - x.mean(0), y), Shift()).fit(x, y)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sghmc", "mean-field"])
def test_param_sites_follow_the_rows(method):
    def with_offset(x, y=None):
        observe(x @ weight("w", 3) + numpyro.param("offset", 0.0), y)

    x, y = linear_data(200)
    refitter = Refitter(with_offset, method, capacity=200)
    refitter.fit(x[:20], y[:20] + 1)
    with compilations() as compiled:
        posterior = refitter.fit(x, y + 2)
    assert compiled == []
    assert posterior.params["offset"] == pytest.approx(2, abs=0.15)


@pytest.mark.slow
def test_the_example_finds_the_higher_hill(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "bayesian_optimisation.py"))["main"]()
    assert found == pytest.approx(1.8, abs=0.15)
    assert (tmp_path / "bayesian_optimisation.png").exists()
