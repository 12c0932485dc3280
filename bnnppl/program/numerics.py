"""The floating-point settings that a model is traced and run under, and how its code is compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial, update_wrapper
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


# Every top-level `jax.jit` takes one of these. XLA's library may compute products, but not sums: in jaxlib 0.10 it
# gets some sums of broadcast terms wrong, such as a mixture's variance. Convolutions are left to Eigen, which
# spreads small ones over the cores.
_PRODUCTS = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
COMPILE = {"xla_cpu_experimental_ynn_fusion_type": _PRODUCTS}
# For code that runs once on little data, where optimising it would take longer than running it.
QUICK_COMPILE = {**COMPILE, "xla_backend_optimization_level": 0}
_LITTLE_WORK = 2**28  # multiplications, which take a twentieth of a second at the worst


class Compiled:
    """A function under `jax.jit`; see `compiled`."""

    def __init__(self, function: Callable[..., Any], static: int | tuple[int, ...], quick: bool, direct: bool) -> None:
        update_wrapper(self, function)
        self._function, self._static, self._quick, self._direct = function, static, quick, direct or quick

    def __call__(self, *arguments: Any) -> Any:
        return self._jitted(*arguments)

    def for_work(self, multiplications: int) -> "Compiled":
        """With the `direct_emitters` if there is so little to do that compiling is most of the time."""
        return self._twin if multiplications < _LITTLE_WORK else self

    @cached_property
    def _twin(self) -> "Compiled":
        return Compiled(self._function, self._static, self._quick, direct=True)

    def lower(self, *arguments: Any) -> jax.stages.Lowered:
        return self._jitted.lower(*arguments)

    @cached_property
    def _jitted(self) -> Any:
        """Made at the first call. Asking XLA at import would start it before the user has chosen the devices."""
        options = {**(QUICK_COMPILE if self._quick else COMPILE), **(direct_emitters() if self._direct else {})}
        return jax.jit(self._function, static_argnums=self._static, compiler_options=options)


def compiled(
    static: int | tuple[int, ...] = (), *, quick: bool = False, direct: bool = False
) -> Callable[[Callable[..., Any]], Compiled]:
    """A decorator: a top-level `jax.jit` with these static arguments.

    `direct` takes the `direct_emitters`. `quick` takes those too, and optimises nothing.
    """
    return partial(Compiled, static=static, quick=quick, direct=direct)


@cache
def direct_emitters() -> dict[str, Any]:
    """Options under which XLA writes LLVM code directly and not through MLIR, or none if it has dropped that way.

    Compiling then takes a third of the time. Elementwise code runs as fast, but an activation before a product with
    a vector runs four times slower, so this is not for a network in plain JAX on much data.
    """
    options = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 2}
    try:
        jax.jit(lambda: None, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def run_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` as NumPy arrays, compiled whole: eagerly, each of its operations would compile."""
    return jax.device_get(compiled(quick=True)(function)(*arguments))
