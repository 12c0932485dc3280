"""Pointing at a mistake in the user's own code."""

import inspect
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from bnnppl.errors import ModelError

_LIBRARIES = {"bnnppl", "equinox", "flax", "jax", "numpy", "numpyro", "pyro", "torch", *sys.stdlib_module_names}


def require_callable(model: Any) -> None:
    if isinstance(model, type):
        raise ModelError(f"The model is the class {model.__name__} itself. Call it first, as in `bnnppl.nn.mlp()`.")
    if not callable(model):
        raise ModelError(f"The model must be a callable (x, y=None), not a {type(model).__name__}.")


def users_line(error: Exception | None = None) -> str:
    """Where the innermost frame outside the libraries is, as a phrase: that of `error`, or of the present call."""
    for frame, line in _stack() if error is None else reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            return f" at {frame.f_code.co_filename}, line {line}"
    return ""


def _stack() -> Iterator[tuple[Any, int]]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame, frame.f_lineno
