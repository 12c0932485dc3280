"""Which inputs the prior takes to be alike, over a range of its scales (Wilson and Izmailov, 2020)."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from bnnppl.errors import DataError, ModelError
from bnnppl.evaluate.priors.outcome import Outcome
from bnnppl.nn import ResNet
from bnnppl.posterior import Predictor, statistics
from bnnppl.posterior.normalised import with_statistics
from bnnppl.posterior.prior import PriorDraws, prior_draws
from bnnppl.program import Model, Numerics, Traced, rows, trace_model
from bnnppl.program.graph import Graph
from bnnppl.program.observation import is_bernoulli, is_classifier
from bnnppl.program.rows import Inputs
from bnnppl.pytree import pytree

Key = tuple[str, float]  # a model's name, and a scale


@dataclass(frozen=True, eq=False, repr=False)
class PriorCorrelations(Outcome):
    """`table` has a row for each model and scale: the mean `correlation` between two inputs, the `std` of an output
    and, for a classifier, the correlation `within_class` and `between_classes`."""

    inputs: dict[Key, np.ndarray]  # (row, row), at the rows `index` of x, which are in the order of their targets
    classes: dict[Key, pd.DataFrame]  # (class, class): means over pairs of different inputs; empty in regression
    index: np.ndarray


def prior_correlations(
    models: Callable[..., Any] | Mapping[str, Callable[..., Any]],
    x: Any,
    y: Any = None,
    scales: Sequence[float] = (0.1, 1.0, 10.0),
    *,
    draws: int = 200,
    inputs: int = 100,
    seed: int = 0,
    class_names: Sequence[Any] | None = None,
) -> PriorCorrelations:
    """The correlation, over draws from the prior, between the function's values at two inputs.

    The values are the likelihood's mean or a classifier's logits, and their correlations are averaged over the outputs.
    A prior that suits a classification has inputs of one class more alike than those of different ones.

    Args:
        models: One, or several by name, such as a network with its norms and without. A lone `bnnppl.nn.resnet` that
            has norms is set beside the same without them.
        scales: Factors on the spread of each layer's weights and biases. 1 is the prior as written.
        inputs: How many rows of `x` to use. The classes get equal shares.
    """
    if not len(scales) or not all(isinstance(scale, Real) and 0 < scale < math.inf for scale in scales):
        raise ValueError(f"scales must be positive numbers, not {scales!r}.")
    x = rows.as_inputs(x)
    y = None if y is None else rows.as_targets(y, rows.count(x))
    if min(draws, inputs, rows.count(x)) < 2:
        raise DataError("A correlation needs at least two draws and two inputs.")
    traces = {name: trace_model(model, x, y, Numerics(), seed=seed) for name, model in _named(models).items()}
    are_labels = all(is_classifier(traced.model.probe.outputs["distribution"]) for traced in traces.values())
    targets = np.zeros(rows.count(x)) if y is None else y.reshape(len(y), -1)[:, 0].astype(float)
    is_whole = any(traced.model.coupling for traced in traces.values())
    index = _choose_rows(targets, are_labels, len(targets) if is_whole else inputs, seed)

    table, between_inputs, between_classes = {}, {}, {}
    for name, traced in traces.items():
        for scale, outputs in _outputs(traced, x, index, sorted(set(map(float, scales))), draws, seed):
            between_inputs[name, scale] = matrix = _correlations(outputs)
            pairs = pd.DataFrame(np.where(np.eye(len(index)), np.nan, matrix))
            table[name, scale] = {"correlation": pairs.stack().mean(), "std": outputs.std(0).mean()}
            if are_labels and y is not None:
                labels = targets[index]
                same = labels[:, None] == labels
                table[name, scale]["within_class"] = pairs.where(same).stack().mean()
                table[name, scale]["between_classes"] = pairs.where(~same).stack().mean()
                names = {float(c): c for c in np.unique(labels[~np.isnan(labels)]).astype(int)}
                names |= dict(enumerate(() if class_names is None else class_names))
                by_class = pairs.groupby(labels).mean().T.groupby(labels).mean()
                between_classes[name, scale] = by_class.rename(index=names, columns=names)
    frame = pd.DataFrame.from_dict(table, "index").rename_axis(["model", "scale"])
    return PriorCorrelations(frame, " ".join(_verdict(frame)), between_inputs, between_classes, index)


@pytree
class _ScaledDraws(PriorDraws):
    """Draws from the prior, with some sites stretched about their centres. A new scale compiles nothing."""

    centres: dict[str, Any]
    scale: Any

    def values(self, model: Model) -> dict[str, Any]:
        values = super().values(model)
        return values | {name: centre + self.scale * (values[name] - centre) for name, centre in self.centres.items()}


def _named(models: Any) -> dict[str, Callable[..., Any]]:
    if isinstance(models, Mapping):
        if not models:
            raise ValueError("models is empty.")
        return {str(name): model for name, model in models.items()}
    if isinstance(models, ResNet) and models.norm is not None:
        return {f"{models.norm} norm": models, "no norm": replace(models, norm=None)}
    return {"model": models}


def _choose_rows(targets: np.ndarray, are_labels: bool, count: int, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(targets))
    if are_labels:  # the first of each class, then the second of each, ...
        turn = pd.Series(order).groupby(targets[order]).cumcount().to_numpy()
        order = order[np.argsort(turn, kind="stable")]
    return order[:count][np.argsort(targets[order[:count]], kind="stable")]


def _outputs(
    traced: Traced, x: Inputs, index: np.ndarray, scales: list[float], draws: int, seed: int
) -> Iterator[tuple[float, np.ndarray]]:
    """For each scale, (draw, row, output). The scales share their random numbers."""
    model, prior = traced.model, prior_draws(traced, x, draws, seed)
    inputs = traced.inputs(x if model.coupling else rows.take(x, index))
    for scale in scales:
        scaled = _ScaledDraws(prior.draws, prior.params, prior.graph, _centres(traced), np.float32(scale))
        outputs = with_statistics(traced, scaled, x).map(model, _output, (model.predictive_graph(inputs),), inputs)
        outputs = (outputs[:, index] if model.coupling else outputs).astype(float)
        if (units := traced.scaling.target) is not None:
            outputs = outputs * np.ravel(units.scale)
        yield scale, np.where(np.isfinite(outputs), outputs, np.nan)


def _centres(traced: Traced) -> dict[str, np.ndarray]:
    """Of each layer's weights and biases. Where those have several sites, the largest real one holds the values."""
    model, sites = traced.model, []
    for names in (names for layer in model.layers for names in (layer.sites, layer.bias_sites)):
        real = [site for site in model.sites.values() if site.name in names and site.is_real]
        sites += sorted(real, key=lambda site: site.size)[-1:]
    if not sites:
        raise ModelError("The model has no layer with a prior on its weights, so there is no scale to vary.")
    return {site.name: traced.start.centre[site.span].reshape(site.shape) for site in sites}


