"""The scikit-learn estimators, and the defaults that they use."""

import pickle

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bnnppl as bp
from bnnppl import defaults
from tests.problems import linear, weight

QUICK = bp.MCLMC(chains=2, warmup=20, draws=50, max_steps=32)


def listings(rows, seed):
    """A table with text, dates and gaps, its true prices, and their noise."""
    rng = np.random.default_rng(seed)
    area, town, days = rng.uniform(30, 150, rows), rng.integers(3, size=rows), rng.integers(1000, size=rows)
    frame = pd.DataFrame({"area": area, "town": np.array(["Ayr", "Bath", "Cork"])[town]})
    frame["listed"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    frame["floor"] = np.where(rng.random(rows) < 0.2, np.nan, rng.integers(5, size=rows))
    price, noise = 2e3 * area + np.array([0, 8e4, -3e4])[town] + 50 * days, 150 * area
    return frame, price + noise * rng.normal(size=rows), price, noise


TRAIN, PRICES, *_ = listings(300, 0)
TEST, TEST_PRICES, TRUTH, NOISE = listings(300, 1)


@pytest.fixture(scope="module")
def regressor():
    return bp.BNNRegressor().fit(TRAIN, PRICES)


def test_the_default_regressor_is_near_the_truth_in_the_targets_units(regressor):
    prediction = regressor.predict_distribution(TEST)
    low, high = prediction.interval(0.9)
    assert prediction.log_prob(TEST_PRICES).mean() > stats.norm(TRUTH, NOISE).logpdf(TEST_PRICES).mean() - 0.08
    assert 0.85 < np.mean((low < TEST_PRICES) & (high > TEST_PRICES)) < 0.95
    assert np.corrcoef(prediction.aleatoric_std, NOISE)[0, 1] > 0.8
    np.testing.assert_array_equal(regressor.predict(TEST, return_std=True), (prediction.mean, prediction.std))


def test_columns_are_matched_by_name(regressor):
    shuffled = TEST.iloc[:, ::-1].assign(note="unused")
    np.testing.assert_array_equal(regressor.predict(shuffled), regressor.predict(TEST))
    assert np.isfinite(regressor.predict(TEST.assign(town="Derry", area=np.nan))).all()
    with pytest.raises(bp.DataError, match="area"):
        regressor.predict(TEST.drop(columns="area"))


def test_a_fitted_estimator_travels_between_processes(regressor):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(regressor)).predict(TEST), regressor.predict(TEST))


def test_the_classifier_takes_text_labels_in_a_pipeline_and_a_search():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    truth = special.softmax(x @ [[3, 0, -3], [0, 3, 0]], axis=1)
    labels = np.array(["Low", "high", "low"])[(rng.random((300, 1)) > truth.cumsum(1)).sum(1)]
    pipeline = make_pipeline(StandardScaler(), bp.BNNClassifier(method=QUICK))
    search = GridSearchCV(pipeline, {"bnnclassifier__random_state": [0]}, cv=2, scoring="neg_log_loss", refit=False)
    assert search.fit(x, labels).best_score_ > -special.entr(truth).sum(1).mean() - 0.1
    pipeline.fit(x[:150], labels[:150])
    assert list(pipeline.classes_) == ["Low", "high", "low"]
    assert list(pipeline.predict([[2, -1], [0, 2], [-2, -1]])) == ["Low", "high", "low"]
    assert np.abs(pipeline.predict_proba(x[150:]) - truth[150:]).mean() < 0.06


@pytest.mark.parametrize(
    ("estimator", "y", "cause"),
    [
        (bp.BNNRegressor, np.where(np.arange(300) == 7, np.nan, PRICES), "NaN"),
        (bp.BNNRegressor, PRICES[:-1], "inconsistent numbers"),
        (bp.BNNClassifier, TRAIN["town"].mask(TRAIN.index == 7), "no label in row 7"),
        (bp.BNNClassifier, ["same"] * 300, "1 class"),
        (bp.BNNClassifier, PRICES, "continuous"),
    ],
)
def test_bad_targets_are_refused(estimator, y, cause):
    with pytest.raises(ValueError, match=cause):
        estimator().fit(TRAIN, y)


def test_a_users_model_keeps_its_column_of_ones():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(100), rng.normal(size=(100, 2))])
    estimator = bp.BNNRegressor(linear, bp.MAP()).fit(x, x @ [2, -1, 0.5] + 0.1 * rng.normal(size=100))
    np.testing.assert_allclose(estimator.predict(np.eye(3)), [2, -1, 0.5], atol=0.1)


def test_a_classifier_refuses_a_regression_model_before_fitting_it():
    with pytest.raises(bp.ModelError, match="not a Normal"):
        bp.BNNClassifier(linear).fit(np.eye(3), ["a", "b", "a"])


def test_a_later_fit_encodes_its_table_and_labels_as_the_estimator_did():
    def logistic(x, y=None):
        numpyro.sample("y", dist.Bernoulli(logits=x @ weight("w", 2)), obs=y)

    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    labels, method = np.where(frame["a"] > 0, 2, 1), bp.MAP(steps=200)
    first = bp.BNNClassifier(logistic, method).fit(frame, labels).posterior_
    second = bp.fit(logistic, frame[["b", "a"]], labels, method, init=first)
    np.testing.assert_allclose(second.samples["w"], first.samples["w"], atol=0.3)
    np.testing.assert_array_equal(second.predict(frame[["b", "a"]]).probs, second.predict(frame).probs)
    with pytest.raises(bp.DataError, match="y holds '0', but the earlier fit's classes are '1', '2'"):
        bp.fit(logistic, frame, labels - 1, method, init=first)


def test_methods_that_do_not_sample_get_a_network_that_suits_them():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 8))
    y = x[:, 0] + 0.5 * rng.normal(size=600)
    prediction = bp.BNNRegressor(method="laplace").fit(x[:100], y[:100]).predict_distribution(x[100:])
    assert prediction.log_prob(y[100:]).mean() > stats.norm(x[100:, 0], 0.5).logpdf(y[100:]).mean() - 0.15
    assert bp.BNNRegressor(method="pbp").fit(x[:100], y[:100]).score(x[100:], y[100:]) > 0.6


def test_only_large_tables_leave_full_batch_sampling():
    def name(rows, inputs):
        return defaults.method(np.broadcast_to(0.0, (rows, inputs))).name

    assert name(20, 3) == name(10_000, 16) == name(1_000, 5_000) == "mclmc"
    assert name(1_000_000, 1) == name(10_000, 200) == "ensemble"


@pytest.mark.slow
def test_whole_number_targets_do_not_make_the_noise_collapse():
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(100, 3)), 3, axis=0)
    y = np.repeat(np.rint(x[::3, 0] + 0.5 * rng.normal(size=100)), 3)
    prediction = bp.BNNRegressor().fit(x, y).predict_distribution(x)
    assert prediction.noise_draws.min() >= 0.5
    assert prediction.log_prob(y).max() < 0


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [bp.BNNRegressor(), bp.BNNClassifier()], ids=repr)
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(r["status"] == "passed" for r in results) > 45
