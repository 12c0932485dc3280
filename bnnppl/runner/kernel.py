"""The contract between a method and the runner, and the compiled loop that drives it."""

from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.kernels import normal
from bnnppl.program import Batch, Program
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import take
from bnnppl.pytree import pytree


@pytree
class Tick:
    """What the runner gives to one step."""

    index: jax.Array  # counted from 0 in each `Runner.run`
    key: jax.Array  # this step's own random key
    batch: Batch | None  # None for a full-batch run, unless the rows are augmented
    run_key: jax.Array  # the same at every step

    def normal(self, shape: tuple[int, ...], stream: jax.Array | int = 0) -> jax.Array:
        """This step's N(0, 1) numbers, about ten times as fast as from `key`. Each `stream` is independent."""
        return normal(self.run_key, shape, self.index, stream, dtype=jnp.result_type(float))


class Kernel(Protocol):
    """Pure functions over the state of one chain, which is any pytree of arrays.

    A kernel is hashable, usually a frozen dataclass. Equal kernels share compiled code, so numbers that vary from
    run to run belong in the state.
    """

    def step(self, program: Program, state: Any, tick: Tick) -> Any:
        """The next state."""

    def record(self, program: Program, state: Any) -> Any:
        """The pytree of arrays to keep from a state."""


def keep_if_finite(test: jax.Array, new: Any, old: Any) -> Any:
    """`new` if the scalar `test` is finite; otherwise the step is undone."""
    return jax.tree.map(lambda a, b: jnp.where(jnp.isfinite(test), a, b), new, old)


@partial(jax.jit, static_argnums=0)
def record_of(kernel: Kernel, program: Program, state: Any) -> Any:
    """Under `jit`, so that it is traced once, for its shapes and for the loop."""
    return kernel.record(program, state)


def _advance(
    kernel: Kernel, slots: int, program: Program, state: Any, seed: jax.Array, batches: Any, bounds: Any
) -> tuple[Any, Any]:
    """Take the steps from `start` up to `stop`, recording after every `thin`-th, into at most `slots` records.

    The bounds are arguments and each step's randomness depends on its index alone, so one compilation serves a
    whole run, and the draws do not depend on where it is cut into calls.
    """
    start, stop, thin = bounds
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")

    def take_step(index: jax.Array, state: Any) -> Any:
        batch = None if batches is None else program.batch_by_shard(batches[index % len(batches)])
        step_key = jax.random.fold_in(key, index)
        return kernel.step(program, state, Tick(index, step_key, program.augmented(batch, step_key), key))

    def fill_slot(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        first, slot, state, records = carry
        end = jnp.minimum(first - jax.lax.rem(first, thin) + thin, stop)
        state = jax.lax.fori_loop(first, end, take_step, state)
        store = partial(jax.lax.dynamic_update_index_in_dim, index=slot, axis=0, allow_negative_indices=False)
        return end, slot + 1, state, jax.tree.map(store, records, record_of(kernel, program, state))

    shapes = record_of.eval_shape(kernel, program, state)
    records = jax.tree.map(lambda shape: jnp.zeros((slots, *shape.shape), shape.dtype), shapes)
    return jax.lax.while_loop(lambda carry: carry[0] < stop, fill_slot, (start, np.int32(0), state, records))[2:]


def _advance_together(
    vectorised: bool, kernel: Kernel, slots: int, program: Program, states: Any, seeds: Any, batches: Any, bounds: Any
) -> tuple[Any, Any]:
    """`advance` for stacked chains, each device taking its share of them at once or in turn."""

    def on_device(chains: Any, program: Program, bounds: Any) -> tuple[Any, Any]:
        def one(chain: Any) -> tuple[Any, Any]:
            state, seed, batches = chain
            return _advance(kernel, slots, program, state, seed, batches, bounds)

        if len(chains[1]) == 1:  # under `vmap`, both sides of every branch would run
            return take(one(take(chains, 0)), None)
        return jax.vmap(one)(chains) if vectorised else jax.lax.map(one, chains)

    layout = program.layout
    states, records = layout.map("chains", on_device, (states, seeds, batches), program, bounds)
    records = jax.tree.map(lambda array: array.swapaxes(0, 1), records)  # to (slot, chain, ...)
    if layout.mesh is None:
        return states, records
    return jax.lax.with_sharding_constraint((states, records), (layout.sharding("chains"), layout.sharding()))


advance = compiled(static=(0, 1))(_advance)
advance_together = compiled(static=(0, 1, 2))(_advance_together)
