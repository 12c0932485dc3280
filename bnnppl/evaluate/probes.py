"""The inputs at which every posterior of a comparison is evaluated."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import numpy as np

from bnnppl.evaluate.holdout import Rows, Split
from bnnppl.evaluate.scoring import Outcomes, outcomes
from bnnppl.evaluate.slices import Column, Slice, choose_slices
from bnnppl.posterior import Posterior, Prediction
from bnnppl.program import Model, rows
from bnnppl.program.rows import Inputs

BLOCK_ROWS = 1000  # test rows predicted at a time, and used for distances
BLOCK_VALUES = 20_000_000  # fewer rows make a block if the reference's draws at them would be more numbers than this
MOST_BLOCKS = 10


class Readings(NamedTuple):
    """Function draws, as (draw, row, output) or (draw, row, output, class) with chain after chain, and outcomes."""

    near: np.ndarray
    far: np.ndarray
    slices: list[np.ndarray]
    outcomes: list[Outcomes]


@dataclass(frozen=True)
class Probes:
    blocks: list[Rows]  # of test rows; distances are taken on the first
    far: Inputs
    slices: list[Slice]
    rows_interact: bool
    are_counts: bool

    @classmethod
    def choose(cls, data: Split, far: Inputs, columns: list[Column], shape: tuple[int, int], seed: int) -> Self:
        """Bound the work for a reference with `shape` (chains, draws), however many rows were given."""
        model, test = data.model, data.test
        counts = are_counts(model, test.y)
        if model.coupling:  # any choice of rows would change the predictions
            return cls([test], far, [], True, counts)
        outputs = max(leaf.aval.size for leaf in jax.tree.leaves(model.probe.outputs["distribution"]))
        values_per_row = math.prod(shape) * math.ceil(outputs / model.probe.rows)
        size = min(max(BLOCK_VALUES // values_per_row, 50), BLOCK_ROWS)
        blocks = [test.take(index) for index in _random_blocks(len(test.y), size, seed)]
        far = rows.take(far, _random_blocks(rows.count(far), size, seed)[0])
        return cls(blocks, far, choose_slices(data.train, columns), False, counts)

    def read(self, posterior: Posterior) -> Readings:
        first, others = self.blocks[0], [self.far, *(line.x for line in self.slices)]
        if self.rows_interact:
            prediction = posterior.predict(first.x)
            draws = [_draws(prediction), *(_draws(posterior.predict(x)) for x in others)]
        else:  # all in one prediction, because each number of rows is compiled anew
            ends = np.cumsum([rows.count(x) for x in (first.x, *others)])
            prediction = posterior.predict(jax.tree.map(lambda *parts: np.concatenate(parts), first.x, *others))
            draws = np.split(_draws(prediction), ends[:-1], axis=1)
        found = [outcomes(posterior, first, prediction, self.are_counts)]
        found += [outcomes(posterior, block, posterior.predict(block.x), self.are_counts) for block in self.blocks[1:]]
        return Readings(draws[0], draws[1], draws[2:], found)


def are_counts(model: Model, y: np.ndarray) -> bool:
    return not model.is_real_valued and not np.nan_to_num(y % 1).any()


def _draws(prediction: Prediction) -> np.ndarray:
    draws = prediction.class_draws if prediction.is_classification else prediction.draws
    chains, length, count = draws.shape[:3]
    return draws.reshape(chains * length, count, -1, *draws.shape[-1:] * prediction.is_classification)


def _random_blocks(total: int, size: int, seed: int) -> list[np.ndarray]:
    """Row numbers in at most `MOST_BLOCKS` blocks, each a random sample: a sorted file's first rows are not typical."""
    order = np.random.default_rng(seed).permutation(total)[: size * MOST_BLOCKS]
    return [np.sort(order[start : start + size]) for start in range(0, len(order), size)]
