"""What a file holds in the place of things that it must not: a traced model, and the fitted rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bnnppl.program import Numerics, Scaling
from bnnppl.program.rows import Inputs

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Structure:
    """How the model was traced, and the sites that it had."""

    numerics: Numerics
    scaling: Scaling
    rows: int
    target_shape: Shape | None  # of one row of y; None if y was never given
    target_dtype: str | None
    coupling: str | None
    sites: dict[str, Shape]  # in the order of the flat weights
    params: dict[str, list[Shape]]  # of each site's leaves, in the same order


@dataclass(frozen=True, eq=False)
class Probe:
    """Made-up inputs, and what the last draw gave for them."""

    inputs: Inputs
    outputs: dict[str, np.ndarray]
    on_cpu: bool
    # Only where draws are made from seeds: that draw's first random numbers, and the outputs at the central weights.
    noise: np.ndarray | None = None
    centre_outputs: dict[str, np.ndarray] | None = None


@dataclass(frozen=True, eq=False)
class Dropout:
    """`DropoutDraws`, without what is found again in the model."""

    seeds: Any
    vector: Any
    rate: float
    layers: dict[int, Shape]  # by their index among the model's layers
