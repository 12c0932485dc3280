"""The path that accelerators take, on which chains advance together, run here on any device."""

import jax
import numpy as np
import pytest

import bnnppl as bp
from bnnppl.runner import Runner, job, runner
from tests.problems import linear, linear_data, linear_posterior, program_of
from tests.runner.test_runner import Walk, walk

X, Y = linear_data()


@pytest.fixture
def calls(monkeypatch):
    """Takes that path, and lists the shape of the seeds and the state of each slice."""
    seen, advance = [], job.Job._advance

    def noting(self, chain, stop, batches):
        seen.append((chain.seed.shape, chain.state))
        return advance(self, chain, stop, batches)

    monkeypatch.setattr(runner, "on_cpu", lambda: False)
    monkeypatch.setattr(job.Job, "_advance", noting)
    return seen


@pytest.fixture(scope="module")
def program():
    return program_of(linear, X[:10], np.arange(10.0))[0]


def test_chains_take_the_same_steps_together_as_on_threads(program, calls, monkeypatch):
    together = walk(program, 5000, thin=7, batch_size=4)
    assert {shape for shape, _ in calls} == {(3, 2)}
    assert not any(isinstance(state, np.ndarray) for _, state in calls[1:]), "the state left the device"
    monkeypatch.setattr(runner, "on_cpu", lambda: True)
    for ours, apart in zip(together, walk(program, 5000, thin=7, batch_size=4), strict=True):
        np.testing.assert_allclose(ours, apart, atol=1e-3)


def test_fewer_chains_keep_the_shapes_that_were_compiled(program, calls):
    shrinking = Runner(None, 0)
    for count in (3, 2, 1):
        states, records = shrinking.run(program, Walk(), np.zeros((count, 3)), 4, phase="", thin=2)
        assert (states.shape, records.shape) == ((count, 3), (count, 2, 3))
    assert {shape for shape, _ in calls} == {(3, 2)}


def test_a_vectorised_fit_finds_the_exact_posterior_and_reopens_its_checkpoint(calls, tmp_path):
    method, exact = bp.HMC(warmup=150, draws=500), linear_posterior(X, Y)
    draws = bp.fit(linear, X, Y, method, checkpoint=tmp_path / "run").samples["w"]
    np.testing.assert_allclose((draws.mean((0, 1)) - exact.mean) / exact.sd, 0, atol=0.2)
    np.testing.assert_allclose(draws.std((0, 1)), exact.sd, rtol=0.15)
    calls.clear()
    np.testing.assert_array_equal(bp.fit(linear, X, Y, method, checkpoint=tmp_path / "run").samples["w"], draws)
    assert not calls


def test_a_mesh_of_one_device_changes_no_draw():
    method = bp.HMC(chains=2, warmup=0, draws=10, step_size=0.03, trajectory_length=0.2)
    on_mesh = bp.fit(linear, X, Y, method, mesh=jax.make_mesh((1, 1), ("chains", "rows")))
    np.testing.assert_allclose(on_mesh.samples["w"], bp.fit(linear, X, Y, method).samples["w"], atol=1e-4)
