"""NumPyro and BlackJAX on a NumPyro program: a device for each chain or member, and every loop compiled."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from jax.flatten_util import ravel_pytree
from numpyro.infer import HMC, NUTS, SVI, Trace_ELBO, autoguide, init_to_sample
from numpyro.infer.util import potential_energy

from benchmarks.programs import ScaledLikelihood
from benchmarks.samplers import blackjax_samples, numpyro_samples
from benchmarks.speed_table.design import GUIDE_RANK, summary


def by_numpyro(job):
    if job.method not in ("nuts", "hmc"):
        return _svi(job)
    settings, model = job.settings, job.network.in_numpyro
    if job.method == "nuts":
        kernel = NUTS(model, max_tree_depth=settings["max_tree_depth"])
    else:
        kernel = HMC(model, num_steps=settings["max_leapfrog_steps"], trajectory_length=None)
    return _predicted(job, numpyro_samples(kernel, job.data, 0, *map(settings.get, ("chains", "warmup", "draws"))))


def by_blackjax(job):
    settings = job.settings
    if job.method == "mclmc":  # bnnppl's warm-up takes four times the steps for each draw
        thin, share = settings["max_steps"], 4 * settings["warmup"] / settings["draws"]
        chains, steps = settings["chains"], settings["draws"] * thin
        samples = blackjax_samples(job.network.in_numpyro, job.data, 0, chains, steps, True, thin, share)
    else:
        samples = _langevin(job)
    return _predicted(job, {name: np.exp(free) if name == "noise" else free for name, free in samples.items()})


def _svi(job):
    members, steps = job.settings.get("members", 1), job.settings["steps"]
    model = ScaledLikelihood(job.network.in_numpyro, len(job.data.x) / job.settings["batch_size"])
    guide = {
        "mean-field": partial(autoguide.AutoNormal, init_scale=0.01),
        "guide": partial(autoguide.AutoLowRankMultivariateNormal, init_scale=0.01, rank=GUIDE_RANK),
    }.get(job.method, autoguide.AutoDelta)(model, init_loc_fn=init_to_sample)
    svi = SVI(model, guide, optax.adam(optax.cosine_decay_schedule(job.learning_rate, steps)), Trace_ELBO())

    def member(key, batches, x, y):
        first, last = jax.random.split(key)
        state = svi.init(first, x[batches[0]], y[batches[0]])
        state, _ = jax.lax.scan(lambda state, rows: svi.update(state, x[rows], y[rows]), state, batches)
        if "draws" not in job.settings:
            return {name: mode[None] for name, mode in guide.median(svi.get_params(state)).items()}
        return guide.sample_posterior(last, svi.get_params(state), sample_shape=(job.settings["draws"],))

    return _predicted(job, _on_devices(member, job, members, steps))


def _langevin(job):
    from blackjax.sgmcmc import diffusions

    (sizes, kept), thin = job.langevin_steps(), job.settings["thin"]
    model = ScaledLikelihood(job.network.in_numpyro, len(job.data.x) / job.settings["batch_size"])
    scales = {name: np.full(*prior, np.float32) for name, prior in job.network.priors.items()}

    def chain(key, batches, x, y):
        spread, unravel = ravel_pytree(scales | ({"noise": np.float32(0)} if job.network.is_regression else {}))

        def step(state, drawn):
            key, rows, size = drawn
            gradient = -jax.grad(lambda w: potential_energy(model, (x[rows], y[rows]), {}, unravel(w)))(state[0])
            if job.method.endswith("sghmc"):
                return diffusions.sghmc(alpha=0.1 / sizes[0])(key, *state, gradient, size), None
            return (diffusions.overdamped_langevin()(key, state[0], gradient, size**2),), None

        def draw(state, drawn):
            state, _ = jax.lax.scan(step, state, drawn)
            return state, state[0]

        keys = jax.random.split(key, len(sizes) + 1)
        start = spread * jax.random.normal(keys[0], spread.shape)
        state = (start, jnp.zeros_like(start)) if job.method.endswith("sghmc") else (start,)
        drawn = [part.reshape(-1, thin, *part.shape[1:]) for part in (keys[1:], batches, sizes.astype(np.float32))]
        return jax.vmap(unravel)(jax.lax.scan(draw, state, drawn)[1][kept // thin])

    return _on_devices(chain, job, job.settings["chains"], len(sizes))


def _on_devices(function, job, count, steps):
    """The draws of `function(key, batches, x, y)` on each of `count` devices, joined."""
    shape = count, steps, job.settings["batch_size"]
    batches = np.random.default_rng(0).integers(len(job.data.x), size=shape, dtype=np.int32)
    keys = np.arange(2 * count, dtype=np.uint32).reshape(count, 2)
    found = jax.pmap(function, in_axes=(0, 0, None, None))(keys, batches, job.data.x, job.data.y)
    return {name: np.concatenate(np.asarray(values)) for name, values in found.items() if name != "f"}


def _predicted(job, samples):
    weights = {name: np.asarray(samples[name]) for name in job.network.priors}
    outputs = jax.jit(lambda weights, x: jax.lax.map(lambda own: job.network.outputs(own, x, jax.nn), weights))
    return summary(outputs(weights, job.data.x_test), samples.get("noise"))


def set_devices(job):
    """Before BlackJAX is imported, which fixes their number."""
    numpyro.set_host_device_count(job.settings.get("chains") or job.settings.get("members", 1))
