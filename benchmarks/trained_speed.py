"""Laplace beside laplace-torch, and an ensemble beside a plain torch loop, on the same networks and priors.

The Laplace part needs the package laplace-torch. Times leave out imports, and include compilation.
"""

import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import tables
from benchmarks.measuring import in_new_process

BATCH = 128
NOISE = 0.3  # of the standardised target, in the Laplace part
COMPARED_ROWS, COMPARED_DRAWS = 32, 4000


class Network(NamedTuple):
    """ReLU layers. Each convolution is 5 × 5, and followed by 2 × 2 pooling."""

    data: str
    channels: tuple[int, ...]
    widths: tuple[int, ...]
    steps: int
    biases: bool = True

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """In torch's layout and order."""
        weights = [(b, a, 5, 5) for a, b in pairwise(self.channels)] + [(b, a) for a, b in pairwise(self.widths)]
        shapes = {}
        for index, shape in enumerate(weights):
            shapes |= {f"w{index}": shape} | ({f"b{index}": shape[:1]} if self.biases else {})
        return shapes

    @property
    def precisions(self) -> dict[str, float]:
        return {name: np.prod(shape[1:]) / 2 if name[0] == "w" else 1.0 for name, shape in self.shapes.items()}

    @property
    def is_regression(self) -> bool:
        return self.widths[-1] == 1


LAPLACE = {
    "concrete, 8-50-1": Network("concrete", (), (8, 50, 1), 2000),
    "MNIST, 784-32-10": Network("mnist", (), (784, 32, 10), 1000),
    "MNIST, CNN": Network("mnist", (1, 4, 8), (128, 32, 10), 600),
}
ENSEMBLES = {
    "concrete, 8-50-1": Network("concrete", (), (8, 50, 1), 8000),
    "MNIST, 784-32-10": Network("mnist", (), (784, 32, 10), 4000),
}


def load(folder: Path, network: Network, test_rows: int) -> tables.Split:
    if network.data != "mnist":
        return tables.load(folder, network.data)
    data, shape = np.load(tables.find(folder, "images/mnist.npz")), (1, 28, 28) if network.channels else (784,)
    parts = []
    for name, rows in (("train", 10_000), ("test", test_rows)):
        parts += [data[f"x_{name}"][:rows].reshape(-1, *shape) / np.float32(255), data[f"y_{name}"][:rows].astype(int)]
    return tables.Split(*parts, 1.0)


