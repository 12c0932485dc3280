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


def raw_split(folder: Path, name: str, split: int, most_rows: int | None = None) -> tuple[np.ndarray, ...]:
    """x, y, x_test and y_test of a UCI table's standard split, or of a random 90/10 one where none is published."""
    table = pd.read_csv(find(folder, f"*/{name}.csv*")).to_numpy(float)
    order = np.random.default_rng(split).permutation(len(table))
    published = Path(folder) / "uci" / f"{name}.splits.npz"
    test = np.load(published)["test"][split] if published.exists() else order[: len(table) // 10]
    train = np.sort(order[~np.isin(order, test)][:most_rows])
    return table[train, :-1], table[train, -1], table[test, :-1], table[test, -1]


def load(folder: Path, name: str, split: int = 0, most_rows: int | None = None, classes: bool = False) -> Split:
    """A `raw_split`, standardised."""
    x, y, x_test, y_test = raw_split(folder, name, split, most_rows)
    train, test = np.column_stack([x, y]), np.column_stack([x_test, y_test])
    shift, scale = train.mean(0), train.std(0)
    scale[scale < 1e-9 * np.abs(shift) + 1e-300] = 1
    if classes:
        shift[-1], scale[-1] = 0, 1
    train, test = (((part - shift) / scale).astype(np.float32) for part in (train, test))
    return Split(train[:, :-1], train[:, -1], test[:, :-1], test[:, -1], float(scale[-1]))
