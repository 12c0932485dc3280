"""Recording what torch does to some input tensors, as nodes that JAX can evaluate.

Whatever does not depend on an input simply runs, and enters the record as a constant.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from bnnppl.errors import ModelError
from bnnppl.program.blame import users_line
from bnnppl.program.pyro.array_rules import ARRAY_RULES
from bnnppl.program.pyro.expression import Node, call
from bnnppl.program.pyro.layer_rules import LAYER_RULES, RECURRENCES
from bnnppl.program.pyro.overwriting import Layout, Write, overwritten

LARGE = 2**22  # entries; from the first tensor of this size on, only shapes are computed

_RULES = ARRAY_RULES | LAYER_RULES
_IGNORED_OPTIONS = {"device", "dtype", "layout", "memory_format", "non_blocking", "out", "pin_memory"}
_READS_SHAPE_ONLY = {"empty_like", "full_like", "ones_like", "zeros_like"} | {
    f"new_{kind}" for kind in ("empty", "empty_strided", "full", "ones", "zeros")
}
_READS_VALUES = {"_local_scalar_dense", "allclose", "equal", "is_nonzero", "masked_select", "nonzero", "_unique2"}
_NEEDS_VALUES = (
    "The model needs the values of its weights or data in Python (`{}`{}), as an `if`, `.item()` or a boolean index "
    "does, so it cannot be lowered to JAX. Use tensor operations such as `torch.where`."
)
_IS_RANDOM = (
    "The network draws random numbers of its own (`{}`{}), as dropout does in training mode, so a set of weights is "
    "not one function. Call `.eval()` on it, or make the noise a `sample` site."
)
UPDATES_STATISTICS = (
    "Batch norm in training mode{} changes its running statistics with every call. Call `.eval()` on it to keep them "
    "fixed, or use LayerNorm or GroupNorm."
)


class Recorder(TorchDispatchMode):
    """Inside `recording()`, follows every tensor that is computed from one given to `bind`."""

    def __init__(self) -> None:
        super().__init__()
        self.is_paused = False
        self._nodes = WeakIdKeyDictionary()  # tensor: its node, and how many writes to its storage that includes
        self._writes = WeakIdKeyDictionary()  # storage: the writes to it
        self._decomposing: list[Any] = []
        self._shapes_only = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    @contextmanager
    def recording(self) -> Iterator[None]:
        with _Functions(self), self:
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    def bind(self, tensor: torch.Tensor, node: Node | None = None) -> Node:
        """Let `node` stand for `tensor`; by default, a new input."""
        node = replace(node or Node(), shape=tuple(tensor.shape), dtype=_numpy_dtype(tensor.dtype))
        self._nodes[tensor] = node, len(self._writes_to(tensor))
        return node

    def follows(self, tensor: torch.Tensor) -> bool:
        return tensor in self._nodes or bool(self._writes_to(tensor))

    def node(self, tensor: torch.Tensor) -> Node:
        """What `tensor` holds now."""
        with self.paused():
            before, seen = self._nodes.get(tensor) or (tensor.numpy(force=True), 0)
        writes = self._writes_to(tensor)
        node = overwritten(before, Layout.of(tensor), writes[seen:])
        if writes:
            self._nodes[tensor] = node, len(writes)
        return node

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if self.is_paused or name == "_is_all_true":  # the latter is a distribution validating its arguments
            return func(*args, **kwargs) if self.is_paused else torch.tensor(True)
        if name == "native_batch_norm" and args[5] and args[3] is not None:
            raise ModelError(UPDATES_STATISTICS.format(users_line()))
        if torch.Tag.nondeterministic_seeded in func.tags:  # harmless where it only initialises a parameter
            return self.record(name, func, args, kwargs, _IS_RANDOM)
        if name in _READS_SHAPE_ONLY or not any(map(self.follows, _tensors((args, kwargs)))):
            result = func(*args, **kwargs)
            return result.zero_() if "empty" in name else result
        if name in _READS_VALUES or (name == "index" and any(map(self._is_unknown_mask, _tensors(args[1])))):
            raise ModelError(_NEEDS_VALUES.format(self._outermost(name), users_line()))
        if name.removesuffix("_") not in _RULES and func not in self._decomposing:
            self._decomposing.append(func)
            try:
                with self:
                    result = decomposition_table.get(func, func.decompose)(*args, **kwargs)
            finally:
                self._decomposing.pop()
            if result is not NotImplemented:
                return result
        return self.record(name, func, args, kwargs)

    def record(self, name: str, func: Any, args: Any, kwargs: dict[str, Any], refusal: str | None = None) -> Any:
        """Run one operation, and bind its results to a node that applies its rule."""
        rule, place = _RULES.get(name.removesuffix("_")), users_line()
        if rule is None and refusal is None:
            refusal = "The torch operation `{}`{} has no JAX rule. Write that step with other operations."
        options = {key: value for key, value in kwargs.items() if key not in _IGNORED_OPTIONS}
        operands, options = _map_tensors(self.node, (args, options))
        refusal = refusal and refusal.format(self._outermost(name), place)
        node = Node(rule, operands, options, operation=name.removesuffix("_"), place=place, refusal=refusal)
        if not torch.is_grad_enabled():
            node = call(jax.lax.stop_gradient, node)

        is_view = getattr(func, "is_view", False) or torch.Tag.inplace_view in getattr(func, "tags", ())
        target = None if is_view else args[0] if name.endswith("_") else kwargs.get("out")
        self._shapes_only |= any(t.numel() > LARGE and self.follows(t) for t in _tensors((args, kwargs)))
        with self.paused():
            if is_view or not self._shapes_only:
                result = func(*args, **kwargs)
            else:
                result = _unfilled_result(func, args, kwargs) if target is None else target

        if target is not None:
            writes = self._writes.setdefault(target.untyped_storage(), [])
            writes.append(Write(Layout.of(target), self.bind(target, node)))
        elif isinstance(result, torch.Tensor):
            self.bind(result, node)
        else:
            for index, part in enumerate(_tensors(result)):
                self.bind(part, Node(operator.getitem, (node, index), operation=f"{name}[{index}]", place=place))
        return result

    def _writes_to(self, tensor: torch.Tensor) -> list[Write]:
        return self._writes.get(tensor.untyped_storage(), []) if self._writes else []

    def _is_unknown_mask(self, index: torch.Tensor) -> bool:
        return index.dtype == torch.bool and self.follows(index)

    def _outermost(self, name: str) -> str:
        """The operation that the user called, rather than a part of its decomposition."""
        return self._decomposing[0].overloadpacket.__name__ if self._decomposing else name


class _Functions(TorchFunctionMode):
    """What has to be seen before torch dispatches it: recurrent layers, `one_hot`, and values that leave torch.

    Any such mode also turns off the fused shortcuts of torch's attention layers.
    """

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if not self.recorder.is_paused:
            if name in ("numpy", "tolist", "__array__") and self.recorder.follows(args[0]):
                raise ModelError(_NEEDS_VALUES.format(name, users_line()))
            if name == "one_hot" and kwargs.get("num_classes", args[1] if len(args) > 1 else -1) > 0:
                return self.recorder.record(name, func, args, kwargs)  # torch would read the labels to validate them
            if name in RECURRENCES and isinstance(args[3], bool):  # not a packed sequence
                dropout, training = args[5:7]
                refusal = _IS_RANDOM if dropout and training and args[4] > 1 else None
                return self.recorder.record(name, func, args, kwargs, refusal)
        return func(*args, **kwargs)


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, torch.Tensor)]


def _map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return jax.tree.map(lambda leaf: function(leaf) if isinstance(leaf, torch.Tensor) else leaf, tree)


def _unfilled_result(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Tensors laid out as the result would be. Nothing touches their memory, so the system never provides it."""

    def empty_on(device: str) -> Callable[[torch.Tensor], torch.Tensor]:
        return lambda like: torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=device)

    args, kwargs = _map_tensors(empty_on("meta"), (args, {k: v for k, v in kwargs.items() if k != "device"}))
    return _map_tensors(empty_on("cpu"), func(*args, **kwargs))


@cache
def _numpy_dtype(dtype: torch.dtype) -> np.dtype:
    return np.dtype(float if dtype.is_floating_point else str(dtype).removeprefix("torch."))