def program(network: Network, noise: float | None, x: Any, y: Any = None) -> None:
    import jax
    import numpyro
    import numpyro.distributions as dist

    from benchmarks.programs import weight

    values = {name: weight(name, shape, network.precisions[name] ** -0.5) for name, shape in network.shapes.items()}
    h = x
    for index in range(sum(name[0] == "w" for name in values)):
        w, b = values[f"w{index}"], values.get(f"b{index}")
        h = jax.nn.relu(h) if index else h
        if w.ndim == 4:
            h = jax.lax.conv(h, w, (1, 1), "VALID")
            h = h if b is None else h + b[:, None, None]
            h = jax.lax.reduce_window(h, -np.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        else:
            h = h.reshape(len(h), -1) @ w.T
            h = h if b is None else h + b
    numpyro.deterministic("f", h)
    if network.is_regression:
        likelihood = dist.Normal(h[:, 0], noise or numpyro.sample("noise", dist.HalfNormal(1)))
    else:
        likelihood = dist.Categorical(logits=h)
    numpyro.sample("y", likelihood, obs=y)


def module(network: Network) -> Any:
    from torch import nn

    layers: list[nn.Module] = []
    for a, b in pairwise(network.channels):
        layers += [nn.Conv2d(a, b, 5, bias=network.biases), nn.MaxPool2d(2), nn.ReLU()]
    layers += [nn.Flatten()] if layers else []
    for a, b in pairwise(network.widths):
        layers += [nn.Linear(a, b, bias=network.biases), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def train_in_torch(network: Network, data: tables.Split, noise: float | None, seed: int) -> tuple[Any, float]:
    """Adam on the log posterior, with the prior as weight decay and a cosine schedule."""
    import torch

    torch.manual_seed(seed)
    net, x, y = module(network), torch.as_tensor(data.x), torch.as_tensor(data.y)
    log_noise = torch.tensor(np.log(noise or 1.0), dtype=torch.float32, requires_grad=noise is None)
    decays = (precision / len(x) for precision in network.precisions.values())
    groups = [{"params": [p], "weight_decay": decay} for p, decay in zip(net.parameters(), decays, strict=True)]
    groups += [{"params": [log_noise]}] * (network.is_regression and noise is None)
    optimizer = torch.optim.Adam(groups, lr=1e-2 if network.is_regression else 3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, network.steps)
    for index in torch.randint(len(x), (network.steps, BATCH)):
        f = net(x[index])
        if network.is_regression:
            loss = 0.5 * ((f[:, 0] - y[index]) * torch.exp(-log_noise)).square().mean() + log_noise
        else:
            loss = torch.nn.functional.cross_entropy(f, y[index])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return net, float(log_noise.detach().exp())


def trained_weights(network: Network, data: tables.Split) -> dict[str, np.ndarray]:
    net, _ = train_in_torch(network, data, NOISE, 0)
    return {name: p.detach().numpy() for name, p in zip(network.shapes, net.parameters(), strict=True)}


class Approximation(NamedTuple):
    seconds: float
    evidence: float
    sds: np.ndarray  # of the network's outputs on the first test rows


def our_laplace(network: Network, data: tables.Split, weights: dict[str, np.ndarray]) -> Approximation:
    from bnnppl import Laplace, fit

    began = time.perf_counter()
    posterior = fit(partial(program, network, NOISE), data.x, data.y, Laplace(train=False), init=weights)
    prediction = posterior.predict(data.x_test)
    _ = prediction.std if network.is_regression else prediction.probs
    seconds = time.perf_counter() - began
    longer = posterior.extend(COMPARED_DRAWS - posterior.shape[1])
    sds = longer.predict(data.x_test[:COMPARED_ROWS]).sites["f"][0].std(0)
    return Approximation(seconds, posterior.diagnose().checks["log marginal likelihood"], sds)


def their_laplace(network: Network, data: tables.Split, weights: dict[str, np.ndarray]) -> Approximation:
    import torch
    from laplace import Laplace
    from torch.utils.data import DataLoader, TensorDataset

    net, x_test = module(network), torch.as_tensor(data.x_test)
    net.load_state_dict(dict(zip(net.state_dict(), map(torch.as_tensor, weights.values()), strict=True)))
    kind, y, noise = ("regression", data.y[:, None], NOISE) if network.is_regression else ("classification", data.y, 1)
    precisions = torch.tensor(list(network.precisions.values()), dtype=torch.float32)

    began = time.perf_counter()
    fitted = Laplace(net, kind, "all", "kron", prior_precision=precisions, sigma_noise=noise)
    fitted.fit(DataLoader(TensorDataset(torch.as_tensor(data.x), torch.as_tensor(y)), batch_size=1000))
    for rows in x_test.split(100):
        fitted(rows)
    seconds = time.perf_counter() - began
    _, covariances = fitted._glm_predictive_distribution(x_test[:COMPARED_ROWS])
    sds = covariances.diagonal(dim1=1, dim2=2).sqrt().numpy()
    return Approximation(seconds, float(fitted.log_marginal_likelihood()), sds)


def scores(network: Network, data: tables.Split, mean: np.ndarray, log_prob: np.ndarray) -> str:
    """RMSE or accuracy, and the log-likelihood, in the target's units."""
    log_likelihood = log_prob.mean() - np.log(data.target_scale)
    if network.is_regression:
        return f"{data.target_scale * np.sqrt(np.mean((mean - data.y_test) ** 2)):.2f}, {log_likelihood:.3f}"
    return f"{np.mean(mean.argmax(1) == data.y_test):.1%}, {log_likelihood:.3f}"


def our_ensemble(network: Network, data: tables.Split, members: int) -> tuple[float, str]:
    from bnnppl import DeepEnsemble, fit

    began = time.perf_counter()
    method = DeepEnsemble(members=members, steps=network.steps, batch_size=BATCH)
    prediction = fit(partial(program, network, None), data.x, data.y, method).predict(data.x_test)
    mean = prediction.mean
    return time.perf_counter() - began, scores(network, data, mean, prediction.log_prob(data.y_test))


def their_ensemble(network: Network, data: tables.Split, members: int) -> tuple[float, str]:
    import torch
    import torch._dynamo  # or the first optimiser would import it on the clock
    from scipy import special, stats

    began = time.perf_counter()
    nets, noises = zip(*(train_in_torch(network, data, None, seed) for seed in range(members)), strict=True)
    outputs = np.stack([net(torch.as_tensor(data.x_test)).detach().numpy() for net in nets])
    seconds = time.perf_counter() - began
    if network.is_regression:
        mean = outputs[..., 0].mean(0)
        density = stats.norm(outputs[..., 0], np.array(noises)[:, None]).pdf(data.y_test).mean(0)
    else:
        mean = special.softmax(outputs, -1).mean(0)
        density = mean[np.arange(len(mean)), data.y_test]
    return seconds, scores(network, data, mean, np.log(density))


def main() -> None:
    parser = tables.command_line(__doc__)
    parser.add_argument("--parts", nargs="+", choices=["laplace", "ensemble"], default=["laplace", "ensemble"])
    parser.add_argument("--no-biases", action="store_true", help="where the two Kronecker forms are the same")
    parser.add_argument("--only", default="", help="run just the networks whose names hold this text")
    parser.add_argument("--test-rows", type=int, default=1000)
    parser.add_argument("--members", type=int, default=5)
    options = parser.parse_args()

    if "laplace" in options.parts:
        print("| Network | Seconds | laplace-torch's | Ratio | Evidence | laplace-torch's | Ratio of sds (range) |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for name, network in LAPLACE.items():
            if options.only not in name:
                continue
            network = network._replace(biases=not options.no_biases)
            data = load(options.data, network, options.test_rows)
            weights = trained_weights(network, data)
            ours, theirs = (in_new_process(run, network, data, weights) for run in (our_laplace, their_laplace))
            low, middle, high = np.quantile(ours.sds / theirs.sds, [0, 0.5, 1])
            print(
                f"| {name} | {ours.seconds:.1f} | {theirs.seconds:.1f} | **{theirs.seconds / ours.seconds:.1f}** "
                f"| {ours.evidence:.1f} | {theirs.evidence:.1f} | {middle:.2f} ({low:.2f} to {high:.2f}) |",
                flush=True,
            )
    if "ensemble" in options.parts:
        print("| Network | Steps | Seconds | torch's | Ratio | Test scores | torch's |\n|---|--:|--:|--:|--:|--:|--:|")
        for name, network in ENSEMBLES.items():
            if options.only not in name:
                continue
            data = load(options.data, network, options.test_rows)
            (ours, our_scores), (theirs, their_scores) = (
                in_new_process(run, network, data, options.members) for run in (our_ensemble, their_ensemble)
            )
            print(
                f"| {name} | {network.steps} | {ours:.1f} | {theirs:.1f} | **{theirs / ours:.1f}** "
                f"| {our_scores} | {their_scores} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
