"""Regression with a Bayesian last layer. The hidden layer's weights are `param` sites: optimised, with no prior.

This is quick to sample, but it leaves out the doubt about the features. The priors expect data of unit scale:

    bnnppl compare data.csv --target y --model partly_bayesian.py --standardize
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist


def model(x, y=None, hidden=20):
    inputs = x.shape[1]
    start = np.random.default_rng(0)  # units that started alike would stay alike
    w1 = numpyro.param("w1", start.normal(0, inputs**-0.5, (inputs, hidden)))
    b1 = numpyro.param("b1", start.normal(0, 1, hidden))
    w2 = numpyro.sample("w2", dist.Normal(0, hidden**-0.5).expand([hidden]).to_event(1))
    b2 = numpyro.sample("b2", dist.Normal(0, 1))
    noise = numpyro.sample("noise", dist.HalfNormal(1))

    mean = jnp.tanh(x @ w1 + b1) @ w2 + b2
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(mean, noise), obs=y)
