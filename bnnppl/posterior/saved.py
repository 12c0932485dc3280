"""What a loaded fit knows of the rows that it no longer has."""

from dataclasses import dataclass

import numpy as np

from bnnppl.posterior.diagnosis import Diagnosis
from bnnppl.posterior.predictors import Predictor
from bnnppl.program.rows import Inputs, fingerprint


@dataclass(frozen=True, eq=False)
class Saved:
    predictor: Predictor  # the diagnosis and the statistics hold for no other
    diagnosis: Diagnosis
    batch_statistics: dict[str, np.ndarray]
    examples: Inputs  # made-up rows that the model can take
    rows: int
    inputs_digest: str


def digest_of(x: Inputs) -> str:
    return fingerprint(x, np.empty(0))
