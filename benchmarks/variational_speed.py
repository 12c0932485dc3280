"""Mean-field's time to the ELBO at which NumPyro's SVI ends, and the cost of a VOGN step beside an Adam step."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal

from benchmarks import tables
from benchmarks.measuring import in_new_process
from benchmarks.programs import ScaledLikelihood, classifier, mlp

BATCH = 128
Gaussians = dict[str, tuple[np.ndarray, np.ndarray]]  # each site's unconstrained means and scales


def load(folder: Any, problem: str) -> tuple[Callable, np.ndarray, np.ndarray]:
    if problem == "concrete":
        return mlp, *tables.load(folder, "concrete")[:2]
    images = np.load(tables.find(folder, "images/mnist.npz"))
    return classifier, images["x_train"].reshape(-1, 784) / np.float32(255), images["y_train"].astype(np.int32)


def fit_numpyro(folder: Any, problem: str, rate: float, steps: int) -> tuple[float, Gaussians]:
    """One scan, on batches of the size that bnnppl takes."""
    model, x, y = load(folder, problem)
    began = time.perf_counter()

    on_batch = ScaledLikelihood(model, len(x) / BATCH)
    guide = AutoNormal(on_batch, init_loc_fn=numpyro.infer.init_to_median, init_scale=0.01)
    svi = SVI(on_batch, guide, numpyro.optim.Adam(rate), Trace_ELBO())
    state = svi.init(jax.random.key(0), x[:BATCH], y[:BATCH])
    run = jax.jit(lambda state, x, y, rows: jax.lax.scan(lambda s, i: svi.update(s, x[i], y[i]), state, rows)[0])
    fitted = jax.device_get(svi.get_params(run(state, x, y, _epochs(len(x), steps))))
    names = [name.removesuffix("_auto_loc") for name in fitted if name.endswith("_auto_loc")]
    return time.perf_counter() - began, {n: (fitted[f"{n}_auto_loc"], fitted[f"{n}_auto_scale"]) for n in names}


def fit_bnnppl(folder: Any, problem: str, steps: int) -> tuple[float, Gaussians]:
    import bnnppl as bp

    model, x, y = load(folder, problem)
    fit, method = bp.fit, bp.MeanField(steps=steps)
    began = time.perf_counter()
    posterior = fit(model, x, y, method, progress=False)
    seconds, q = time.perf_counter() - began, posterior.predictor
    sites = posterior.traced.model.sites
    return seconds, {n: (q.loc[s.span].reshape(s.shape), q.scale[s.span].reshape(s.shape)) for n, s in sites.items()}


def elbo_of(model: Callable, x: np.ndarray, y: np.ndarray, draws: int) -> Callable[[Gaussians], float]:
    """For both sides: NumPyro's own potential on all the rows, at the same standard normal draws."""
    potential = jax.jit(lambda x, y, free: numpyro.infer.util.potential_energy(model, (x, y), {}, free))
    x, y = jnp.asarray(x), jnp.asarray(y)

    def elbo(q: Gaussians) -> float:
        rng = np.random.default_rng(0)
        free = ({n: m + s * rng.standard_normal(m.shape) for n, (m, s) in sorted(q.items())} for _ in range(draws))
        entropy = sum(np.sum(0.5 * np.log(2 * np.pi * np.e * s.astype(float) ** 2)) for _, s in q.values())
        return entropy - np.mean([float(potential(x, y, point)) for point in free])

    return elbo


def race(folder: Any, problem: str, rates: list[float], steps: int, lengths: list[int], draws: int) -> None:
    elbo, theirs = elbo_of(*load(folder, problem), draws), []
    for rate in rates:
        seconds, q = in_new_process(fit_numpyro, folder, problem, rate, steps)
        theirs.append((elbo(q), seconds))
        print(f"{problem}, NumPyro, {steps} steps at {rate}: ELBO {theirs[-1][0]:.1f} in {seconds:.1f} s", flush=True)
    target, their_seconds = max(theirs)
    if max(theirs) in (theirs[0], theirs[-1]):
        print("The best learning rate is at the edge of the grid: widen it.")
    for length in lengths:
        seconds, q = in_new_process(fit_bnnppl, folder, problem, length)
        print(f"{problem}, bnnppl, {length} steps: ELBO {(ours := elbo(q)):.1f} in {seconds:.1f} s", flush=True)
        if ours >= target:
            print(f"{problem}: reached in {seconds / their_seconds:.2f} of NumPyro's time")
            return
    print(f"{problem}: not reached")


def step_costs(folder: Any, steps: int = 1000) -> None:
    """Compiled beforehand. VOGN's is the difference between two fits; Adam's is one bare scan of the log joint."""
    import bnnppl as bp

    model, x, y = load(folder, "mnist")
    x, y, optimizer = x[:8192], y[:8192], optax.adam(1e-3)

    def loss(weights: Any, x: Any, y: Any) -> jax.Array:
        return -numpyro.infer.util.log_density(model, (x, y), {}, weights)[0]

    @jax.jit
    def adam(weights: Any, x: Any, y: Any, rows: Any) -> Any:
        def step(state: Any, i: Any) -> Any:
            value, gradient = jax.value_and_grad(loss)(state[0], x[i], y[i])
            updates, memory = optimizer.update(gradient, state[1])
            return (optax.apply_updates(state[0], updates), memory), value

        return jax.lax.scan(step, (weights, optimizer.init(weights)), rows)

    def vogn(steps: int) -> Any:
        return bp.fit(model, x, y, bp.VOGN(steps=steps, warmup=10), progress=False)

    def seconds(function: Callable[[], Any]) -> float:
        began = time.perf_counter()
        jax.block_until_ready(function())
        return time.perf_counter() - began

    run_adam = partial(adam, vogn(20).values(0), *jax.device_put((x, y, _epochs(len(x), steps))))
    theirs = min(seconds(run_adam) for _ in range(3)) / steps
    short, long = (min(seconds(partial(vogn, length)) for _ in range(2)) for length in (100, 100 + steps))
    ours = (long - short) / steps
    print(f"784-100-10: a VOGN step {1e6 * ours:.0f} µs, an Adam step {1e6 * theirs:.0f} µs, ratio {ours / theirs:.2f}")


def _epochs(rows: int, steps: int) -> np.ndarray:
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(rows), (1 + steps * BATCH // rows, 1)), axis=1)
    return orders.ravel()[: steps * BATCH].reshape(steps, BATCH).astype(np.int32)


def main() -> None:
    parser = tables.command_line(__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=["concrete", "mnist", "step"], default=["concrete", "mnist", "step"]
    )
    options = parser.parse_args()
    if "concrete" in options.parts:
        race(options.data, "concrete", [1e-3, 3e-3, 1e-2, 3e-2], 20_000, [2500, 5000, 10_000], draws=1000)
    if "mnist" in options.parts:
        race(options.data, "mnist", [1e-3, 3e-3, 1e-2, 3e-2], 5000, [1000, 2000, 4000], draws=8)
    if "step" in options.parts:
        step_costs(options.data)


if __name__ == "__main__":
    main()
