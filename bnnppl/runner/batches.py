"""Which rows each step sees. They are drawn on the host, a block of steps at a time."""

import numpy as np


def block_length(batch_size: int) -> int:
    """How many steps' batches are drawn at once."""
    return max(1, min(4096, 2**17 // batch_size))


def draw_batches(rng: np.random.Generator, rows: int, batch_size: int) -> np.ndarray:
    """Row indices, (steps, batch_size). Every row is used once before any is used again.

    Batches then cancel each other's errors over an epoch, which leaves far less gradient noise than independent ones.
    """
    wanted = block_length(batch_size) * batch_size
    if rows > wanted:
        order = rng.choice(rows, wanted, replace=False)
    else:
        order = rng.permuted(np.tile(np.arange(rows), (-(-wanted // rows), 1)), axis=1).ravel()[:wanted]
    return order.astype(np.int32).reshape(-1, batch_size)
