"""The time of a step on one GPU: chains vectorised, chains one after another, and NumPyro's vectorised NUTS.

    python -m benchmarks.devices

The data is generated. Each case has a process of its own. All compile at once on runs of a few steps, and are then
timed one at a time, so compiling is charged to none.
"""

import multiprocessing
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

import bnnppl as bp

# A case is a function of the run's length, from 0 to 1, that returns seconds per step of one chain.
type Case = Callable[[float], float]

TREE_DEPTH, WARMUP = 8, 60
RESNET = bp.nn.resnet(layers=20)


def network(x: Any, y: Any = None) -> None:
    """20-50-50-5, with 3,855 weights."""
    for layer, units in enumerate((50, 50, 5)):
        weight = numpyro.sample(f"w{layer}", dist.Normal(0, x.shape[1] ** -0.5).expand([x.shape[1], units]).to_event(2))
        bias = numpyro.sample(f"b{layer}", dist.Normal(0, 1).expand([units]).to_event(1))
        logits = x @ weight + bias
        x = jax.nn.tanh(logits)
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Categorical(logits=logits), obs=y)


def table() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2048, 20), np.float32)
    return x, (3 * np.sin(x[:, :5] + x[:, 5:10]) + rng.gumbel(size=(len(x), 5))).argmax(1)


def images() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.integers(256, size=(4096, 32, 32, 3), dtype=np.uint8), np.arange(4096) % 10


def sampling(method: Callable[..., Any], draws: int, chains: int, fits: int, length: float) -> float:
    """`fits` fits are warmed up, and their extensions are timed."""
    is_image = method is sghmc_on_images
    model, data = (RESNET, images()) if is_image else (network, table())
    seconds = steps = 0.0
    for seed in range(fits if length else 1):
        settings = method(chains=chains, draws=1, warmup=WARMUP if length else 1)
        first = bp.fit(model, *data, settings, seed=seed, progress=False)
        longer = first.extend(count := max(1, int(draws * length)))
        seconds += longer.seconds - first.seconds
        steps += chains * count * float(longer.findings.checks["steps per draw"])
    return seconds / steps


def sghmc(warmup: int, **settings: Any) -> bp.Method:
    return bp.SGHMC(warmup=400, thin=100, batch_size=128, **settings)


def sghmc_on_images(warmup: int, **settings: Any) -> bp.Method:
    return bp.SGHMC(warmup=0, thin=20, batch_size=128, step_size=1e-5, mass="identity", **settings)


def training(
    method: Callable[..., Any], model: Any, data: Callable[[], Any], steps: int, members: int, fits: int, length: float
) -> float:
    """The difference between whole fits of `steps` steps and of twice as many."""

    def seconds(steps: int) -> float:
        settings = method(steps=steps, batch_size=128)
        return sum(bp.fit(model, *data(), settings, seed=seed, progress=False).seconds for seed in range(fits))

    if not length:
        return seconds(2)
    steps = int(steps * length)
    return (seconds(2 * steps) - seconds(steps)) / (steps * members * fits)


class NumPyroNUTS:
    """The kernel that `MCMC(chain_method="vectorized")` runs, in one compiled loop, with products as exact as ours."""

    def __init__(self, draws: int, chains: int) -> None:
        self.draws, self.chains, self.advance = draws, chains, None

    def __call__(self, length: float) -> float:
        with jax.default_matmul_precision("highest"):
            if self.advance is None:
                self._compile()
            state, _ = jax.block_until_ready(self.advance(self.first, max(1, int(WARMUP * length))))
            began = time.perf_counter()
            steps = int(self.advance(state, max(1, int(self.draws * length)))[1])
            return (time.perf_counter() - began) / steps

    def _compile(self) -> None:
        kernel, data = numpyro.infer.NUTS(network, max_tree_depth=TREE_DEPTH), jax.device_put(table())
        self.first = kernel.init(jax.random.split(jax.random.key(0), self.chains), WARMUP, model_args=data)

        def draw(_: Any, carry: Any) -> Any:
            state = kernel.sample(carry[0], data, {})
            return state, carry[1] + state.num_steps.sum()

        self.advance = jax.jit(lambda state, draws: jax.lax.fori_loop(0, draws, draw, (state, 0)))


def cases() -> dict[str, Case]:
    ways = {"4 in turn": (1, 4), "4 vectorised": (4, 1), "32 vectorised": (32, 1)}
    samplers = {"NUTS": (partial(bp.NUTS, max_tree_depth=TREE_DEPTH), 40), "MCLMC": (mclmc, 40), "SGHMC": (sghmc, 50)}
    found: dict[str, Case] = {}
    for way, (chains, fits) in ways.items():
        found |= {f"{name}, {way}": partial(sampling, *given, chains, fits) for name, given in samplers.items()}
        trained = partial(bp.DeepEnsemble, members=chains) if chains > 1 else bp.MAP
        found[f"ensemble, {way}"] = partial(training, trained, network, table, 5000, chains, fits)
        if chains > 1:
            found[f"NumPyro's NUTS, {way}"] = NumPyroNUTS(40, chains)
        if chains <= 4:
            found[f"SGHMC on ResNet-20, {way}"] = partial(sampling, sghmc_on_images, 5, chains, fits)
    found["VOGN on ResNet-20"] = partial(training, partial(bp.VOGN, warmup=0), RESNET, images, 100, 1, 1)
    return dict(sorted(found.items()))


def mclmc(warmup: int, **settings: Any) -> bp.Method:
    return bp.MCLMC(warmup=min(warmup, 20), max_steps=128 if warmup > 1 else 1, **settings)


def measure(name: str, case: Case, compiled: Any, turn: Any) -> None:
    try:
        case(0)
    finally:
        compiled.wait()
    with turn:
        print(f"{name:40} {1e6 * case(1):10.1f} µs a step of one chain, on {jax.devices()[0].device_kind}", flush=True)


def main(cases: dict[str, Case]) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    context = multiprocessing.get_context("spawn")
    compiled, turn = context.Barrier(len(cases)), context.Lock()
    processes = [context.Process(target=measure, args=(*case, compiled, turn)) for case in cases.items()]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


if __name__ == "__main__":
    main(cases())
