"""One timed run of a sampler: from the data to test predictions in host memory, compilation and warm-up included."""

import time
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS, Predictive

from benchmarks.tables import Split


class Run(NamedTuple):
    seconds: float
    draws: np.ndarray  # (chain, draw, test row)
    path: str | None = None


def run_bnnppl(model: Any, data: Split, seed: int, method: str, settings: dict[str, Any]) -> Run:
    began = time.perf_counter()
    import bnnppl as bp

    posterior = bp.fit(model, data.x, data.y, getattr(bp, method)(**settings), seed=seed, progress=False)
    draws = posterior.predict(data.x_test).draws
    return Run(time.perf_counter() - began, draws, posterior.path)


def run_numpyro(model: Any, data: Split, seed: int, chains: int, warmup: int, draws: int) -> Run:
    """NumPyro at its best: a device for each chain, no progress bar, and compiled prediction."""
    numpyro.set_host_device_count(chains)
    began = time.perf_counter()
    mcmc = MCMC(NUTS(model), num_chains=chains, num_warmup=warmup, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(seed), data.x, data.y)
    samples = {name: np.asarray(values) for name, values in mcmc.get_samples().items() if name != "mean"}
    predict = jax.jit(lambda samples: Predictive(model, samples, return_sites=["mean"])(jax.random.key(0), data.x_test))
    means = np.asarray(predict(samples)["mean"])
    return Run(time.perf_counter() - began, means.reshape(chains, draws, -1))
