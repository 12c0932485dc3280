import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn import metrics as sklearn

import bnnppl as bp
from bnnppl.evaluate.uncertainty.temperature import ScaledClasses
from tests.problems import NOISE, weight


def given(probs):
    return ScaledClasses(np.log(probs), 1.0)


def mean_distance(shift, sd):
    return stats.foldnorm.mean(np.abs(shift) / sd, scale=sd)


def test_regression_scores_equal_those_of_the_normal_mixture(regressor, x, targets, slopes):
    means = slopes @ x.T
    cdf = stats.norm.cdf(targets, means, NOISE).mean(0)
    highs = [
        [optimize.brentq(lambda t, m=m, q=q: special.ndtr((t - m) / NOISE).mean() - q, -20, 20) for q in (0.1, 0.9)]
        for m in means.T
    ]
    levels = np.arange(1, 20) / 20
    covered = (np.abs(cdf - 0.5) <= levels[:, None] / 2).mean(1)
    row = bp.evaluate.scores(regressor, x, targets, level=0.8).loc["posterior"]
    assert row.log_likelihood == pytest.approx(np.log(stats.norm.pdf(targets, means, NOISE).mean(0)).mean())
    assert row.rmse == pytest.approx(sklearn.root_mean_squared_error(targets, means.mean(0)))
    between = mean_distance(means[:, None] - means, NOISE * 2**0.5).mean()
    assert row.crps == pytest.approx(mean_distance(means - targets, NOISE).mean() - between / 2, rel=0.005)
    assert row.coverage == pytest.approx(covered[15])
    assert row.width == pytest.approx(np.diff(highs).mean(), rel=1e-4)
    assert row.calibration_error == pytest.approx(np.abs(covered - levels).mean())
    curve = bp.evaluate.calibration(regressor, x, targets).loc["posterior"]
    np.testing.assert_allclose(curve.coverage, covered)
    np.testing.assert_allclose(curve.coverage_se, np.sqrt(covered * (1 - covered) / len(x)), rtol=0.1)


def test_class_scores_and_their_intervals_equal_scikit_learns_and_scipys(classifier, x, labels):
    prediction = classifier.predict(x)
    probs = special.softmax(x @ classifier.samples["w"][0], -1).mean(0)
    table = bp.evaluate.scores({"a": classifier, "b": prediction}, x, labels, resamples=3000)
    pd.testing.assert_series_equal(table.loc["a"], table.loc["b"], check_names=False)
    row = table.loc["a"]
    assert row.log_likelihood == pytest.approx(-sklearn.log_loss(labels, probs))
    assert row.accuracy == sklearn.accuracy_score(labels, probs.argmax(1))
    assert row.calibration_error == pytest.approx(bp.metrics.calibration_error(probs, labels))
    terms = np.square(probs - np.eye(3)[labels]).sum(1)
    peer = stats.bootstrap([terms], np.mean, method="percentile", rng=0)
    assert row.brier == pytest.approx(terms.mean())
    assert row.brier_se == pytest.approx(peer.standard_error, rel=0.05)
    assert [row.brier_low, row.brier_high] == pytest.approx(peer.confidence_interval, abs=0.15 * row.brier_se)
    assert list(bp.evaluate.scores(prediction, labels, resamples=0)) == list(table)[:4]


def test_the_reliability_curve_equals_scikit_learns(classifier, x, labels):
    from sklearn.calibration import calibration_curve

    probs = classifier.predict(x).probs
    accuracy, confidence = calibration_curve(probs.argmax(1) == labels, probs.max(1), n_bins=10, strategy="uniform")
    curve = bp.evaluate.calibration(classifier, x, labels).loc["posterior"]
    np.testing.assert_allclose(curve.index, confidence)
    np.testing.assert_allclose(curve.accuracy, accuracy)
    assert curve.rows.sum() == len(x)


def test_the_interval_of_a_calibration_error_near_zero_holds_it():
    confidence = np.repeat([0.6, 0.7, 0.8, 0.9], 100)
    y = np.tile(np.arange(100), 4) < np.round(100 * confidence)
    row = bp.evaluate.scores(given(np.stack([1 - confidence, confidence], 1)), y).iloc[0]
    assert row.calibration_error == pytest.approx(0, abs=1e-12)
    assert row.calibration_error_low == 0 < row.calibration_error_high


