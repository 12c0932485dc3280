"""A small convolutional classifier of square grey images, with the labels 0 to CLASSES - 1.

`x` is (rows, SIDE, SIDE), or a table with a column for each pixel, line by line. The priors expect pixels of unit
scale:

    bnnppl compare digits.csv --target label --model convolutional.py --standardize
"""

import pyro
import pyro.distributions as dist
from pyro.nn import PyroModule, PyroSample
from torch import nn

SIDE, CHANNELS, CLASSES = 8, 8, 10


def with_priors(layer, gain=1.0):
    """A weight of variance gain² / fan-in, and a bias."""
    fan_in = layer.weight[0].numel()
    layer.weight = PyroSample(dist.Normal(0.0, gain * fan_in**-0.5).expand(layer.weight.shape).to_event())
    layer.bias = PyroSample(dist.Normal(0.0, 1.0).expand(layer.bias.shape).to_event())
    return layer


class Network(PyroModule):
    def __init__(self):
        super().__init__()
        self.conv = with_priors(PyroModule[nn.Conv2d](1, CHANNELS, 3, padding=1))
        self.dense = with_priors(PyroModule[nn.Linear](CHANNELS * (SIDE // 2) ** 2, CLASSES), gain=3.0)

    def forward(self, x, y=None):
        images = x.reshape(len(x), 1, SIDE, SIDE).float()
        pooled = nn.functional.avg_pool2d(self.conv(images).relu(), 2)
        logits = self.dense(pooled.flatten(1))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", dist.Categorical(logits=logits), obs=y)


model = Network()
