"""A sum over many rows, and its gradient, a chunk of rows at a time, so that activations take little memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from bnnppl.program.graph import ROWS, Graph
from bnnppl.program.rows import count

# In numbers that the likelihood computes from the rows. Most of them are never stored.
_WHOLE = 2**26  # up to this many, the rows go through together
_CHUNK = 2**24

Total = Callable[[Any, Any, jax.Array], jax.Array]


def chunk_length(graph: Graph, rows: int) -> int | None:
    """How many of `rows` to take at a time, or None for all. `graph` is the likelihood on any number of rows."""
    computing = (op for op in graph.operations if op.primitive.name != "reshape")
    sizes = (var.aval.size for op in computing for var in op.outvars if graph.sources(var) & ROWS)
    per_row = sum(sizes) / graph.rows
    if rows * per_row <= _WHOLE or rows == 1:
        return None
    most = 1 << max(int(_CHUNK / per_row).bit_length() - 1, 0)
    return -(-rows // -(-rows // most))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def sum_in_chunks(total: Total, length: int, shared: Any, rows: Any) -> jax.Array:
    """The sum over chunks of `total(shared, chunk, counted)`. The last chunk ends with the rows, and `counted` is
    false where it repeats some.

    Each chunk's gradient is taken along with its value, so nothing is kept or computed again for a backward pass.
    """
    return _accumulate(lambda start: _of_chunk(total, length, start, shared, rows), length, count(rows))


@partial(sum_in_chunks.defjvp, symbolic_zeros=True)
def _sum_in_chunks_jvp(total: Total, length: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    leaves, tree = jax.tree.flatten(primals)
    moving = {i: tangent for i, tangent in enumerate(jax.tree.leaves(tangents)) if type(tangent) is not SymbolicZero}

    def of_chunk(varied: dict[int, jax.Array], start: jax.Array) -> jax.Array:
        shared, rows = jax.tree.unflatten(tree, [varied.get(i, leaf) for i, leaf in enumerate(leaves)])
        return _of_chunk(total, length, start, shared, rows)

    with_gradient = partial(jax.value_and_grad(of_chunk), {i: leaves[i] for i in moving})
    value, gradient = _accumulate(with_gradient, length, count(primals[1]))
    return value, sum((jnp.sum(gradient[i] * tangent) for i, tangent in moving.items()), jnp.zeros_like(value))


def _of_chunk(total: Total, length: int, start: jax.Array, shared: Any, rows: Any) -> jax.Array:
    first = jnp.minimum(start, count(rows) - length)
    chunk = jax.tree.map(lambda part: jax.lax.dynamic_slice_in_dim(part, first, length), rows)
    return total(shared, chunk, first + jnp.arange(length) >= start)


def _accumulate(of_chunk: Callable[[Any], Any], length: int, rows: int) -> Any:
    """With Kahan's compensation: a Metropolis test needs the last digits of a sum over thousands of chunks."""

    def add(carry: tuple[Any, Any], start: Any) -> tuple[tuple[Any, Any], None]:
        sums, excess = carry
        terms = jax.tree.map(jnp.subtract, traced(start), excess)
        grown = jax.tree.map(jnp.add, sums, terms)
        excess = jax.tree.map(
            lambda new, old, term: jnp.where(jnp.isfinite(new), new - old - term, 0), grown, sums, terms
        )
        return (grown, excess), None

    starts = np.arange(0, rows, length, dtype=np.int32)
    traced = jax.jit(of_chunk)  # so that its shapes and the loop share one trace
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(traced, starts[0]))
    return jax.lax.scan(add, (zeros, zeros), starts)[0][0]
