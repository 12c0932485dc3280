"""The public tables that the benchmarks read. docs/benchmarks.md says where each is published."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd


class Split(NamedTuple):
    """Standardised by the training rows; `target_scale` is what the targets were divided by."""

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    target_scale: float


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the data folder described in docs/benchmarks.md")
    return parser


def find(folder: Path, pattern: str) -> Path:
    found = sorted(Path(folder).glob(pattern))
    if not found:
        raise SystemExit(f"{Path(folder) / pattern} is missing. docs/benchmarks.md says where it is published.")
    return found[0]


def load(folder: Path, name: str, split: int = 0, most_rows: int | None = None, classes: bool = False) -> Split:
    """A standard split of a UCI table, or a random 90/10 one where none is published."""
    table = pd.read_csv(find(folder, f"uci/{name}.csv*")).to_numpy(float)
    order = np.random.default_rng(split).permutation(len(table))
    published = Path(folder) / "uci" / f"{name}.splits.npz"
    test = np.load(published)["test"][split] if published.exists() else order[: len(table) // 10]
    train = np.sort(order[~np.isin(order, test)][:most_rows])
    shift, scale = table[train].mean(0), table[train].std(0)
    scale[scale < 1e-9 * np.abs(shift) + 1e-300] = 1
    if classes:
        shift[-1], scale[-1] = 0, 1
    table = ((table - shift) / scale).astype(np.float32)
    return Split(table[train, :-1], table[train, -1], table[test, :-1], table[test, -1], float(scale[-1]))
