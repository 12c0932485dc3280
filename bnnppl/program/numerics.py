"""The floating-point settings that a model is traced and run under, and how its code is compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np

from bnnppl.program.interpreter import Plan, plan_of

type Static = int | tuple[int, ...]  # the positions of static arguments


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


# Every top-level `jax.jit` takes one of these. XLA's library computes products only. It is no faster at sums and
# convolutions, and has given wrong sums of broadcast terms, such as a mixture's variance (jaxlib 0.10).
_PRODUCTS = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
COMPILE = {"xla_cpu_experimental_ynn_fusion_type": _PRODUCTS}
# For code that runs once on little data, where optimising it would take longer than running it.
QUICK_COMPILE = {**COMPILE, "xla_backend_optimization_level": 0}
_MOST_INTERPRETED = 5e7  # elementwise sums: some 25 ms


class CompiledUnlessSmall:
    """A function that runs in NumPy where that is sooner than compiling it. The shapes alone decide.

    Use `compiled` itself for many calls in a row.
    """

    def __init__(self, function: Callable[..., Any], static: Static = (), options: dict[str, Any] = COMPILE) -> None:
        self.compiled = jax.jit(function, static_argnums=static, compiler_options=options)
        self._static = set(np.atleast_1d(static))
        self._plans: WeakKeyDictionary[Any, Plan | None] = WeakKeyDictionary()

    def __call__(self, *arguments: Any) -> Any:
        traced = self.compiled.trace(*arguments)
        if traced.jaxpr not in self._plans:
            self._plans[traced.jaxpr] = plan_of(traced.jaxpr, _MOST_INTERPRETED)
        plan = self._plans[traced.jaxpr]
        leaves = jax.tree.leaves([argument for i, argument in enumerate(arguments) if i not in self._static])
        if plan is None or not all(map(_is_at_hand, leaves)):
            return self.compiled(*arguments)
        with np.errstate(all="ignore"):
            return jax.tree.unflatten(traced.out_tree, map(np.array, plan.run(*leaves)))


def _is_at_hand(value: Any) -> bool:
    """Not being traced, nor spread over several devices."""
    if isinstance(value, jax.core.Tracer):
        return False
    return not isinstance(value, jax.Array) or value.sharding.num_devices == 1


def compiled(static: Static = (), *, quick: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """A decorator: a top-level `jax.jit` with these static arguments. `quick` optimises nothing, or runs in NumPy."""
    if quick:
        return partial(CompiledUnlessSmall, static=static, options=QUICK_COMPILE)
    return partial(jax.jit, static_argnums=static, compiler_options=COMPILE)


def run_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` as NumPy arrays, traced whole: eagerly, each of its operations would compile."""
    return jax.device_get(compiled(quick=True)(function)(*arguments))
