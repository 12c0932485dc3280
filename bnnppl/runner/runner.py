"""Running a kernel on several chains at once."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bnnppl.program import Program, Start
from bnnppl.runner.batches import block_length, draw_batches
from bnnppl.runner.kernel import Kernel, advance
from bnnppl.runner.progress import progress_bar

_CALL_SECONDS = 0.2  # how long one compiled call should last: the delay of the progress bar and of Ctrl-C
_CALL_BYTES = 2**24  # how much it may record
_CALL_SLOTS = 256


@dataclass
class Runner:
    """A method's source of starting points and randomness, and the means to run its kernels."""

    start: Start
    seed: int
    label: str = ""
    progress: bool = False
    streams: int = 0  # how many random streams have been handed out

    def rng(self) -> np.random.Generator:
        """A new host generator, fixed by the seed and by the calls made so far."""
        self.streams += 1
        return np.random.default_rng([self.seed, self.streams])

    def starting_points(self, chains: int) -> np.ndarray:
        """Weights to start from, (chains, size): the user's `init` where there is one, else random."""
        return self.start.draw(self.rng(), chains)

    def run(
        self,
        program: Program,
        kernel: Kernel,
        states: Any,
        steps: int,
        *,
        phase: str,
        thin: int | None = None,
        batch_size: int | None = None,
    ) -> tuple[Any, Any]:
        """Advance each chain by `steps` steps, on all cores.

        `states` is a pytree whose arrays have one entry per chain on their first axis. Returns the new states and the
        record after every `thin`-th step, (chain, steps // thin, ...), both as NumPy arrays. By default only the
        last step is recorded.
        """
        thin = thin or max(steps, 1)
        if batch_size is not None:
            program.require_independent_rows()
        states = jax.tree.map(lambda leaf: np.asarray(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype)), states)
        chains = len(jax.tree.leaves(states)[0])
        firsts = [jax.tree.map(lambda leaf, chain=chain: leaf[chain], states) for chain in range(chains)]
        shapes = jax.eval_shape(kernel.record, program, firsts[0])
        records = jax.tree.map(lambda shape: np.empty((chains, steps // thin, *shape.shape), shape.dtype), shapes)
        record_bytes = sum(shape.size * shape.dtype.itemsize for shape in jax.tree.leaves(shapes))
        slots = max(1, min(_CALL_SLOTS, _CALL_BYTES // max(record_bytes, 1)))
        seeds = self.rng().integers(2**32, size=(chains, 2), dtype=np.uint32)

        with progress_bar(f"{self.label} {phase}".strip(), chains * steps, self.progress) as report:
            # Compiled here, once: NumPyro's handlers are global, so threads must never trace.
            batches = None if batch_size is None else np.zeros((block_length(batch_size), batch_size), np.int32)
            compiled = advance.lower(
                kernel, slots, program, firsts[0], seeds[0], batches, np.zeros(3, np.int32)
            ).compile()
            job = _Job(compiled, program, steps, thin, slots, batch_size, records, report, threading.Event())
            with ThreadPoolExecutor(min(chains, 4 * (os.cpu_count() or 1))) as pool:
                futures = [pool.submit(job.run_chain, chain, firsts[chain], seeds[chain]) for chain in range(chains)]
                try:
                    wait(futures, return_when=FIRST_EXCEPTION)
                finally:
                    job.cancelled.set()
        return jax.tree.map(lambda *leaves: np.stack(leaves), *(future.result() for future in futures)), records


@dataclass(frozen=True)
class _Job:
    """One `Runner.run`, as each chain's thread sees it. JAX fixes its devices at first use; threads need none."""

    compiled: Callable[..., tuple[Any, Any]]
    program: Program
    steps: int
    thin: int
    slots: int
    batch_size: int | None
    records: Any
    report: Callable[[int], None]
    cancelled: threading.Event

    def run_chain(self, chain: int, state: Any, seed: np.ndarray) -> Any:
        done, span, batches = 0, 1, None
        with self.program.model.numerics.applied():
            while done < self.steps and not self.cancelled.is_set():
                stop = min(done + span, self.steps, (done // self.thin + self.slots) * self.thin)
                if self.batch_size is not None:
                    length = block_length(self.batch_size)
                    if done % length == 0:
                        rng = np.random.default_rng([*seed, done])
                        batches = jax.device_put(draw_batches(rng, int(self.program.rows), self.batch_size))
                    stop = min(stop, (done // length + 1) * length)
                began = time.perf_counter()
                bounds = np.array([done, stop, self.thin], np.int32)
                state, recorded = jax.block_until_ready(self.compiled(self.program, state, seed, batches, bounds))
                pace = (time.perf_counter() - began) / (stop - done)
                span = max(1, min(4 * span, int(_CALL_SECONDS / pace)))
                first, last = done // self.thin, stop // self.thin
                for kept, new in zip(jax.tree.leaves(self.records), jax.tree.leaves(recorded), strict=True):
                    kept[chain, first:last] = np.asarray(new)[: last - first]
                self.report(stop - done)
                done = stop
            return jax.device_get(state)
