"""A Pyro program under bnnppl, beside Pyro's own inference and its NumPyro twin: concrete, 50 tanh units, one chain.

NUTS is timed from the data to test predictions, compilation and warm-up included. Importing torch and Pyro is not.
Pyro runs without its JIT, which needs the `torch.jit.trace` that torch 2.16 removed.
"""

import time
from typing import Any

import numpy as np

from benchmarks import programs, tables
from benchmarks.measuring import disagreement, in_new_process, prediction_ess
from benchmarks.samplers import Run, run_bnnppl


def pyro_mlp() -> tuple[Any, Any]:
    """The twin of `programs.mlp`, and its mean. Only the processes that call this load torch."""
    import pyro
    import pyro.distributions as dist
    import torch

    torch.set_num_threads(1)  # products this small gain nothing from more
    pyro.enable_validation(False)

    def weight(name: str, shape: tuple[int, ...], scale: float = 1.0) -> Any:
        return pyro.sample(name, dist.Normal(0.0, scale).expand(shape).to_event(len(shape)))

    def mean(x: Any, w0: Any, b0: Any, w_out: Any) -> Any:
        return torch.tanh(x @ w0 + b0) @ w_out

    def model(x: Any, y: Any = None) -> None:
        f = mean(x, weight("w0", (x.shape[1], 50)), weight("b0", (50,)), weight("w_out", (50,), 50**-0.5))
        noise = pyro.sample("noise", dist.HalfNormal(1.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", dist.Normal(f, noise), obs=y)

    return model, mean


def our_nuts(language: str, data: tables.Split, seed: int, warmup: int, draws: int, depth: int) -> Run:
    model = pyro_mlp()[0] if language == "Pyro" else programs.mlp
    return run_bnnppl(
        model, data, seed, "NUTS", {"chains": 1, "warmup": warmup, "draws": draws, "max_tree_depth": depth}
    )


def pyros_nuts(data: tables.Split, seed: int, warmup: int, draws: int, depth: int) -> Run:
    import pyro
    import torch

    model, mean = pyro_mlp()
    pyro.set_rng_seed(seed)
    began = time.perf_counter()
    kernel = pyro.infer.NUTS(model, max_tree_depth=depth)
    mcmc = pyro.infer.MCMC(kernel, draws, warmup, disable_progbar=True)
    mcmc.run(torch.tensor(data.x), torch.tensor(data.y))
    samples = mcmc.get_samples()
    means = torch.vmap(mean, (None, 0, 0, 0))(torch.tensor(data.x_test), *map(samples.get, ("w0", "b0", "w_out")))
    return Run(time.perf_counter() - began, means.numpy()[None])


def our_step(data: tables.Split, steps: int, local: bool) -> float:
    """Seconds for a full-batch mean-field step: the difference between two compiled fits of different lengths."""
    import bnnppl as bp

    model = pyro_mlp()[0]

    def seconds(steps: int) -> float:
        method = bp.MeanField(steps=steps, batch_size=len(data.x), local_reparameterization=local)
        return min(bp.fit(model, data.x, data.y, method, progress=False).seconds for _ in range(2))

    return (seconds(2 * steps) - seconds(steps)) / steps


def pyros_step(data: tables.Split, steps: int) -> float:
    import pyro
    import torch

    model, arguments = pyro_mlp()[0], (torch.tensor(data.x), torch.tensor(data.y))
    guide = pyro.infer.autoguide.AutoNormal(model)
    guide(*arguments)
    svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), pyro.infer.Trace_ELBO())
    for count in (20, steps):  # the first round warms up
        began = time.perf_counter()
        for _ in range(count):
            svi.step(*arguments)
    return (time.perf_counter() - began) / steps


def main() -> None:
    parser = tables.command_line(__doc__)
    for name, default in {"warmup": 500, "draws": 500, "depth": 10, "seed": 0, "steps": 5000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    data = tables.load(options.data, "concrete")
    settings = data, options.seed, options.warmup, options.draws, options.depth

    runs = {f"bnnppl on {name}": in_new_process(our_nuts, name, *settings) for name in ("Pyro", "NumPyro")}
    runs["Pyro"] = theirs = in_new_process(pyros_nuts, *settings)
    ess = {name: np.median(prediction_ess(run.draws)) for name, run in runs.items()}
    their_rate = ess["Pyro"] / theirs.seconds
    print("| NUTS | Seconds | ESS | ESS/s | Over Pyro's | Means | Sds |\n|---|--:|--:|--:|--:|--:|--:|")
    for name, run in runs.items():
        rate, (means, sds) = ess[name] / run.seconds, disagreement(run.draws, theirs.draws)
        figures = f"{run.seconds:.1f} | {ess[name]:.0f} | {rate:.2f} | {rate / their_rate:.1f}"
        print(f"| {name} | {figures} | {means:.1f} | {sds:.1f} |", flush=True)

    steps = {"Pyro": in_new_process(pyros_step, data, options.steps // 10)}
    for name, local in {"sampled weights, as in Pyro": False, "local reparameterisation (default)": True}.items():
        steps[f"bnnppl on Pyro, {name}"] = in_new_process(our_step, data, options.steps, local)
    print("\n| Mean-field, full batch | µs a step | Rate over Pyro's |\n|---|--:|--:|")
    for name, seconds in steps.items():
        print(f"| {name} | {1e6 * seconds:.0f} | {steps['Pyro'] / seconds:.1f} |")


if __name__ == "__main__":
    main()
