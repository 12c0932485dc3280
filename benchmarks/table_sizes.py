"""`bnnppl fit` and `bnnppl predict` with defaults, from a cold start, on generated CSV files of several lengths."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import stats


def listings(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Friedman's function of ten numbers, with a category and uneven noise; and each target's true log density."""
    rng = np.random.default_rng(seed)
    x, town = rng.random((rows, 10)).round(4), rng.integers(3, size=rows)
    mean = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4] + 2 * town
    truth = stats.norm(mean, 0.5 + x[:, 5])
    table = pd.DataFrame(x).add_prefix("x").assign(town=np.array(["Ayr", "Bath", "Cork"])[town])
    table["price"] = truth.rvs(random_state=rng).round(4)
    return table, truth.logpdf(table["price"])


def command(*arguments: object) -> str:
    """The seconds, CPU seconds and peak gigabytes of `bnnppl` with these arguments."""
    began = time.perf_counter()
    process = subprocess.Popen([Path(sys.executable).with_name("bnnppl"), *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"bnnppl {arguments[0]} failed.")
    return f"{time.perf_counter() - began:.1f}, {usage.ru_utime + usage.ru_stime:.0f}, {usage.ru_maxrss / 1e6:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000, 10_000, 100_000, 1_000_000])
    print("| Rows | Fit: seconds, CPU seconds, GB | Predict | Log-likelihood less the truth's |\n|--:|--:|--:|--:|")
    for rows in parser.parse_args().rows:
        with TemporaryDirectory() as folder:
            old, new, fit, out = (Path(folder, name) for name in ("old.csv", "new.csv", "fit.nc", "out.csv"))
            listings(rows, 0)[0].to_csv(old, index=False)
            table, best = listings(rows, 1)
            table.to_csv(new, index=False)
            costs = command("fit", old, "--target", "price", "--out", fit), command("predict", fit, new, "--out", out)
            predicted = pd.read_csv(out)
            gap = np.mean(stats.norm(predicted["mean"], predicted["std"]).logpdf(table["price"]) - best)
        print(f"| {rows:,} | {' | '.join(costs)} | {gap:.3f} |", flush=True)


if __name__ == "__main__":
    main()
