"""Running a kernel on several chains at once."""

import hashlib
import os
from collections import deque
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from bnnppl.errors import InferenceError
from bnnppl.kernels import on_cpu
from bnnppl.program import Program, Scaling, Start
from bnnppl.program.numerics import compile_ahead
from bnnppl.program.processes import Processes
from bnnppl.program.rows import take
from bnnppl.runner.checkpoint import Checkpoint
from bnnppl.runner.job import Chain, Job
from bnnppl.runner.kernel import Kernel
from bnnppl.runner.loop import Loop
from bnnppl.runner.progress import progress_bar

_KEPT_LOOPS = 4


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `Runner.run`. It carries the states reached, and the records that every chain has made."""

    def __init__(self, states: Any, records: Any) -> None:
        super().__init__()
        self.states, self.records = states, records


class Earlier(NamedTuple):
    """Where the fit before a warm refit ended."""

    weights: np.ndarray  # (points, size)
    state: Any  # its `Result.state`


@dataclass
class Runner:
    """A method's source of starting points and randomness, and the means to run its kernels."""

    start: Start
    seed: int
    label: str = ""
    progress: bool = False
    checkpoint: Checkpoint | None = None
    scaling: Scaling = field(default_factory=Scaling)  # for settings that are given in the user's units
    streams: int = 0  # how many random streams have been handed out
    earlier: Earlier | None = None  # in a warm refit
    loops: deque[tuple[Any, Loop]] = field(default_factory=lambda: deque(maxlen=_KEPT_LOOPS))  # shared with copies
    _width: int = field(default=0, init=False)  # the most chains that have advanced together

    def rng(self) -> np.random.Generator:
        """A new host generator, fixed by the seed and by the calls made so far."""
        self.streams += 1
        return np.random.default_rng([self.seed, self.streams])

    def starting_points(self, chains: int) -> np.ndarray:
        """Weights to start from, (chains, size): an earlier fit's, or the user's `init`, or else random."""
        if self.earlier is not None:
            return self.earlier.weights[np.arange(chains) % len(self.earlier.weights)]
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
        """Advance each chain by `steps` steps: on the cores of a CPU, vectorised on an accelerator, or on a mesh.

        `states` is a pytree whose arrays have one entry per chain on their first axis. Returns the new states and the
        record after every `thin`-th step, (chain, steps // thin, ...), both as NumPy arrays. By default only the
        last step is recorded.
        """
        thin, layout = thin or max(steps, 1), program.layout
        states = _as_numpy(states)
        count = len(jax.tree.leaves(states)[0])
        loop = self._loop(program, kernel, states, batch_size)
        batch_size, width = loop.batch_size, self._width
        seeds = self.rng().integers(2**32, size=(count, 2), dtype=np.uint32)
        is_named = self.checkpoint or layout.processes.count > 1
        name = _name_of(seeds, states, (steps, thin, batch_size)) if is_named else ""

        records = jax.tree.map(lambda s: np.empty((width or count, steps // thin, *s.shape), s.dtype), loop.record)
        if width:
            by_step = [array.swapaxes(0, 1) for array in jax.tree.leaves(records)]
            places = np.arange(width) % count
            chains = [Chain(-width, seeds[places], take(states, places), by_step, loop.span)]
        else:
            arrays = jax.tree.leaves(records)
            chains = [Chain(i, seeds[i], take(states, i), take(arrays, i), loop.span) for i in range(count)]

        with progress_bar(f"{self.label} {phase}".strip(), len(chains) * steps, self.progress) as report:
            if layout.processes.count > 1:
                _require_in_step(layout.processes, name, loop.lowered.as_text())
            job = Job(loop.compiled, program, steps, thin, loop.slots, batch_size, self.checkpoint, name, report)
            (is_interrupted,) = layout.processes.largest(not _run_in_threads(job, chains))
        loop.span = min(chain.span for chain in chains)
        if width:
            states, records = take((jax.tree.map(np.array, chains[0].state), records), np.s_[:count])
        else:
            states = jax.tree.map(lambda *leaves: np.stack(leaves), *(chain.state for chain in chains))
        if is_interrupted:
            raise Interrupted(states, take(records, np.s_[:, : min(chain.done for chain in chains) // thin]))
        return states, records

    def prepare(self, program: Program, kernel: Kernel, states: Any, batch_size: int | None = None) -> None:
        """Start compiling what a later `run` on states of these shapes will need, while other work goes on."""
        compile_ahead(self._loop(program, kernel, _as_numpy(states), batch_size).lowered, program.model.numerics)

    def _loop(self, program: Program, kernel: Kernel, states: Any, batch_size: int | None) -> Loop:
        """A recent one if it fits: training calls `run` for every few hundred steps."""
        leaves, tree = jax.tree.flatten(states)
        width = self._stack_width(program, len(leaves[0]))
        signature = program, kernel, batch_size, width, tree, [(leaf.shape[1:], leaf.dtype) for leaf in leaves]
        if (loop := next((loop for known, loop in self.loops if known == signature), None)) is None:
            loop = Loop(program, kernel, take(states, 0), width, batch_size, vectorised=not on_cpu())
            self.loops.append((signature, loop))
        return loop

    def _stack_width(self, program: Program, count: int) -> int:
        """How many chains advance together, or 0 if each has a thread. Places beyond `count` are filled with copies.

        The stack never narrows, so nothing compiles again as an ensemble's members stop.
        """
        if program.layout.mesh is not None or (count > 1 and not on_cpu()):
            self._width = max(self._width, count + -count % program.layout.size("chains"))
        return self._width


def _as_numpy(states: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype)), states)


def _require_in_step(processes: Processes, name: str, code: str) -> None:
    """Each process does the method's work on the host for itself. With other code, they would wait for ever."""
    if differing := processes.differing({"states": name, "code": hashlib.blake2b(code.encode()).hexdigest()}):
        raise InferenceError(
            f"The processes have come to different {differing[0]}. They must all make the same calls, with the same "
            "versions of the libraries, on the same kind of hardware."
        )


def _run_in_threads(job: Job, chains: list[Chain]) -> bool:
    """False if the user interrupted. JAX fixes its number of devices at first use, but threads need none."""
    finished = True
    with one_blas_thread(), ThreadPoolExecutor(min(len(chains), 4 * (os.cpu_count() or 1))) as pool:
        futures: list[Future[None]] = []
        try:
            futures.extend(pool.submit(job.run, chain) for chain in chains)
            wait(futures, return_when=FIRST_EXCEPTION)
        except KeyboardInterrupt:
            finished = False
        finally:
            job.cancelled.set()
    for future in futures:
        future.result()
    return finished


def one_blas_thread() -> AbstractContextManager[Any]:
    """Small factorisations gain nothing from BLAS's threads, which spin for minutes on a busy machine."""
    return _libraries().limit(limits=1, user_api="blas")


@cache
def _libraries() -> ThreadpoolController:
    """Those loaded so far, which include SciPy's BLAS, the one that JAX calls."""
    import_module("scipy.linalg")
    return ThreadpoolController()


def _name_of(seeds: np.ndarray, states: Any, settings: tuple[Any, ...]) -> str:
    """A call is known by all that it starts from, so a run that has taken another turn never finds stale results."""
    digest = hashlib.blake2b(repr(settings).encode(), digest_size=16)
    for array in (seeds, *jax.tree.leaves(states)):
        digest.update(array.tobytes())
    return digest.hexdigest()
