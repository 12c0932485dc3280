import numpy as np
import pytest
from scipy.signal import lfilter

from bnnppl.evaluate.monte_carlo import Gap, measure_gap, pool, rank, sampling_error
from bnnppl.metrics import wasserstein2


def chains(rng, count, draws, correlation, inputs=8):
    """Stationary AR(1) chains with standard normal margins, one after another."""
    noise = rng.normal(size=(count, draws + 100, inputs))
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=1)[:, 100:].reshape(-1, inputs)


def gap(draws, reference):
    return measure_gap(draws, reference, wasserstein2, sampling_error(reference, wasserstein2))


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_noise_is_the_distance_that_exact_draws_show_however_correlated(correlation):
    rng = np.random.default_rng(0)
    gaps = [gap(chains(rng, 2, 400, correlation), chains(rng, 4, 250, 0.3)) for _ in range(30)]
    assert np.mean([g.noise for g in gaps]) == pytest.approx(np.mean([g.value for g in gaps]), rel=0.12)
    assert np.mean([g.low > 0 for g in gaps]) <= 0.1


def test_the_range_holds_the_true_distance_and_excludes_zero():
    rng = np.random.default_rng(1)
    for _ in range(10):
        measured = gap(0.4 + 0.7 * chains(rng, 2, 400, 0.5), chains(rng, 4, 250, 0.3))
        assert 0.2 < measured.low < 0.5 < measured.high < 0.65


def test_exact_methods_tie_whatever_their_number_of_draws_and_a_wrong_one_comes_last():
    rng = np.random.default_rng(2)
    reference = chains(rng, 4, 500, 0.3)
    methods = {"wrong": 0.5 * chains(rng, 1, 1000, 0), "few": chains(rng, 1, 150, 0), "many": chains(rng, 4, 2000, 0)}
    gaps = {name: gap(draws, reference) for name, draws in methods.items()}
    assert gaps["few"].value > 2 * gaps["many"].value
    assert list(rank(gaps).items()) == [("many", 1), ("few", 1), ("wrong", 3)]


def test_a_point_estimate_is_not_excused_as_noise():
    measured = gap(np.zeros((1, 8)), chains(np.random.default_rng(3), 4, 500, 0))
    assert 0.85 < measured.low < 1 < measured.high


def test_seeds_that_disagree_widen_the_range():
    pooled = pool([Gap(1.0, 0.1, 0.01), Gap(2.0, 0.1, 0.01)])
    assert (pooled.value, pooled.noise, pooled.standard_error) == pytest.approx((1.5, 0.1, 0.5))
