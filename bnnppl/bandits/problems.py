"""What a bandit problem is, the wheel, and tables as problems."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnnppl.errors import DataError
from bnnppl.program.rows import as_inputs, as_numpy
from bnnppl.program.scaling import Affine
from bnnppl.tables import Encoding, Target


class Rounds(NamedTuple):
    """All that a game has in store. An agent sees each context, and then the reward of the arm that it plays."""

    contexts: np.ndarray  # (steps, ...)
    rewards: np.ndarray  # (steps, arms)
    means: np.ndarray  # (steps, arms): the expected rewards, by which regret is counted


class Problem(ABC):
    """A source of rounds. A subclass gives `name`, `arms` and `rounds`."""

    name: str
    arms: int

    @abstractmethod
    def rounds(self, steps: int, rng: np.random.Generator) -> Rounds:
        """Take all randomness from `rng`."""


@dataclass(frozen=True)
class Wheel(Problem):
    radius: float

    name = "wheel"
    arms = 5

    def rounds(self, steps: int, rng: np.random.Generator) -> Rounds:
        distance, turn = np.sqrt(rng.random(steps)), rng.random(steps)  # the root makes them uniform over the disc
        contexts = distance[:, None] * np.column_stack([np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)])
        pays = (distance >= self.radius)[:, None] & (np.arange(self.arms) == 1 + (4 * turn).astype(int)[:, None])
        means = np.where(pays, 50.0, [1.2, 1.0, 1.0, 1.0, 1.0])
        return Rounds(contexts, rng.normal(means, np.where(pays, 0.01, 0.05)), means)


@dataclass(frozen=True, eq=False)
class Tabular(Problem):
    """A row of contexts and of rewards for each round. Every row is dealt once before any is dealt again."""

    name: str
    contexts: np.ndarray
    rewards: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "arms", self.rewards.shape[1])

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.rewards):,} rows of {self.contexts[0].size} inputs, {self.arms} arms>"

    def rounds(self, steps: int, rng: np.random.Generator) -> Rounds:
        rows = len(self.rewards)
        order = np.concatenate([rng.permutation(rows) for _ in range(0, steps, rows)])[:steps]
        rewards = self.rewards[order].astype(float)
        return Rounds(self.contexts[order], rewards, rewards)


def wheel(radius: float = 0.95) -> Wheel:
    """The wheel of Riquelme et al. (2018), which needs more exploration as `radius` nears 1.

    Contexts are uniform in the unit disc. Arm 0 pays 1.2 and the other four pay 1, except from `radius` outwards, where
    each pays 50 in its own quadrant. Uniform play has the regret 0.16 r² + 39.16 (1 - r²) a step.
    """
    if not (isinstance(radius, Real) and 0 <= radius <= 1):
        raise ValueError(f"radius must be from 0 to 1, not {radius!r}.")
    return Wheel(float(radius))


def classification(x: Any, y: Any, name: str = "classification") -> Tabular:
    """A labelled table as a bandit: an arm for each class, in sorted order, which pays 1 if it is right and else 0.

    An array `x` gives the contexts as it is. A DataFrame may hold text, dates and gaps: it is encoded as the command
    line encodes a table, and its columns are standardised, other than those of zeros and ones.
    """
    contexts = encoded(x) if isinstance(x, pd.DataFrame) else as_inputs(x)
    if isinstance(contexts, dict):
        raise DataError("A context is one array, not a dict. Join the arrays.")
    if np.shape(y) not in ((len(contexts),), (len(contexts), 1)):
        raise DataError(f"y needs one label for each of the {len(contexts)} rows of x, but has shape {np.shape(y)}.")
    labels = pd.Series(as_numpy(y).ravel(), name=getattr(y, "name", None) or "y")
    if labels.isna().any():
        raise DataError(f"y has no label at row {labels.isna().argmax()} (counting from 0). Drop such rows.")
    codes = Target.fit(labels, "classification").apply(labels)
    return Tabular(name, contexts, codes[:, None] == np.arange(codes.max() + 1))


def encoded(frame: pd.DataFrame) -> np.ndarray:
    """(rows, inputs), each of about unit size."""
    x = Encoding.fit(frame).apply(frame)
    return np.where(((x == 0) | (x == 1)).all(0), x, Affine.of(x).remove(x))
