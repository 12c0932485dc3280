"""The search for quantiles, on mixtures made to be hard for it."""

import numpy as np
import pytest
from scipy import stats

from bnnppl.posterior.quantiles import invert

RNG = np.random.default_rng(0)
NORMAL, OTHER = RNG.normal(size=(2, 30, 200))
CONTINUOUS = {
    "near normal": stats.norm(0.5 * NORMAL, np.exp(0.1 * OTHER)),
    "scales far apart": stats.norm(NORMAL, np.exp(6 * OTHER)),
    "narrow peaks": stats.norm(NORMAL, 1e-3),
    "tiny": stats.norm(1e-15 * NORMAL, 1e-15),
    "no moments": stats.cauchy(1e4 + NORMAL, 50),
    "bounded below": stats.lognorm(3, scale=np.exp(NORMAL)),
    "bounded": stats.beta(np.exp(NORMAL / 4), np.exp(OTHER / 4)),
}


def search(each, level, whole=False):
    """The quantiles, and how many evaluations they took."""
    calls = []

    def cdf(points):
        calls.append(points)
        return each.cdf(points).mean(0).astype(np.float32)

    mean, std = each.mean().mean(0), np.sqrt(each.mean().var(0) + each.var().mean(0))
    return invert(cdf, level, mean.astype(np.float32), std, whole), len(calls)


@pytest.mark.parametrize("level", [0.001, 0.05, 0.5, 0.95])
@pytest.mark.parametrize("case", CONTINUOUS)
def test_continuous(case, level):
    each = CONTINUOUS[case]
    found, _ = search(each, level)
    slack = 3e-3 * (case in ("narrow peaks", "scales far apart"))  # their distribution functions all but jump
    below, above = (stats.norm.ppf(each.cdf(found + shift).mean(0)) for shift in (-slack, slack))
    assert (below < stats.norm.ppf(level) + 3e-3).all()
    assert (above > stats.norm.ppf(level) - 3e-3).all()


@pytest.mark.parametrize("level", [0.001, 0.05, 0.5, 0.95])
@pytest.mark.parametrize("rate", [1e-4, 1, 3e4])
def test_whole_numbers(rate, level):
    each = stats.poisson(rate * np.exp(NORMAL))
    found, _ = search(each, level, whole=True)
    assert (found == found.round()).all()
    assert (each.cdf(found - 1).mean(0) < level + 1e-7).all()
    assert (each.cdf(found).mean(0) > level - 1e-7).all()


def test_a_usual_mixture_takes_few_evaluations():
    found, calls = search(CONTINUOUS["near normal"], 0.05)
    assert calls <= 3
    np.testing.assert_allclose(CONTINUOUS["near normal"].cdf(found).mean(0), 0.05, atol=2e-5)


def test_a_spread_below_rounding_gives_the_centre_and_no_distribution_gives_nan():
    found, calls = search(stats.norm(np.array([[1000.0, np.nan]]), 1e-9), 0.95)
    np.testing.assert_allclose(found, [1000, np.nan], rtol=2e-7)
    assert calls < 10
