"""The host's vector unit, and Numba's compiler for it.

Kernels are handed to Numba's back end as LLVM IR. Its bytecode front end has nothing to add to code that consists of
vector intrinsics alone, and takes half a second to start.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
from llvmlite import ir


@dataclass(frozen=True)
class VectorUnit:
    """A register file: `registers` vectors of `lanes` float32 values."""

    lanes: int
    registers: int


AVX512 = VectorUnit(lanes=16, registers=32)
AVX2 = VectorUnit(lanes=8, registers=16)
NEON = VectorUnit(lanes=4, registers=32)


@cache
def vector_unit() -> VectorUnit | None:
    """The widest unit with fused multiply-add that Numba compiles for, if there is one."""
    triple, _, feature_list = _compiler().magic_tuple()
    features = set(feature_list.split(","))
    if triple.startswith(("aarch64", "arm64")):
        return NEON
    if "+avx512f" in features:
        return AVX512
    return AVX2 if {"+avx2", "+fma"} <= features else None


def on_cpu() -> bool:
    """Whether JAX computes on the CPU unless told otherwise."""
    device = jax.default_device.value
    return (getattr(device, "platform", device) or jax.default_backend()) == "cpu"


def compile_function(function: ir.Function) -> int:
    """Compile a function's module and return the function's address, which stays valid until the process ends."""
    from numba.core.compiler_lock import global_compiler_lock

    with global_compiler_lock:
        library = _compiler().create_library(function.name)
        function.module.triple = _compiler().magic_tuple()[0]
        library.add_ir_module(function.module)
        library.finalize()
        _LIBRARIES.append(library)
        return library.get_pointer_to_function(function.name)


_LIBRARIES: list[Any] = []  # XLA holds bare addresses into these


@cache
def _compiler() -> Any:
    from numba.core.codegen import JITCPUCodegen
    from numba.core.compiler_lock import global_compiler_lock

    with global_compiler_lock:
        return JITCPUCodegen("bnnppl")
