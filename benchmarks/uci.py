"""`BNNRegressor` with its defaults on the standard splits of the UCI tables. The same command resumes."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bnnppl as bp
from benchmarks import tables
from benchmarks.resuming import Results
from bnnppl import defaults

SPLITS = {"concrete": 20, "energy": 20, "yacht": 20, "wine": 20, "kin8nm": 10, "power": 10, "naval": 10, "protein": 5}


def score(folder: Path, name: str, split: int) -> dict:
    x, y, x_test, y_test = tables.raw_split(folder, name, split)
    began = time.process_time()
    estimator = bp.BNNRegressor(random_state=split).fit(x, y)
    seconds = time.process_time() - began
    prediction = estimator.predict_distribution(x_test)
    low, high = prediction.interval(0.9)
    scores = {
        "log-likelihood": prediction.log_prob(y_test).mean(),
        "RMSE": bp.metrics.rmse(prediction.mean, y_test),
        "coverage": np.mean((low <= y_test) & (y_test <= high)),
        "CPU seconds": seconds,
        "status": estimator.posterior_.diagnose().status,
    }
    if not np.any(y % 1):  # a density can be piled on whole numbers, but their probability cannot exceed one
        rounded = [prediction.log_prob(y_test + offset) for offset in np.linspace(-0.45, 0.45, 10)]
        scores["log-probability"] = np.log(np.exp(rounded).mean(0)).mean()
    return scores


def main() -> None:
    parser = tables.command_line(__doc__)
    parser.add_argument("--tables", nargs="+", choices=SPLITS, default=list(SPLITS))
    parser.add_argument("--splits", type=int, default=20, help="the most splits of any table")
    parser.add_argument("--out", type=Path, default=Path("build/uci"))
    options = parser.parse_args()
    for name in options.tables:
        x, y, *_ = tables.raw_split(options.data, name, 0)
        model = defaults.network(x, None)
        results = Results(options.out, [x, y, model, defaults.method(x)])
        splits = range(min(SPLITS[name], options.splits))
        scores = pd.DataFrame([results.get(str(i), partial(score, options.data, name, i)) for i in splits])
        statuses = scores.pop("status").value_counts().to_dict()
        print(f"\n{name}, {len(scores)} splits: {statuses}\n{scores.agg(['mean', 'sem']).round(5)}", flush=True)


if __name__ == "__main__":
    main()
