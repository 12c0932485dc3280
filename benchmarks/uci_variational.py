"""Test RMSE and log-likelihood of the variational methods, with their defaults, on five UCI regression tables.

The network has one hidden layer of 50 ReLU units. Each result is appended to --results as it arrives, and a second
run does only what is missing.
"""

import itertools
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import BayesianRidge

import bnnppl as bp
from benchmarks.tables import command_line, load

SMALL, LARGE = ("concrete", "energy", "yacht"), ("kin8nm", "power")
METHODS = ("linear", "mean-field", "vogn", "ivon", "noisy-kfac", "fbnn", "pbp")


def score(folder: Path, table: str, method: str, split: int) -> dict:
    """In the target's raw units."""
    data = load(folder, table, split)
    if method == "linear":
        mean, std = BayesianRidge().fit(data.x.astype(float), data.y).predict(data.x_test, return_std=True)
        log_probs, status = stats.norm(mean, std).logpdf(data.y_test), "exact"
    else:
        model = bp.nn.mlp(hidden=(50,), activation="relu")
        posterior = bp.fit(model, data.x, data.y, method, seed=split, progress=False)
        prediction = posterior.predict(data.x_test)
        mean, log_probs, status = prediction.mean, prediction.log_prob(data.y_test), posterior.diagnose().status
    return {
        "table": table,
        "method": method,
        "split": split,
        "rmse": float(np.sqrt(np.mean((mean - data.y_test) ** 2)) * data.target_scale),
        "log_likelihood": float(log_probs.mean() - np.log(data.target_scale)),
        "status": status,
    }


def markdown(results: pd.DataFrame, column: str, methods: list[str], tables: list[str]) -> str:
    """Means over the splits, with standard errors where there are several."""

    def cell(method: str, table: str) -> str:
        values = results[column][(results.method == method) & (results.table == table)]
        digits = 3 if abs(values.mean()) < 0.3 and column == "rmse" else 2
        return f"{values.mean():.{digits}f}" + (f" ± {values.sem():.{digits}f}" if len(values) > 1 else "")

    rows = [[column, *tables], ["---", *["--:"] * len(tables)]]
    rows += [[method, *(cell(method, table) for table in tables)] for method in methods]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--splits", type=int, default=20, help="how many of the standard splits")
    parser.add_argument("--large-splits", type=int, help=f"the same for {' and '.join(LARGE)}, if fewer")
    parser.add_argument("--tables", nargs="+", default=[*SMALL, *LARGE])
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--results", type=Path, default=Path("uci_variational.jsonl"))
    arguments = parser.parse_args()

    def read() -> dict[tuple, dict]:
        lines = arguments.results.read_text().splitlines() if arguments.results.exists() else []
        return {(row["table"], row["method"], row["split"]): row for row in map(json.loads, lines)}

    wanted = [
        (table, method, split)
        for table, method in itertools.product(arguments.tables, arguments.methods)
        for split in range((table in LARGE and arguments.large_splits) or arguments.splits)
    ]
    done = read()
    with ProcessPoolExecutor(arguments.processes, multiprocessing.get_context("spawn")) as pool:
        for run in as_completed([pool.submit(score, arguments.data, *key) for key in wanted if key not in done]):
            with arguments.results.open("a") as file:
                print(json.dumps(run.result()), file=file)

    done = read()
    results = pd.DataFrame([done[key] for key in wanted])
    for column in ("rmse", "log_likelihood"):
        print(markdown(results, column, arguments.methods, arguments.tables), end="\n\n")
    print(f"Unconverged: {[key for key in wanted if done[key]['status'] == 'unconverged']}")


if __name__ == "__main__":
    main()
