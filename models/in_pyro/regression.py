"""Regression with one hidden layer and constant noise.

Each weight's prior variance is 1 / fan-in, so the prior over functions is alike at any width. The priors expect data
of unit scale:

    bnnppl compare data.csv --target y --model regression.py --standardize
"""

import pyro
import pyro.distributions as dist
import torch


def model(x, y=None, hidden=50):
    inputs = x.shape[1]
    w1 = pyro.sample("w1", dist.Normal(0.0, inputs**-0.5).expand([inputs, hidden]).to_event(2))
    b1 = pyro.sample("b1", dist.Normal(0.0, 1.0).expand([hidden]).to_event(1))
    w2 = pyro.sample("w2", dist.Normal(0.0, hidden**-0.5).expand([hidden]).to_event(1))
    b2 = pyro.sample("b2", dist.Normal(0.0, 1.0))
    noise = pyro.sample("noise", dist.HalfNormal(1.0))

    mean = torch.tanh(x @ w1 + b1) @ w2 + b2
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(mean, noise), obs=y)
