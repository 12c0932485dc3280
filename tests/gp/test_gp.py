"""Kernels and exact regression, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peer

import bnnppl as bp
from bnnppl import gp

RNG = np.random.default_rng(0)
X, X_NEW = RNG.normal(size=(80, 2)), RNG.normal(size=(7, 2))
Y = 3 + 2 * np.sin(2 * X[:, 0]) + 0.2 * RNG.normal(size=80)


@pytest.mark.parametrize(
    ("kernel", "expected", "columns"),
    [
        (gp.RBF([0.5, 2.0], variance=3), 3 * peer.RBF([0.5, 2.0]), 2),
        (gp.RBF(4.0), peer.RBF(4.0), 30),
        *((gp.Matern(0.7, nu=nu), peer.Matern(0.7, nu=nu), 2) for nu in (0.5, 1.5, 2.5)),
        (gp.Periodic(1.3, 0.6), peer.ExpSineSquared(0.6, 1.3), 1),
        (
            np.float64(2) * (gp.Linear() + gp.Constant(0.5)) * gp.RBF(2.0) + gp.RBF() * 0.1,
            2 * (peer.DotProduct(0) + 0.5) * peer.RBF(2.0) + 0.1 * peer.RBF(),
            2,
        ),
    ],
    ids=str,
)
def test_kernels(kernel, expected, columns):
    a, b = np.split(np.random.default_rng(1).normal(size=(9, columns)), [5])
    np.testing.assert_allclose(kernel(a, b), expected(a, b), atol=1e-12)


def test_regression_with_given_hyperparameters():
    ours = gp.fit(2 * gp.RBF([0.8, 3.0]), X, Y, noise=0.3, offset=0)
    theirs = GaussianProcessRegressor(2 * peer.RBF([0.8, 3.0]), alpha=0.09, optimizer=None).fit(X, Y)
    mean, covariance = theirs.predict(X_NEW, return_cov=True)
    np.testing.assert_allclose(ours.mean(X_NEW), mean, atol=1e-9)
    np.testing.assert_allclose(ours.covariance(X_NEW), covariance, atol=1e-9)
    np.testing.assert_allclose(ours.std(X_NEW, noise=True) ** 2, np.diag(covariance) + 0.09, atol=1e-9)
    assert ours.log_marginal_likelihood == pytest.approx(theirs.log_marginal_likelihood_value_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fitting_reaches_the_best_marginal_likelihood_in_any_units():
    ours = gp.fit(gp.RBF(), X, Y)
    theirs = GaussianProcessRegressor(1.0 * peer.RBF([1.0, 1.0]) + peer.WhiteKernel()).fit(X, Y - Y.mean())
    assert ours.log_marginal_likelihood == pytest.approx(theirs.log_marginal_likelihood_value_, abs=0.05)
    assert ours.kernel.lengthscale[1] > 10 * ours.kernel.lengthscale[0]
    scaled = gp.fit(gp.RBF(), 1e9 + 1e3 * X, 1e-4 * Y)
    np.testing.assert_allclose(1e4 * scaled.mean(1e9 + 1e3 * X_NEW), ours.mean(X_NEW), atol=0.02)


def test_only_what_is_left_out_is_fitted_and_a_large_table_is_tuned_on_a_subset():
    x = np.random.default_rng(2).uniform(0, 20, 20_000)
    y = 4 * np.sin(2 * np.pi * x / 1.7) + 0.1 * np.random.default_rng(3).normal(size=len(x))
    fitted = gp.fit(gp.Periodic() + 0.1 * gp.RBF(5.0), x, y, tuning_rows=80)
    assert fitted.kernel.left.period == pytest.approx(1.7, abs=0.005)
    assert (fitted.kernel.right.lengthscale, fitted.kernel.right.variance) == (5.0, 0.1)
    assert fitted.noise == pytest.approx(0.1, rel=0.3)
    with pytest.raises(bp.DataError, match="up to 10,000 rows"):
        fitted.mean(x[:3])


def test_a_multiple_fixes_the_size_of_a_whole_product():
    for kernel in (3 * gp.RBF(1.0) * gp.Periodic(1.0, 1.0), 3 * (gp.RBF(1.0) * gp.Periodic(1.0, 1.0))):
        fitted = gp.fit(kernel, X, Y, noise=1.0).kernel
        assert fitted.left.variance * fitted.right.variance == 3


def test_columns_are_matched_by_name():
    fitted = gp.fit(2 * gp.RBF([0.8, 3.0]), pd.DataFrame(X, columns=["a", "b"]), Y, noise=0.3)
    np.testing.assert_array_equal(fitted.mean(pd.DataFrame(X_NEW[:, ::-1], columns=["b", "a"])), fitted.mean(X_NEW))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gp.RBF(-1.0), "lengthscale must be a positive number"),
        (lambda: gp.Periodic(period="year"), "period must be"),
        (lambda: gp.Matern(nu=2), "nu must be"),
        (lambda: -1 * gp.RBF(), "positive number"),
        (lambda: gp.RBF([1, 2, 3])(X), "3 entries, but x has 2 columns"),
        (lambda: gp.fit(gp.RBF, X, Y), "kernel must be"),
        (lambda: gp.fit(gp.RBF(), X, np.where(np.arange(80) == 4, np.nan, Y)), "nan at row 4"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
