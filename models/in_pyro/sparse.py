"""Regression that finds which inputs matter, by automatic relevance determination.

Each input's weights share a scale, `relevance`, which shrinks towards zero if the input does not help to predict. The
weights are that scale times a standard Normal site, which samples far better than a site with that scale. The priors
expect data of unit scale:

    bnnppl compare data.csv --target y --model sparse.py --standardize
"""

import pyro
import pyro.distributions as dist
import torch


def model(x, y=None, hidden=20):
    inputs = x.shape[1]
    relevance = pyro.sample("relevance", dist.HalfNormal(inputs**-0.5).expand([inputs]).to_event(1))
    w1_raw = pyro.sample("w1_raw", dist.Normal(0.0, 1.0).expand([inputs, hidden]).to_event(2))
    b1 = pyro.sample("b1", dist.Normal(0.0, 1.0).expand([hidden]).to_event(1))
    w2 = pyro.sample("w2", dist.Normal(0.0, hidden**-0.5).expand([hidden]).to_event(1))
    b2 = pyro.sample("b2", dist.Normal(0.0, 1.0))
    noise = pyro.sample("noise", dist.HalfNormal(1.0))

    w1 = relevance[:, None] * w1_raw
    mean = torch.tanh(x @ w1 + b1) @ w2 + b2
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(mean, noise), obs=y)
