"""One timed run of a sampler: from the data to test predictions in host memory, compilation and warm-up included."""

import time
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS, Predictive, init_to_median
from numpyro.infer.util import initialize_model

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
    means = _predict(model, data, numpyro_samples(NUTS(model), data, seed, chains, warmup, draws))
    return Run(time.perf_counter() - began, means.reshape(chains, draws, -1))


def run_blackjax(model: Any, data: Split, seed: int, chains: int, steps: int, preconditioned: bool) -> Run:
    numpyro.set_host_device_count(chains)  # before BlackJAX is imported, which fixes the devices
    import blackjax  # noqa: F401
    import optax  # noqa: F401

    began = time.perf_counter()
    samples = blackjax_samples(model, data, seed, chains, steps, preconditioned, thin=20, tuning_share=0.15)
    # The predictions do not depend on the one constrained site, the noise, so it is left out.
    means = _predict(model, data, {name: values for name, values in samples.items() if name != "noise"})
    return Run(time.perf_counter() - began, means.reshape(chains, -1, len(data.x_test)))


def numpyro_samples(kernel: Any, data: Split, seed: int, chains: int, warmup: int, draws: int) -> dict[str, Any]:
    mcmc = MCMC(kernel, num_chains=chains, num_warmup=warmup, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(seed), data.x, data.y)
    return mcmc.get_samples()


def blackjax_samples(
    model: Any, data: Split, seed: int, chains: int, steps: int, preconditioned: bool, thin: int, tuning_share: float
) -> dict[str, np.ndarray]:
    """Unconstrained draws of MCLMC at its best: a device for each chain, a flat vector, an Adam start, its tuner."""
    import blackjax
    import optax

    keys = jax.random.split(jax.random.key(seed), chains)
    info = initialize_model(keys[0], model, model_args=(data.x, data.y), init_strategy=init_to_median)
    centre, unravel = ravel_pytree(info.param_info.z)
    adam, kernel = optax.adam(0.01), blackjax.mcmc.mclmc.build_kernel()

    def log_density(weights: jax.Array) -> jax.Array:
        return -info.potential_fn(unravel(weights))

    def climb(_: jax.Array, carry: tuple) -> tuple:
        change, memory = adam.update(-jax.grad(log_density)(carry[0]), carry[1])
        return carry[0] + change, memory

    def chain(key: jax.Array) -> dict[str, jax.Array]:
        scatter, first, tuning, sampling = jax.random.split(key, 4)
        weights = centre + 0.1 * jax.random.normal(scatter, centre.shape)
        weights, _ = jax.lax.fori_loop(0, 300, climb, (weights, adam.init(weights)))
        state = blackjax.mcmc.mclmc.init(weights, log_density, first)
        shares = dict.fromkeys(("frac_tune1", "frac_tune2", "frac_tune3"), tuning_share / 3)
        state, tuned, _ = blackjax.mclmc_find_L_and_step_size(
            kernel, steps, state, tuning, log_density, diagonal_preconditioning=preconditioned, **shares
        )

        def step(state: Any, key: jax.Array) -> tuple[Any, None]:
            return kernel(key, state, log_density, tuned.inverse_mass_matrix, tuned.L, tuned.step_size)[0], None

        def draw(state: Any, keys: jax.Array) -> tuple[Any, jax.Array]:
            state, _ = jax.lax.scan(step, state, keys)
            return state, state.position

        _, draws = jax.lax.scan(draw, state, jax.random.split(sampling, (steps // thin, thin)))
        return jax.vmap(unravel)(draws)

    return {name: np.concatenate(np.asarray(values)) for name, values in jax.pmap(chain)(keys).items()}


def _predict(model: Any, data: Split, samples: dict[str, Any]) -> np.ndarray:
    samples = {name: np.asarray(values) for name, values in samples.items() if name != "mean"}
    predict = jax.jit(lambda samples: Predictive(model, samples, return_sites=["mean"])(jax.random.key(0), data.x_test))
    return np.asarray(predict(samples)["mean"])
