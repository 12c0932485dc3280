"""Whether a method's uncertainty is of use: scores, calibration, shift, out-of-distribution detection and referral."""

from bnnppl.evaluate.uncertainty.corruptions import corrupt
from bnnppl.evaluate.uncertainty.detection import out_of_distribution, uncertainty_cdf
from bnnppl.evaluate.uncertainty.referring import referral
from bnnppl.evaluate.uncertainty.scoring import calibration, scores
from bnnppl.evaluate.uncertainty.shifting import shift
from bnnppl.evaluate.uncertainty.temperature import TemperatureScaled, temperature_scaling

__all__ = [
    "TemperatureScaled",
    "calibration",
    "corrupt",
    "out_of_distribution",
    "referral",
    "scores",
    "shift",
    "temperature_scaling",
    "uncertainty_cdf",
]
