import numpy as np
import pytest
from scipy import stats
from scipy.optimize import linear_sum_assignment

from bnnppl import DataError, metrics

QUANTILES = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)[:, None]


@pytest.mark.parametrize(("shift", "scale"), [(0, 2), (3, 1), (-1.5, 0.25)])
def test_distances_between_normals_have_their_closed_forms(shift, scale):
    draws = shift + scale * QUANTILES
    assert metrics.wasserstein2(draws, QUANTILES) == pytest.approx(np.hypot(shift, scale - 1), rel=1e-3)
    assert metrics.mean_error(10 * draws, 10 * QUANTILES) == pytest.approx(abs(shift), abs=1e-3)
    assert metrics.std_ratio(draws, QUANTILES) == pytest.approx(scale)


@pytest.mark.parametrize(("n", "m"), [(6, 6), (4, 7), (9, 6), (1, 5)])
def test_wasserstein2_is_the_cost_of_optimal_transport_for_any_two_sample_sizes(n, m):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(n, 3, 2)), rng.exponential(size=(m, 3, 2))
    costs = []
    for ours, theirs in zip(a.reshape(n, -1).T, b.reshape(m, -1).T, strict=True):
        cost = np.subtract.outer(ours.repeat(m), theirs.repeat(n)) ** 2
        costs.append(np.sqrt(cost[linear_sum_assignment(cost)].mean()))
    assert metrics.wasserstein2(a, b) == pytest.approx(np.mean(costs))


def test_wasserstein2_leaves_its_arguments_unsorted():
    draws = np.array([3.0, 1.0, 2.0])
    metrics.wasserstein2(draws, draws)
    assert draws.tolist() == [3, 1, 2]


def test_inputs_where_the_reference_is_certain_are_left_out_of_ratios():
    reference = QUANTILES * [1, 0, 2]
    assert metrics.mean_error(reference + np.array([1, 5, 14]), reference) == pytest.approx(5, rel=1e-3)
    assert metrics.std_ratio(QUANTILES * [1, 9, 1], reference) == pytest.approx(0.75)
    assert np.isnan(metrics.std_ratio(QUANTILES, 0 * QUANTILES))


def test_agreement_and_total_variation():
    ours = [[0.7, 0.2, 0.1], [0.1, 0.5, 0.4]]
    theirs = [[0.5, 0.3, 0.2], [0.1, 0.1, 0.8]]
    assert metrics.agreement(ours, theirs) == 0.5
    assert metrics.total_variation(ours, theirs) == pytest.approx(0.3)


@pytest.mark.parametrize("distance", [metrics.wasserstein2, metrics.mean_error, metrics.total_variation])
def test_mismatched_shapes_are_refused_not_broadcast(distance):
    with pytest.raises(DataError, match=r"\(5, 1\) and \(5, 3\)"):
        distance(np.ones((5, 1)), np.ones((5, 3)))
