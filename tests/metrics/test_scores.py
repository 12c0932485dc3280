import numpy as np
import pytest
from scipy import integrate, stats
from sklearn import metrics as sklearn

from bnnppl import DataError, metrics
from bnnppl.metrics.ranking import weighted_areas

rng = np.random.default_rng(0)
PROBS = rng.dirichlet([1, 1, 1], 200)
LABELS = np.array([rng.choice(3, p=p) for p in PROBS])


def test_class_scores_equal_scikit_learns():
    assert metrics.log_likelihood(PROBS, LABELS) == pytest.approx(-sklearn.log_loss(LABELS, PROBS))
    assert metrics.auc(PROBS, LABELS) == pytest.approx(sklearn.roc_auc_score(LABELS, PROBS, multi_class="ovr"))
    each = [sklearn.brier_score_loss(c == LABELS, PROBS[:, c]) for c in range(3)]
    assert metrics.brier(PROBS, LABELS) == pytest.approx(sum(each))


@pytest.mark.parametrize("classes", [2, 10])
def test_uniform_predictions_have_a_brier_score_of_one_less_one_over_the_classes(classes):
    assert metrics.brier(np.full((5, classes), 1 / classes), [0, 1, 1, 0, 1]) == pytest.approx(1 - 1 / classes)


def test_the_auc_of_one_class_is_nan():
    assert np.isnan(metrics.auc(PROBS[:5], [1] * 5))


def test_crps_is_the_integral_of_the_squared_gap_between_distribution_functions():
    truth, y = stats.gamma(2.0), np.array([0.5, 4.0, np.nan])
    samples = rng.permutation(truth.ppf((np.arange(4000) + 0.5) / 4000))[:, None].repeat(3, 1)
    integrals = [
        integrate.quad(lambda t: truth.cdf(t) ** 2, 0, v)[0] + integrate.quad(lambda t: truth.sf(t) ** 2, v, 60)[0]
        for v in y[:2]
    ]
    assert metrics.crps(samples, y) == pytest.approx(np.mean(integrals), rel=1e-3)


def test_crps_is_unbiased_with_three_samples():
    at_the_mean = (np.sqrt(2) - 1) / np.sqrt(np.pi)
    assert metrics.crps(rng.normal(size=(3, 40_000)), np.zeros(40_000)) == pytest.approx(at_the_mean, rel=0.02)
    with pytest.raises(DataError, match="two samples"):
        metrics.crps([[1.0]], [1.0])


def test_an_interval_includes_its_ends():
    low, high = [0, 0, 0, 0], [1, 1, 2, 4]
    assert metrics.interval_coverage(low, high, [[1], [2], [0], [np.nan]]) == pytest.approx(2 / 3)
    assert metrics.interval_width(low, high) == 2


def test_auroc_counts_pairs_with_ties_as_a_half():
    inside, outside = rng.integers(5, size=40), rng.integers(7, size=30)
    assert metrics.auroc(inside, outside) == pytest.approx((np.sign(outside[:, None] - inside).mean() + 1) / 2)


def test_weighted_areas_equal_scikit_learns():
    values, positive, weights = PROBS[:, 0].round(1), LABELS == 0, rng.poisson(1, (200, 3)).astype(float)
    expected = [sklearn.roc_auc_score(positive, values, sample_weight=column) for column in weights.T]
    np.testing.assert_allclose(weighted_areas(values, positive, weights), expected)
    assert np.isnan(weighted_areas(values, positive, weights * positive[:, None])).all()
