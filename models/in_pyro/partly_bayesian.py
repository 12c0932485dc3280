"""Regression with a Bayesian last layer. The hidden layer's weights are `param` sites: optimised, with no prior.

This is quick to sample, but it leaves out the doubt about the features. The priors expect data of unit scale:

    bnnppl compare data.csv --target y --model partly_bayesian.py --standardize
"""

import pyro
import pyro.distributions as dist
import torch


def model(x, y=None, hidden=20):
    inputs = x.shape[1]
    w1 = pyro.param("w1", torch.randn(inputs, hidden) * inputs**-0.5)  # units that started alike would stay alike
    b1 = pyro.param("b1", torch.randn(hidden))
    w2 = pyro.sample("w2", dist.Normal(0.0, hidden**-0.5).expand([hidden]).to_event(1))
    b2 = pyro.sample("b2", dist.Normal(0.0, 1.0))
    noise = pyro.sample("noise", dist.HalfNormal(1.0))

    mean = torch.tanh(x @ w1 + b1) @ w2 + b2
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(mean, noise), obs=y)
