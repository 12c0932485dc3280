"""Stochastic-gradient samplers as kernels for NumPyro's own driver.

    mcmc = numpyro.infer.MCMC(bp.numpyro.SGHMC(model, batch_size=32), num_warmup=500, num_samples=1000)
    mcmc.run(jax.random.key(0), x, y)

The model is any `(x, y=None)` program, with no subsampling of its own needed. As under NumPyro's own kernels, it sees
the data as given and its `param` sites keep their initial values.
"""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.mcmc import MCMCKernel

from bnnppl import methods
from bnnppl.errors import ModelError
from bnnppl.methods.sgmcmc.kernel import State, WarmUp
from bnnppl.methods.sgmcmc.sampler import StochasticGradient
from bnnppl.program import Numerics, Scaling, build_program, trace_model
from bnnppl.program.graph import X
from bnnppl.program.rows import as_inputs, as_targets, count
from bnnppl.runner import Kernel, Tick
from bnnppl.runner.batches import Epoch, next_batch

__all__ = ["SGHMC", "SGLD", "CyclicalSGHMC", "CyclicalSGLD"]

_THIN = 32
_DRIVERS_OWN = {"chains": "num_chains", "warmup": "num_warmup", "draws": "num_samples"}


class ChainState(NamedTuple):
    """Any field can be asked for in `extra_fields`."""

    z: dict[str, jax.Array]  # unconstrained, by site
    diverging: jax.Array  # whether a step since the last draw was undone or reined in
    step_size: jax.Array
    rng_key: jax.Array
    inner: State
    epoch: Epoch


