"""The time of one SGLD or SGHMC step: bnnppl's beside BlackJAX's, in a compiled loop, on the same NumPyro program.

Both sides draw their batches, and neither is charged for compiling. BlackJAX gets the best of four set-ups: weights as
a dict or as one vector, and batches and keys made step by step or all ahead. Its SGHMC kernel takes ten steps on one
batch and then redraws the momentum, so its integrator is timed instead, which does what a step of ours does.
"""

import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.infer import init_to_sample
from numpyro.infer.util import initialize_model, potential_energy

import bnnppl as bp
from benchmarks import programs, tables
from bnnppl.program import Numerics, build_program, trace_model
from bnnppl.runner import Runner

REPEATS = 3
STEP_SIZE = 1e-4  # h; it is small enough for both networks, and has no bearing on the time


def fastest(run: Callable[[], Any]) -> float:
    """The least of several runs' seconds, after one that compiles."""
    seconds = []
    for _ in range(1 + REPEATS):
        began = time.perf_counter()
        result = jax.block_until_ready(run())
        seconds.append(time.perf_counter() - began)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
    return min(seconds[1:])


def ours(name: str, model: Callable, x: np.ndarray, y: np.ndarray, batch_size: int, steps: int) -> float:
    """A default method's sampling phase for one chain, through the runner: with its mass, guards and thermometers.

    The runner's set-up takes some 20 ms, so this runs five times the steps, which is still less than any real fit.
    """
    traced = trace_model(model, x, y, Numerics(exact_products=False))
    program, runner = build_program(traced, x, y)[0], Runner(traced.start, seed=0)
    kernel, states, thin, _ = getattr(bp, name)(chains=1, warmup=400, batch_size=batch_size).warm_up(program, runner)
    run = partial(runner.run, program, kernel, states, 5 * steps, phase="", thin=thin, batch_size=batch_size)
    return fastest(run) / 5


def theirs(
    name: str, model: Callable, x: np.ndarray, y: np.ndarray, batch_size: int, steps: int, flat: bool, ahead: bool
) -> float:
    rows = len(x)
    scaled = programs.ScaledLikelihood(model, rows / batch_size)
    info = initialize_model(jax.random.key(0), model, model_args=(x[:2], y[:2]), init_strategy=init_to_sample)
    start = info.param_info.z
    start, unravel = ravel_pytree(start) if flat else (start, lambda weights: weights)
    gradient = jax.grad(lambda weights, batch: -potential_energy(scaled, batch, {}, unravel(weights)))
    sgld, sghmc = blackjax.sgld(gradient), blackjax.sgmcmc.diffusions.sghmc(alpha=0.01 / STEP_SIZE)

    @jax.jit
    def run(key: jax.Array, weights: Any, x: jax.Array, y: jax.Array) -> Any:
        def step(state: Any, drawn: Any) -> tuple[Any, None]:
            if ahead:
                key, index = drawn
            else:
                key, batch_key = jax.random.split(drawn)
                index = jax.random.randint(batch_key, (batch_size,), 0, rows)
            batch = x[index], y[index]
            if name == "SGLD":
                return sgld.step(key, state, batch, STEP_SIZE**2), None
            return sghmc(key, *state, gradient(state[0], batch), STEP_SIZE), None

        keys = jax.random.split(key, steps + 1)
        drawn = (keys[1:], jax.random.randint(keys[0], (steps, batch_size), 0, rows)) if ahead else keys[1:]
        state = weights if name == "SGLD" else (weights, jax.tree.map(jnp.zeros_like, weights))
        return jax.lax.scan(step, state, drawn)[0]

    return fastest(partial(run, jax.random.key(0), start, *jax.device_put((x, y))))


def main() -> None:
    table = tables.load(tables.command_line(__doc__).parse_args().data, "concrete")
    rng = np.random.default_rng(0)  # the pixels' values have no bearing on the time
    images, labels = rng.random((10_000, 784), np.float32), rng.integers(10, size=10_000, dtype=np.int32)
    cases = {
        "8-50-1 tanh on concrete, batch 32": (programs.mlp, table.x, table.y, 32, 20_000),
        "784-100-10 ReLU, batch 128": (programs.classifier, images, labels, 128, 200),
    }
    print("| Network | Method | bnnppl, µs | BlackJAX at its best, µs | Ratio | BlackJAX at its worst, µs |")
    print("|---|---|--:|--:|--:|--:|")
    for (label, case), name in itertools.product(cases.items(), ("SGLD", "SGHMC")):
        unit = 1e6 / case[-1]
        own = unit * ours(name, *case)
        peer = [unit * theirs(name, *case, *set_up) for set_up in itertools.product((False, True), repeat=2)]
        print(f"| {label} | {name} | {own:.1f} | {min(peer):.1f} | **{min(peer) / own:.1f}** | {max(peer):.1f} |")


if __name__ == "__main__":
    main()
