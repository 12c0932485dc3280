"""How much of a measured distance is Monte Carlo error, and which differences between methods are real.

Two sets of draws from the very same posterior are some distance apart, the more so the fewer and the more
autocorrelated they are. Both that offset and the scatter around it are estimated by balanced half-sampling: each side
is cut into eight runs of consecutive draws, which keeps their autocorrelation, and a Hadamard matrix deals the runs
into two halves in seven orthogonal ways.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import hadamard

Distance = Callable[[np.ndarray, np.ndarray], float]

RUNS = 8
MOST_DRAWS = 4000  # longer samples are thinned first, which can only overstate their error
FEWEST_DRAWS = 2 * RUNS  # fewer are not a sample of the answer but the answer itself: an ensemble, a point estimate
STANDARD_ERRORS = 2.5


@dataclass(frozen=True)
class Gap:
    """A measured distance from the reference, with the range in which endless draws would put it."""

    value: float
    noise: float  # what an exact method would measure, with draws as few and as correlated as these
    standard_error: float

    @property
    def low(self) -> float:
        # By the triangle inequality, finite draws add at most `noise` on average.
        return max(self.value - self.noise - STANDARD_ERRORS * self.standard_error, 0.0)

    @property
    def high(self) -> float:
        # The distances are convex, so finite draws take nothing away on average.
        return self.value + STANDARD_ERRORS * self.standard_error


def sampling_error(draws: np.ndarray, distance: Distance) -> float:
    """The typical distance between `draws` (draw, ...) and the distribution that they come from.

    Errors go as 1/sqrt(n) and add in squares, so two halves are sqrt(2/n + 2/n) apart: twice the whole sample's error.
    """
    if len(draws) < FEWEST_DRAWS:
        return 0.0
    return _root_mean_square([distance(*halves) / 2 for halves in _halves(draws)])


def measure_gap(draws: np.ndarray, reference: np.ndarray, distance: Distance, reference_error: float) -> Gap:
    """The distance between two sets of draws, chain after chain, given the reference's `sampling_error`."""
    swings = [
        (distance(ours[0], theirs[0]) - distance(ours[1], theirs[1])) / 2
        for ours, theirs in zip(_halves(draws), _halves(reference), strict=True)
    ]
    noise = float(np.hypot(sampling_error(draws, distance), reference_error))
    return Gap(distance(draws, reference), noise, _root_mean_square(swings))


def pool(gaps: Sequence[Gap]) -> Gap:
    """The mean over runs with different seeds. They share the reference, so its error is not averaged away."""
    values = [gap.value for gap in gaps]
    between_seeds = np.std(values, ddof=1) / np.sqrt(len(gaps)) if len(gaps) > 1 else 0.0
    within_runs = _root_mean_square([gap.standard_error for gap in gaps])
    noise = _root_mean_square([gap.noise for gap in gaps])
    return Gap(float(np.mean(values)), noise, float(max(between_seeds, within_runs)))


def rank(gaps: Mapping[str, Gap]) -> dict[str, int]:
    """For each name, one more than the number of others that are nearer beyond Monte Carlo error. Nearest first."""
    ranks = {name: 1 + sum(other.high < gap.low for other in gaps.values()) for name, gap in gaps.items()}
    return {name: ranks[name] for name in sorted(gaps, key=lambda name: (ranks[name], gaps[name].value))}


def _halves(draws: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    draws = draws[:: -(-len(draws) // MOST_DRAWS)]
    run = np.arange(len(draws)) * RUNS // len(draws)
    for signs in hadamard(RUNS)[1:]:
        yield (draws, draws) if len(draws) < FEWEST_DRAWS else (draws[signs[run] > 0], draws[signs[run] < 0])


def _root_mean_square(values: Sequence[float]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
