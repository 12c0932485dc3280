import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bnnppl as bp

NOISE = 0.5


def linear(x, y=None):
    w = numpyro.sample("w", dist.Normal(0, 1).expand([x.shape[1]]).to_event(1))
    numpyro.sample("y", dist.Normal(x @ w, NOISE), obs=y)


class Conjugate:
    """Linear regression with known noise, whose posterior is a Gaussian in closed form."""

    model, noise = staticmethod(linear), NOISE

    def __init__(self):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(100, 4))
        y = x @ rng.normal(size=4) + NOISE * rng.normal(size=100)
        self.x, self.y, self.test = x[:40], y[:40], (x[40:], y[40:])
        self.covariance = np.linalg.inv(np.eye(4) + self.x.T @ self.x / NOISE**2)
        self.mean = self.covariance @ self.x.T @ self.y / NOISE**2

    def std_at(self, x):
        return np.sqrt(np.einsum("ri,ij,rj->r", x, self.covariance, x))

    def posterior(self, seed, shift=0.0, scale=1.0, **given):
        """Independent draws; exact unless shifted or scaled."""
        draws = np.random.default_rng(seed).multivariate_normal(self.mean + shift, scale**2 * self.covariance, (4, 500))
        return bp.Posterior.from_samples(linear, {"w": draws.astype("float32")}, **given)

    def compare(self, methods, **options):
        options = {"test": self.test, "reference": self.posterior(0), "progress": False} | options
        return bp.compare(linear, self.x, self.y, methods=methods, **options)


@pytest.fixture(scope="session")
def conjugate():
    return Conjugate()
