"""Running a Pyro program at made-up values, without leaving a trace in Pyro, torch or the user's modules."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import pyro
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.subsample_messenger import SubsampleMessenger
from torch.distributions import constraints, transform_to
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.module import register_module_forward_pre_hook

from bnnppl.errors import ModelError
from bnnppl.program.blame import users_line
from bnnppl.program.execution import Message
from bnnppl.program.pyro.recorder import LARGE, UPDATES_STATISTICS


class Run(Messenger):
    """One call of a program. Subclasses see each site through `on_param` and `on_sample`.

    Plates are never subsampled, and the one named `row_plate` has `rows` entries.
    """

    def __init__(self, rows: int, row_plate: str | None, seed: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.rows, self.row_plate, self.seed, self.dtype = rows, row_plate, seed, dtype
        self.rng = np.random.default_rng(0)
        self.params: dict[str, torch.Tensor] = {}
        store = pyro.get_param_store()
        self._stored = {name: (value, store._constraints[name]) for name, value in store.named_parameters()}

    def run(self, function: Callable[..., Any], x: Any, y: Any) -> None:
        with isolated(self.seed), patch.object(SubsampleMessenger, "_subsample", self._whole_plate), self:
            function(x, y)

    def on_param(self, name: str, value: torch.Tensor, constraint: Any) -> None:
        raise NotImplementedError

    def on_sample(self, site: Message) -> None:
        """Must give the site a value, if it has none."""
        raise NotImplementedError

    def free_value(self, fn: Any) -> tuple[Any, torch.Tensor]:
        """A map to the support of `fn`, and a random point before it, small enough to saturate no layer."""
        support = fn.support
        while hasattr(support, "base_constraint"):  # a mixture's has no map of its own
            support = support.base_constraint
        transform = transform_to(support)
        shape = transform.inverse_shape(fn.batch_shape + fn.event_shape)
        noise = self.rng.standard_normal(tuple(shape)) * max(np.prod(shape), 4) ** -0.25
        return transform, torch.tensor(noise, dtype=self.dtype)

    def placeholder(self, fn: Any) -> torch.Tensor:
        """Some value of the right shape and type."""
        shape = torch.Size(fn.batch_shape + fn.event_shape)
        if fn.support.is_discrete or shape.numel() > LARGE:
            return torch.zeros((), dtype=torch.long if is_label(fn) else self.dtype).expand(shape)
        transform, free = self.free_value(fn)
        return transform(free).detach()

    def _pyro_sample(self, msg: Message) -> None:
        if sample_shape := msg["kwargs"].get("sample_shape", msg["args"][0] if msg["args"] else ()):
            msg["fn"] = msg["fn"].expand_by(sample_shape)
        if msg["value"] is not None:
            msg["value"] = torch.as_tensor(msg["value"]) if not torch.is_tensor(msg["value"]) else msg["value"]
        self.on_sample(msg)

    def _pyro_param(self, msg: Message) -> None:
        name = msg["name"]
        if name not in self.params:
            value, constraint = self._initial(msg)
            is_known = any(value is other for other in self.params.values())  # tied weights keep their first name
            self.params[name] = value
            if value.requires_grad and not is_known:
                self.on_param(name, value, constraint)
        msg["value"] = self.params[name]

    def _initial(self, msg: Message) -> tuple[torch.Tensor, Any]:
        """A module's parameter is used as the very tensor that it is. Others start from the user's store."""
        name, given = msg["name"], msg["args"][1] if len(msg["args"]) > 1 else None
        constraint, store = msg["kwargs"].get("constraint", constraints.real), pyro.get_param_store()
        if isinstance(given, torch.nn.Parameter) and constraint is constraints.real:
            return given, constraint
        if name in self._stored and name not in store:
            free, constraint = self._stored[name]
            given = transform_to(constraint)(free)
        elif given is None:  # a `PyroParam`
            given, constraint = msg["fn"](*msg["args"], **msg["kwargs"]), store._constraints.get(name, constraint)
        return (given() if callable(given) else given).detach().clone().requires_grad_(), constraint

    def _whole_plate(self, name: str, size: Any = None, batch: Any = None, indices: Any = None, *_: Any) -> Any:
        if size is None:
            return -1, -1, None
        if name == self.row_plate or (batch if indices is None else len(indices)) == self.rows:
            size = self.rows
        return size, size, torch.arange(size)


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """An empty parameter store, a seeded generator and no validation, each restored afterwards."""
    with ExitStack() as stack:
        stack.callback(torch.distributions.Distribution.set_default_validate_args, _validates_by_default())
        stack.callback(register_module_forward_pre_hook(_refuse_running_statistics).remove)
        for context in (
            pyro.get_param_store().scope(),
            pyro.validation_enabled(False),
            pyro.poutine.block(),
            torch.random.fork_rng(devices=[]),
            torch.enable_grad(),
            sdpa_kernel(SDPBackend.MATH),
        ):
            stack.enter_context(context)
        torch.default_generator.manual_seed(seed % 2**63)
        yield


def is_label(fn: Any) -> bool:
    while hasattr(fn, "base_dist"):
        fn = fn.base_dist
    return isinstance(fn, torch.distributions.Categorical)


def as_tensor(array: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    """Floats in the model's precision, and signed integers as the type that torch indexes with."""
    tensor = torch.from_numpy(array)
    return tensor.to({"f": dtype, "i": torch.long}.get(array.dtype.kind, tensor.dtype))


def _validates_by_default() -> bool:
    return torch.distributions.Distribution._validate_args


def _refuse_running_statistics(module: torch.nn.Module, args: Any) -> None:
    """Before the module counts the call, which it does ahead of any operation that the recorder would refuse."""
    if module.training and getattr(module, "track_running_stats", False):
        raise ModelError(UPDATES_STATISTICS.format(users_line()))
