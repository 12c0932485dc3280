"""What an in-place operation does to the other tensors that share its memory."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import torch

from bnnppl.program.pyro.expression import Node, call, constant


class Layout(NamedTuple):
    """Where a tensor's entries lie in its storage."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Self:
        return cls(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    def positions(self) -> np.ndarray:
        grid = np.indices(self.shape, sparse=True)
        return np.ravel(self.offset + sum(index * stride for index, stride in zip(grid, self.strides, strict=True)))


class Write(NamedTuple):
    layout: Layout
    value: Node


def overwritten(before: Node | np.ndarray, layout: Layout, writes: Sequence[Write]) -> Node:
    """A tensor after `writes` to its storage. `before` is its last node, or its present values if it has none."""
    for index in reversed(range(len(writes))):
        if writes[index].layout == layout:
            before, writes = writes[index].value, writes[index + 1 :]
            break
    overlaps = [_overlap(layout, write.layout) for write in writes]
    if isinstance(before, np.ndarray):
        if overlaps:  # what was written belongs to this one run
            before = before.copy()
            np.put(before, np.concatenate([into for into, _ in overlaps]), 0)
        before = constant(before)
    for write, (into, out_of) in zip(writes, overlaps, strict=True):
        if len(into):
            before = call(_put, before, into, write.value, out_of)
    return before


def _overlap(read: Layout, written: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices, in each tensor, of the entries that they share."""
    wanted, changed = read.positions(), written.positions()
    source = np.full(1 + max(wanted.max(initial=0), changed.max(initial=0)), -1)
    source[changed] = np.arange(math.prod(written.shape))
    into = np.flatnonzero(source[wanted] >= 0)
    return into, source[wanted[into]]


def _put(old: Any, into: np.ndarray, new: Any, out_of: np.ndarray) -> Any:
    return jnp.ravel(old).at[into].set(jnp.ravel(new)[out_of]).reshape(jnp.shape(old))
