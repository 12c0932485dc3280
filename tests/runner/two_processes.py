"""One of two processes on loopback: `python -m tests.runner.two_processes SCENARIO PROCESS PORT FOLDER`.

A scenario yields named results, which `test_processes.py` reads from a file and judges.
"""

import os
import signal
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

import bnnppl as bp
from bnnppl.posterior import WeightDraws
from bnnppl.runner import Checkpoint, job
from tests.problems import linear, linear_data, network, observe, wave_data, weight

CUT = 30  # the first process has these rows and the second the other 71
HMC = bp.HMC(chains=2, warmup=100, draws=400)
SHORT_HMC = bp.HMC(chains=3, warmup=0, draws=10, step_size=0.03, trajectory_length=0.2)
SGHMC = bp.SGHMC(chains=2, warmup=1500, draws=500, thin=10, batch_size=25)
VOGN = bp.VOGN(steps=60, samples=2)
IVON = bp.IVON(steps=2000, batch_size=32)
ENSEMBLE = bp.DeepEnsemble(members=3, steps=100)
CLASSIFIER = bp.nn.mlp(hidden=(4,), likelihood="categorical")


def in_order(x, y):
    """Sorted by the target, so that either part alone gives another posterior and another standardisation."""
    return x[np.argsort(y)], np.sort(y)


X, Y = in_order(*linear_data(101))
WAVE = in_order(*wave_data(101))
LABELS = np.digitize(np.arange(101), [20, 60])  # each process lacks a class


@bp.standardized
def shrunk(x, y=None):
    """Its prior depends on the number of rows."""
    observe(x @ weight("w", 3, scale=len(x) ** -0.5), y)


def with_param(x, y=None):
    observe(x @ weight("w", 3) + numpyro.param("offset", 0.0), y)


def peeking(x, y=None):
    observe(x @ numpyro.sample("w", dist.Normal(0, x.std(0)).to_event(1)), y)


def coupled(x, y=None):
    linear(x - x.mean(0), y)


@dataclass(frozen=True)
class Probe(bp.Method):
    """Adds up batches' estimates of the sum of the targets, and looks every row up by its index."""

    name = "probe"
    mesh_axes = ("rows",)

    def run(self, program, runner):
        total, _ = runner.run(program, self, np.zeros((1, 2)), 71, phase="", batch_size=9)
        stats = {"total": total / 71, "y": np.asarray(jax.jit(lambda p: p.batch(np.arange(101)).y)(program))}
        return bp.Result(WeightDraws(np.zeros((1, 1, 3)), np.zeros(0)), "general", stats=stats)

    def step(self, program, state, tick):
        batch = tick.batch
        return state + jax.numpy.array([batch.factor * (batch.y * batch.mask).sum(), len(batch.y)])

    def record(self, program, state):
        return ()


def own(*arrays):
    return [np.split(array, [CUT])[jax.process_index()] for array in arrays]


def mesh(**sizes):
    return jax.sharding.Mesh(np.reshape(jax.devices(), list(sizes.values())), tuple(sizes))


fit = partial(bp.fit, progress=False)


def fit_with_checkpoint(folder):
    # The second process's path must never be opened.
    path = folder / "run" if jax.process_index() == 0 else folder / "no such folder" / "run"
    return fit(shrunk, *own(X, Y), HMC, mesh=mesh(rows=2), checkpoint=path)


def killed(folder):
    """The second process dies a few slices into the sampling. Only its clock asks for saves and for short slices."""
    save = Checkpoint.save

    def save_or_die(self, call, chain, steps, *rest):
        if steps > 150:
            os.kill(os.getpid(), signal.SIGKILL)
        save(self, call, chain, steps, *rest)

    if jax.process_index() == 1:
        job._SAVE_BYTES, Checkpoint.save = -1, save_or_die
    advance = job.Job._advance
    job.Job._advance = lambda *arguments: max(advance(*arguments), 0.005 * jax.process_index())
    yield "never", fit_with_checkpoint(folder)


