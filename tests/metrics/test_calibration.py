import numpy as np
import pytest
from scipy import stats

from bnnppl import DataError, metrics


def test_confidence_of_90_percent_with_accuracy_of_70_gives_an_error_of_20():
    probs, y = np.tile([0.9, 0.1], (10, 1)), np.arange(10) >= 7
    assert metrics.calibration_error(probs, y) == pytest.approx(0.2)
    assert metrics.accuracy(probs, y) == pytest.approx(0.7)


@pytest.mark.parametrize("bins", [1, 4, 15])
def test_calibration_error_matches_a_loop_over_bins_with_rows_on_their_edges(bins):
    rng = np.random.default_rng(0)
    probs = np.vstack([rng.dirichlet([0.5] * 3, 300), [[1, 0, 0]] * 20, [[0.75, 0.25, 0]] * 20])
    y = rng.integers(3, size=len(probs))
    confidence, expected = probs.max(1), 0
    for b in range(bins):
        inside = (confidence > b / bins) & (confidence <= (b + 1) / bins)
        if inside.any():
            expected += inside.mean() * abs((probs.argmax(1) == y)[inside].mean() - confidence[inside].mean())
    assert metrics.calibration_error(probs, y, bins=bins) == pytest.approx(expected)


def test_a_column_of_targets_meets_predictions_row_by_row_and_masked_ones_are_left_out():
    assert metrics.rmse([1.0, 2.0, 3.0], [[4.0], [-2.0], [np.nan]]) == pytest.approx(np.sqrt(12.5))
    assert metrics.accuracy([[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]], [[0], [0], [np.nan]]) == 0.5


@pytest.mark.parametrize(
    ("probs", "y", "message"),
    [
        ([[0.9, 0.1], [0.2, 0.8]], [1, 2], r"0 to 1, but y holds \[2"),
        ([[0.9, 0.1], [0.2, 0.8]], [0, 1, 1], r"shape \(3,\)"),
        ([0.9, 0.1], [0, 1], "row, class"),
        ([[2.0, -1.0], [0.3, 4.0]], [0, 1], "logits"),
    ],
)
def test_bad_input_is_named(probs, y, message):
    with pytest.raises(DataError, match=message):
        metrics.calibration_error(probs, y)


def test_intervals_half_as_wide_as_they_should_be_cover_as_the_normal_table_says():
    cdf = stats.norm.cdf(2 * stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000))
    levels = np.arange(1, 20) / 20
    expected = 2 * stats.norm.cdf(stats.norm.ppf(0.5 + levels / 2) / 2) - 1
    np.testing.assert_allclose(metrics.coverage(cdf, levels), expected, atol=1e-3)
    assert metrics.coverage_error(cdf) == pytest.approx(np.mean(levels - expected), abs=1e-3)


def test_a_true_model_of_small_counts_is_calibrated():
    counts = stats.poisson(0.7)
    y = counts.ppf((np.arange(10_000) + 0.5) / 10_000)
    assert metrics.coverage_error(counts.cdf(y), below=counts.cdf(y - 1)) < 1e-3
    assert metrics.coverage_error(counts.cdf(y)) > 0.05
