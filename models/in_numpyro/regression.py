"""Regression with one hidden layer and constant noise.

Each weight's prior variance is 1 / fan-in, so the prior over functions is alike at any width. The priors expect data
of unit scale:

    bnnppl compare data.csv --target y --model regression.py --standardize
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(x, y=None, hidden=50):
    inputs = x.shape[1]
    w1 = numpyro.sample("w1", dist.Normal(0, inputs**-0.5).expand([inputs, hidden]).to_event(2))
    b1 = numpyro.sample("b1", dist.Normal(0, 1).expand([hidden]).to_event(1))
    w2 = numpyro.sample("w2", dist.Normal(0, hidden**-0.5).expand([hidden]).to_event(1))
    b2 = numpyro.sample("b2", dist.Normal(0, 1))
    noise = numpyro.sample("noise", dist.HalfNormal(1))

    mean = jnp.tanh(x @ w1 + b1) @ w2 + b2
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(mean, noise), obs=y)
