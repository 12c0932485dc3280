"""Measures one side of a cell in a new process: from the data to test predictions, with its imports timed apart."""

import time
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.measuring import in_new_process, peak_megabytes

# The module and function of each side, and its libraries: also those that would be imported on first use.
_FITTING = "bnnppl.fitting", "llvmlite.binding"
_SIDES = {
    "numpyro": ("ours", "numpyro", *_FITTING),
    "pyro": ("ours", "pyro", *_FITTING, "pyro", "torch._dynamo"),
    "estimator": ("ours", "estimator", *_FITTING, "bnnppl.estimators"),
    "fit": ("ours", "command_fit", *_FITTING, "bnnppl.cli", "bnnppl.storage", "arviz_stats.base"),
    "predict": ("ours", "command_predict", "llvmlite.binding", "bnnppl.cli", "bnnppl.storage"),
    "NumPyro": ("jax_peers", "by_numpyro"),
    "BlackJAX": ("jax_peers", "by_blackjax", "blackjax"),
    "torch": ("torch_peers", "by_torch"),
    "torch in turn": ("torch_peers", "by_torch_in_turn"),
    "Pyro": ("torch_peers", "by_pyro", "pyro"),
    "posteriors": ("torch_peers", "by_posteriors", "posteriors"),
    "laplace-torch": ("torch_peers", "by_laplace", "laplace"),
}


def measure(side, job):
    """`side` is an interface or a peer. The scores are those of the test rows."""
    from scipy import stats  # here, or every new process would find it imported

    if side == "command":
        with TemporaryDirectory() as folder:
            _write_files(job, Path(folder))
            runs = [in_new_process(_run, command, job, Path(folder)) for command in ("fit", "predict")]
    else:
        runs = [in_new_process(_run, side, job)]
    imports, seconds, megabytes, predictions = zip(*runs, strict=True)
    y, predicted = job.data.y_test, np.asarray(predictions[-1], float)
    scores = stats.norm(*predicted.T).logpdf(y) if job.network.is_regression else np.log(predicted[range(len(y)), y])
    return {"imports": sum(imports), "seconds": sum(seconds), "megabytes": max(megabytes), "scores": scores}


def _run(side, job, *arguments):
    began, (home, function, *libraries) = time.perf_counter(), _SIDES[side]
    module = import_module(f"{__package__}.{home}")
    if home == "jax_peers":
        module.set_devices(job)
    for library in libraries:
        import_module(library)
    imported = time.perf_counter()
    predictions = getattr(module, function)(job, *arguments)
    return imported - began, time.perf_counter() - imported, peak_megabytes(), predictions


def _write_files(job, folder):
    pd.DataFrame(job.data.x).add_prefix("x").assign(y=job.data.y).to_csv(folder / "train.csv", index=False)
    pd.DataFrame(job.data.x_test).add_prefix("x").to_csv(folder / "test.csv", index=False)
    (folder / "model.py").write_text(f"from benchmarks.networks import Network\nmodel = {job.network!r}.in_numpyro\n")
