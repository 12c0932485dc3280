"""What tells one fit from another in a checkpoint."""

import hashlib
import re
from dataclasses import fields, is_dataclass
from types import FunctionType
from typing import Any

import jax

from bnnppl.program import Program, Start, Traced


def identity_of(traced: Traced, program: Program, data: str, method: Any, seed: int, start: Start) -> dict[str, str]:
    """All that the draws depend on, in words that stay the same from one process to the next."""
    model = traced.model
    given = start.params.tobytes() + (b"" if start.given is None else start.given.tobytes())
    return {
        "model": model.prior.digest("log_prior") + model.probe.digest("terms") + str(traced.scaling.inputs is None),
        "data set": data,
        "prior": prior_digest(traced),
        "method": _describe(method),
        "seed": str(seed),
        "dtype": model.numerics.dtype,
        "start": hashlib.blake2b(given).hexdigest(),
        "augmentation": "" if program.augmentation is None else program.augmentation.hook.digest,
        "mesh": "" if program.layout.mesh is None else str(program.layout.split_axes),
    }


def prior_digest(traced: Traced | None) -> str:
    """Of the posterior that has taken the place of the model's prior. It is empty if none has."""
    if traced is None or traced.prior is None:
        return ""
    return hashlib.blake2b(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(traced.prior))).hexdigest()


def _describe(setting: Any) -> str:
    """A `repr` without addresses, in which a function, such as a schedule, shows the numbers that it closes over."""
    if is_dataclass(setting):
        parts = [getattr(setting, field.name) for field in fields(setting)]
    elif isinstance(setting, FunctionType):
        code = setting.__code__
        parts = [code.co_consts, code.co_names, *(cell.cell_contents for cell in setting.__closure__ or ())]
    elif isinstance(setting, list | tuple):
        parts = list(setting)
    elif hasattr(setting, "prototype_trace") and not isinstance(setting, type):
        parts = []  # an autoguide, whose `repr` changes when it first runs
    else:
        return re.sub(r"0x[0-9a-f]+", "", repr(setting))
    name = getattr(setting, "__qualname__", type(setting).__name__)
    return f"{name}({', '.join(_describe(part) for part in parts if part is not setting)})"
