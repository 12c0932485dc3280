"""The stochastic-gradient kernels inside `numpyro.infer.MCMC`."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC

import bnnppl as bp
from bnnppl.runner.batches import Epoch, next_batch
from tests.methods.sgmcmc.conjugate import assert_conjugate, correlated, linear

X, Y = correlated()
KEY = jax.random.key(0)


def test_sghmc_matches_a_cold_conjugate_posterior_with_a_progress_bar(monkeypatch):
    for name in ("CI", "PYTEST_XDIST_WORKER"):  # either would turn the bar off
        monkeypatch.delenv(name, raising=False)
    mcmc = MCMC(bp.numpyro.SGHMC(linear, batch_size=32, temperature=0.25), num_warmup=200, num_samples=1500)
    mcmc.run(jax.random.PRNGKey(0), X, y=Y, noise=1.0)
    assert_conjugate(mcmc.get_samples()["w"], X, Y, temperature=0.25, noise=1.0)
    assert not mcmc.get_extra_fields()["diverging"].any()


@pytest.mark.slow
def test_cyclical_sgld_keeps_only_sampling_stages_in_vectorised_chains_after_a_separate_warm_up():
    kernel = bp.numpyro.CyclicalSGLD(linear, batch_size=40)
    mcmc = MCMC(kernel, num_warmup=200, num_samples=1500, num_chains=3, chain_method="vectorized", progress_bar=False)
    mcmc.warmup(KEY, X, Y, extra_fields=["step_size"])
    mcmc.run(jax.random.key(1), X, Y, extra_fields=["step_size"])
    draws = mcmc.get_samples(group_by_chain=True)["w"]
    assert_conjugate(draws, X, Y)
    assert len(np.unique(draws[:, -1, 0])) == 3
    steps = np.asarray(mcmc.get_extra_fields()["step_size"]).reshape(-1, 10)
    cosine = 1 + np.cos(np.pi * np.arange(351, 640, 32) / 640)
    np.testing.assert_allclose(steps / steps[:, :1], np.tile(cosine / cosine[0], (len(steps), 1)), atol=1e-4)


def with_noise(x, y=None):
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    numpyro.deterministic("variance", noise**2)
    linear(x, y, noise=noise)


def test_samples_are_constrained_and_a_second_run_sees_its_own_data():
    kernel = bp.numpyro.SGHMC(with_noise, batch_size=32)
    mcmc = MCMC(kernel, num_warmup=100, num_samples=200, progress_bar=False)
    for factor in (1, 3):
        mcmc.run(KEY, X, factor * Y)
        samples = mcmc.get_samples()
        assert samples["noise"].mean() == pytest.approx(factor * np.sqrt(np.linalg.lstsq(X, Y)[1][0] / 196), rel=0.04)
        np.testing.assert_allclose(samples["variance"], samples["noise"] ** 2, rtol=1e-5)


def test_sequential_chains_start_where_asked_and_an_unstable_step_is_flagged():
    kernel = bp.numpyro.SGLD(linear, step_size=1e3, mass="identity", thin=1)
    mcmc = MCMC(kernel, num_warmup=0, num_samples=20, num_chains=2, chain_method="sequential", progress_bar=False)
    starts = np.arange(8.0).reshape(2, 4)
    mcmc.run(KEY, X, Y, init_params={"w": starts})
    np.testing.assert_array_equal(mcmc.get_samples(group_by_chain=True)["w"][:, 0], starts)
    assert mcmc.get_extra_fields()["diverging"].any()


def test_parallel_chains_run_on_their_own_devices():
    script = """
import jax, numpyro, bnnppl as bp
from tests.methods.sgmcmc.conjugate import assert_conjugate, correlated, linear
x, y = correlated()
assert jax.local_device_count() == 2
mcmc = numpyro.infer.MCMC(bp.numpyro.SGHMC(linear, batch_size=32), num_warmup=200, num_samples=800, num_chains=2)
mcmc.run(jax.random.key(0), x, y)
assert_conjugate(mcmc.get_samples()["w"], x, y)
"""
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, cwd=Path(__file__).parents[1])


def test_misuse_is_named():
    def run(*data, num_warmup=20, **options):
        MCMC(bp.numpyro.SGHMC(linear), num_warmup=num_warmup, num_samples=5, **options).run(KEY, *data)

    with pytest.raises(ValueError, match="num_chains"):
        bp.numpyro.SGHMC(linear, chains=2)
    with pytest.raises(bp.ModelError, match="first two arguments"):
        run(X)
    with pytest.raises(ValueError, match="num_warmup"):
        run(X, Y, num_warmup=3)
    with pytest.raises(bp.ModelError, match="jit_model_args"):
        run(X, Y, jit_model_args=True)


def test_every_row_is_used_once_before_any_is_used_again():
    _, batches = jax.lax.scan(lambda epoch, key: next_batch(epoch, key, 4), Epoch.ended(10), jax.random.split(KEY, 10))
    epochs = np.asarray(batches).reshape(4, 10)
    np.testing.assert_array_equal(np.sort(epochs), jnp.tile(jnp.arange(10), (4, 1)))
    assert len(np.unique(epochs, axis=0)) == 4
