"""Give a trained torch network a Bayesian last layer, and plot its doubt in pretrained_last_layer.png."""

import copy

import matplotlib.pyplot as plt
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroSample
from pyro.nn.module import to_pyro_module_
from torch import nn

import bnnppl as bp


def partly_bayesian(network, layers):
    """A frozen copy of `network`, with Normal priors around the trained weights of the named layers."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    to_pyro_module_(network)
    for layer in map(network.get_submodule, layers):
        for name, trained in list(layer.named_parameters(recurse=False)):
            setattr(layer, name, PyroSample(dist.Normal(trained.detach(), 1.0).to_event()))
    return network


def pretrained(x, y):
    """Stands in for a network loaded from a checkpoint."""
    network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 1))
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(300):
        optimiser.zero_grad()
        nn.functional.mse_loss(network(x)[:, 0], y).backward()
        optimiser.step()
    return network


def main(path="pretrained_last_layer.png"):
    torch.manual_seed(0)
    x = (0.7 + 1.8 * torch.rand(120, 1)) * torch.randn(120, 1).sign()
    y = torch.sin(2 * x[:, 0]) + 0.15 * torch.randn(120)
    network = partly_bayesian(pretrained(x, y), layers=["4"])

    def model(x, y=None):
        mean, noise = network(x)[:, 0], pyro.sample("noise", dist.HalfNormal(1.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", dist.Normal(mean, noise), obs=y)

    grid = np.linspace(-5, 5, 200)
    prediction = bp.fit(model, x, y, bp.NUTS(chains=2, warmup=300, draws=300)).predict(grid[:, None])

    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.fill_between(grid, *prediction.interval(0.9, noise=False), alpha=0.3, label="90% of functions")
    axes.plot(grid, prediction.mean, label="mean")
    axes.plot(x[:, 0], y, "k.", markersize=3, label="data")
    axes.set(xlabel="x", ylabel="y", title="A Bayesian last layer on a trained network")
    axes.legend()
    figure.savefig(path)
    return grid, prediction


if __name__ == "__main__":
    main()
