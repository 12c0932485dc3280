"""Standard normal numbers at vector speed: Philox4x32-10 (Salmon et al. 2011) through the Box-Muller transform.

Philox turns a key of two words and a counter of four into four random words. The counter is (position, *streams),
so a loop gets fresh numbers from one key by passing its index, and never has to split the key.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bnnppl.kernels import ffi, host, special
from bnnppl.kernels.vector import F32, I32, I64, Code, Index, Value

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_INCREMENTS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_WORD = 0xFFFFFFFF
LANES = 32  # counters taken at once, on every host, so that the order of the numbers does not depend on it
GROUP = 4 * LANES


def normal(key: Array, shape: tuple[int, ...], *streams: Array | int, dtype: Any = jnp.float32) -> Array:
    """Independent N(0, 1) numbers, fixed by `key` and by up to two integer `streams`, such as a step's index.

    Streams that are left out count as 0. Off the CPU, and in float64, the numbers come from `jax.random`.
    """
    size = math.prod(shape)
    if not _is_generated_here(key, size, dtype):
        for stream in (_WORD, *_two(streams)):  # the first sets these apart from keys that are folded or split off
            key = jax.random.fold_in(key, stream)
        return jax.random.normal(key, shape, dtype)
    padded = jax.ShapeDtypeStruct((size + -size % GROUP,), jnp.float32)
    return jax.ffi.ffi_call(_target(), padded, vmap_method="sequential")(*_source(key, streams))[:size].reshape(shape)


def _is_generated_here(key: Array, size: int, dtype: Any) -> bool:
    if not size or dtype != jnp.float32 or jax.random.key_data(key).shape != (2,):
        return False
    return host.on_cpu() and host.vector_unit() is not None and ffi.is_supported()


def _source(key: Array, streams: tuple[Array | int, ...]) -> list[Array]:
    """The first three arguments of a call that uses `_groups`."""
    return [jax.random.key_data(key), *(jnp.asarray(stream).astype(jnp.int32).reshape(()) for stream in _two(streams))]


def _groups(code: Code, arguments: ffi.Buffers, count: Index) -> Iterator[tuple[Value, list[Value]]]:
    """Loop over `count` groups of numbers, giving each one's offset and its four vectors."""

    def word(position: int, offset: int = 0) -> Value:
        return (arguments.data(position, I32) + offset).load().convert("zext", I64).broadcast(LANES)

    key, streams = [word(0), word(0, 1)], [word(1), word(2)]
    lanes = Value(code, key[0].raw.type(list(range(LANES))))
    with code.loop(0, count) as group:
        position = (group * LANES).broadcast(LANES) + lanes
        words = _philox([position, position.apply("lshr", 32), *streams], key)
        yield group * GROUP, [*_box_muller(*words[:2]), *_box_muller(*words[2:])]


def _two(streams: tuple[Array | int, ...]) -> tuple[Array | int, ...]:
    if len(streams) > 2:
        raise ValueError(f"There are at most two streams, but got {len(streams)}.")
    return (*streams, 0, 0)[:2]


@cache
def _target() -> str:
    def write(code: Code, arguments: ffi.Buffers, results: ffi.Buffers) -> None:
        for offset, vectors in _groups(code, arguments, results.dimension(0, 0) // GROUP):
            for part, numbers in enumerate(vectors):
                (results.data(0) + offset + part * LANES).store(numbers)

    return ffi.register("normal", write)


def _philox(counter: list[Value], key: list[Value]) -> list[Value]:
    """Words come in the low halves of 64-bit lanes, where one instruction gives both halves of their product."""
    for _ in range(_ROUNDS):
        first, second = (counter[2 * k].apply("and_", _WORD) * _MULTIPLIERS[k] for k in range(2))
        counter = [
            second.apply("lshr", 32).apply("xor", counter[1]).apply("xor", key[0]),
            second,
            first.apply("lshr", 32).apply("xor", counter[3]).apply("xor", key[1]),
            first,
        ]
        key = [word + increment for word, increment in zip(key, _KEY_INCREMENTS, strict=True)]
    return [word.convert("trunc", I32) for word in counter]


def _box_muller(radial: Value, angular: Value) -> tuple[Value, Value]:
    """Two normal numbers, of size up to 6.66, from two words. The top bit of `angular` picks the half of the circle."""
    uniform = radial.apply("lshr", 1).convert("sitofp", F32).fma(2.0**-31, 2.0**-32)
    radius = (special.log(uniform) * -2.0).at_least(0.0).intrinsic("sqrt")
    sine, cosine = special.sin_and_cos(angular.apply("shl", 1).convert("sitofp", F32) * (math.pi * 2.0**-32))
    return radius * sine, radius * cosine.replace(angular < 0, -cosine)
