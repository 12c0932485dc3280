"""Where a table's numbers lay, so that new rows far from them can be marked."""

from dataclasses import dataclass

import numpy as np

MARGIN = 0.5  # a value is far if no fitted one lies within this many standard deviations of it
REACH = 1.25  # a row is far if it lies this many times as far out as any fitted row
_MOST_JOINT = 256  # the first inputs, this many, are also judged together
_BLOCK = 2**21  # numbers at a time
_RIDGE = 0.01  # added to the correlations' diagonal, so that an exact dependence between inputs has some width


@dataclass(frozen=True, eq=False)
class Extent:
    """Summary statistics of the inputs that are numbers or dates.

    Attributes:
        inputs: (k,): their positions among all the inputs.
        edges: (k, 2 × stretches): where each stretch near fitted values begins and ends, padded with infinity.
        centre: (j,): the mean of the first j of them.
        whitening: (j, j): `|(x - centre) @ whitening|` is their Mahalanobis distance.
        radius: The distance from which a row is far.
    """

    inputs: np.ndarray
    edges: np.ndarray
    centre: np.ndarray
    whitening: np.ndarray
    radius: float

    @classmethod
    def of(cls, x: np.ndarray, inputs: np.ndarray) -> Extent:
        stretches = [_stretches(x[:, index]) for index in inputs]
        edges = np.full((len(inputs), max(map(len, stretches), default=0)), np.inf)
        for row, found in zip(edges, stretches, strict=True):
            row[: len(found)] = found
        joint = inputs[:_MOST_JOINT]
        centre = np.array([x[:, index].mean(dtype=float) for index in joint])
        scale = np.array([x[:, index].std(dtype=float) or 1.0 for index in joint])
        # At most half of the rows give the correlations, so that the others show how far out new rows lie.
        some = (x[:: 2 + len(x) * len(joint) // _BLOCK, joint] - centre) / scale
        variances, axes = np.linalg.eigh(some.T @ some / len(some))
        whitening = axes / np.sqrt(variances + _RIDGE) / scale[:, None]
        return cls(inputs, edges, centre, whitening, REACH * float(_distances(x, joint, centre, whitening).max()))

    def outside(self, x: np.ndarray) -> np.ndarray:
        """(rows, k): whether each value lies beyond the fitted ones, or in a wide gap between them."""
        found = np.empty((len(x), len(self.inputs)), bool)
        for position, (index, edges) in enumerate(zip(self.inputs, self.edges, strict=True)):
            found[:, position] = np.searchsorted(edges, x[:, index]) % 2 == 0
        return found

    def jointly_outside(self, x: np.ndarray) -> np.ndarray:
        """(rows,): whether the values, taken together, are unlike those of any fitted row."""
        return _distances(x, self.inputs[: len(self.centre)], self.centre, self.whitening) > self.radius


def _stretches(values: np.ndarray) -> np.ndarray:
    values = np.sort(values.astype(float))
    margin = max(MARGIN * values.std(), np.spacing(np.abs(values).max()))
    breaks = np.flatnonzero(np.diff(values) > 2 * margin)
    return np.column_stack([values[np.r_[0, breaks + 1]] - margin, values[np.r_[breaks, -1]] + margin]).ravel()


def _distances(x: np.ndarray, joint: np.ndarray, centre: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    blocks = np.array_split(x, 1 + len(x) * len(joint) // _BLOCK)
    return np.concatenate([np.linalg.norm((block[:, joint] - centre) @ whitening, axis=1) for block in blocks])
