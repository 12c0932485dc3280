"""Telling a Pyro program from a NumPyro one, by the first statement that it makes."""

import traceback
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpyro
import pyro
import torch

from bnnppl.program.pyro.running import as_tensor, isolated
from bnnppl.program.rows import Inputs

_TRIED_ROWS = 64


class _Statement(BaseException):
    """Stops the program. Not an `Exception`, which the program might catch."""

    def __init__(self, is_pyro: bool) -> None:
        self.is_pyro = is_pyro


class _StopPyro(pyro.poutine.messenger.Messenger):
    def _process_message(self, msg: Any) -> None:
        raise _Statement(is_pyro=True)


class _StopNumPyro(numpyro.primitives.Messenger):
    def process_message(self, msg: Any) -> None:
        raise _Statement(is_pyro=False)


def is_pyro(function: Callable[..., Any], x: Inputs, y: np.ndarray | None) -> bool:
    """A program may work on its data before its first statement, so it gets JAX's arrays and then torch's."""
    if isinstance(function, torch.nn.Module):
        return True

    def with_jax() -> None:
        jax.eval_shape(lambda x, y: function(x, y), x, y)

    def with_torch() -> None:
        function(*jax.tree.map(lambda part: as_tensor(part[:_TRIED_ROWS].copy(), torch.get_default_dtype()), (x, y)))

    frames = []
    for attempt in (with_jax, with_torch):
        try:
            with isolated(seed=0), _StopPyro(), _StopNumPyro():
                attempt()
        except _Statement as statement:
            return statement.is_pyro
        except Exception as error:
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_globals is not globals()]
    # It fails before any statement. The error will be reported in the language that its file imports.
    return any(value is pyro for frame in frames for value in frame.f_globals.values())
