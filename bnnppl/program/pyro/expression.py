"""A recorded computation: nodes that name a JAX function and its arguments, evaluated on demand."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.errors import ModelError

_serials = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """`function(*args, **kwargs)`, where arguments may hold other nodes. An input has no function."""

    function: Callable[..., Any] | None = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    operation: str = ""  # torch's name for it
    place: str = ""  # the user's line
    shape: tuple[int, ...] | None = None  # torch's result, to which the function's own is reshaped and cast
    dtype: Any = None
    refusal: str | None = None  # why it cannot be evaluated, which matters only if a site needs it
    serial: int = field(default_factory=lambda: next(_serials))


def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
    return Node(function, args, kwargs, function.__name__)


def constant(array: np.ndarray) -> Node:
    """A copy of `array`, without the axes along which it only repeats."""
    compact = array[tuple(slice(None if stride else 1) for stride in array.strides) or ...]
    if compact.size and (compact == compact.flat[0]).all():
        compact = np.asarray(compact.flat[0])
    node = Node(_in_working_precision, (compact.copy(),), operation="constant", shape=compact.shape)
    if compact.shape == array.shape:
        return node
    return Node(jnp.broadcast_to, (node, array.shape), operation="expand", shape=array.shape)


def unexpanded(node: Node) -> Node | float:
    """`node` before it was broadcast; a lone constant as a Python number."""
    while node.operation == "expand":
        node = node.args[0]
    return node.args[0].item() if node.operation == "constant" and not node.shape else node


def working_dtype(dtype: Any) -> np.dtype:
    """Every float takes the precision of the fit, whichever one torch ran in."""
    return jax.dtypes.canonicalize_dtype(float if np.dtype(dtype).kind == "f" else dtype)


def needed(wanted: Any, known: Any = ()) -> list[Node]:
    """The nodes behind those in `wanted`, in the order in which they were made."""
    found: set[Node] = set()
    pending = list(_nodes_in(wanted))
    while pending:
        if (node := pending.pop()) not in found and node not in known:
            found.add(node)
            pending.extend(_nodes_in((node.args, node.kwargs)))
    return sorted(found, key=lambda node: node.serial)


def evaluate(wanted: Any, known: dict[Node, Any]) -> Any:
    """`wanted` with values in place of its nodes. `known` holds the inputs, and gains every result."""
    for node in needed(wanted, known):
        assert node.function is not None, node.refusal
        args, kwargs = _filled((node.args, node.kwargs), known)
        try:
            known[node] = conform(node, node.function(*args, **kwargs))
        except Exception as error:
            raise ModelError(f"`{node.operation}` cannot be lowered as used{node.place}: {error}") from None
    return _filled(wanted, known)


def conform(node: Node, value: Any) -> Any:
    """`value` in the shape and type that torch gave. So views, casts and `keepdim` need no rules of their own."""
    if node.dtype is None:
        return value
    if jnp.shape(value) != node.shape:
        value = jnp.reshape(value, node.shape)
    dtype = working_dtype(node.dtype)
    return value if getattr(value, "dtype", None) == dtype else jnp.asarray(value).astype(dtype)


def _in_working_precision(array: np.ndarray) -> np.ndarray:
    return array.astype(working_dtype(array.dtype), copy=False)


def _nodes_in(tree: Any) -> Iterator[Node]:
    return (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Node))


def _filled(tree: Any, known: dict[Node, Any]) -> Any:
    return jax.tree.map(lambda leaf: known[leaf] if isinstance(leaf, Node) else leaf, tree)