class _Adapter(MCMCKernel):
    """`settings` are those of the method of the same name. One of the driver's iterations is `thin` steps."""

    method_type: ClassVar[type[StochasticGradient]]
    sample_field = "z"
    default_fields = ("z", "diverging")

    def __init__(self, model: Callable[..., Any], *, thin: int | None = None, **settings: Any) -> None:
        if misplaced := sorted(settings.keys() & _DRIVERS_OWN):
            raise ValueError(f"{misplaced[0]} is set by the driver: pass `{_DRIVERS_OWN[misplaced[0]]}` to MCMC.")
        self.model, self._thin = model, _THIN if thin is None else thin
        self.method = self.method_type(thin=self._thin, **settings)

    def init(
        self, rng_key: jax.Array, num_warmup: int, init_params: Any, model_args: tuple, model_kwargs: dict[str, Any]
    ) -> ChainState:
        with jax.core.eval_context():  # parallel chains call this under `pmap`, but the model is examined eagerly
            self._prepare(num_warmup, model_args, model_kwargs)
        return (jax.vmap(self._first_state) if _has_chains(rng_key) else self._first_state)(rng_key, init_params)

    def sample(self, state: ChainState, model_args: tuple, model_kwargs: dict[str, Any]) -> ChainState:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((model_args, model_kwargs))):
            raise ModelError("The kernel keeps the data that it has examined, so leave `jit_model_args` off.")
        # Under `vmap`, every step would pay for the work that only a few need.
        return jax.lax.map(self._iterate, state) if _has_chains(state.rng_key) else self._iterate(state)

    def postprocess_fn(self, model_args: tuple, model_kwargs: dict[str, Any]) -> Callable[..., dict[str, jax.Array]]:
        program, x = self._program, self._inputs

        def constrain(z: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
            values = program.constrain(jnp.concatenate([z[name].ravel() for name in program.sites]))
            graph = program.model.predictive_graph(x)
            derived = graph.evaluate(graph.outputs["sites"], graph.bind({**values, X: x}))
            return {**{name: values[name] for name in program.sites}, **derived}

        return constrain

    def _prepare(self, num_warmup: int, arguments: tuple, keywords: dict[str, Any]) -> None:
        model, x, y = _with_data_apart(self.model, arguments, keywords)
        x = as_inputs(x)
        y = as_targets(y, count(x))
        traced = trace_model(model, x, y, Numerics(jnp.result_type(float).name, exact_products=False), Scaling())
        method = self.method
        self._program = replace(
            build_program(traced, x, y)[0],
            temperature=float(method.temperature),
            likelihood_temperature=float(method.likelihood_temperature),
        )
        self._inputs, self._start = traced.inputs(x), traced.start
        try:
            method = replace(method, warmup=num_warmup * self._thin)
        except ValueError as error:
            raise ValueError(f"{error} That is `num_warmup` times `thin`.") from None
        self._kernel, _ = method.kernel(self._program)

    def _first_state(self, rng_key: jax.Array, given: Mapping[str, Any] | None) -> ChainState:
        program, start, given = self._program, self._start, given or {}
        if unknown := sorted(given.keys() - program.sites.keys()):
            raise ModelError(f"The model has no site {unknown[0]!r}. Its sites are {list(program.sites)}.")
        rng_key, weights_key, seed_key = jax.random.split(rng_key, 3)
        weights = start.centre + start.spread * jax.random.normal(weights_key, (program.size,))
        for name, value in given.items():
            weights = weights.at[program.sites[name].span].set(jnp.ravel(value))
        inner = WarmUp(self._kernel.plan).start(program, start, weights, np.random.default_rng(0))
        inner = jax.tree.map(jnp.asarray, inner._replace(seed=jax.random.bits(seed_key, dtype="uint32")))
        epoch = Epoch.ended(count(self._inputs))
        return ChainState(self._by_site(weights), jnp.zeros((), bool), jnp.zeros(()), rng_key, inner, epoch)

    def _iterate(self, state: ChainState) -> ChainState:
        program, kernel, before = self._program, self._kernel, state.inner
        rng_key, key = jax.random.split(state.rng_key)

        def run(stepper: Kernel, steps: jax.Array | int) -> tuple[State, Epoch]:
            def take_step(index: jax.Array, carry: tuple[State, Epoch]) -> tuple[State, Epoch]:
                (inner, epoch), step_key, batch = carry, jax.random.fold_in(key, index), None
                if kernel.batch_size is not None:
                    epoch, rows = next_batch(epoch, step_key, kernel.batch_size)
                    batch = program.batch(rows)
                return stepper.step(program, inner, Tick(index, step_key, batch, key)), epoch

            return jax.lax.fori_loop(0, steps, take_step, (before, state.epoch))

        def draw() -> tuple[State, Epoch]:
            return run(kernel, kernel.schedule.steps_to_explore(before.iteration) + self._thin)

        warming = before.tuning.iteration < kernel.plan.steps
        inner, epoch = (
            jax.lax.cond(warming, lambda: run(WarmUp(kernel.plan), self._thin), draw) if kernel.plan.steps else draw()
        )
        diverging = inner.undone + inner.divergences > before.undone + before.divergences
        step_size = jnp.where(warming, inner.tuning.step_size**kernel.power, kernel.last_step_size(inner))
        return ChainState(self._by_site(inner.particle.weights), diverging, step_size, rng_key, inner, epoch)

    def _by_site(self, weights: jax.Array) -> dict[str, jax.Array]:
        return {name: weights[site.span].reshape(site.free_shape) for name, site in self._program.sites.items()}


class SGHMC(_Adapter):
    """`bnnppl.SGHMC` for `numpyro.infer.MCMC`. An iteration is `thin` steps, 32 by default."""

    method_type = methods.SGHMC


class SGLD(_Adapter):
    """`bnnppl.SGLD` for `numpyro.infer.MCMC`. An iteration is `thin` steps, 32 by default."""

    method_type = methods.SGLD


class CyclicalSGLD(_Adapter):
    """`bnnppl.CyclicalSGLD` for `numpyro.infer.MCMC`. A cycle's first iteration runs its exploration stage too."""

    method_type = methods.CyclicalSGLD


class CyclicalSGHMC(_Adapter):
    """`bnnppl.CyclicalSGHMC` for `numpyro.infer.MCMC`. A cycle's first iteration runs its exploration stage too."""

    method_type = methods.CyclicalSGHMC


def _has_chains(rng_key: jax.Array) -> bool:
    """Whether the driver has passed a key for each of several chains."""
    return jax.random.key_data(rng_key).ndim > 1


def _with_data_apart(
    model: Callable[..., Any], arguments: tuple, keywords: dict[str, Any]
) -> tuple[Callable[..., Any], Any, Any]:
    """The model with any further arguments bound, and its first two, however they were passed."""
    data, keywords = list(arguments[:2]), dict(keywords)
    names = list(inspect.signature(model, annotation_format=Format.FORWARDREF).parameters)
    data += [keywords.pop(name, None) for name in names[len(data) : 2]]
    if len(data) < 2 or any(part is None for part in data):
        raise ModelError("Batches are cut from the model's first two arguments, so call `mcmc.run(key, x, y)`.")
    if not arguments[2:] and not keywords:
        return model, data[0], data[1]
    return lambda x, y=None: model(x, y, *arguments[2:], **keywords), data[0], data[1]
