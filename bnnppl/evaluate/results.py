"""What a comparison keeps about each fit: a few numbers and short arrays, never the draws at the test rows."""

from dataclasses import dataclass, field

import numpy as np

from bnnppl.evaluate.monte_carlo import Gap
from bnnppl.evaluate.scoring import HeldOut
from bnnppl.evaluate.views import Band, View
from bnnppl.posterior import Diagnosis, Posterior

FLOOR = "floor"


@dataclass(frozen=True)
class Region:
    """A posterior's predictions at one set of inputs, set against the reference's."""

    distances: dict[str, float]
    gap: Gap  # of the distance that ranks: w2 or total_variation
    spreads: np.ndarray  # the epistemic standard deviation at each input
    spread_ratio: float  # to the reference's
    confidence: float  # the mean probability of the top class; NaN in regression


@dataclass(frozen=True)
class Measurement:
    """Everything measured about one posterior."""

    seconds: float
    scores: dict[str, float]
    held_out: HeldOut
    calibration: tuple[np.ndarray, np.ndarray]  # probabilities, and how often the events with them happened
    regions: dict[str, Region]  # "near" (the test rows) and "far"
    bands: list[Band]  # one for each view


@dataclass(frozen=True)
class Result:
    """One method's outcome. With several seeds, numbers are means; arrays and the posterior are the first run's."""

    name: str
    posterior: Posterior
    diagnosis: Diagnosis
    measured: Measurement
    other_target: str | None = None  # how its target differs from the reference's


@dataclass(frozen=True)
class Setting:
    """What was compared on what."""

    is_classification: bool
    target_name: str
    train_rows: int
    test_rows: int
    scored_rows: int  # of the test rows
    distance_rows: int  # of the scored rows
    far_rows: int
    budget: float | None  # None if the reference came fitted
    seed: int
    repeats: int
    views: list[View] = field(repr=False)

    @property
    def distance(self) -> str:
        """The column that ranks the methods."""
        return "total_variation" if self.is_classification else "w2"
