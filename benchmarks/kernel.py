"""Time one value-and-gradient inside an XLA loop, through the fused kernel and through plain JAX.

    python -m benchmarks.kernel [--only TEXT] [--sweep]

Weights are one flat vector, as in a sampler, and a minibatch is gathered and packed at every step. Plain JAX gets the
better of two layouts, rows first and rows last. A figure is the fastest of several runs. `--sweep` times a grid of
shapes beside the choice of `is_faster`.
"""

import argparse
import itertools
import time
import timeit
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl import kernels

ACTIVATIONS = {"tanh": jnp.tanh, "relu": jax.nn.relu, "gelu": jax.nn.gelu}


class Case(NamedTuple):
    widths: tuple[int, ...]
    activation: str
    likelihood: str  # "heteroscedastic" takes the route with two calls
    rows: int
    minibatch: bool = False

    def __str__(self):
        size = f"batch {self.rows}" if self.minibatch else f"{self.rows} rows"
        return f"{'-'.join(map(str, self.widths))} {self.activation}, {self.likelihood}, {size}"

    @property
    def chain(self):
        return kernels.DenseChain(self.widths, (kernels.Activation(self.activation),) * (len(self.widths) - 2))


CASES = [
    Case((8, 50, 1), "tanh", "normal", 927),
    Case((8, 50, 1), "relu", "normal", 927),
    Case((8, 50, 1), "gelu", "normal", 927),
    Case((8, 16, 16, 2), "tanh", "heteroscedastic", 927),
    Case((8, 50, 50, 1), "tanh", "normal", 927),
    Case((4, 50, 1), "tanh", "normal", 9000),
    Case((33, 32, 1), "tanh", "bernoulli", 512),
    Case((8, 50, 1), "tanh", "normal", 32, minibatch=True),
    Case((8, 50, 50, 1), "relu", "normal", 32, minibatch=True),
    Case((784, 100, 10), "relu", "categorical", 128, minibatch=True),
]
SWEEP = [
    Case(widths, "relu", "normal", rows)
    for widths, rows in itertools.product(
        [(8, 1), (8, 50, 1), (64, 128, 128, 1), (784, 100, 1), (128, 256, 256, 1), (256, 512, 512, 1)],
        [4, 16, 32, 128, 1024],
    )
]


def plain_log_likelihood(likelihood, f, y):
    match likelihood:
        case "normal":
            return -0.5 * jnp.sum((y - f[:, 0]) ** 2)
        case "heteroscedastic":
            return jnp.sum(-0.5 * ((y - f[:, 0]) * jnp.exp(-f[:, 1])) ** 2 - f[:, 1])
        case "bernoulli":
            return jnp.sum(y * f[:, 0] - jax.nn.softplus(f[:, 0]))
    return jnp.sum(jnp.take_along_axis(jax.nn.log_softmax(f), y[:, None], axis=1))


def plain(case, rows_last):
    """How to prepare a batch, and its log-likelihood."""

    def evaluate(layers, batch):
        h, y = batch
        for index, (weights, bias) in enumerate(layers):
            h = ACTIVATIONS[case.activation](h) if index else h
            h = weights.T @ h + bias[:, None] if rows_last else h @ weights + bias
        return plain_log_likelihood(case.likelihood, h.T if rows_last else h, y)

    return lambda x, y: (x.T if rows_last else x, y), evaluate


def fused(case):
    chain, likelihood = case.chain, case.likelihood

    def prepare(x, y):
        if likelihood != "heteroscedastic":
            y = y if likelihood == "categorical" else y[:, None]
            y = kernels.pack_targets(chain, likelihood, y, jnp.ones(y.shape))
        return kernels.pack(chain, x), y

    def evaluate(layers, batch):
        x, y = batch
        if likelihood == "heteroscedastic":
            return plain_log_likelihood(likelihood, kernels.outputs(chain, layers, x, case.rows), y)
        return kernels.log_likelihood(chain, likelihood, layers, x, y, jnp.ones(1) if likelihood == "normal" else None)

    return prepare, evaluate


def measure(case, prepare, evaluate):
    """Microseconds a step, and seconds to trace and compile the loop."""
    rng = np.random.default_rng(0)
    rows = 8 * case.rows if case.minibatch else case.rows
    x = rng.normal(size=(rows, case.widths[0])).astype(np.float32)
    y = rng.integers(max(case.widths[-1], 2), size=rows).astype("i4" if case.likelihood == "categorical" else "f4")
    batches = rng.integers(rows, size=(16, case.rows), dtype=np.int32)
    shapes = [shape for inputs, outputs in case.chain.shapes for shape in [(inputs, outputs), (outputs,)]]
    start = np.concatenate([rng.normal(size=shape).ravel() / np.sqrt(shape[0]) for shape in shapes], dtype=np.float32)
    ends = np.cumsum([np.prod(shape) for shape in shapes])[:-1]

    def objective(flat, batch):
        arrays = [part.reshape(shape) for part, shape in zip(jnp.split(flat, ends), shapes, strict=True)]
        return evaluate(list(zip(arrays[::2], arrays[1::2], strict=True)), batch)

    def run(steps, flat, x, y, batches):
        whole = None if case.minibatch else prepare(x, y)

        def step(i, state):
            batch = prepare(x[batches[i % 16]], y[batches[i % 16]]) if case.minibatch else whole
            value, gradient = jax.value_and_grad(objective)(state[0], batch)
            return state[0] + 1e-9 * gradient, state[1] + value

        return jax.lax.fori_loop(0, steps, step, (flat, 0.0))

    arguments = jax.device_put((start, x, y, batches))
    began = time.perf_counter()
    compiled = jax.jit(run).lower(1, *arguments).compile()
    compile_seconds = time.perf_counter() - began

    def seconds(steps, repeats):
        return min(timeit.repeat(lambda: jax.block_until_ready(compiled(steps, *arguments)), number=1, repeat=repeats))

    # Runs are long enough to hide the cost of starting a call and of allocating its memory.
    steps = 27
    while seconds(steps, 2) < 0.02:
        steps *= 3
    return 1e6 * seconds(steps, 5) / steps, compile_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="run the cases whose name contains this text")
    parser.add_argument("--sweep", action="store_true", help="run the grid of shapes")
    options = parser.parse_args()
    kernels.is_faster(CASES[0].chain, 1)  # loads LLVM
    print("| Network | Kernel, µs | Plain JAX, µs | Ratio | Compile, s (plain) | Chosen |\n|---|--:|--:|--:|--:|---|")
    for case in SWEEP if options.sweep else CASES:
        if options.only in str(case):
            ours, compile_seconds = measure(case, *fused(case))
            theirs, plain_seconds = min(measure(case, *plain(case, rows_last)) for rows_last in (False, True))
            chosen = "kernel" if kernels.is_faster(case.chain, case.rows) else "plain"
            timings = f"{ours:,.1f} | {theirs:,.1f} | {theirs / ours:.1f} | {compile_seconds:.2f} ({plain_seconds:.2f})"
            print(f"| {case} | {timings} | {chosen} |", flush=True)


if __name__ == "__main__":
    main()
