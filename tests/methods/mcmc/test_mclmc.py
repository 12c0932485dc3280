"""MCLMC against its own identities, closed forms and NUTS."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import integrate, stats

import bnnppl as bp
from bnnppl.methods.mcmc.isokinetic import Particle, kick, trajectory
from bnnppl.methods.start import optimised_starts
from bnnppl.program import Numerics, build_program, trace_model
from bnnppl.runner import Runner
from tests.methods.mcmc.test_hamiltonian import assert_matches
from tests.problems import linear, linear_data, linear_posterior, network, observe, program_of, wave_data, weight

X, Y = linear_data()
both = pytest.mark.parametrize("adjusted", [False, True])


def test_a_kick_solves_its_equation_and_gains_minus_its_log_jacobian():
    rng = np.random.default_rng(0)
    basis, force = np.linalg.qr(rng.normal(size=(5, 5)))[0], 3 * rng.normal(size=5)
    velocity, tangents = basis[:, 0], basis[:, 1:]
    exact = integrate.solve_ivp(lambda t, u: (force - u * (u @ force)) / 4, (0, 0.7), velocity, rtol=1e-10, atol=1e-12)
    with jax.enable_x64(True):
        turned, by_half, gained = jax.jit(kick)(velocity, force, 0.7)
        assert by_half == pytest.approx(jax.jit(kick)(velocity, force, 0.35)[2])
        image = np.asarray(jax.jit(jax.jacfwd(lambda u: kick(u, force, 0.7)[0]))(velocity)) @ tangents
    np.testing.assert_allclose(turned, exact.y[:, -1], atol=1e-8)
    assert float(gained) == pytest.approx(-np.linalg.slogdet(image.T @ image)[1] / 2)


def test_a_trajectory_is_reversible_and_its_errors_are_those_of_its_steps():
    program, _ = program_of(linear, X, Y, "float64")
    exact = linear_posterior(X, Y)
    with program.model.numerics.applied():
        follow = jax.jit(lambda steps, size, start: trajectory(program, steps, size, exact.sd, start))
        start = Particle(exact.mean + exact.sd, np.array([0.6, 0, -0.8]), np.zeros(()), np.zeros(3))
        end, errors = jax.device_get(follow(5, 0.5, start))
        back, _ = follow(5, 0.5, end._replace(velocity=-end.velocity))
        point, each = start, []
        for _ in range(5):
            point, error = follow(1, 0.5, point)
            each.append(float(error.total))
        small = [float(follow(1, size, start)[1].total) for size in (0.001, 0.002)]
    np.testing.assert_allclose(back.weights, start.weights)
    np.testing.assert_allclose(point.weights, end.weights)
    np.testing.assert_allclose(errors, [np.sum(each), np.sum(np.square(each))])
    assert small[1] / small[0] == pytest.approx(8, rel=0.1)


@both
def test_conjugate_posterior(adjusted):
    posterior = bp.fit(linear, X, Y, bp.MCLMC(draws=4000, adjusted=adjusted))
    assert_matches(posterior, linear_posterior(X, Y))
    assert posterior.diagnose().status == "converged"
    assert posterior.diagnose().problems == []


def test_chains_with_their_own_metric_and_an_adapting_step_keep_the_posterior():
    posterior = bp.fit(linear, X, Y, bp.MCLMC(draws=4000, pool_metric=False, keep_tuning=True))
    assert_matches(posterior, linear_posterior(X, Y))
    changes = np.abs(np.diff(np.log(posterior.stats["step_size"])))
    assert 0 < changes[:, -400:].mean() < changes[:, :400].mean() / 3
    with pytest.raises(ValueError, match="keep_tuning must be False with `adjusted`"):
        bp.MCLMC(adjusted=True, keep_tuning=True)


@pytest.mark.parametrize("pool_metric", [True, False])
def test_chains_in_modes_of_different_shapes_can_each_learn_their_own(pool_metric):
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(0, 100).expand([3]).to_event(1))
        modes = dist.Normal(np.array([[-30.0, 0, 0], [30, 0, 0]]), np.array([[1, 1, 0.01], [1, 0.01, 1]]))
        numpyro.factor("modes", jax.nn.logsumexp(modes.log_prob(w).sum(1)))
        observe(x[:, 0] + 0 * w[0], y)

    traced = trace_model(model, X, Y, Numerics())
    program, _ = build_program(traced, X, Y)
    runner = Runner(replace(traced.start, given=np.array([[-30, 0, 0], [30, 0, 0]], np.float32)), 0)
    with program.model.numerics.applied():
        scales = bp.MCLMC(chains=2, pool_metric=pool_metric).warm_up(program, runner).states.plan.scales
    np.testing.assert_allclose(scales[:, 1] / scales[:, 2], [1, 1] if pool_metric else [100, 0.01], rtol=0.3)


def test_temperatures():
    temperatures = {"temperature": 0.25, "likelihood_temperature": 30.0}
    assert_matches(bp.fit(linear, X, Y, bp.MCLMC(draws=4000, **temperatures)), linear_posterior(X, Y, **temperatures))


def test_a_long_step_biases_the_draws_and_is_caught_unless_it_is_adjusted():
    exact = linear_posterior(X, Y)
    plain, adjusted = (bp.fit(linear, X, Y, bp.MCLMC(draws=8000, step_size=3.0, adjusted=a)) for a in (False, True))
    stiffest = np.linalg.eigh(exact.covariance)[1][:, 0]
    assert abs(np.std(plain.samples["w"] @ stiffest) / np.sqrt(stiffest @ exact.covariance @ stiffest) - 1) > 0.1
    assert not plain.diagnose().ok
    assert any("bias the draws" in problem for problem in plain.diagnose().problems)
    assert_matches(adjusted, exact)
    errors = adjusted.stats["energy_error"].astype(float)
    assert errors.mean() > 0.1
    assert np.exp(-errors).mean() == pytest.approx(1, abs=0.04)


@both
def test_one_weight_with_a_skewed_posterior(adjusted):
    def model(x, y=None):
        observe(x[:, 0], y, numpyro.sample("variance", dist.InverseGamma(3, 2)) ** 0.5)

    variance = bp.fit(model, X[:5], Y[:5], bp.MCLMC(draws=4000, adjusted=adjusted)).samples["variance"]
    exact = stats.invgamma(3 + 5 / 2, scale=2 + np.sum((Y[:5] - X[:5, 0]) ** 2) / 2)
    assert stats.kstest(variance.ravel(), exact.cdf).statistic < 0.025


@both
def test_steps_that_are_not_finite_are_undone_and_counted(adjusted):
    exact = linear_posterior(X, Y)
    wall = float(exact.mean[0] + exact.sd[0])

    def walled(x, y=None):
        w = weight("w", 3)
        numpyro.factor("wall", jnp.where(w[0] > wall, jnp.nan, 0))
        observe(x @ w, y)

    # The wall rejects more than a tenth of the trajectories, so the default target would shrink the step to nothing.
    method = bp.MCLMC(draws=3000, adjusted=adjusted, max_steps=8, target_acceptance=0.6)
    posterior = bp.fit(walled, X, Y, method, init={"w": exact.mean})
    scores = (posterior.samples["w"][..., 0] - exact.mean[0]) / exact.sd[0]
    assert stats.kstest(scores.ravel(), stats.truncnorm(-np.inf, 1).cdf).statistic < 0.04
    assert posterior.diagnose().checks["divergences"] > 0
    assert any("diverged" in problem for problem in posterior.diagnose().problems)
    with pytest.raises(bp.InferenceError, match="not finite at the start"):
        bp.fit(walled, X, Y, bp.MCLMC(adjusted=adjusted), init={"w": exact.mean + 1})


@pytest.mark.filterwarnings("ignore:The prior predicts")
def test_weights_on_very_different_scales_far_from_the_start():
    def model(x, y=None):
        observe(x @ weight("w", 3, scale=1e4), y)

    x, y = X * [1e3, 1, 1e-2], Y + X @ [0, 300.0, 20.0]
    covariance = np.linalg.inv(x.T @ x / 0.25 + 1e-8 * np.eye(3))
    draws = bp.fit(model, x, y, bp.MCLMC(draws=3000)).samples["w"].reshape(-1, 3).astype(float)
    scores = (draws - covariance @ x.T @ y / 0.25) / np.sqrt(np.diag(covariance))
    np.testing.assert_allclose([scores.mean(0), scores.std(0)], [[0] * 3, [1] * 3], atol=0.08)


def test_starts_are_optimised_except_where_they_are_given():
    x, y = wave_data()
    traced = trace_model(network, x, y, Numerics())
    program, _ = build_program(traced, x, y)
    start = traced.start.at(traced.model, [{"b1": np.ones(8)}], traced.inputs(x), traced.targets(y))
    with traced.model.numerics.applied():
        points, random = optimised_starts(program, Runner(start, 0), 2), Runner(start, 0).starting_points(2)
        density = jax.jit(program.log_density)
        assert all(density(a) > density(b) + 30 for a, b in zip(points, random, strict=True))
    np.testing.assert_array_equal(points[:, program.sites["b1"].span], 1)


@pytest.mark.slow
def test_it_agrees_with_nuts_on_a_network_and_serves_as_a_reference():
    x, y = wave_data()
    nuts = bp.fit(network, x, y, bp.NUTS(warmup=300))
    row = bp.compare(network, x, y, test=wave_data(40, seed=1), methods=[nuts], reference="mclmc").table.loc["nuts"]
    assert row["mean_error"] < 0.1
    assert row["std_ratio"] == pytest.approx(1, abs=0.05)


@both
@pytest.mark.parametrize("warmup", [0, 1])
def test_it_runs_with_next_to_no_warm_up(warmup, adjusted):
    posterior = bp.fit(linear, X, Y, bp.MCLMC(warmup=warmup, draws=20, adjusted=adjusted))
    assert np.ptp(posterior.samples["w"], axis=1).all()
    assert ("acceptance rate" in posterior.diagnose().checks) == adjusted


@pytest.mark.parametrize("setting", [{"energy_error": 0}, {"target_acceptance": 1}, {"max_steps": 0.5}])
def test_bad_settings_are_refused(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        bp.MCLMC(**setting)
