"""Recognising a chain of dense layers, which is what the fused kernel runs."""

from collections.abc import Callable
from functools import lru_cache, partial

import jax
import numpy as np
from scipy import special

from bnnppl.kernels import Activation, DenseChain
from bnnppl.program.graph import Graph, X
from bnnppl.program.layers import LayerUse, find_layers
from bnnppl.program.numerics import run_once

# Activations are recognised by their values, so it does not matter how the user spelt them.
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "silu": lambda z: z * special.expit(z),
    "gelu": lambda z: z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))),
    "gelu_exact": lambda z: z * special.ndtr(z),
    "erf": special.erf,
}
_PROBE_SIZE = 1024


def stages(graph: Graph) -> tuple[list[LayerUse], list[LayerUse]] | None:
    """The hidden layers and the heads on the last of them, if the likelihood sees the network through those alone."""
    uses = find_layers(graph)
    if not uses or not all(_is_plain(use, graph.rows) for use in uses):
        return None
    heads = [use for use in uses if use.before.variable is uses[-1].before.variable]
    hidden = uses[: len(uses) - len(heads)]
    ends = [use.after.variable for use in heads]
    rest = graph.operations_between(ends, graph.outputs["terms"])
    is_chain = (
        uses[len(hidden) :] == heads
        and len({use.product.input_order for use in heads}) == 1
        and graph.sources(uses[0].before.variable) == {X}
        and not any(op is use.product.op for op in rest for use in uses)
        and all(
            use.layer.shape[1] == following.layer.shape[0]
            and not graph.sources_given(following.before.variable, [use.after.variable])
            for use, following in zip(hidden, uses[1:], strict=False)
        )
    )
    return (hidden, heads) if is_chain else None


@lru_cache(maxsize=64)
def recognise(graph: Graph) -> tuple[DenseChain, tuple[float, ...]] | None:
    """The graph's chain, and the constant by which each of its activations is multiplied."""
    if (found := stages(graph)) is None:
        return None
    hidden, heads = found
    uses = [*hidden, heads[0]]
    probes = [_probe(graph.rows, use.layer.shape[1]).astype(use.after.variable.aval.dtype) for use in hidden]

    def activate(index: int, outputs: jax.Array) -> jax.Array:
        known: dict = {}
        uses[index].store(outputs, known)
        return uses[index + 1].inputs(graph, known)

    results = run_once(lambda probes: [jax.vmap(partial(activate, i))(z) for i, z in enumerate(probes)], probes)
    matches = [_match(z.astype(float).ravel(), result.ravel()) for z, result in zip(probes, results, strict=True)]
    known = [match for match in matches if match is not None]
    if len(known) < len(matches):
        return None
    widths = (*(use.layer.shape[0] for use in uses), sum(use.layer.shape[1] for use in heads))
    return DenseChain(widths, tuple(activation for activation, _ in known)), tuple(gain for _, gain in known)


def _is_plain(use: LayerUse, rows: int) -> bool:
    return (
        use.layer.replaceable and use.layer.kind == "dense" and use.before.variable.aval.size == rows * use.layer.fan_in
    )


def _probe(rows: int, units: int) -> np.ndarray:
    """Values near zero, where activations differ, and far out, where some are clipped."""
    rng = np.random.default_rng(0)
    shape = (-(-_PROBE_SIZE // (rows * units)), rows, units)
    far = rng.choice([-1, 1], shape) * 10 ** rng.uniform(-3, 6, shape)
    return np.where(rng.random(shape) < 0.75, rng.uniform(-6, 6, shape), far).astype(np.float32)


def _median_ratio(above: np.ndarray, below: np.ndarray, where: np.ndarray) -> np.floating:
    ratios: np.ndarray = above[where] / below[where]  # inside the call, mypy would take minutes over the overloads
    return np.median(ratios)


def _match(z: np.ndarray, result: np.ndarray) -> tuple[Activation, float] | None:
    if not np.isfinite(result).all() or not result[z > 1].all():
        return None
    slope = float(np.float32(_median_ratio(result, z, z < -1) / _median_ratio(result, z, z > 1)))
    candidates = [(Activation(name), function(z)) for name, function in _ACTIVATIONS.items()]
    candidates.append((Activation("leaky_relu", slope), np.where(z > 0, z, slope * z)))
    for activation, expected in candidates:
        gain = float(_median_ratio(result, expected, z > 1))
        if np.allclose(result, gain * expected, rtol=1e-5, atol=3e-6 * abs(gain)):
            return activation, 1.0 if abs(gain - 1) < 1e-6 else gain
    return None
