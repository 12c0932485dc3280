"""Small models and data that many tests share, with their exact answers where there are any."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bnnppl.program import Numerics, build_program, trace_model
from bnnppl.program.rows import as_inputs, as_targets

NOISE = 0.5


def weight(name, *shape, scale=1.0):
    return numpyro.sample(name, dist.Normal(0.0, scale).expand(shape).to_event(len(shape)))


def observe(f, y, noise=NOISE):
    with numpyro.plate("rows", len(f)):
        numpyro.sample("y", dist.Normal(f, noise), obs=y)


def linear(x, y=None):
    observe(x @ weight("w", x.shape[1]), y)


def network(x, y=None, activation=jnp.tanh):
    hidden = activation(x @ weight("w1", x.shape[1], 8) + weight("b1", 8))
    f = numpyro.deterministic("f", hidden @ weight("w2", 8, scale=8**-0.5))
    observe(f, y, numpyro.sample("noise", dist.HalfNormal(1.0)))


class Gaussian(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray

    @property
    def sd(self):
        return np.sqrt(np.diag(self.covariance))


def linear_data(rows=100, seed=0):
    """Three correlated inputs."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3)) @ np.array([[1, 0.7, 0.3], [0, 0.7, 0.4], [0, 0, 0.6]])
    return x, x @ [1.0, -0.5, 0.25] + NOISE * rng.normal(size=rows)


def linear_posterior(x, y, temperature=1.0, likelihood_temperature=1.0):
    variance = NOISE**2 * likelihood_temperature
    covariance = np.linalg.inv(x.T @ x / variance + np.eye(x.shape[1]))
    return Gaussian(covariance @ x.T @ y / variance, temperature * covariance)


def wave_data(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    return x, np.sin(1.5 * x[:, 0]) + 0.3 * x[:, 1] + 0.2 * rng.normal(size=rows)


def program_of(model, x, y, dtype="float32"):
    """The program, and a point at which to evaluate it."""
    x, y = as_inputs(x), as_targets(y)
    traced = trace_model(model, x, y, Numerics(dtype))
    return build_program(traced, x, y)[0], traced.start.draw(np.random.default_rng(1), 1)[0]
