"""Which rows each step sees. The runner draws them on the host, a block of steps at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


def block_length(batch_size: int) -> int:
    """How many steps' batches are drawn at once."""
    return max(1, min(4096, 2**17 // batch_size))


def draw_batches(
    rng: np.random.Generator, rows: int, batch_size: int, steps: int | None = None, used: int | None = None
) -> np.ndarray:
    """Row indices, (steps, batch_size). Every row is used once before any is used again.

    Batches then cancel each other's errors over an epoch, which leaves far less gradient noise than independent ones.
    If only the first steps are `used`, the others may be left as repeats of them.
    """
    wanted = (steps or block_length(batch_size)) * batch_size
    if rows > wanted:
        order = rng.choice(rows, wanted, replace=False)
    else:
        epochs = -(-min(wanted, (used or wanted) * batch_size) // rows)
        order = rng.permuted(np.tile(np.arange(rows), (epochs, 1)), axis=1)
    return np.resize(order.astype(np.int32), wanted).reshape(-1, batch_size)


def draw_by_shard(rng: np.random.Generator, shards: int, rows: int, batch_size: int, used: int) -> np.ndarray:
    """For `Program.batch_by_shard`, where the longest shard has `rows`. `shards` divides `batch_size`."""
    steps = block_length(batch_size)
    return np.hstack([draw_batches(rng, rows, batch_size // shards, steps, used) for _ in range(shards)])


class Epoch(NamedTuple):
    """A pass over the rows, for loops that must draw their batches in compiled code."""

    order: jax.Array
    used: jax.Array

    @classmethod
    def ended(cls, rows: int) -> Epoch:
        return cls(jnp.arange(rows, dtype=jnp.int32), jnp.asarray(rows, jnp.int32))


def next_batch(epoch: Epoch, key: jax.Array, batch_size: int) -> tuple[Epoch, jax.Array]:
    """The epoch after one more batch, and that batch's row indices, by the rule of `draw_batches`."""
    rows, positions = len(epoch.order), epoch.used + jnp.arange(batch_size)
    earlier, wraps = epoch.order[positions % rows], positions[-1] >= rows
    order, _ = jax.lax.while_loop(  # at most once; a branch would copy the order at every step
        lambda carry: carry[1], lambda carry: (jax.random.permutation(key, carry[0]), ~carry[1]), (epoch.order, wraps)
    )
    index = jnp.where(positions < rows, earlier, order[positions % rows])
    return Epoch(order, (epoch.used + batch_size - rows * wraps).astype(jnp.int32)), index
