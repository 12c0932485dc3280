import threading
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bnnppl.runner import Runner, job
from bnnppl.runner.batches import draw_batches
from tests.compilations import compilations
from tests.problems import linear, linear_data, program_of


@dataclass(frozen=True)
class Walk:
    """Counts its steps, and sums its noise and the targets that it sees."""

    def step(self, program, state, tick):
        seen = 0 if tick.batch is None else tick.batch.y.sum()
        return state + jax.numpy.array([1, jax.random.normal(tick.key), seen])

    def record(self, program, state):
        return state


@pytest.fixture(scope="module")
def program():
    return program_of(linear, linear_data(10)[0], np.arange(10.0))[0]


def walk(program, steps, seed=0, **options):
    return Runner(None, seed).run(program, Walk(), np.zeros((3, 3)), steps, phase="", **options)


def test_thinning_keeps_every_nth_state_and_chains_differ(program):
    states, records = walk(program, 2003, thin=2)
    np.testing.assert_array_equal(records[..., 0], np.tile(np.arange(2, 2003, 2), (3, 1)))
    assert (states[:, 0] == 2003).all()
    assert len(set(states[:, 1])) == 3


def test_draws_depend_on_the_seed_and_not_on_where_calls_are_cut(program, monkeypatch):
    whole = walk(program, 50, thin=7, batch_size=5)[1]
    assert not np.array_equal(walk(program, 50, seed=1, thin=7, batch_size=5)[1], whole)
    monkeypatch.setattr(job, "_SLICE_SECONDS", 0)
    np.testing.assert_array_equal(walk(program, 50, thin=7, batch_size=5)[1], whole)


def test_each_epoch_sees_every_row_once_and_no_padding(program):
    records = walk(program, 9000, thin=2, batch_size=5)[1]
    assert (np.diff(records[..., 2]) == 45).all()


@pytest.mark.parametrize("rows", [3, 1000, 1_000_000])
def test_batches_are_uniform(rows):
    index = draw_batches(np.random.default_rng(0), rows, 32)
    assert 0 <= index.min() <= index.max() < rows
    assert index.mean() == pytest.approx((rows - 1) / 2, rel=0.01)


def test_a_short_run_has_the_first_batches_of_a_long_one():
    whole, short = (draw_batches(np.random.default_rng(0), 1000, 32, used=used) for used in (None, 70))
    np.testing.assert_array_equal(short[:70], whole[:70])
    assert short.shape == whole.shape


def test_a_loop_prepared_ahead_is_compiled_once_and_serves_only_its_own_shapes(program):
    runner = Runner(None, 0)
    with program.model.numerics.applied(), compilations() as seen:
        runner.prepare(program, Walk(), np.zeros((2, 3)), batch_size=3)
        for chains in (2, 1):
            runner.run(program, Walk(), np.zeros((chains, 3)), 4, phase="", batch_size=3)
        assert sum("advance" in name for name in seen) == 1
        states, _ = runner.run(program, Walk(), np.zeros((1, 3)), 4, phase="", batch_size=5)
    assert states[0, 2] == 90


def test_chains_run_at_the_same_time(program, monkeypatch):
    meeting, run_chain = threading.Barrier(3), job.Job.run

    def after_all_have_started(*arguments):
        meeting.wait(timeout=30)
        return run_chain(*arguments)

    monkeypatch.setattr(job.Job, "run", after_all_have_started)
    assert (walk(program, 5)[0][:, 0] == 5).all()


def test_blas_keeps_to_one_thread_while_chains_run(program, monkeypatch):
    seen, run_chain = set(), job.Job.run

    def noting_threads(*arguments):
        seen.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return run_chain(*arguments)

    monkeypatch.setattr(job.Job, "run", noting_threads)
    with threadpool_limits(2):
        walk(program, 5)
    assert seen == {1}


def test_the_progress_bar_shows_the_time_left_on_standard_error(program, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    Runner(None, 0, "walk", progress=True).run(program, Walk(), np.zeros((1, 3)), 5, phase="sampling")
    out, err = capsys.readouterr()
    assert not out
    assert all(part in err for part in ("walk sampling", "100%", "0:00:00", "left"))
