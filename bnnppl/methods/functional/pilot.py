"""A first answer in closed form: GP regression with the prior's first two moments. FBNN takes its settings from it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from bnnppl.methods.functional.process import Moments
from bnnppl.program.scaling import Affine

_NOISE_LEVELS = np.geomspace(1e-3, 10, 81)  # that are tried, as shares of the targets' spread
_FREEDOM_OF_NETWORK = 3.0  # a network follows its rows more closely than the GP: by about this factor in freedom


@dataclass(frozen=True, eq=False)
class Pilot:
    mean: np.ndarray  # (rows, outputs), at all the prior's rows
    spread: np.ndarray  # (outputs,): of the targets
    noise: np.ndarray  # (outputs,): that of the best marginal likelihood
    error: np.ndarray  # (outputs,): the root mean square error on a row that is left out
    freedom: float  # how many numbers the data determines in each output: tr K (K + noise² I)⁻¹
    seen: int  # rows

    @classmethod
    def of(cls, prior: Moments, values: np.ndarray, pooled: bool = False) -> Self:
        """Given noisy `values` at the prior's first rows. `pooled` outputs share their spread and their noise."""
        seen, spread = len(values), Affine.of(values).scale
        if pooled:
            spread = np.full_like(spread, Affine.of(values.ravel()).scale)
        spectrum, basis = np.linalg.eigh(prior.covariance[:seen, :seen])
        spectrum = np.maximum(spectrum, 0)[:, None]
        rotated = basis.T @ ((values - prior.mean[:seen]) / prior.scale)
        levels = _NOISE_LEVELS[:, None] * spread / prior.scale
        costs = [np.sum(rotated**2 / (spectrum + level**2) + np.log(spectrum + level**2), 0) for level in levels]
        best = np.argmin(np.sum(costs, 1)) if pooled else np.argmin(costs, 0)
        noise = levels[best, np.arange(len(spread))]
        inverse = 1 / (spectrum + noise**2)
        solved = basis @ (rotated * inverse)
        left_out = solved / (basis**2 @ inverse)  # Rasmussen and Williams (2006), equation 5.12
        mean = prior.mean + prior.scale * (prior.covariance[:, :seen] @ solved)
        error = prior.scale * np.sqrt(np.mean(left_out**2, 0))
        return cls(mean, spread, prior.scale * noise, error, float(np.sum(spectrum * inverse, 0).mean()), seen)

    def kl_weight(self, rows: int, batch_size: int) -> float:
        """A measurement set shows the KL of no more numbers than it has rows, so its KL is scaled up to all of them.

        With weight λ, the variance at a training input is about noise² · λ · batch_size / rows. It is held to half of
        noise²: with all of it, as under the paper's λ = rows / batch_size, a learned noise level runs away.
        """
        return max(min(_FREEDOM_OF_NETWORK * self.freedom, rows / 2) / batch_size, 1.0)

    def least_noise(self, rows: int, batch_size: int) -> np.ndarray:
        """The noise at which a network that interpolates its rows still allows for `error`.

        The KL on a few rows hardly stops it from interpolating. The floor sinks if it has more rows than the pilot.
        """
        share = self.seen / rows / (1 + self.kl_weight(rows, batch_size) * batch_size / rows)
        return np.maximum(self.error * math.sqrt(share), _NOISE_LEVELS[0] * self.spread)
