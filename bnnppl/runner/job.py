"""One call of `Runner.run`, as the thread of each chain sees it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from bnnppl.program import Program
from bnnppl.runner.batches import block_length, draw_by_shard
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
    span: int = 1  # the steps in its next slice
    done: int = 0  # steps
    saved: int = 0


def on_mesh(program: Program, stacked: Any) -> Any:
    """Arrays with an entry for each chain, on the devices of those chains. Without a mesh, JAX moves them itself."""
    return stacked if program.layout.mesh is None else program.layout.place(stacked, "chains")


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
        """Advance `chain` to the end, or until cancelled, in slices whose length follows the pace of the steps.

        Processes wait for each other inside a slice, so they agree on all that their clocks and signals decide.
        """
        layout = self.program.layout
        block, batches, is_cancelled = None, None, self.cancelled.is_set() and layout.processes.count == 1
        with self.program.model.numerics.applied():
            self._resume(chain)
            chain.state = on_mesh(self.program, chain.state)
            next_save = time.monotonic() + _SAVE_SECONDS
            while chain.done < self.steps and not is_cancelled:
                stop = min(chain.done + chain.span, self.steps, (chain.done // self.thin + self.slots) * self.thin)
                if self.batch_size is not None:
                    length = block_length(self.batch_size)
                    if block != (block := chain.done // length):
                        batches = np.apply_along_axis(self._batches, -1, chain.seed, block * length)
                        batches = layout.place(batches, "chains")
                    stop = min(stop, (block + 1) * length)
                pace = self._advance(chain, stop, batches)
                unsaved, now = sum(part.nbytes for part in self._unsaved(chain)), time.monotonic()
                is_due = now >= next_save or unsaved > _SAVE_BYTES
                pace, *flags = layout.processes.largest(pace, is_due, self.cancelled.is_set())
                chain.span = max(1, min(4 * chain.span, int(_SLICE_SECONDS / pace)))
                is_due, is_cancelled = map(bool, flags)
                if is_due:
                    self._save(chain)
                    next_save = now + max(_SAVE_SECONDS, 20 * (time.monotonic() - now))
            chain.state = layout.fetch(chain.state)
            self._save(chain)

    def _batches(self, seed: np.ndarray, first_step: int) -> np.ndarray:
        assert self.batch_size is not None
        rows, rng = self.program.shard_rows or (int(self.program.rows),), np.random.default_rng([*seed, first_step])
        return draw_by_shard(rng, len(rows), max(rows), self.batch_size, self.steps - first_step)

    def _advance(self, chain: Chain, stop: int, batches: Any) -> float:
        """Returns the seconds that a step took."""
        began, start = time.perf_counter(), chain.done
        bounds = tuple(np.array([start, stop, self.thin], np.int32))
        seed = on_mesh(self.program, chain.seed)
        state, recorded = jax.block_until_ready(self.compiled(self.program, chain.state, seed, batches, bounds))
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
            state, first = jax.tree.leaves(self.program.layout.fetch(chain.state)), chain.saved // self.thin
            self.checkpoint.save(self.name, chain.number, chain.done, state, first, self._unsaved(chain))
        chain.saved = chain.done

    def _resume(self, chain: Chain) -> None:
        if self.checkpoint is None:
            return
        if found := self.checkpoint.load(self.name, chain.number, jax.tree.leaves(chain.state), chain.records):
            chain.done, chain.saved = found[0], found[0]
            chain.state = jax.tree.unflatten(jax.tree.structure(chain.state), found[1])
            self.report(chain.done)
