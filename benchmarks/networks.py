"""One network with its priors, as a NumPyro program, a Pyro program and a torch module. Each imports only its own."""

import math
from itertools import pairwise
from typing import NamedTuple


class Network(NamedTuple):
    """Weights are N(0, 1 / fan-in) and biases N(0, 1). One output means regression, and several mean classes.

    Any convolutions come first. Each is 5 × 5, and followed by 2 × 2 pooling.
    """

    widths: tuple[int, ...]
    activation: str = "relu"
    channels: tuple[int, ...] = ()
    biases: bool = True
    noise: float | None = None  # None gives it a HalfNormal(1) prior

    @property
    def priors(self):
        """Each site's shape and scale, in the order of a torch module's parameters."""
        filters = [((b, a, 5, 5), 25 * a, b) for a, b in pairwise(self.channels)]
        found = {}
        for i, (shape, fan_in, units) in enumerate(filters + [((a, b), a, b) for a, b in pairwise(self.widths)]):
            found |= {f"w{i}": (shape, fan_in**-0.5)} | ({f"b{i}": ((units,), 1.0)} if self.biases else {})
        return found

    @property
    def size(self):
        return sum(math.prod(shape) for shape, _ in self.priors.values())

    @property
    def is_regression(self):
        return self.widths[-1] == 1

    def outputs(self, values, x, library):
        """`library` is `jax.nn` or `torch.nn.functional`. Only the first takes convolutions."""
        for i in range(sum(name[0] == "w" for name in self.priors)):
            x, weight, bias = getattr(library, self.activation)(x) if i else x, values[f"w{i}"], values.get(f"b{i}")
            if weight.ndim == 4:
                x = _convolved(x, weight, bias)
            else:
                x = x.reshape(len(x), -1) @ weight
                x = x if bias is None else x + bias
        return x

    def in_numpyro(self, x, y=None):
        import jax
        import numpyro
        import numpyro.distributions

        self._program(numpyro, jax.nn, x, y)

    def in_pyro(self, x, y=None):
        import pyro
        import torch

        self._program(pyro, torch.nn.functional, x, y)

    def in_torch(self, dropout=0.0):
        from torch import nn

        activation, layers = {"relu": nn.ReLU, "tanh": nn.Tanh, "silu": nn.SiLU}[self.activation], []
        for a, b in pairwise(self.channels):
            layers += [nn.Conv2d(a, b, 5, bias=self.biases), nn.MaxPool2d(2), activation()]
        layers += [nn.Flatten()] * bool(layers)
        for i, (a, b) in enumerate(pairwise(self.widths)):
            layers += [activation(), *[nn.Dropout(dropout)] * bool(dropout)] * bool(i)
            layers += [nn.Linear(a, b, bias=self.biases)]
        return nn.Sequential(*layers)

    def _program(self, language, library, x, y):
        dist, sample = language.distributions, language.sample
        values = {
            name: sample(name, dist.Normal(0.0, scale).expand(shape).to_event(len(shape)))
            for name, (shape, scale) in self.priors.items()
        }
        f = language.deterministic("f", self.outputs(values, x, library))
        if self.is_regression:
            likelihood = dist.Normal(f[:, 0], self.noise or sample("noise", dist.HalfNormal(1.0)))
        else:
            likelihood = dist.Categorical(logits=f)
        with language.plate("rows", len(x)):
            sample("y", likelihood, obs=y)


def _convolved(x, weight, bias):
    from jax import lax

    x = lax.conv(x, weight, (1, 1), "VALID")
    x = x if bias is None else x + bias[:, None, None]
    return lax.reduce_window(x, -math.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
