"""The problems, the work that each method does on them, the peers, and the cells that are published."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from benchmarks import tables
from benchmarks.networks import Network


class Size(NamedTuple):
    table: str
    most_rows: int | None
    hidden: tuple[int, ...]
    activation: str
    batch_size: int
    steps: int  # of training
    chain_steps: int  # of stochastic-gradient MCMC, with its warm-up
    draws: int
    transitions: int  # of NUTS and HMC, in the warm-up and again after it
    depth: int  # of NUTS's trees


SIZES = {
    "tiny": Size("wine", 250, (13,), "tanh", 32, 5000, 60_000, 1000, 500, 10),
    "medium": Size("kin8nm", None, (40, 24), "silu", 128, 10_000, 60_000, 1000, 200, 8),
    "large": Size("covertype_subset", None, (300, 200), "relu", 128, 5000, 6000, 100, 100, 6),
}
INTERFACES = ("numpyro", "estimator", "command", "pyro")

FULL_BATCH = ("nuts", "hmc", "mclmc")
LANGEVIN = ("sgld", "sghmc", "cyclical-sgld", "cyclical-sghmc")
# The peers of a NumPyro program, which the estimator and the command are given too; and those of a Pyro program.
PEERS = {
    **dict.fromkeys(("nuts", "hmc"), (("NumPyro",), ("Pyro",))),
    "mclmc": (("BlackJAX",), ("BlackJAX",)),
    **dict.fromkeys(LANGEVIN, (("BlackJAX",), ("posteriors",))),
    **dict.fromkeys(("mean-field", "guide"), (("NumPyro",), ("Pyro",))),
    **dict.fromkeys(("map", "ensemble"), (("NumPyro", "torch"), ("torch",))),
    **dict.fromkeys(("mc-dropout", "swag"), (("torch",), ("torch",))),
    "laplace": (("laplace-torch",), ("laplace-torch",)),
    **dict.fromkeys(("vogn", "ivon", "noisy-kfac", "pbp", "fbnn"), ((), ())),
}
FULL_BATCH_ROWS = 1000
GUIDE_RANK = 4
_TABLES_ONLY = (*FULL_BATCH, "pbp", "fbnn")  # not meant for the large problem


class Cell(NamedTuple):
    method: str
    size: str
    interface: str

    @property
    def peers(self):
        return PEERS[self.method][self.interface == "pyro"]


class Job(NamedTuple):
    """All that either side is given. `settings` are in bnnppl's words."""

    method: str
    settings: dict
    network: Network
    data: tables.Split

    @property
    def learning_rate(self):
        """For a peer's Adam, at the top of a cosine schedule."""
        return 1e-2 if self.network.is_regression else 3e-3

    def langevin_steps(self):
        """A peer's h at each step, where h² is SGLD's step size; and the steps after which it keeps a draw."""
        warmup, draws, thin = map(self.settings.get, ("warmup", "draws", "thin"))
        rate = (2e-3 if self.network.is_regression else 0.1) / (10 if self.method.endswith("sghmc") else 1)
        steps = np.arange(warmup + draws * thin)
        if not self.method.startswith("cyclical"):
            return np.full(len(steps), (rate / len(self.data.x)) ** 0.5), steps[warmup + thin - 1 :: thin]
        steps, cycle = np.arange(warmup + 2 * draws * thin), 20 * thin  # half of it explores, and half gives 10 draws
        phase = np.maximum(steps - warmup, 0) % cycle
        kept = steps[(phase >= cycle // 2) & (phase % thin == thin - 1)]
        return (rate * (1 + np.cos(np.pi * phase / cycle)) / len(self.data.x)) ** 0.5, kept


def all_cells():
    """The command cannot be given a guide, and PBP has no likelihood for classes."""
    cells = (Cell(*cell) for cell in product(PEERS, SIZES, INTERFACES))
    return [cell for cell in cells if cell[::2] != ("guide", "command") and cell[:2] != ("pbp", "large")]


def published_cells():
    """Method i meets size j through interface (i + j) mod 4. It leaves out size i mod 3, or the one it is not for."""
    return [
        Cell(method, size, INTERFACES[(i + j) % 4])
        for (i, method), (j, size) in product(enumerate(PEERS), enumerate(SIZES))
        if j != (2 if method in _TABLES_ONLY else i % 3)
    ]


def job_of(method, size_name, folder):
    size, classes = SIZES[size_name], size_name == "large"
    rows = min(size.most_rows or np.inf, FULL_BATCH_ROWS) if method in FULL_BATCH else size.most_rows
    data = tables.load(folder, size.table, most_rows=rows, classes=classes)
    varies = data.x.std(0) > 0
    data = data._replace(x=data.x[:, varies], x_test=data.x_test[:, varies])
    if classes:
        data = data._replace(y=data.y.astype(int) - 1, y_test=data.y_test.astype(int) - 1)
    widths = (int(varies.sum()), *size.hidden, int(data.y.max()) + 1 if classes else 1)
    return Job(method, _settings(method, size), Network(widths, "relu" if method == "pbp" else size.activation), data)


def _settings(method, size):
    if method in LANGEVIN:
        warmup, draws = size.chain_steps // 6, size.draws // 2
        thin = (size.chain_steps - warmup) // draws // (2 if method.startswith("cyclical") else 1)
        return {"chains": 2, "warmup": warmup, "draws": draws, "thin": thin, "batch_size": size.batch_size}
    training = {"steps": size.steps, "batch_size": size.batch_size}
    chains = {"chains": 2, "warmup": size.transitions, "draws": size.transitions}
    return {
        "nuts": chains | {"max_tree_depth": size.depth},
        "hmc": chains | {"trajectory_length": 1e6, "max_leapfrog_steps": 2 ** (size.depth - 2)},
        "mclmc": {"chains": 2, "warmup": size.draws // 10, "draws": size.draws, "max_steps": 16},
        "map": training,
        "ensemble": training | {"members": 5},
        "pbp": {"draws": size.draws},
        "fbnn": {"steps": size.steps, "draws": size.draws},
    }.get(method, training | {"draws": size.draws})


def summary(outputs, noise=None):
    """From draws of the outputs, (draw, row, output), and of the noise: each row's mean and sd, or its classes'."""
    outputs = np.asarray(outputs)
    if outputs.shape[-1] > 1:
        return special.softmax(outputs, -1).mean(0)
    return np.hstack([outputs.mean(0), np.sqrt(outputs.var(0) + np.mean(np.square(np.asarray(noise))))])
