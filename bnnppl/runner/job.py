"""One call of `Runner.run`, as the thread of each chain sees it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from bnnppl.program import Program
from bnnppl.runner.batches import block_length, draw_batches
from bnnppl.runner.checkpoint import Checkpoint

_SLICE_SECONDS = 0.2  # how long one compiled call should last: the delay of the progress bar and of Ctrl-C
_SAVE_SECONDS = 2.0  # between a chain's checkpoints; longer if saving would take over a twentieth of the time
_SAVE_BYTES = 2**27  # of records, at which it saves sooner


@dataclass
class Chain:
    """One chain, or several that advance together. Those are stacked in `seed` and `state`, and in each record."""

    number: int
    seed: np.ndarray
    state: Any
    records: list[np.ndarray]  # this chain's part of each array of records
    done: int = 0  # steps
    saved: int = 0


@dataclass(frozen=True)
class Job:
    compiled: Callable[..., tuple[Any, Any]]  # `kernel.advance`
    program: Program
    steps: int
    thin: int
    slots: int
    batch_size: int | None
    checkpoint: Checkpoint | None
    name: str  # in the checkpoint
    report: Callable[[int], None]
    cancelled: threading.Event = field(default_factory=threading.Event)

    def run(self, chain: Chain) -> None:
        """Advance `chain` to the end, or until cancelled, in slices whose length follows the pace of the steps."""
        self._resume(chain)
        span, block, batches = 1, None, None
        next_save = time.monotonic() + _SAVE_SECONDS
        with self.program.model.numerics.applied():
            while chain.done < self.steps and not self.cancelled.is_set():
                stop = min(chain.done + span, self.steps, (chain.done // self.thin + self.slots) * self.thin)
                if self.batch_size is not None:
                    length = block_length(self.batch_size)
                    if block != (block := chain.done // length):
                        batches = jax.device_put(np.apply_along_axis(self._batches, -1, chain.seed, block * length))
                    stop = min(stop, (block + 1) * length)
                pace = self._advance(chain, stop, batches)
                span = max(1, min(4 * span, int(_SLICE_SECONDS / pace)))
                unsaved = sum(part.nbytes for part in self._unsaved(chain))
                if (now := time.monotonic()) >= next_save or unsaved > _SAVE_BYTES:
                    self._save(chain)
                    next_save = now + max(_SAVE_SECONDS, 20 * (time.monotonic() - now))
            chain.state = jax.device_get(chain.state)
            self._save(chain)

    def _batches(self, seed: np.ndarray, first_step: int) -> np.ndarray:
        assert self.batch_size is not None
        return draw_batches(np.random.default_rng([*seed, first_step]), int(self.program.rows), self.batch_size)

    def _advance(self, chain: Chain, stop: int, batches: Any) -> float:
        """Returns the seconds that a step took."""
        began, start = time.perf_counter(), chain.done
        bounds = np.array([start, stop, self.thin], np.int32)
        state, recorded = jax.block_until_ready(self.compiled(self.program, chain.state, chain.seed, batches, bounds))
        pace = (time.perf_counter() - began) / (stop - start)
        first, last = start // self.thin, stop // self.thin
        for kept, new in zip(chain.records, jax.tree.leaves(recorded), strict=True):
            if last > first:
                kept[first:last] = np.asarray(new)[: last - first]
        chain.state, chain.done = state, stop
        self.report(stop - start)
        return pace

    def _unsaved(self, chain: Chain) -> list[np.ndarray]:
        return [array[chain.saved // self.thin : chain.done // self.thin] for array in chain.records]

    def _save(self, chain: Chain) -> None:
        if self.checkpoint is not None and chain.done > chain.saved:
            state, first = jax.tree.leaves(jax.device_get(chain.state)), chain.saved // self.thin
            self.checkpoint.save(self.name, chain.number, chain.done, state, first, self._unsaved(chain))
        chain.saved = chain.done

    def _resume(self, chain: Chain) -> None:
        if self.checkpoint is not None and (found := self.checkpoint.load(self.name, chain.number, chain.records)):
            chain.done, chain.saved = found[0], found[0]
            chain.state = jax.tree.unflatten(jax.tree.structure(chain.state), found[1])
            self.report(chain.done)
