"""Two real processes on loopback get the posterior of one, and resume after one of them is killed."""

import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import pytest

import bnnppl as bp
from tests.problems import NOISE, Gaussian, linear, linear_posterior, network
from tests.runner import two_processes as two
from tests.runner.two_processes import X, Y


@contextmanager
def started(scenario, folder):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", two.__name__, scenario]
    pair = [subprocess.Popen([*command, process, str(port), folder], cwd=Path(__file__).parents[2]) for process in "01"]
    try:
        deadline = time.monotonic() + 900
        while not any(codes := [p.poll() for p in pair]) and None in codes and time.monotonic() < deadline:
            time.sleep(0.1)
        yield codes
    finally:
        for process in pair:  # as a scheduler does when a task fails
            process.kill()
            process.wait()


def results_of(scenario, folder):
    with started(scenario, folder) as codes:
        assert codes == [0, 0]
    return [dict(np.load(folder / f"results{process}.npz")) for process in range(2)]


def agreed(pair, name):
    np.testing.assert_array_equal(pair[0][name], pair[1][name])
    return pair[0][name]


def assert_follows(draws, exact):
    np.testing.assert_allclose((draws.mean((0, 1)) - exact.mean) / exact.sd, 0, atol=0.25)
    np.testing.assert_allclose(draws.std((0, 1)), exact.sd, rtol=0.15)


def shrunk_posterior():
    x, y = ((array - array.mean(0)) / array.std(0) for array in (X, Y))
    covariance = np.linalg.inv(x.T @ x / NOISE**2 + len(x) * np.eye(3))
    return Gaussian(covariance @ x.T @ y / NOISE**2, covariance)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    with started("killed", folder) as codes:
        assert codes[1] == -signal.SIGKILL
    return results_of("restarted", folder)


def test_unequal_rows_in_two_processes_give_the_exact_posterior(pair):
    assert_follows(agreed(pair, "unbroken"), shrunk_posterior())
    np.testing.assert_allclose(agreed(pair, "scaling"), [X.mean(0), X.std(0)], rtol=1e-12)
    np.testing.assert_array_equal(agreed(pair, "kept rows"), X)


def test_killing_one_process_and_restarting_resumes_to_the_same_draws(pair):
    assert 0 < agreed(pair, "steps") < two.HMC.draws - 100
    np.testing.assert_array_equal(agreed(pair, "resumed"), agreed(pair, "unbroken"))


def test_chains_in_two_processes_are_those_of_one(pair):
    np.testing.assert_allclose(agreed(pair, "chains"), bp.fit(linear, X, Y, two.SHORT_HMC).samples["w"], atol=1e-4)


def test_batches_from_unequal_shards_count_every_row_alike(pair):
    """71 steps of 5 rows a shard are whole epochs of the longer one."""
    np.testing.assert_allclose(agreed(pair, "total"), [[Y.sum(), 10]], atol=1e-3)
    np.testing.assert_array_equal(agreed(pair, "y"), Y.astype("float32"))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("a bad row", "x is nan at row 0"),
        ("other columns", "A row is"),
        ("other rows", "Processes 0 and 1 were given different rows"),
        ("a prior that reads x", "a prior or an initial value is computed from x"),
        ("coupled rows", "because a row's likelihood depends on the other rows"),
        ("an unsuited axis", "HMC cannot use the mesh's 'samples'"),
        ("another seed", "differ in the seed"),
    ],
)
def test_what_would_be_wrong_is_refused_in_both_processes(pair, case, message):
    assert all(message in str(results[case]) for results in pair)


def test_a_mesh_must_name_known_axes():
    with pytest.raises(bp.ModelError, match="has the axis 'batch'"):
        bp.fit(linear, X, Y, mesh=jax.make_mesh((1,), ("batch",)))
    with pytest.raises(bp.ModelError, match=r"must be a jax\.sharding\.Mesh"):
        bp.fit(linear, X, Y, mesh=jax.devices())


@pytest.mark.slow
def test_every_family_on_a_mesh_of_two_axes(tmp_path):
    pair, exact = results_of("every_family", tmp_path), linear_posterior(X, Y)
    assert_follows(agreed(pair, "nuts"), shrunk_posterior())
    assert agreed(pair, "status") == "converged"
    np.testing.assert_array_equal(bp.load(tmp_path / "fit1.nc", two.shrunk).samples["w"], pair[0]["nuts"])
    assert_follows(agreed(pair, "mclmc"), exact)
    assert_follows(agreed(pair, "sghmc"), exact)
    loc, scale = agreed(pair, "ivon")
    np.testing.assert_allclose((loc - exact.mean) / exact.sd, 0, atol=0.25)
    np.testing.assert_allclose(scale, np.diag(np.linalg.inv(exact.covariance)) ** -0.5, rtol=0.15)

    # On all the rows at every step, only rounding tells the mesh from one device.
    alone = bp.fit(two.CLASSIFIER, two.WAVE[0], two.LABELS, two.VOGN).predictor
    np.testing.assert_allclose(agreed(pair, "vogn"), [alone.loc, alone.scale], rtol=1e-2, atol=1e-4)
    members = bp.fit(network, *two.WAVE, two.ENSEMBLE)
    np.testing.assert_allclose(agreed(pair, "ensemble"), members.predictor.draws, atol=0.02)
    assert agreed(pair, "path") == members.path
    offset = bp.fit(two.with_param, X, Y + 1, two.SHORT_HMC).params["offset"]
    assert agreed(pair, "offset") == pytest.approx(offset, abs=0.02)
    assert 20 < agreed(pair, "interrupted").shape[1] < 10**5
