"""Convolutions that stay fast on the CPU inside compiled loops, under any derivative.

XLA runs a convolution through its libraries only if it is channels-last, and rewrites others into that form only
outside loops. JAX's gradients of a convolution are never channels-last, so in a loop they run element by element.

A convolution and its two gradients are the three partial derivatives of one trilinear form,
`sum(convolve(inputs, weight) * outputs)`. They are one JAX primitive here: given two of the three arrays, it gives
the derivative with respect to the third. Transposing it only changes which is wanted, so derivatives of every order
consist of the three forms in `convolution_forms`.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from bnnppl.program.convolution_forms import Window, forward, input_gradient, regrouped, weight_gradient

_INPUTS, _WEIGHT, _OUTPUTS = range(3)
_FORMS = (input_gradient, weight_gradient, forward)

_derivative = Primitive("convolution_form")


def convolve(inputs: jax.Array, weight: jax.Array, **params: Any) -> jax.Array:
    """What `lax.conv_general_dilated_p` gives with these `params`."""
    inputs, weight = jnp.asarray(inputs), jnp.asarray(weight)
    layout, groups = params["dimension_numbers"], params["feature_group_count"]
    result = jax.eval_shape(partial(jax.lax.conv_general_dilated_p.bind, **params), inputs, weight)
    is_plain = inputs.dtype == result.dtype and result.dtype.kind == "f" and params["batch_group_count"] == 1
    if not (is_plain and inputs.ndim > 2 and inputs.size and result.size):
        return jax.lax.conv_general_dilated_p.bind(inputs, weight, **params)
    (rows, channels, *space), (out, into, *taps), (out_rows, units, *places) = layout
    inputs, weight = inputs.transpose(rows, *space, channels), weight.transpose(*taps, into, out)
    if any(step > 1 for step in params["lhs_dilation"]):
        gaps = [(0, 0, step - 1) for step in (1, *params["lhs_dilation"], 1)]
        inputs = jax.lax.pad(inputs, np.zeros((), inputs.dtype), gaps)
    window = Window(
        size=weight.shape[:-2],
        strides=tuple(params["window_strides"]),
        padding=tuple(map(tuple, params["padding"])),
        dilation=tuple(params["rhs_dilation"]),
        groups=groups,
        space=inputs.shape[1:-1],
    )
    *operands, compact = regrouped(inputs, weight, window)
    outputs = _derivative.bind(*operands, wanted=_OUTPUTS, window=compact).reshape(len(inputs), *window.places, -1)
    return outputs.transpose(np.argsort([out_rows, *places, units]))


def _compute(first: jax.Array, second: jax.Array, *, wanted: int, window: Window) -> jax.Array:
    return _FORMS[wanted](first, second, window)


def _shape(first: Any, second: Any, *, wanted: int, window: Window) -> Any:
    if wanted == _INPUTS:
        shape = (second.shape[0], *window.space, first.shape[-2] * window.groups)
    elif wanted == _WEIGHT:
        shape = (*window.size, first.shape[-1] // window.groups, second.shape[-1])
    else:
        shape = (first.shape[0], *window.places, second.shape[-1])
    return jax.core.ShapedArray(shape, first.dtype)


def _given(wanted: int) -> list[int]:
    return [role for role in (_INPUTS, _WEIGHT, _OUTPUTS) if role != wanted]


def _transposed(position: int, cotangent: Any, first: Any, second: Any, *, wanted: int, window: Window) -> Any:
    arrays = {**dict(zip(_given(wanted), (first, second), strict=True)), wanted: cotangent}
    linear = _given(wanted)[position]
    return _derivative.bind(*(arrays[role] for role in _given(linear)), wanted=linear, window=window)


def _batched(operands: Any, axes: Any, *, wanted: int, window: Window) -> tuple[jax.Array, int]:
    """With one weight for all, the mapped axis joins the rows. Otherwise its entries run in turn."""
    bind = partial(_derivative.bind, wanted=wanted, window=window)
    given = _given(wanted)
    mapped = {i: jnp.moveaxis(operands[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}

    def run(parts: dict[int, jax.Array]) -> jax.Array:
        return bind(*(parts.get(i, operand) for i, operand in enumerate(operands)))

    if wanted == _WEIGHT or given.index(_WEIGHT) in mapped:
        return jax.lax.map(run, mapped), 0
    ((position, rows),) = mapped.items()
    result = run({position: jax.lax.collapse(rows, 0, 2)})
    return result.reshape(*rows.shape[:2], *result.shape[1:]), 0


_derivative.def_impl(_compute)
_derivative.def_abstract_eval(_shape)
mlir.register_lowering(_derivative, mlir.lower_fun(_compute, multiple_results=False))
ad.defbilinear(_derivative, partial(_transposed, 0), partial(_transposed, 1))
batching.primitive_batchers[_derivative] = _batched
