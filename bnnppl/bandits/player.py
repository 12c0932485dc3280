"""What all agents share: checked contexts and rewards, their history, and a few plays of each arm to begin with."""

from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bnnppl.errors import DataError
from bnnppl.nn.settings import whole
from bnnppl.program.rows import as_inputs, as_numpy, column_names, in_order

INITIAL_PULLS = 10


class Player(ABC):
    """Call `act` with a context, and `update` with the reward. Updates may come late, or from earlier logs.

    Args:
        arms: How many there are. They are numbered from 0.
        initial_pulls: Arms are played at random until each has given this many rewards.
    """

    name: str

    def __init__(self, arms: int, *, initial_pulls: int = INITIAL_PULLS, seed: int = 0) -> None:
        self.arms, self.initial_pulls = whole("arms", arms, least=2), whole("initial_pulls", initial_pulls, least=1)
        self.contexts: list[np.ndarray] = []
        self.actions: list[int] = []
        self.rewards: list[float] = []
        self._rng = np.random.default_rng(whole("seed", seed, least=0))
        self._pulls = np.zeros(arms, int)
        self._layout: tuple[tuple[int, ...], tuple[Any, ...] | None] | None = (
            None  # the first context's shape and names
        )

    def act(self, context: Any) -> int:
        """The arm to play in `context`, which is one row: an array, or a Series that is matched by name."""
        context = self._checked(context)
        if len(untried := np.flatnonzero(self._pulls < self.initial_pulls)):
            return int(self._rng.choice(untried))
        values = self.values(context)
        return int(self._rng.choice(np.flatnonzero(values == values.max())))

    def update(self, context: Any, arm: int, reward: float) -> None:
        """Learn that `arm` gave `reward` in `context`. What is refused leaves the agent as it was."""
        context, number = self._checked(context), as_numpy(reward)
        if not (isinstance(arm, Integral) and 0 <= arm < self.arms):
            raise DataError(f"arm must be a whole number from 0 to {self.arms - 1}, not {arm!r}.")
        if number.size != 1 or number.dtype.kind not in "biuf" or not np.isfinite(number).all():
            raise DataError(f"reward must be one finite number, not {reward!r}.")
        self.observe(context, int(arm), reward := float(number.item()))
        self.contexts.append(context)
        self.actions.append(int(arm))
        self.rewards.append(reward)
        self._pulls[int(arm)] += 1

    @abstractmethod
    def values(self, context: np.ndarray) -> np.ndarray:
        """(arms,): the highest is played."""

    def observe(self, context: np.ndarray, arm: int, reward: float) -> None:  # noqa: B027
        """Called before a round joins the history."""

    def _checked(self, context: Any) -> np.ndarray:
        row = context.to_frame().T if isinstance(context, pd.Series) else np.atleast_1d(as_numpy(context))[None]
        names = column_names(row)
        row = as_inputs(in_order(row, self._layout and self._layout[1], "The context"))[0].astype(float)
        self._layout = self._layout or (row.shape, names)
        if row.shape != self._layout[0]:
            raise DataError(f"The context has shape {row.shape}, but the earlier ones have shape {self._layout[0]}.")
        return row