def restarted(folder):
    steps, advance = [], job.Job._advance
    job.Job._advance = lambda self, chain, stop, *a: steps.append(stop - chain.done) or advance(self, chain, stop, *a)
    resumed = fit_with_checkpoint(folder)
    yield "steps", sum(steps)
    yield "resumed", resumed.samples["w"]
    yield "scaling", [resumed.traced.scaling.inputs.shift, resumed.traced.scaling.inputs.scale]
    yield "kept rows", resumed.x
    yield "unbroken", fit(shrunk, *own(X, Y), HMC, mesh=mesh(rows=2)).samples["w"]
    yield "chains", fit(linear, X, Y, SHORT_HMC, mesh=mesh(chains=2)).samples["w"]
    yield from fit(linear, *own(X, Y), Probe(), mesh=mesh(rows=2)).stats.items()

    (x, y), second = own(X, Y), jax.process_index()
    refused = {
        "a bad row": (linear, np.where(second, np.nan, x), y, mesh(rows=2)),
        "other columns": (linear, x[:, second:], y, mesh(rows=2)),
        "other rows": (linear, x, y, mesh(chains=2)),
        "a prior that reads x": (peeking, x, y, mesh(rows=2)),
        "coupled rows": (coupled, x, y, mesh(rows=2)),
        "an unsuited axis": (linear, X, Y, mesh(samples=2)),
        "another seed": (linear, X, Y, mesh(chains=2)),
    }
    for name, (*arguments, devices) in refused.items():
        try:
            fit(*arguments, SHORT_HMC, mesh=devices, seed=second * (name == "another seed"))
        except (bp.ModelError, bp.DataError) as error:
            yield name, f"{type(error).__name__}: {error}"


def every_family(folder):
    """With two devices in each process."""
    rows, both = mesh(rows=4), mesh(rows=2, chains=2)
    nuts = fit(shrunk, *own(X, Y), bp.NUTS(chains=2, warmup=100, draws=300), mesh=both, dtype="float64").extend(100)
    yield "nuts", nuts.samples["w"]
    yield "status", nuts.diagnose().status
    nuts.save(folder / f"fit{jax.process_index()}.nc")
    mclmc = bp.MCLMC(chains=2, warmup=50, draws=400)
    yield "mclmc", fit(linear, X, Y, mclmc, mesh=mesh(chains=2, rows=2)).samples["w"]
    yield "sghmc", fit(linear, *own(X, Y), SGHMC, mesh=both).samples["w"]
    for name, posterior in {
        "vogn": fit(CLASSIFIER, *own(WAVE[0], LABELS), VOGN, mesh=mesh(rows=2, samples=2)),
        "ivon": fit(linear, *own(X, Y), IVON, mesh=mesh(rows=2, samples=2)),
    }.items():
        yield name, [posterior.predictor.loc, posterior.predictor.scale]
    ensemble = fit(network, *own(*WAVE), ENSEMBLE, mesh=both)
    yield "ensemble", ensemble.predictor.draws
    yield "path", ensemble.path
    yield "offset", fit(with_param, *own(X, Y + 1), replace(SHORT_HMC, chains=1), mesh=rows).params["offset"]

    advance = job.Job._advance

    def interrupting(self, chain, stop, batches):
        if chain.done > 20 and jax.process_index() == 1 and not self.cancelled.is_set():
            os.kill(os.getpid(), signal.SIGINT)
            self.cancelled.wait(30)
        return advance(self, chain, stop, batches)

    job.Job._advance = interrupting
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield "interrupted", fit(linear, X, Y, replace(SHORT_HMC, draws=10**5), mesh=mesh(chains=4)).samples["w"]


if __name__ == "__main__":
    scenario, process, port, folder = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if scenario == "every_family" else 1)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, int(process), cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    np.savez(Path(folder) / f"results{process}.npz", **dict(globals()[scenario](Path(folder))))
