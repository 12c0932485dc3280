"""Classification with one hidden layer: `model` for the labels 0 and 1, `multiclass` for 0 to CLASSES - 1.

The priors expect inputs of unit scale:

    bnnppl compare data.csv --target label --model classifier.py --standardize
    bnnppl compare data.csv --target label --model classifier.py:multiclass --standardize
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

CLASSES = 3  # a setting, because prediction passes no y to count them in


def logits(x, outputs, hidden=50):
    inputs = x.shape[1]
    w1 = numpyro.sample("w1", dist.Normal(0, inputs**-0.5).expand([inputs, hidden]).to_event(2))
    b1 = numpyro.sample("b1", dist.Normal(0, 1).expand([hidden]).to_event(1))
    # Confident predictions need logits of several units, so this layer's prior is wider than in regression.
    w2 = numpyro.sample("w2", dist.Normal(0, 3 * hidden**-0.5).expand([hidden, outputs]).to_event(2))
    b2 = numpyro.sample("b2", dist.Normal(0, 1).expand([outputs]).to_event(1))
    return jnp.tanh(x @ w1 + b1) @ w2 + b2


def model(x, y=None):
    label = dist.Bernoulli(logits=logits(x, 1)[:, 0])
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", label, obs=y)


def multiclass(x, y=None):
    label = dist.Categorical(logits=logits(x, CLASSES))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", label, obs=y)