def test_several_labels_a_row_are_resampled_together_and_missing_ones_are_left_out(x, labels):
    probs, y = special.softmax(x, 1), np.where(np.arange(len(x)) < 50, np.nan, labels)
    twice = given(np.stack([probs, probs], 1)), np.stack([y, y], 1)
    for call in (bp.evaluate.scores, bp.evaluate.referral):
        expected = call(given(probs[50:]), labels[50:])
        expected[list(expected.filter(like="log_likelihood"))] *= 2
        pd.testing.assert_frame_equal(call(*twice), expected)


def test_a_true_model_of_counts_is_calibrated_and_cannot_be_temperature_scaled(x):
    def counts(x, y=None):
        numpyro.sample("y", dist.Poisson(weight("w", 1) ** 2 + 0 * x[:, 0]), obs=y)

    prediction = bp.Posterior.from_samples(counts, {"w": np.ones((1, 1, 1))}).predict(x)
    y = stats.poisson.ppf((np.arange(len(x)) + 0.5) / len(x), 1)
    curve = bp.evaluate.calibration(prediction, y).loc["prediction"]
    np.testing.assert_allclose(curve.coverage, curve.index, atol=0.005)
    with pytest.raises(bp.ModelError, match="Counts"):
        bp.evaluate.temperature_scaling(prediction, y)


def test_referring_the_errors_first_gives_the_accuracy_over_the_share():
    confidence, kept = np.linspace(0.99, 0.51, 100), np.array([0.29, 0.5, 0.8, 0.9, 1])
    table = bp.evaluate.referral(given(np.stack([confidence, 1 - confidence], 1)), np.arange(100) >= 70, kept=kept)
    np.testing.assert_allclose(table.accuracy, np.minimum(1, 0.7 / kept))
    np.testing.assert_allclose(table.random_accuracy, 0.7)
    np.testing.assert_array_equal(table.auc, [np.nan, np.nan, 1, 1, 1])


def test_referral_equals_sorting_and_cutting_each_resample(classifier, x, labels):
    prediction = classifier.predict(x)
    probs, doubt = prediction.probs, prediction.mutual_information

    def best(rows):
        return rows[np.argsort(doubt[rows])[:240]]

    row = bp.evaluate.referral(prediction, labels, by="mutual_information").loc["prediction", 0.6]
    kept, correct = best(np.arange(400)), probs.argmax(1) == labels
    assert row.accuracy == pytest.approx(correct[kept].mean())
    assert row.auc == pytest.approx(bp.metrics.auc(probs[kept], labels[kept]))
    assert row.random_auc == pytest.approx(bp.metrics.auc(probs, labels))
    slow = [correct[best(rows)].mean() for rows in np.random.default_rng(0).integers(400, size=(1000, 400))]
    assert row.accuracy_se == pytest.approx(np.std(slow), rel=0.1)


def test_ties_are_not_referred_in_the_order_of_the_rows():
    table = bp.evaluate.referral(given(np.tile([0.6, 0.4], (1000, 1))), np.arange(1000) >= 500, resamples=0)
    np.testing.assert_allclose(table.accuracy, 0.5, atol=0.05)


def test_regression_is_referred_by_the_predictive_sd(regressor, x, targets, slopes):
    means = slopes @ x.T
    kept = np.argsort(means.std(0))[:200]
    table = bp.evaluate.referral(regressor, x, targets)
    assert table.rmse["posterior", 0.5] == pytest.approx(bp.metrics.rmse(means.mean(0)[kept], targets[kept]))


def test_detection_equals_scikit_learns_auroc_and_scipys_distribution_function(classifier, regressor, x, slopes):
    inside, outside = classifier.predict(x), classifier.predict(x[:390] / 3)
    table = bp.evaluate.out_of_distribution(classifier, x, x[:390] / 3)
    assert table.auroc.item() == pytest.approx(bp.metrics.auroc(inside.entropy, outside.entropy))
    assert table.outside_se.item() == pytest.approx(stats.sem(outside.entropy), rel=0.1)
    np.testing.assert_array_equal(bp.evaluate.out_of_distribution({"a": inside}, {"a": outside}), table)
    curve = bp.evaluate.uncertainty_cdf(inside, outside).loc["prediction", "outside"]
    np.testing.assert_allclose(stats.ecdf(outside.entropy).cdf.evaluate(curve.entropy), curve.index, atol=1.01 / 390)
    spread = (slopes @ x.T).std(0)
    table = bp.evaluate.out_of_distribution(regressor, x, 2.5 * x)
    assert table.auroc.item() == pytest.approx(bp.metrics.auroc(spread, 2.5 * spread))


