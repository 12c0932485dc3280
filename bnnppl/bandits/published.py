"""The public tables of the Deep Bayesian Bandits Showdown (Riquelme et al., 2018), read from the user's copies.

Each function takes a CSV file with a header row, gzipped or not, or a folder that holds it as NAME*.csv or
NAME*.csv.gz, directly or under bandits/.
"""

from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from bnnppl.bandits.problems import Rounds, Tabular, classification, encoded
from bnnppl.errors import DataError
from bnnppl.tables import ReadOptions, read_table
from bnnppl.tables.features import as_floats
from bnnppl.tables.text import find_column, listed

_UCI = "the UCI Machine Learning Repository (archive.ics.uci.edu)"
_PUBLISHED = {
    "mushroom": f"as Mushroom at {_UCI}",
    "shuttle": f"as Statlog (Shuttle) at {_UCI}",
    "adult": f"as Adult at {_UCI}",
    "covertype": f"as Covertype at {_UCI}",
    "jester": "as Jester dataset 1 at eigentaste.berkeley.edu/dataset",
}
_JOKES_SEEN, _JOKES_OFFERED = 32, 8


class Mushroom(Tabular):
    """`rewards` holds the means of abstaining and of eating."""

    def rounds(self, steps: int, rng: np.random.Generator) -> Rounds:
        order = rng.integers(len(self.rewards), size=steps)
        means = self.rewards[order]
        return Rounds(self.contexts[order], means + (means < 0) * rng.choice([-20.0, 20.0], (steps, 1)), means)


def mushroom(data: str | PathLike[str]) -> Mushroom:
    """Arm 0 abstains, for 0. Arm 1 eats: +5 if the mushroom is edible, and else +5 or -35 with equal odds.

    The column `class` holds e or p (or edible or poisonous). Mushrooms are drawn with replacement. Uniform play has the
    regret 2.5 P(edible) + 7.5 P(poisonous) a step.
    """
    features, labels = _split(_read(data, "mushroom"), "class")
    labels = labels.astype(str).str.lower()
    if not (is_known := labels.isin(["e", "p", "edible", "poisonous"])).all():
        raise DataError(
            f"A mushroom's class must be e or p, but {data} has {listed(list(labels[~is_known].unique()))}."
        )
    eating = np.where(labels.str.startswith("e"), 5.0, -15.0)
    return Mushroom("mushroom", encoded(features), np.column_stack([np.zeros(len(eating)), eating]))


def shuttle(data: str | PathLike[str]) -> Tabular:
    """Name the state of a space shuttle's radiator, in the column `class`. One of the seven holds 79% of the time."""
    return classification(*_split(_read(data, "shuttle"), "class"), "shuttle")


def adult(data: str | PathLike[str]) -> Tabular:
    """Name a person's `occupation`, one of 14, from the other columns. Rows with gaps are left out."""
    return classification(*_split(_read(data, "adult").dropna(), "occupation"), "adult")


def covertype(data: str | PathLike[str]) -> Tabular:
    """Name a forest's `Cover_Type`, one of seven."""
    return classification(*_split(_read(data, "covertype"), "Cover_Type"), "covertype")


def jester(data: str | PathLike[str]) -> Tabular:
    """From a reader's ratings of 32 jokes, offer one of eight more, for its rating. The file has those 40 columns."""
    frame = _read(data, "jester")
    if frame.shape[1] != _JOKES_SEEN + _JOKES_OFFERED or frame.isna().any(axis=None):
        raise DataError(
            f"Jester needs the ratings of 40 jokes with no gaps, but {data} has {frame.shape[1]} columns and "
            f"{frame.isna().sum().sum():,} gaps."
        )
    ratings = np.column_stack([as_floats(frame[joke]) for joke in frame.columns[_JOKES_SEEN:]])
    return Tabular("jester", encoded(frame.iloc[:, :_JOKES_SEEN]), ratings)


def _read(data: str | PathLike[str], name: str) -> pd.DataFrame:
    path = Path(data).expanduser()
    patterns = [f"{folder}{name}*.csv{suffix}" for folder in ("", "bandits/") for suffix in ("", ".gz")]
    found = [path] if path.is_file() else [file for pattern in patterns for file in sorted(path.glob(pattern))]
    if not found:
        missing = path / f"{name}.csv" if path.is_dir() else path
        raise DataError(f"{missing} is missing. It is published {_PUBLISHED[name]}. Save it as CSV with a header row.")
    if len(found) > 1:
        raise DataError(f"{path} holds several {name} files: {listed([file.name for file in found])}. Pass one.")
    return read_table(found[0], ReadOptions(missing=())).frame  # none of these tables writes a gap as a number


def _split(frame: pd.DataFrame, target: str) -> tuple[pd.DataFrame, pd.Series]:
    target = find_column(target, list(frame))
    return frame.drop(columns=target), frame[target]
