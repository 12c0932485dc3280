"""A Pyro callable as a NumPyro one."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
import numpy as np
import torch

from bnnppl.errors import ModelError
from bnnppl.program.blame import users_line
from bnnppl.program.model import PROBE_ROWS, first_line
from bnnppl.program.pyro.agreement import CheckedRun
from bnnppl.program.pyro.recorder import LARGE
from bnnppl.program.pyro.recording import RecordedRun, Recording
from bnnppl.program.pyro.running import as_tensor
from bnnppl.program.rows import Inputs, count

_KEPT_ROWS = 1024


class Lowered:
    """A NumPyro program `(x, y=None)` with the sites and densities of the Pyro program `function`.

    `function` may be a model or a guide. `x` and `y` are examples of its data, and `seed` fixes the random initial
    values of its parameters. Each call records it afresh on example rows, as many as the call has, so the arguments may
    be abstract. A sequence of operations is checked against torch the first time that it comes up.
    """

    def __init__(self, function: Callable[..., Any], x: Inputs, y: np.ndarray | None, seed: int = 0) -> None:
        self.function, self.seed = function, seed
        self._examples = jax.tree.map(lambda part: part[:_KEPT_ROWS].copy(), (x, y))
        self._checked: set[tuple[str, ...]] = set()
        self._row_plate: str | None = None
        self._dtype = torch.get_default_dtype()
        try:
            recording = self._record(x, y, count(x))
        except ModelError as error:
            if "double" not in str(error).lower():
                raise
            self._dtype = torch.float64  # the user's modules are in double precision
            recording = self._record(x, y, count(x))
        sites = [site for site in recording.statements if site.distribution is not None]
        observed = [site for site in sites if y is not None and site.kind == "observed"] or sites[-1:]
        self._row_plate = next((name for site in observed for name, size in site.plates if size == count(x)), None)

    def __call__(self, x: Inputs, y: Any = None) -> None:
        recording = self._record(x, y, count(x))
        if recording.structure not in self._checked:
            self._check(recording, x, y)
        recording.replay(x, y)

    def _check(self, recording: Recording, x: Inputs, y: Any) -> None:
        """On a few rows, if the program does the same with those."""
        rows = count(x)
        with suppress(ModelError):
            if (small := self._record(x, y, PROBE_ROWS[1])).structure == recording.structure:
                recording, rows = small, PROBE_ROWS[1]
        with _blaming_the_users_line():
            run = CheckedRun(rows, self._row_plate, self.seed, self._dtype)
            run.check(recording, self.function, *self._tensors(x, y, -1 - np.arange(rows)))
        self._checked.add(recording.structure)

    def _record(self, x: Inputs, y: Any, rows: int) -> Recording:
        with _blaming_the_users_line():
            run = RecordedRun(rows, self._row_plate, self.seed, self._dtype)
            return run.record(self.function, *self._tensors(x, y, np.arange(rows)))

    def _tensors(self, x: Inputs, y: Any, index: np.ndarray) -> tuple[Any, Any]:
        """Example rows in the place of `x` and `y`. Whole numbers given where floats were fitted become floats."""

        def tensor(example: np.ndarray, given: Any) -> torch.Tensor:
            dtype = example.dtype if example.dtype.kind == "f" else given.dtype
            if math.prod(shape := (len(index), *example.shape[1:])) > LARGE:
                return as_tensor(np.zeros(shape, dtype), self._dtype)
            return as_tensor(example[index % len(example)].astype(dtype), self._dtype)

        example_x, example_y = self._examples
        return jax.tree.map(tensor, example_x, x), None if y is None else tensor(example_y, y)


@contextmanager
def _blaming_the_users_line() -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"The model fails in torch{users_line(error)}. {first_line(error)}") from error
