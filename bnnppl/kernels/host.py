"""The host's vector unit, and the compiler for it: llvmlite, which is Numba's back end.

Numba itself has nothing to add to code that consists of vector intrinsics alone, and would optimise it three times.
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
    """The widest unit with fused multiply-add, if there is one."""
    triple, _, feature_list = _target()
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
    llvm, (triple, cpu, features) = _llvm(), _target()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)
    module = llvm.parse_assembly(str(function.module), llvm.create_context())
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False  # the code is in vectors already
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    _ENGINES.append(engine)
    return engine.get_function_address(function.name)


_ENGINES: list[Any] = []  # XLA holds bare addresses into these


def _target() -> tuple[str, str, str]:
    """The host's triple, processor and features."""
    llvm = _llvm()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding
