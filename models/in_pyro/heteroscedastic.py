"""Regression whose noise depends on the input: the network has one output for the mean and one for the noise.

The priors expect data of unit scale:

    bnnppl compare data.csv --target y --model heteroscedastic.py --standardize
"""

import pyro
import pyro.distributions as dist
import torch


def model(x, y=None, hidden=50):
    inputs = x.shape[1]
    w1 = pyro.sample("w1", dist.Normal(0.0, inputs**-0.5).expand([inputs, hidden]).to_event(2))
    b1 = pyro.sample("b1", dist.Normal(0.0, 1.0).expand([hidden]).to_event(1))
    w2 = pyro.sample("w2", dist.Normal(0.0, hidden**-0.5).expand([hidden, 2]).to_event(2))
    b2 = pyro.sample("b2", dist.Normal(0.0, 1.0).expand([2]).to_event(1))

    output = torch.tanh(x @ w1 + b1) @ w2 + b2
    noise = 1e-3 + torch.nn.functional.softplus(
        output[:, 1]
    )  # the floor keeps the density finite where a row is fitted exactly
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(output[:, 0], noise), obs=y)
