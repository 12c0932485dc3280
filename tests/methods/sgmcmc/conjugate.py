"""A linear model with correlated inputs, and its exact posterior."""

import numpy as np
import numpyro
import numpyro.distributions as dist

NOISE = 0.5


def linear(x, y=None, scale=1.0, noise=NOISE):
    w = numpyro.sample("w", dist.Normal(0, scale).expand([x.shape[1]]).to_event(1))
    numpyro.sample("y", dist.Normal(x @ w, noise), obs=y)


def correlated(rows=200):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, 4)) @ np.linalg.cholesky(0.8 + 0.2 * np.eye(4)).T
    return x, x @ [1.0, -0.5, 0.3, 0.8] + NOISE * rng.standard_normal(rows)


def assert_conjugate(draws, x, y, temperature=1.0, scale=1.0, noise=NOISE):
    """Along each weight and each principal axis: means within 0.35 sd, and sds within 20%."""
    covariance = np.linalg.inv(x.T @ x / noise**2 + np.eye(x.shape[1]) / scale**2)
    errors = np.asarray(draws).reshape(-1, x.shape[1]) - covariance @ x.T @ y / noise**2
    sd = np.sqrt(temperature * np.diag(covariance))
    variances, axes = np.linalg.eigh(temperature * covariance / np.outer(sd, sd))
    standard = np.hstack([errors / sd, errors / sd @ axes / np.sqrt(variances)])
    np.testing.assert_allclose(standard.mean(0), 0, atol=0.35)
    np.testing.assert_allclose(standard.std(0), 1, atol=0.2)


def reading(diagnosis, kind):
    return float(diagnosis.checks[f"{kind} temperature of w"].partition("±")[0])


def standard_error(diagnosis, kind):
    return float(diagnosis.checks[f"{kind} temperature of w"].partition("±")[2])
