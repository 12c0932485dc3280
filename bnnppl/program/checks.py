"""Numerical checks of a model and its data, made before anything is fitted."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from bnnppl.errors import DataError, ModelError
from bnnppl.program.batch_statistics import holding, statistics_in
from bnnppl.program.graph import ROWS, Graph, X, Y
from bnnppl.program.model import PROBE_ROWS, Model
from bnnppl.program.numerics import compile_ahead, compiled
from bnnppl.program.observation import is_bernoulli, is_categorical
from bnnppl.program.program import Batch, Program
from bnnppl.program.rows import Inputs, count, position, take
from bnnppl.program.start import Start

_COMPARED_ROWS = 576  # enough for the kernel that large batches use
_ROUNDING = 1e-2  # of probabilities, with room for a small number added to keep them off zero


def prepare_row_check(model: Model, x: Inputs, y: np.ndarray | None) -> None:
    """Start compiling what `check_rows` runs."""
    if model.coupling:
        return
    vectors = [np.zeros(model.typical.outputs[name].aval.shape, model.numerics.dtype) for name in ("centre", "params")]
    held = {name: np.ones(var.aval.shape) for name, var in statistics_in(model.probe).items()}
    for graph in (model.second_probe, model.probe):
        rows = take((x, y), np.zeros(graph.rows, int))
        compile_ahead(_terms.lower(model, graph, *vectors, held, *rows), model.numerics)


def check_rows(model: Model, start: Start, x: Inputs, y: np.ndarray | None) -> None:
    """Mark the model as coupled if a row's likelihood changes with the company, number or order of the rows.

    The statistics of batch norms do not count: they are held still.
    """
    if model.coupling:
        return
    few, more = PROBE_ROWS
    rng = np.random.default_rng(0)
    weights = start.draw(rng, 1)[0]
    held = {name: rng.uniform(1, 2, var.aval.shape) for name, var in statistics_in(model.probe).items()}

    nudged = weights * (1 + 1e-5 * rng.standard_normal(len(weights), weights.dtype))

    def on(graph: Graph, index: np.ndarray, weights: np.ndarray = weights) -> np.ndarray:
        return np.asarray(_terms(model, graph, weights, start.params, held, *take((x, y), index)))

    for _ in range(4):
        index = rng.choice(count(x), more, replace=count(x) < more)
        together = on(model.second_probe, index)
        # Products of other sizes round otherwise, which unscaled data magnifies as it does a nudge to the weights.
        with np.errstate(invalid="ignore"):
            rounding = 2e-5 + np.nan_to_num(np.abs(on(model.second_probe, index, nudged) - together), posinf=0)
        for chosen in (rng.permutation(more)[:few], np.full(few, rng.integers(more))):
            apart = on(model.probe, index[chosen])
            if not np.allclose(apart, together[chosen], 2e-4, rounding[chosen], equal_nan=True):
                model.couple("a row's likelihood depends on the other rows, their order or their number")
                return


def check_probabilities(model: Model, start: Start, x: Inputs, y: np.ndarray | None) -> None:
    """Refuse a classifier whose probabilities are none. NumPyro would clip them, and the fit would seem to succeed."""
    graph, rng = model.probe, np.random.default_rng(0)
    distribution = graph.outputs["distribution"]
    if not isinstance(distribution, dist.BernoulliProbs | dist.CategoricalProbs):
        return
    kind = "Categorical" if is_categorical(distribution) else "Bernoulli"
    for weights in start.draw(rng, 8):
        rows = take((x, y), np.arange(count(x)) if graph.rows == count(x) else rng.integers(count(x), size=graph.rows))
        probs = np.asarray(_probs(model, graph, weights, start.params, *rows))
        if (wrong := np.abs(probs - 0.5) > 0.5 + _ROUNDING).any():
            fault = f"a probability of {probs[wrong][0]:.3g}"
        elif kind == "Categorical" and (wrong := np.abs(probs.sum(-1) - 1) > _ROUNDING).any():
            fault = f"probabilities that add up to {probs.sum(-1)[wrong][0]:.3g}"
        else:
            continue
        raise ModelError(
            f"Site {model.observed!r} is given {fault}. The first argument of a {kind} is its probabilities; "
            f"for a network's raw output, write `{kind}(logits=...)`."
        )


def check_targets(model: Model, start: Start, x: Inputs, y: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Refuse targets that the likelihood cannot take, and return which of them it counts rather than masks.

    `x` and `y` are as the model takes them, and may be padded; `given` is the user's own `y`.
    """
    graph = model.likelihood_graph(x, y)
    distribution = graph.outputs["distribution"]
    parts = jax.device_get(_observed(model, graph, start.centre, start.params, x, y))
    value, weight, supported = (parts[name][: len(given)] for name in ("value", "weight", "supported"))
    if value.size != given.size:
        raise ModelError(f"Site {model.observed!r} observes shape {value.shape}, not y itself, of shape {given.shape}.")

    def per_target(per_term: np.ndarray) -> np.ndarray:
        return np.repeat(per_term.ravel(), value.size // per_term.size).reshape(given.shape)

    counted = per_target(weight != 0)
    if (wrong := counted & ~np.isfinite(given)).any():
        raise DataError(
            f"y is {given[wrong][0]} at {position(wrong)} (counting from 0). Drop that row, or mask it in the model."
        )
    if (counted & ~np.isclose(value.reshape(given.shape), y[: len(given)])).any():
        raise ModelError(
            f"Site {model.observed!r} observes something other than y, so its predictions would not be of y. "
            "Transform y before fitting, and pass `obs=y`."
        )
    # A support that moves with the weights (a uniform's) says nothing about the data.
    if graph.sources(graph.outputs["supported"]) <= ROWS and (wrong := counted & ~per_target(supported)).any():
        values = np.unique(given[wrong])
        listed = ", ".join(f"{v:g}" for v in values[:8]) + (", ..." if len(values) > 8 else "")
        raise DataError(f"y holds {listed} (first at {position(wrong)}), but {_takes(distribution)}.")
    return counted


def fused_path_agrees(program: Program, start: Start, batch_size: int | None = None) -> bool:
    """Whether the kernel gives JAX's own log-likelihood and gradient, on this host and some of these rows.

    Small batches have a kernel of their own, so that is the one to check if they are what will be used.
    """
    rows = count(program.data.x)
    sizes = (
        [rows] if program.model.coupling else [min(size, _COMPARED_ROWS, rows) for size in (batch_size or rows, rows)]
    )
    if (size := next((size for size in sizes if program.path(size) == "fused"), None)) is None:
        return True
    weights = start.draw(np.random.default_rng(0), 1)[0]
    fused, general = jax.device_get(_both_paths(size, program, weights))
    pairs = zip(fused, general, strict=True)
    return not any(np.linalg.norm(a - b) > 1e-2 * (np.linalg.norm(b) + 1) for a, b in pairs) and (
        np.isfinite(fused[0]) or not np.isfinite(general[0])
    )


@compiled(static=0, quick=True)
def _both_paths(rows: int, program: Program, weights: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
    data = program.data
    batch = data if program.model.coupling else Batch(*take((data.x, data.y, data.mask), slice(rows)))
    return [jax.value_and_grad(p.log_likelihood)(weights, batch) for p in (program, replace(program, fused=None))]


def _takes(distribution: Any) -> str:
    if is_categorical(distribution):
        classes = jax.tree.leaves(distribution)[0].aval.shape[-1]
        return f"a Categorical over {classes} classes takes the labels 0 to {classes - 1}"
    if is_bernoulli(distribution):
        return "a Bernoulli takes the labels 0 and 1"
    return f"that is outside the support of a {type(distribution).__name__}"


@compiled(static=(0, 1), quick=True)
def _terms(
    model: Model, graph: Graph, weights: jax.Array, params: jax.Array, held: Any, x: Inputs, y: Any
) -> jax.Array:
    return holding(graph, held)("terms", {**model.constrain(weights, params), X: x, Y: y})


@compiled(static=(0, 1), quick=True)
def _observed(model: Model, graph: Graph, weights: jax.Array, params: jax.Array, x: Inputs, y: Any) -> dict[str, Any]:
    known = graph.bind({**model.constrain(weights, params), X: x, Y: y})
    return graph.evaluate({name: graph.outputs[name] for name in ("value", "weight", "supported")}, known)


@compiled(static=(0, 1), quick=True)
def _probs(model: Model, graph: Graph, weights: jax.Array, params: jax.Array, x: Inputs, y: Any) -> jax.Array:
    return graph("distribution", {**model.constrain(weights, params), X: x, Y: y}).probs
