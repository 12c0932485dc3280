"""Classification with one hidden layer: `model` for the labels 0 and 1, `multiclass` for 0 to CLASSES - 1.

The priors expect inputs of unit scale:

    bnnppl compare data.csv --target label --model classifier.py --standardize
    bnnppl compare data.csv --target label --model classifier.py:multiclass --standardize
"""

import pyro
import pyro.distributions as dist
import torch

CLASSES = 3  # a setting, because prediction passes no y to count them in


def logits(x, outputs, hidden=50):
    inputs = x.shape[1]
    w1 = pyro.sample("w1", dist.Normal(0.0, inputs**-0.5).expand([inputs, hidden]).to_event(2))
    b1 = pyro.sample("b1", dist.Normal(0.0, 1.0).expand([hidden]).to_event(1))
    # Confident predictions need logits of several units, so this layer's prior is wider than in regression.
    w2 = pyro.sample("w2", dist.Normal(0.0, 3 * hidden**-0.5).expand([hidden, outputs]).to_event(2))
    b2 = pyro.sample("b2", dist.Normal(0.0, 1.0).expand([outputs]).to_event(1))
    return torch.tanh(x @ w1 + b1) @ w2 + b2


def model(x, y=None):
    label = dist.Bernoulli(logits=logits(x, 1)[:, 0])
    with pyro.plate("rows", len(x)):
        pyro.sample("y", label, obs=y)


def multiclass(x, y=None):
    label = dist.Categorical(logits=logits(x, CLASSES))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", label, obs=y)
