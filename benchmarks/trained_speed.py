"""Kronecker Laplace beside laplace-torch at the same weights, and an ensemble beside torch loops.

Times leave out imports, and include compilation.
"""

import time
from typing import NamedTuple

import numpy as np

from benchmarks import tables
from benchmarks.measuring import in_new_process, show_row
from benchmarks.networks import Network
from benchmarks.speed_table.design import Job
from benchmarks.speed_table.sides import measure

BATCH = 128
NOISE = 0.3  # of the standardised target, in the Laplace part
COMPARED_ROWS, COMPARED_DRAWS = 32, 4000

# Each network, and its steps of training.
LAPLACE = {
    "Concrete, 8-50-1": (Network((8, 50, 1), noise=NOISE), 2000),
    "MNIST, 784-32-10": (Network((784, 32, 10)), 1000),
    "MNIST, two convolutions and 128-32-10": (Network((128, 32, 10), channels=(1, 4, 8)), 600),
}
ENSEMBLES = {
    "Concrete, 8-50-1": (Network((8, 50, 1)), 8000),
    "MNIST, 784-32-10": (Network((784, 32, 10)), 4000),
}


class Approximation(NamedTuple):
    seconds: float
    evidence: float
    sds: np.ndarray  # of the network's outputs on the first test rows


def load(folder, network):
    if network.is_regression:
        return tables.load(folder, "concrete")
    data, shape = np.load(tables.find(folder, "images/mnist.npz")), (1, 28, 28) if network.channels else (784,)
    parts = []
    for name, rows in (("train", 10_000), ("test", 1000)):
        parts += [data[f"x_{name}"][:rows].reshape(-1, *shape) / np.float32(255), data[f"y_{name}"][:rows].astype(int)]
    return tables.Split(*parts, 1.0)


def our_laplace(network, data, weights):
    import llvmlite.binding  # noqa: F401

    from bnnppl import Laplace, fit

    began = time.perf_counter()
    posterior = fit(network.in_numpyro, data.x, data.y, Laplace(train=False), init=weights)
    prediction = posterior.predict(data.x_test)
    _ = prediction.std if network.is_regression else prediction.probs
    seconds = time.perf_counter() - began
    longer = posterior.extend(COMPARED_DRAWS - posterior.shape[1])
    sds = longer.predict(data.x_test[:COMPARED_ROWS]).sites["f"][0].std(0)
    return Approximation(seconds, posterior.diagnose().checks["log marginal likelihood"], sds)


def their_laplace(job):
    """And the weights at which it is taken."""
    import laplace  # noqa: F401
    import torch

    from benchmarks.speed_table.torch_peers import laplace_of, trained

    torch.manual_seed(0)
    (module, noise), x_test = trained(job), torch.as_tensor(job.data.x_test)
    began = time.perf_counter()
    fitted = laplace_of(job.network, job.data, module, noise)
    for rows in x_test.split(100):
        fitted(rows)
    seconds = time.perf_counter() - began
    _, covariances = fitted._glm_predictive_distribution(x_test[:COMPARED_ROWS])
    sds = covariances.diagonal(dim1=1, dim2=2).sqrt().numpy()
    arrays = (parameter.detach().numpy() for parameter in module.parameters())
    weights = {name: a.T if a.ndim == 2 else a for name, a in zip(job.network.priors, arrays, strict=True)}
    return Approximation(seconds, float(fitted.log_marginal_likelihood()), sds), weights


def report_laplace(options):
    columns = "Seconds", "laplace-torch's", "Ratio", "Log evidence", "laplace-torch's", "Ratio of sds (range)"
    show_row("Network", *columns, is_head=True)
    for name, (network, steps) in LAPLACE.items():
        network, data = network._replace(biases=not options.no_biases), load(options.data, network)
        job = Job("laplace", {"steps": steps, "batch_size": BATCH}, network, data)
        theirs, weights = in_new_process(their_laplace, job)
        ours = in_new_process(our_laplace, network, data, weights)
        low, middle, high = np.quantile(ours.sds / theirs.sds, [0, 0.5, 1])
        figures = ours.seconds, theirs.seconds, theirs.seconds / ours.seconds, ours.evidence, theirs.evidence
        show_row(name, *(f"{figure:.1f}" for figure in figures), f"{middle:.2f} ({low:.2f} to {high:.2f})")


def report_ensemble(options):
    """The plain loop trains the members in turn. The speed table's peer gives each a process."""
    columns = "Steps", "Seconds", "torch, in turn", "Ratio", "torch, in processes", "Ratio", "Score", "torch's"
    show_row("Network", *columns, is_head=True)
    for name, (network, steps) in ENSEMBLES.items():
        job = Job("ensemble", {"members": 5, "steps": steps, "batch_size": BATCH}, network, load(options.data, network))
        ours, *peers = (measure(side, job) for side in ("numpyro", "torch in turn", "torch"))
        times = [figure for peer in peers for figure in (peer["seconds"], peer["seconds"] / ours["seconds"])]
        scores = (f"{run['scores'].mean():.3f}" for run in (ours, peers[0]))
        show_row(name, f"{steps:,}", *(f"{figure:.1f}" for figure in (ours["seconds"], *times)), *scores)


def main():
    parts = {"laplace": report_laplace, "ensemble": report_ensemble}
    parser = tables.command_line(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--no-biases", action="store_true", help="where the two Kronecker forms are the same")
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
