"""`BNNClassifier` beside scikit-learn's logistic regression and gradient boosting, all with their defaults.

Each table is cut into five stratified folds, and all three see the same encoded columns. The same command resumes.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bnnppl as bp
from benchmarks import tables
from benchmarks.resuming import Results
from bnnppl import defaults
from bnnppl.tables import prepare, read_table

TABLES = {
    "glass": ("uci/glass.csv", "type"),
    "forest-fires": ("messy/Algerian_forest_fires_dataset_UPDATE.csv", "Classes"),
    "ionosphere": ("uci/ionosphere.csv", "good"),
    "retinopathy": ("images/retinopathy_debrecen.csv", "retinopathy"),
    "mushroom": ("bandits/mushroom.csv", "class"),
    "covertype": ("bandits/covertype_subset.csv*", "Cover_Type"),
    "adult": ("bandits/adult.csv*", "income"),
    "shuttle": ("bandits/shuttle.csv*", "class"),
}
ESTIMATORS = {
    "bnnppl": bp.BNNClassifier,
    "logistic": lambda: make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    "boosting": lambda: HistGradientBoostingClassifier(random_state=0),
}
LARGE = 5_000  # rows, past which only the first fold is scored


def losses(x: np.ndarray, y: np.ndarray, fitted: np.ndarray, scored: np.ndarray) -> dict[str, float]:
    return {
        name: log_loss(y[scored], make().fit(x[fitted], y[fitted]).predict_proba(x[scored]), labels=np.unique(y))
        for name, make in ESTIMATORS.items()
    }


def main() -> None:
    parser = tables.command_line(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--out", type=Path, default=Path("build/classification"))
    options = parser.parse_args()
    rows = {}
    for name in options.tables:
        path, target = TABLES[name]
        dataset = prepare(read_table(tables.find(options.data, path)), target, "classification")
        x, y = dataset.x, dataset.y
        folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(x, y))[: 1 if len(y) > LARGE else 5]
        seen = x[folds[0][0]]
        results = Results(options.out, [x, y, defaults.network(seen, int(y.max()) + 1), defaults.method(seen)])
        scores = [results.get(str(i), partial(losses, x, y, *fold)) for i, fold in enumerate(folds)]
        rows[name] = pd.DataFrame(scores).mean()
        print(name, x.shape, rows[name].round(4).to_dict(), flush=True)
    table = pd.DataFrame(rows).T
    table["the better peer"] = table[["logistic", "boosting"]].min(axis=1)
    print(f"Mean log-loss:\n{table.mean().round(4).to_string()}")


if __name__ == "__main__":
    main()