def _output(draw: Predictor, model: Model, graph: Graph, x: Inputs) -> jax.Array:
    distribution, shape = draw.run(model, graph, x, "distribution"), (rows.count(x), *model.site_shape)
    if is_bernoulli(distribution):
        values = jnp.broadcast_to(distribution.logits, shape)
    elif is_classifier(distribution):  # logits mean nothing but for their differences
        logits = distribution.logits
        values = jnp.broadcast_to(logits - logits.mean(-1, keepdims=True), (*shape, logits.shape[-1]))
    else:
        values = statistics.mean(distribution, shape)
    return values.reshape(shape[0], -1)


def _correlations(outputs: np.ndarray) -> np.ndarray:
    """(row, row). It is NaN at an input where the function never varies, or overflows."""
    with np.errstate(all="ignore"):
        standard = (outputs - outputs.mean(0)) / outputs.std(0)
    flat = standard.swapaxes(0, 1).reshape(outputs.shape[1], -1)
    return flat @ flat.T / flat.shape[1]


def _verdict(table: pd.DataFrame) -> Iterator[str]:
    names = table.index.unique("model")
    for name in names:
        own = table.loc[name]
        subject = f"{name}: two" if len(names) > 1 else "Two"
        ends = (f"{own.at[scale, 'correlation']:.2f} at scale {scale:g}" for scale in dict.fromkeys(own.index[[0, -1]]))
        yield f"{subject} inputs have a mean correlation of {' and '.join(ends)}."
        if "within_class" in own and len(gaps := (own["within_class"] - own["between_classes"]).dropna()):
            yield f"Sharing a class adds at most {gaps.max():.2f}, at scale {gaps.idxmax():g}."
