"""Regression whose noise depends on the input: the network has one output for the mean and one for the noise.

The priors expect data of unit scale:

    bnnppl compare data.csv --target y --model heteroscedastic.py --standardize
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(x, y=None, hidden=50):
    inputs = x.shape[1]
    w1 = numpyro.sample("w1", dist.Normal(0, inputs**-0.5).expand([inputs, hidden]).to_event(2))
    b1 = numpyro.sample("b1", dist.Normal(0, 1).expand([hidden]).to_event(1))
    w2 = numpyro.sample("w2", dist.Normal(0, hidden**-0.5).expand([hidden, 2]).to_event(2))
    b2 = numpyro.sample("b2", dist.Normal(0, 1).expand([2]).to_event(1))

    output = jnp.tanh(x @ w1 + b1) @ w2 + b2
    noise = 1e-3 + jax.nn.softplus(output[:, 1])  # the floor keeps the density finite where a row is fitted exactly
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(output[:, 0], noise), obs=y)
