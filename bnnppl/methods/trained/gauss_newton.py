"""The generalised Gauss-Newton matrix G = Σ_rows Jᵀ H J, summed over chunks of rows.

J is the Jacobian of a row's outputs, and H the likelihood's Fisher information in them. Layers give their Kronecker
factors or their diagonal from inputs and output gradients; any other entries of the vector give their rows of H^½ J.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bnnppl.methods.curvature import input_factor, linearize_layers, output_factor, patches
from bnnppl.methods.trained.outputs import Outputs
from bnnppl.program import Batch, LayerCall, Model, Program, Rule
from bnnppl.program.batch_statistics import holding
from bnnppl.program.fused import masked_sum
from bnnppl.program.graph import X, Y
from bnnppl.program.layers import run_through
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import padded_count

_CHUNK_ENTRIES = 2**22  # of gradients at once


@dataclass(frozen=True)
class Request:
    """What to compute. It is a static argument of the compiled pass."""

    factored: tuple[tuple[int, bool], ...] = ()  # layers, each with whether its bias is included
    squared: tuple[tuple[int, bool], ...] = ()
    sites: frozenset[str] = frozenset()  # those that hold the entries whose Jacobian is wanted


class Sums(NamedTuple):
    log_likelihood: Any
    misfit: Any  # of a Normal likelihood: the sum of squared standardised residuals
    terms: Any  # how many targets there are
    rows: Any  # and how many rows have one
    factors: dict[int, tuple[Any, Any]]  # G ≈ A ⊗ S / rows in each layer's matrix [weight; bias]
    squares: dict[int, Any]  # the diagonal of G, shaped like that matrix


def output_count(model: Model) -> int:
    return sum(Outputs(model, model.probe, model.probe.outputs["terms"].aval.shape[0]).widths)


def chunks(
    program: Program, vector: np.ndarray, request: Request, entries: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[Sums, np.ndarray]]:
    """For each chunk of `rows`, its sums and its rows of H^½ J in the vector's `entries`, both in float64."""
    size = _chunk_rows(program, request, program.planned_rows if program.grows else len(rows))
    held = _statistics(program, vector) if program.has_batch_norm else None
    for start in range(0, len(rows), size):
        index, mask = np.resize(rows[start : start + size], size), np.arange(size) < len(rows) - start
        found = _pass(request, program, vector, held, entries.astype(np.int32), index.astype(np.int32), mask)
        yield jax.tree.map(lambda leaf: np.asarray(leaf, float), found)


def row_jacobians(call: LayerCall, gradients: jax.Array) -> jax.Array:
    """From gradients at a layer's outputs, (k, rows, ...), to those in [weight; bias], (k, rows, fan-in + 1, units)."""
    count, rows = gradients.shape[:2]
    groups = call.inputs.shape[-1] // call.layer.shape[-2]
    inputs = patches(call, rows).reshape(rows, -1, groups, call.layer.fan_in)
    inputs = jnp.pad(inputs, ((0, 0), (0, 0), (0, 0), (0, 1)), constant_values=1)
    each = jnp.einsum("rpgi,krpgo->krigo", inputs, gradients.reshape(count, *inputs.shape[:3], -1))
    return each.reshape(*each.shape[:3], -1)


