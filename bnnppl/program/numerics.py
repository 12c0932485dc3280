"""The floating-point settings that a model is traced and run under, and how its code is compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from threading import Thread
from typing import Any

import jax


@dataclass(frozen=True)
class Numerics:
    dtype: str = "float32"
    exact_products: bool = True  # no reduced-precision matrix products on GPUs; Metropolis tests need that

    def __post_init__(self) -> None:
        if self.dtype not in ("float32", "float64"):
            raise ValueError(f"dtype must be 'float32' or 'float64', not {self.dtype!r}.")

    @contextmanager
    def applied(self) -> Iterator[None]:
        """JAX keeps these settings per thread, so each thread enters this itself."""
        precision = "highest" if self.exact_products else None
        with jax.enable_x64(self.dtype == "float64"), jax.default_matmul_precision(precision):
            yield


# Every top-level `jax.jit` takes one of these. They keep XLA's experimental library to matrix products, since it is
# no faster at sums and convolutions. Its sums of broadcast terms were wrong in jaxlib 0.10, though not in 0.12.2.
_PRODUCTS = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
# The default schedule hands a step's small operations to other threads, which costs more than they take.
_IN_TURN = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
COMPILE = {"xla_cpu_experimental_ynn_fusion_type": _PRODUCTS, "xla_cpu_scheduler_type": _IN_TURN}
# For code that runs once on little data, where optimising it would take longer than running it.
QUICK_COMPILE = {**COMPILE, "xla_backend_optimization_level": 0}


def compiled(static: int | tuple[int, ...] = (), *, quick: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """A decorator: a top-level `jax.jit` with these static arguments. `quick` optimises nothing."""
    return partial(jax.jit, static_argnums=static, compiler_options=QUICK_COMPILE if quick else COMPILE)


def compile_ahead(lowered: jax.stages.Lowered, numerics: Numerics) -> None:
    """Compile on another thread, beside tracing or other compiling. The call that needs it waits, in JAX's cache."""

    def compile_quietly() -> None:
        with numerics.applied(), suppress(Exception):  # that call will raise it
            lowered.compile()

    Thread(target=compile_quietly).start()


def run_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` as NumPy arrays, compiled whole: eagerly, each of its operations would compile."""
    return jax.device_get(compiled(quick=True)(function)(*arguments))