def test_the_temperature_of_two_classes_is_logistic_regression_also_where_probabilities_round_to_one(x):
    from sklearn.linear_model import LogisticRegression

    def logistic(x, y=None):
        numpyro.sample("y", dist.Bernoulli(logits=x @ weight("w", 3)), obs=y)

    posterior = bp.Posterior.from_samples(logistic, {"w": np.float32([[[40, 0, 0]]])})
    y = x[:, 0] + np.random.default_rng(0).logistic(size=len(x)) > 0
    peer = LogisticRegression(alpha=0, fit_intercept=False, tol=1e-8).fit(x[:, :1], y)
    scaled = bp.evaluate.temperature_scaling({"sure": posterior}, x, y)["sure"]
    assert scaled.temperature == pytest.approx(40 / peer.coef_.item(), rel=1e-3)
    np.testing.assert_allclose(scaled.predict(x).probs, peer.predict_proba(x[:, :1]), atol=1e-3)
    with pytest.raises(bp.DataError, match="predicted right"):
        bp.evaluate.temperature_scaling(posterior, x, x[:, 0] > 0)


def test_a_scaled_normal_has_the_variance_of_the_residuals(regressor, x, targets, slopes):
    alike = bp.Posterior.from_samples(regressor.model, {"w": slopes[[[0] * 20]]}, x)
    errors = targets - x @ slopes[0]
    sd = np.sqrt(np.mean(errors**2))
    scaled = bp.evaluate.temperature_scaling(alike, x, targets)
    assert scaled.temperature == pytest.approx((sd / NOISE) ** 2, rel=1e-4)
    row = bp.evaluate.scores(scaled, x, targets).loc["posterior, scaled"]
    assert row.log_likelihood == pytest.approx(stats.norm.logpdf(errors, scale=sd).mean())
    assert row.width == pytest.approx(2 * stats.norm.ppf(0.95) * sd, rel=1e-3)
    assert row.crps == pytest.approx(mean_distance(errors, sd).mean() - sd / np.sqrt(np.pi), rel=0.01)
    assert row.calibration_error == pytest.approx(bp.metrics.coverage_error(stats.norm.cdf(errors / sd)), abs=1e-3)


def test_bad_calls_are_named(classifier, regressor, x, labels):
    def log_normal(x, y=None):
        numpyro.sample("y", dist.LogNormal(x @ weight("w", 3)), obs=y)

    positive = bp.Posterior.from_samples(log_normal, regressor.samples, x)
    prediction, evaluate = classifier.predict(x), bp.evaluate
    for message, call in {
        "not a ndarray": lambda: evaluate.scores(prediction.probs, labels),
        "is empty": lambda: evaluate.scores({}, x, labels),
        "y is None": lambda: evaluate.scores(classifier, x),
        "x is None": lambda: evaluate.scores(classifier, y=labels),
        r"shape \(5,\)": lambda: evaluate.referral(prediction, labels[:5]),
        "0 to 2": lambda: evaluate.calibration(prediction, labels + 1),
        "not all of them": lambda: evaluate.scores(prediction, labels * np.nan),
        "one table": lambda: evaluate.scores({"a": classifier, "b": regressor}, x, labels),
        "shares above 0": lambda: evaluate.referral(prediction, labels, kept=[50]),
        "by must be 'std'": lambda: evaluate.referral(regressor, x, labels, by="entropy"),
        "x_outside": lambda: evaluate.out_of_distribution(classifier, x),
        "prediction outside": lambda: evaluate.out_of_distribution(prediction, x),
        "Pass the posterior": lambda: evaluate.shift(prediction, x, labels),
        "does not suit": lambda: evaluate.shift(classifier, x, labels, shifts="blur"),
        "row 0 has no density": lambda: evaluate.temperature_scaling(positive, x, -np.ones(len(x))),
        "rescale": lambda: evaluate.temperature_scaling(prediction, labels).predict(x),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
