"""A step of Langevin dynamics in one pass over memory, its noise made in registers."""

from functools import cache

import jax
import jax.numpy as jnp
from jax import Array

from bnnppl.kernels import ffi, random
from bnnppl.kernels.random import GROUP, LANES
from bnnppl.kernels.vector import I32, Code, Value, Variable

Number = Array | float


def kick_and_drift(
    key: Array, stream: Array, vectors: tuple[Array, Array, Array, Array], kept: Number, step: Number, sd: Number
) -> tuple[Array, Array, Array]:
    """θ', p' and the largest |p'|, which is NaN if any is, from `vectors` = (θ, p, gradient, scale):

        p' = kept · p - step · scale · gradient + sd · normal(key, shape, stream),    θ' = θ + step · scale · p'

    `sd` is a number or a vector.
    """
    weights, momentum, gradient, scale = vectors
    (size,), dtype = weights.shape, weights.dtype
    if not random.is_generated_here(key, size, dtype):
        momentum = kept * momentum - step * scale * gradient + sd * random.normal(key, (size,), stream, dtype=dtype)
        largest = jnp.where(jnp.isnan(momentum).any(), jnp.nan, jnp.abs(momentum).max())
        return weights + step * scale * momentum, momentum, largest
    varies = jnp.ndim(sd) > 0
    shapes = [size] * len(vectors) + [(), (), size if varies else ()]  # the kernel reads raw memory
    arrays = (jnp.asarray(a, dtype).reshape(s) for a, s in zip((*vectors, kept, step, sd), shapes, strict=True))
    results = [jax.ShapeDtypeStruct(shape, dtype) for shape in [(size,), (size,), ()]]
    call = jax.ffi.ffi_call(_target(size, varies), results, vmap_method="sequential", input_output_aliases={4: 1})
    weights, momentum, largest = call(*random.source(key, (stream,)), *arrays)
    return weights, momentum, largest


@cache
def _target(size: int, sd_varies: bool) -> str:
    def write(code: Code, arguments: ffi.Buffers, results: ffi.Buffers) -> None:
        weights, momentum, gradient, scale, kept, step, sd = (arguments.data(position) for position in range(3, 10))
        # As integers, the bits of absolute values keep their order, and NaN is above them all.
        largest = Variable(code.zeros(LANES, I32))

        def update(offset: Value, noise: Value, lanes: int) -> None:
            stride = step.load().broadcast(lanes) * (scale + offset).load(lanes)
            pull = stride * (gradient + offset).load(lanes)
            value = (momentum + offset).load(lanes).fma(kept.load().broadcast(lanes), -pull)
            spread = (sd + offset).load(lanes) if sd_varies else sd.load().broadcast(lanes)
            value = noise.shuffle(range(lanes)).fma(spread, value)
            (results.data(0) + offset).store(value.fma(stride, (weights + offset).load(lanes)))
            (results.data(1) + offset).store(value)
            bits = abs(value).convert("bitcast", I32).shuffle([lane % lanes for lane in range(LANES)])
            largest.value = largest.value.at_least(bits)

        whole = size - size % GROUP
        for offset, vectors in random.groups(code, arguments, -(-size // GROUP)):
            for condition, count in ((offset < whole, GROUP), (offset.compare("==", whole), size - whole)):
                with code.when(condition):
                    for start, noise in zip(range(0, count, LANES), vectors, strict=False):
                        update(offset + start, noise, min(LANES, count - start))
        results.data(2).store(code.call(f"llvm.vector.reduce.smax.v{LANES}i32", I32, [largest.value.raw]))

    return ffi.register("langevin", write)
