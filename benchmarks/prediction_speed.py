"""The waits around a fit: a cold start, prediction beside NumPyro's `Predictive`, many rows, and many weights.

Each measurement has a process of its own. Data and draws are random numbers, which take as long as any others.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.measuring import in_new_process, peak_megabytes, show_row

INPUTS = 8


class Time(NamedTuple):
    wall: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.wall:.3g} ({self.cpu:.3g})"


def timed(work: Callable[[], Any]) -> Time:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return Time(time.perf_counter() - wall, time.process_time() - cpu)


def table(rows: int, inputs: int = INPUTS) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(rows)
    x = rng.standard_normal((rows, inputs), np.float32)
    return x, np.sin(x[:, 0]) + 0.3 * rng.standard_normal(rows, np.float32)


def network(name: str | tuple[int, ...]) -> Callable[..., Any]:
    from benchmarks import programs

    return {
        "50 tanh": programs.mlp,
        "16-16 SiLU": partial(programs.mlp, hidden=(16, 16), activation="silu"),
        "gated": programs.gated,
        "300-300 ReLU": partial(programs.mlp, hidden=(300, 300), activation="relu"),
    }.get(name) or partial(programs.mlp, hidden=name)


def random_draws(model: Callable[..., Any], x: np.ndarray, draws: int) -> dict[str, np.ndarray]:
    """(1, draw, ...) for each latent site, on about the prior's scale."""
    import jax
    from numpyro import handlers

    def sites() -> dict[str, Any]:
        trace = handlers.trace(handlers.seed(model, 0)).get_trace(x[:2])
        return {name: site["value"] for name, site in trace.items() if site["type"] == "sample" and name != "y"}

    rng, found = np.random.default_rng(0), {}
    for name, site in jax.eval_shape(sites).items():
        found[name] = rng.standard_normal((1, draws, *site.shape), np.float32)
        found[name] *= np.prod(site.shape[:1]) ** -0.5
    return found | {"noise": np.exp(0.1 * found["noise"])}


def cold_start(method: str, rows: int) -> list[Time]:
    """In the order of `COLD_STEPS`."""
    x, y = table(rows + 1)
    made: dict[str, Any] = {}

    def load() -> None:
        from bnnppl import fit, nn

        made["fit"] = partial(fit, nn.mlp(hidden=(8,)), method=method, progress=False)

    def first_result(fold: slice) -> None:
        made["posterior"] = made["fit"](x[fold], y[fold])
        made["prediction"] = made["posterior"].predict(x)
        _ = made["prediction"].mean

    steps = [
        load,
        partial(first_result, slice(1, None)),
        lambda: (made["prediction"].interval(), made["prediction"].log_prob(y)),
        lambda: made["posterior"].diagnose(),
        partial(first_result, slice(-1)),
    ]
    return [timed(step) for step in steps]


COLD_STEPS = ["Imports", "Fit and mean", "Interval and log density", "Diagnosis", "Another fit and mean"]


def first_and_later(work: Callable[[], Any]) -> tuple[Time, Time, np.ndarray]:
    return timed(work), min(timed(work) for _ in range(2)), work()


def our_moments(name: str, rows: int, draws: int) -> tuple[Time, Time, np.ndarray]:
    from bnnppl import Posterior

    model, (x, _) = network(name), table(rows)
    samples, made = random_draws(model, x, draws), []

    def work() -> np.ndarray:
        made[:] = made or [Posterior.from_samples(model, samples, x[:100])]
        prediction = made[0].predict(x)
        return np.stack([prediction.mean, prediction.epistemic_std])

    return first_and_later(work)


def their_moments(name: str, rows: int, draws: int, parallel: bool) -> tuple[Time, Time, np.ndarray]:
    """Of the network's output alone, so that NumPyro samples no noise."""
    import jax
    from numpyro.infer import Predictive

    model, (x, _) = network(name), table(rows)
    samples = {site: values[0] for site, values in random_draws(model, x, draws).items()}

    @jax.jit
    def moments(samples: dict[str, Any], x: jax.Array) -> jax.Array:
        means = Predictive(model, samples, return_sites=["mean"], parallel=parallel)(jax.random.key(0), x)["mean"]
        return jax.numpy.stack([means.mean(0), means.std(0)])

    samples = jax.device_put(samples)
    return first_and_later(lambda: np.asarray(moments(samples, x)))


