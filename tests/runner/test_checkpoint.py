"""Runs that are killed, interrupted or too large."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import optax
import psutil
import pytest

import bnnppl as bp
from bnnppl.methods.mcmc.adaptation import windows
from bnnppl.runner import Checkpoint, job
from bnnppl.runner.identity import _describe
from tests.problems import linear, linear_data, network, observe, wave_data, weight

X, Y = linear_data()
NUTS = bp.NUTS(chains=2, warmup=100, draws=200)

# Dies without warning in the middle of a write, after a state has been replaced but before the commit.
KILLED = """
import itertools, os, signal, sys
import bnnppl as bp
from bnnppl.runner import checkpoint, job
from tests.problems import network, wave_data

job._SAVE_SECONDS, job._SLICE_SECONDS, job._SAVE_BYTES = 0, 0, 0
pack, calls = checkpoint.pack, itertools.count(1)
checkpoint.pack = lambda arrays: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 130 else pack(arrays)
bp.fit(network, *wave_data(), bp.NUTS(chains=1, warmup=50, draws=100), checkpoint=sys.argv[1])
"""


@pytest.fixture
def steps_taken(monkeypatch):
    taken, advance = [], job.Job._advance

    def counting(self, chain, stop, batches):
        taken.append(stop - chain.done)
        return advance(self, chain, stop, batches)

    monkeypatch.setattr(job.Job, "_advance", counting)
    return taken


def test_a_killed_process_resumes_to_the_same_draws(tmp_path, steps_taken):
    path, method = tmp_path / "run", bp.NUTS(chains=1, warmup=50, draws=100)
    killed = subprocess.run([sys.executable, "-c", KILLED, path], cwd=Path(__file__).parents[2], check=False)
    assert killed.returncode == -signal.SIGKILL
    resumed = bp.fit(network, *wave_data(), method, checkpoint=path)
    assert 0 < sum(steps_taken) < 100
    np.testing.assert_array_equal(resumed.samples["w1"], bp.fit(network, *wave_data(), method).samples["w1"])


@pytest.mark.parametrize("method", [NUTS, bp.SGHMC(chains=2, draws=50), bp.MeanField(draws=50)], ids=lambda m: m.name)
def test_a_run_that_fails_again_and_again_still_ends_at_the_same_draws(method, tmp_path, monkeypatch, steps_taken):
    expected = bp.fit(linear, X, Y, method).samples["w"]
    total, save = sum(steps_taken), Checkpoint.save
    monkeypatch.setattr(job, "_SAVE_SECONDS", 0)

    def save_or_fail(*arguments):
        if sum(steps_taken) > total / 4:
            save(*arguments)
            raise OSError("power cut")
        return save(*arguments)

    for _ in range(2):  # first in warm-up, then later
        steps_taken.clear()
        with monkeypatch.context() as patch:
            patch.setattr(Checkpoint, "save", save_or_fail)
            patch.setattr(job, "_SLICE_SECONDS", 1e-3)
            with pytest.raises(OSError, match="power cut"):
                bp.fit(linear, X, Y, method, checkpoint=tmp_path / "run")
    steps_taken.clear()
    np.testing.assert_array_equal(bp.fit(linear, X, Y, method, checkpoint=tmp_path / "run").samples["w"], expected)
    assert sum(steps_taken) < 0.75 * total


def test_a_finished_run_reopens_without_a_step_and_extends(tmp_path, steps_taken):
    first = bp.fit(linear, X, Y, NUTS, checkpoint=tmp_path / "run")
    steps_taken.clear()
    again = bp.fit(linear, X, Y, NUTS, checkpoint=tmp_path / "run")
    assert steps_taken == []
    np.testing.assert_array_equal(again.extend(20).samples["w"], bp.fit(linear, X, Y, NUTS).extend(20).samples["w"])
    np.testing.assert_array_equal(again.stats["energy"], first.stats["energy"])


def test_a_checkpoint_of_another_fit_is_refused_and_kept(tmp_path):
    path = tmp_path / "run"
    call = {"model": linear, "x": X, "y": Y, "method": NUTS, "checkpoint": path}
    bp.fit(**call)
    before = path.read_bytes()
    changes = {
        "model": {"model": lambda x, y=None: observe(x @ weight("w", 3, scale=2.0), y)},
        "data set": {"y": Y[::-1]},
        "method": {"method": bp.HMC()},
        "seed": {"seed": 1},
        "start": {"init": {"w": np.zeros(3)}},
    }
    for name, change in changes.items():
        with pytest.raises(bp.DataError, match=f"with another {name}\\."):
            bp.fit(**call | change)
    assert path.read_bytes() == before


def test_schedules_are_told_apart_by_their_numbers():
    same, again, other = (_describe(optax.cosine_decay_schedule(rate, 100)) for rate in (0.1, 0.1, 0.2))
    assert same == again != other


def test_other_files_are_refused_and_kept(tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE notes (text)")
    Checkpoint(tmp_path / "newer", {})
    with closing(sqlite3.connect(tmp_path / "newer")) as database:
        database.execute("PRAGMA user_version = 99")
    for name, message in [("table.csv", "not a database"), ("other.db", "not a bnnppl"), ("newer", "newer bnnppl")]:
        before = (tmp_path / name).read_bytes()
        with pytest.raises(bp.DataError, match=message):
            Checkpoint(tmp_path / name, {})
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(bp.DataError, match="unable to open"):
        Checkpoint(tmp_path / "no such folder" / "run", {})


@pytest.fixture(autouse=True)
def _hear_ctrl_c():
    """A shell starts background jobs with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interrupt_after(monkeypatch, steps, of):
    """Send Ctrl-C once a chain is this far into a run of `of` steps."""
    advance, sent = job.Job._advance, []

    def interrupting(self, chain, stop, batches):
        if self.steps == of and chain.done >= steps and not sent:
            sent.append(os.kill(os.getpid(), signal.SIGINT))
            self.cancelled.wait(30)
        return advance(self, chain, stop, batches)

    monkeypatch.setattr(job.Job, "_advance", interrupting)


def test_ctrl_c_keeps_the_draws_so_far(monkeypatch):
    method = bp.NUTS(chains=1, warmup=100, draws=2000)
    whole = bp.fit(linear, X, Y, method).samples["w"]
    interrupt_after(monkeypatch, 20, of=2000)
    with pytest.warns(UserWarning, match="Interrupted"):
        posterior = bp.fit(linear, X, Y, method)
    kept = posterior.shape[1]
    assert posterior.interrupted
    assert 20 <= kept < 2000
    np.testing.assert_array_equal(posterior.samples["w"], whole[:, :kept])
    assert not posterior.extend(10).interrupted


@pytest.mark.filterwarnings("ignore:Interrupted")
@pytest.mark.parametrize(("run", "phase"), [(bp.fit, windows(100)[1]), (bp.compare, 2000)], ids=["warm-up", "compare"])
def test_ctrl_c_stops_where_there_is_nothing_to_return(monkeypatch, run, phase):
    interrupt_after(monkeypatch, 20, of=phase)
    with pytest.raises(KeyboardInterrupt):
        run(linear, X, Y, **{"method" if run is bp.fit else "reference": bp.NUTS(chains=1, warmup=100, draws=2000)})


def test_draws_that_would_not_fit_in_memory_are_refused_before_any_step(monkeypatch, steps_taken):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=24e9))
    with pytest.raises(bp.ModelError, match=r"48\.0 GB.*draws=250000000 and thin=8"):
        bp.fit(linear, X, Y, bp.NUTS(draws=10**9, thin=2))
    assert steps_taken == []