def _chunk_rows(program: Program, request: Request, rows: int) -> int:
    model = program.model
    if model.coupling:
        return rows
    probe = model.probe
    width = max(var.aval.size for var in probe.consumers if X in probe.sources(var)) // probe.rows
    width = max(width, program.size + program.params.size if request.sites else 0)
    most = max(16, _CHUNK_ENTRIES // (width * output_count(model)))
    return padded_count(-(-rows // -(-rows // most)))


@compiled()
def _statistics(program: Program, vector: jax.Array) -> dict[str, jax.Array]:
    return program.with_params(vector[program.size :]).statistics(vector[: program.size])


@compiled(static=0)
def _pass(
    request: Request,
    program: Program,
    vector: jax.Array,
    held: Any,
    entries: jax.Array,
    index: jax.Array,
    mask: jax.Array,
) -> tuple[Sums, jax.Array]:
    model = program.model
    key = jax.random.fold_in(jax.random.key(0), index[0])
    batch = program.data if model.coupling else program.augmented(program.batch(index), key)

    def bind(vector: jax.Array, x: Any, y: jax.Array) -> tuple[Outputs, dict[Any, Any]]:
        values = model.constrain(vector[: program.size], vector[program.size :])
        values = {name: v if name in request.sites else jax.lax.stop_gradient(v) for name, v in values.items()}
        graph = holding(model.likelihood_graph(x, y), held)
        return Outputs(model, graph, len(y)), graph.bind({**values, X: x, Y: y})

    def evaluate(vector: jax.Array, x: Any, y: jax.Array, rule: Rule | None = None) -> jax.Array:
        outputs, known = bind(vector, x, y)
        if rule is not None:
            run_through(outputs.graph, rule, known)
        return outputs.evaluate(known)

    if request.factored or request.squared:
        at, calls, pull_back = linearize_layers(lambda rule: evaluate(vector, batch.x, batch.y, rule))
    else:
        at = evaluate(vector, batch.x, batch.y)
    outputs, known = bind(vector, batch.x, batch.y)
    root = outputs.fisher_root(known, at, key) * mask[:, None]

    weight = outputs.graph.evaluate(outputs.graph.outputs["weight"], known)
    mask &= weight.reshape(len(mask), -1).any(1)  # without the rows that the model masks
    batch = replace(batch, mask=mask)
    factors, squares = {}, {}
    if request.factored or request.squared:
        (gradients,) = jax.vmap(pull_back)(root)
        factors = {i: _factors(calls[i], gradients[i], batch, bias) for i, bias in request.factored}
        squares = {i: _squares(calls[i], gradients[i])[: None if bias else -1] for i, bias in request.squared}

    def pulled_back(x: Any, y: jax.Array, cotangents: jax.Array) -> jax.Array:
        _, back = jax.vjp(lambda vector: evaluate(vector, x, y), vector)
        return jax.vmap(lambda cotangent: back(cotangent)[0][entries])(cotangents)

    if not request.sites:
        jacobian = jnp.zeros((1, 0))
    elif model.coupling:
        jacobian = jax.lax.map(lambda n: pulled_back(batch.x, batch.y, root * (index == n)[:, None]), index)
    else:
        x, y = jax.tree.map(lambda part: part[:, None], (batch.x, batch.y))
        jacobian = jax.vmap(pulled_back)(x, y, root.swapaxes(0, 1)[:, :, None])
    sums = Sums(*_fit(outputs, known, at, batch), mask.sum(), factors, squares)
    return sums, jacobian.reshape(-1, len(entries)) if request.sites else jacobian


def _factors(call: LayerCall, gradients: jax.Array, batch: Batch, with_bias: bool) -> tuple[jax.Array, jax.Array]:
    if call.layer.repeated or len(call.bias) > 1:
        return input_factor(call, batch, with_bias), output_factor(gradients)
    # One unit's exact block is no larger than its input factor would be.
    inputs = jnp.pad(call.inputs, ((0, 0), (0, int(with_bias))), constant_values=1)
    return inputs.T @ (inputs * (gradients**2).sum(0)), masked_sum(jnp.ones(len(inputs)), batch.mask).reshape(1, 1)


def _squares(call: LayerCall, gradients: jax.Array) -> jax.Array:
    if call.layer.repeated:
        return (row_jacobians(call, gradients) ** 2).sum((0, 1))
    return jnp.pad(call.inputs**2, ((0, 0), (0, 1)), constant_values=1).T @ (gradients**2).sum(0)


def _fit(outputs: Outputs, known: dict[Any, Any], at: jax.Array, batch: Batch) -> tuple[Any, Any, Any]:
    terms, target, weight = (
        outputs.graph.evaluate(outputs.graph.outputs[n], known) for n in ("terms", "value", "weight")
    )
    distribution, misfit = outputs.distribution(known, at), jnp.zeros_like(weight)
    if isinstance(distribution, dist.Normal):
        misfit = weight * ((target - distribution.loc) / distribution.scale) ** 2
    terms, misfit, weight = (masked_sum(a.reshape(len(at), -1).sum(1), batch.mask) for a in (terms, misfit, weight))
    return terms, misfit, weight
