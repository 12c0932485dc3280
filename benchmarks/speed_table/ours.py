"""bnnppl's side: a fit and its test predictions, through each interface."""

import contextlib
import io
from functools import partial

import numpy as np
import pandas as pd

import bnnppl as bp
from benchmarks.speed_table.design import GUIDE_RANK
from bnnppl.methods import METHODS


def numpyro(job):
    return _fitted(job.network.in_numpyro, _method(job), job.data)


def pyro(job):
    return _fitted(job.network.in_pyro, _method(job, in_pyro=True), job.data)


def estimator(job):
    kind = bp.BNNRegressor if job.network.is_regression else bp.BNNClassifier
    fitted = kind(job.network.in_numpyro, _method(job)).fit(job.data.x, job.data.y)
    return _summary(fitted.predict_distribution(job.data.x_test))


def command_fit(job, folder):
    """The command has no options for a method's settings, so they become those of its name."""
    METHODS[job.method] = partial(METHODS[job.method], **job.settings)
    task = "regression" if job.network.is_regression else "classification"
    options = "--target", "y", "--task", task, "--method", job.method, "--out", folder / "fit.nc"
    _command("fit", folder / "train.csv", "--model", folder / "model.py", *options)


def command_predict(job, folder):
    written = _command("predict", folder / "fit.nc", folder / "test.csv", "--model", folder / "model.py")
    return pd.read_csv(io.StringIO(written)).filter(regex="^(mean|std|p_.*)$").to_numpy()


def _command(*arguments):
    from bnnppl.cli import main

    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as errors:
        if main(list(map(str, arguments))):
            raise RuntimeError(errors.getvalue())
    return out.getvalue()


def _method(job, in_pyro=False):
    if job.method != "guide":
        return METHODS[job.method](**job.settings)
    if in_pyro:
        from pyro.infer import autoguide
    else:
        from numpyro.infer import autoguide
    return bp.Guide(partial(autoguide.AutoLowRankMultivariateNormal, rank=GUIDE_RANK), **job.settings)


def _fitted(model, method, data):
    return _summary(bp.fit(model, data.x, data.y, method, progress=False).predict(data.x_test))


def _summary(prediction):
    return prediction.probs if prediction.is_classification else np.column_stack([prediction.mean, prediction.std])
