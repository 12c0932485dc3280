"""The fits behind the files in format1/. `python -m tests.storage.fits` writes any that are missing.

Never replace one: they stand for the files that users keep.
"""

import json
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd

import bnnppl as bp
from bnnppl.tables import Table, prepare
from tests.problems import observe, wave_data, weight

FOLDER = Path(__file__).parent / "format1"
X, Y = wave_data()
X_NEW = wave_data(3, seed=1)[0]
RELU = bp.nn.mlp(hidden=(3,), activation="relu")


def normalised(x, y=None):
    observe(jnp.tanh(bp.nn.batch_norm("norm", x @ weight("w1", 2, 3))) @ weight("w2", 3), y)


def frame(rows=60, seed=0):
    x, y = wave_data(rows, seed)
    return pd.DataFrame(
        {
            "size/m²": np.where(np.arange(rows) % 9 == 2, np.nan, x[:, 0]),
            "kind": np.where(x[:, 1] > 0.5, "high", np.where(x[:, 1] < -0.5, "low", "middle")),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(rows) ** 2 % 50, "D"),
            "price": 100 + 10 * y,
        }
    )


def _of_table():
    data = prepare(Table(frame(), ()), "price")
    priors = [bp.priors.ARD(), bp.priors.LearnedScale()]
    model = bp.nn.mlp(hidden=(3,), prior=priors, likelihood="heteroscedastic")
    return replace(bp.fit(model, data.x, data.y, bp.MCLMC(chains=2, draws=8)), table=data.schema)


def _updated():
    first = bp.fit(RELU, X[:30], Y[:30], bp.NoisyKFAC(draws=4))
    return bp.fit(RELU, X[30:], Y[30:], bp.MeanField(draws=4), prior=first)


FITS = {
    "table": _of_table,
    "sequential": _updated,
    "batch-norm": lambda: bp.fit(normalised, X, Y, bp.MeanField(draws=4)),
    "noisy-kfac": lambda: bp.fit(RELU, X, Y, bp.NoisyKFAC(draws=4)),
    "swag": lambda: bp.fit(RELU, X, Y, bp.SWAG(draws=4, rank=3, members=2)),
    "mc-dropout": lambda: bp.fit(RELU, X, Y, bp.MCDropout(draws=4, rate=0.4)),
    "laplace": lambda: bp.fit(RELU, X, Y, bp.Laplace(draws=4)),
    "pbp": lambda: bp.fit(RELU, X, Y, bp.PBP(draws=4)),
}


def results(posterior):
    prediction = posterior.predict(X_NEW if posterior.table is None else frame(3, seed=1))
    return {"draws": prediction.draws.tolist(), "std": prediction.std.tolist(), "status": posterior.diagnose().status}


if __name__ == "__main__":
    for name, fit in FITS.items():
        if not (path := FOLDER / f"{name}.nc").exists():
            (posterior := fit()).save(path)
            path.with_suffix(".json").write_text(json.dumps(results(posterior)) + "\n")
