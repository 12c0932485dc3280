"""A kernel's compiled loop, for one program and one shape of state."""

from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from bnnppl.program import Program
from bnnppl.runner.batches import block_length
from bnnppl.runner.job import on_mesh
from bnnppl.runner.kernel import Kernel, advance, advance_together, record_of

_SLICE_BYTES = 2**22  # how much one compiled call may record
_SLICE_SLOTS = 256


class Loop:
    """Traced here, on the calling thread: NumPyro's handlers are global, so other threads must never trace.

    `state` is one chain's, and `width` how many advance together, or 0 if each has a thread.
    """

    def __init__(
        self, program: Program, kernel: Kernel, state: Any, width: int, batch_size: int | None, vectorised: bool
    ) -> None:
        stacked, batches = (width,) if width else (), None
        if batch_size is not None:
            program.require_independent_rows()
            batch_size += -batch_size % program.layout.size("rows")
            batches = np.zeros((*stacked, block_length(batch_size), batch_size), np.int32)
        self.batch_size = batch_size
        self.span = 1  # the steps in a slice, at the pace of the last run
        self.record = record_of.eval_shape(kernel, program, state)
        record_bytes = sum(shape.size * shape.dtype.itemsize for shape in jax.tree.leaves(self.record))
        self.slots = max(1, min(_SLICE_SLOTS, _SLICE_BYTES // max(record_bytes, 1)))

        state = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (*stacked, *leaf.shape)), state)
        arguments = on_mesh(program, (state, np.zeros((*stacked, 2), np.uint32), batches))
        lower = partial(advance_together.lower, vectorised) if width else advance.lower
        self.lowered = lower(kernel, self.slots, program, *arguments, (np.int32(0),) * 3)

    @cached_property
    def compiled(self) -> Any:
        return self.lowered.compile()
