"""SGLD and the schedules, against the exact moments of their discretisations."""

import itertools
from dataclasses import replace

import numpy as np
import optax
import pytest

import bnnppl as bp
from bnnppl.runner import Interrupted, Runner
from tests.methods.sgmcmc.conjugate import NOISE, linear

X, Y = np.diag([0.1, 1.0, 1.3]), np.zeros(3)
CURVATURE = np.diag(X) ** 2 / NOISE**2 + 1
UNTUNED = {"mass": "identity", "warmup": 0}


@pytest.mark.parametrize("mass", ["identity", "diagonal"])
def test_sgld_has_the_discretised_variance_under_its_frozen_preconditioner(mass):
    step, temperature = 0.15, 0.5
    method = bp.SGLD(step_size=step, temperature=temperature, mass=mass, warmup=1000, draws=5000, thin=20)
    posterior = bp.fit(linear, X, Y, method)
    preconditioner = 1 if mass == "identity" else 1 / CURVATURE
    variance = temperature / (CURVATURE * (1 - step * preconditioner * CURVATURE / 2))
    np.testing.assert_allclose(posterior.samples["w"].var((0, 1)), variance, rtol=0.03)


def test_sgld_with_a_large_step_is_reported_hot():
    method = bp.SGLD(step_size=0.24, draws=500, thin=10, **UNTUNED)
    assert "run hot" in bp.fit(linear, X, Y, method).diagnose().problems[0]


def test_gradient_noise_heats_sgld_as_derived():
    rows, batch_size, step = 20_000, 20, 1e-6
    x, y = np.ones((rows, 1)), NOISE * np.random.default_rng(0).standard_normal(rows)
    curvature, noise = rows / NOISE**2 + 1, rows**2 / batch_size * y.var() / NOISE**4
    method = bp.SGLD(step_size=step, batch_size=batch_size, draws=3000, thin=20, **UNTUNED)
    draws = bp.fit(linear, x, y, method, init={"w": np.zeros(1)}).samples["w"]
    assert draws.var() == pytest.approx((1 + step * noise / 2) / (curvature * (1 - step * curvature / 2)), rel=0.06)


def cycle_variances(steps, frictions, temperatures):
    """The weights' variance after each step of a cycle, once that repeats, from the covariance of (θ, p)."""
    covariance, variances = np.zeros((3, 2, 2)), []
    for h, a, temperature in list(zip(steps, frictions, temperatures, strict=True)) * 50:
        move = np.array([[[1 - h * h * c, h * (1 - a)], [-h * c, 1 - a]] for c in CURVATURE])
        covariance = move @ covariance @ move.mT + 2 * a * temperature * np.outer([h, 1], [h, 1])
        variances.append(covariance[:, 0, 0])
    return np.array(variances[-len(steps) :])


@pytest.mark.parametrize(("has_momentum", "has_noise"), [(False, False), (False, True), (True, False)])
def test_each_draw_of_a_cycle_has_its_exact_variance(has_momentum, has_noise):
    settings = {"draws_per_cycle": 3, "thin": 2, "exploration": 0.4, "exploration_noise": has_noise, **UNTUNED}
    cosine, temperatures = (1 + np.cos(np.pi * np.arange(10) / 10)) / 2, np.where(np.arange(10) < 4, has_noise, 1)
    if has_momentum:
        method, frictions = bp.CyclicalSGHMC(step_size=0.2**0.5, momentum=0.5, draws=45, **settings), cosine**0.5 / 2
    else:
        method, frictions = bp.CyclicalSGLD(step_size=0.2, draws=45, **settings), np.ones(10)
    copies = 200  # independent, since the inputs are orthogonal
    posterior = bp.fit(linear, np.kron(np.eye(copies), X), np.zeros(3 * copies), replace(method, batch_size=3 * copies))
    draws = posterior.samples["w"][:, 15:].reshape(4, -1, 3, copies, 3)
    exact = cycle_variances(np.sqrt(0.2 * cosine), frictions, temperatures)[5::2]
    np.testing.assert_allclose(draws.var((0, 1, 3)), exact, rtol=0.06)


CYCLES = bp.CyclicalSGLD(step_size=0.1, chains=2, draws=7, draws_per_cycle=5, thin=2, **UNTUNED)
KEPT_STEPS = np.tile(0.05 * (1 + np.cos(np.pi * np.arange(11, 20, 2) / 20)), (2, 3))


def test_extending_goes_on_within_a_cycle():
    posterior = bp.fit(linear, X, Y, CYCLES).extend(draws=8)
    np.testing.assert_allclose(posterior.stats["step_size"], KEPT_STEPS, rtol=1e-4)


@pytest.mark.parametrize(("stage", "kept"), [(2, 5), (3, 6)], ids=["exploring", "sampling"])
def test_an_interrupted_cycle_keeps_its_draws_and_goes_on_in_step(stage, kept, monkeypatch):
    calls, run = itertools.count(), Runner.run

    def interrupted(self, program, kernel, states, steps, **options):
        if next(calls) != stage:
            return run(self, program, kernel, states, steps, **options)
        states, records = run(self, program, kernel, states, 3, **options)
        raise Interrupted(states._replace(iteration=states.iteration + np.array([0, 1], np.int32)), records)

    monkeypatch.setattr(Runner, "run", interrupted)
    with pytest.warns(UserWarning, match=f"keeping {kept} draws"):
        posterior = bp.fit(linear, X, Y, CYCLES)
    np.testing.assert_allclose(posterior.extend(draws=15 - kept).stats["step_size"], KEPT_STEPS, rtol=1e-4)


def test_a_decaying_step_follows_its_power_law_across_extensions():
    method = bp.SGLD(step_size=0.1, schedule="decaying", chains=1, draws=200, thin=3, **UNTUNED)
    steps = bp.fit(linear, X, Y, method).extend(draws=200).stats["step_size"][0]
    np.testing.assert_allclose(steps, 0.1 * (1 + np.arange(2, 1200, 3) / 300) ** -0.55, rtol=1e-5)


def test_an_optax_schedule_sets_the_step_from_the_end_of_warm_up():
    schedule = optax.piecewise_constant_schedule(0.2, {20_000: 0.1})
    posterior = bp.fit(linear, X, Y, bp.SGLD(step_size=schedule, mass="identity", warmup=500, draws=2000, thin=20))
    for half, step in zip(np.split(np.arange(2000), 2), (0.2, 0.02), strict=True):
        np.testing.assert_allclose(posterior.stats["step_size"][:, half], step, rtol=1e-5)
        variance = 1 / (CURVATURE[2] * (1 - step * CURVATURE[2] / 2))
        assert posterior.samples["w"][:, half, 2].var() == pytest.approx(variance, rel=0.08)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (bp.SGLD, {"schedule": "linear"}),
        (bp.SGLD, {"schedule": optax.constant_schedule(0.1)}),
        (bp.SGHMC, {"schedule": "decaying", "step_size": optax.constant_schedule(0.1)}),
        (bp.CyclicalSGLD, {"step_size": optax.constant_schedule(0.1)}),
        (bp.CyclicalSGLD, {"exploration": 1}),
        (bp.CyclicalSGHMC, {"draws_per_cycle": 0}),
        (bp.CyclicalSGHMC, {"momentum": 1}),
    ],
)
def test_bad_settings_are_named(method, settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        method(**settings)