def many_rows(hidden: tuple[int, ...], rows: int, draws: int, interval: bool) -> tuple[Time, int]:
    from bnnppl import Posterior

    model, (x, _) = network(hidden), table(rows)
    posterior = Posterior.from_samples(model, random_draws(model, x, draws), x[:100])

    def work() -> Any:
        prediction = posterior.predict(x)
        return interval and prediction.interval(), prediction.mean, prediction.std

    return timed(work), peak_megabytes()


def many_weights(weights: int, rows: int, draws: int) -> tuple[Time, Time, int]:
    from bnnppl import Posterior

    model, (x, y) = network((weights // 786,)), table(rows, 784)
    posterior = Posterior.from_samples(model, random_draws(model, x, draws), x, y)
    return timed(posterior.diagnose), timed(partial(posterior.to_arviz, log_likelihood=False)), peak_megabytes()


def gradient(hidden: tuple[int, ...], rows: int) -> tuple[Time, int]:
    """On all the rows, after compilation."""
    import jax

    from bnnppl.program import Numerics, build_program, trace_model
    from bnnppl.program.numerics import compiled

    x, y = table(rows)
    traced = trace_model(network(hidden), x, y, Numerics())
    program, weights = build_program(traced, x, y)[0], traced.start.draw(np.random.default_rng(0), 1)[0]
    slope = compiled()(jax.grad(lambda weights, program: program.log_density(weights)))
    return min(timed(lambda: slope(weights, program).block_until_ready()) for _ in range(10)), peak_megabytes()


def report_cold(options: argparse.Namespace) -> None:
    show_row("Method", *COLD_STEPS, is_head=True)
    for method in options.methods:
        show_row(method, *in_new_process(cold_start, method, options.small_rows))


def report_predictive(options: argparse.Namespace) -> None:
    """NumPyro gets the faster of its loop over draws and, where that fits in memory, its `vmap`."""
    show_row("Network", "First call", "NumPyro's", "Ratio", "Later calls", "NumPyro's", "Ratio", is_head=True)
    for name in options.networks:
        rows = options.rows // (10 if name.startswith("300") else 1)
        *ours, our_result = in_new_process(our_moments, name, rows, options.draws)
        ways = [False, True] if options.rows * options.draws <= 2e6 else [False]
        *theirs, results = zip(
            *(in_new_process(their_moments, name, rows, options.draws, way) for way in ways), strict=True
        )
        np.testing.assert_allclose(our_result, results[0], rtol=1e-3, atol=1e-4)
        cells = [(a, min(b), f"{min(b).wall / a.wall:.1f}") for a, b in zip(ours, theirs, strict=True)]
        show_row(f"{name}, {rows:,} rows", *cells[0], *cells[1])


def report_rows(options: argparse.Namespace) -> None:
    show_row(f"{options.many_rows:,} rows", "Seconds", "Peak MB", is_head=True)
    for label, interval in (("Mean and sd", False), ("Interval, mean and sd", True)):
        show_row(label, *in_new_process(many_rows, (50,), options.many_rows, options.draws, interval))


def report_weights(options: argparse.Namespace) -> None:
    show_row("Weights", "`diagnose`", "`to_arviz(log_likelihood=False)`", "Peak MB", is_head=True)
    show_row(f"{options.weights:,}", *in_new_process(many_weights, options.weights, options.rows, options.draws))


def report_growth(options: argparse.Namespace) -> None:
    show_row("Size", "Mean and sd", "Peak MB", "A gradient", "Peak MB", is_head=True)
    sizes = {"Base": (1, 1, 1), "Rows × 10": (10, 1, 1), "Weights × 10": (1, 10, 1), "Draws × 10": (1, 1, 10)}
    for label, (more_rows, more_units, more_draws) in sizes.items():
        hidden, rows = (50 * more_units,), options.rows * more_rows
        predicting = in_new_process(many_rows, hidden, rows, options.draws * more_draws, False)
        show_row(label, *predicting, *(in_new_process(gradient, hidden, rows) if more_draws == 1 else ("", "")))


PARTS = {
    "cold": report_cold,
    "predictive": report_predictive,
    "rows": report_rows,
    "weights": report_weights,
    "growth": report_growth,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--methods", nargs="+", default=["nuts", "mclmc", "mean-field", "laplace"])
    parser.add_argument("--networks", nargs="+", default=["50 tanh", "16-16 SiLU", "gated", "300-300 ReLU"])
    parser.add_argument("--small-rows", type=int, default=100, help="of the cold fits")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--many-rows", type=int, default=1_000_000)
    parser.add_argument("--weights", type=int, default=400_000)
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    print("Times are seconds on the clock, with seconds of CPU in brackets.")
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
