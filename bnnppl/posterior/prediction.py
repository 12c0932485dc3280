"""The predictive distribution at some inputs: a mixture with one component per draw."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import jax
import numpy as np
from scipy import special

from bnnppl.errors import DataError, ModelError
from bnnppl.posterior import statistics
from bnnppl.posterior.mixture import Mixture
from bnnppl.posterior.predictors import Predictor
from bnnppl.program import Model, Traced
from bnnppl.program.graph import Graph, X
from bnnppl.program.observation import is_bernoulli, is_categorical
from bnnppl.program.rows import Inputs, as_targets, count, pad, padded_count, position, take
from bnnppl.program.scaling import Affine

# Rows are taken in chunks, so that neither all draws' outputs nor one draw's activations exceed this many numbers.
_CHUNK_SIZE = 2**23
_KEPT_CHUNKS = 8  # up to this many are kept rather than computed again for each statistic


class Prediction:
    """Everything is computed when first asked for, in chunks of rows, and comes as NumPy arrays in the target's units.

    Below, `(row, ...)` is the shape of the targets, with a last axis of classes for a Categorical.
    """

    def __init__(self, traced: Traced, predictor: Predictor, x: Inputs) -> None:
        self._traced, self._model, self._predictor = traced, traced.model, predictor
        self._model.check_inputs(x)
        self._x, self._rows = jax.tree.map(np.array, x), count(x)  # a copy: the caller may reuse its array
        self._draws = math.prod(predictor.shape)
        self._units = traced.scaling.target or Affine()
        self._kept: dict[int, Any] = {}
        self._chunk = self._rows if self._model.coupling else self._chunk_rows()
        self._graph = self._model.predictive_graph(self._inputs(0))
        self._kind = self._graph.outputs["distribution"]

    @property
    def is_classification(self) -> bool:
        return is_categorical(self._kind) or is_bernoulli(self._kind)

    @cached_property
    def draws(self) -> np.ndarray:
        """(chain, draw, row, ...): the likelihood's mean, or its class probabilities, under each draw."""
        return self._restored(self._per_draw(statistics.mean))

    @property
    def noise_draws(self) -> np.ndarray:
        """(chain, draw, row, ...): the likelihood's standard deviation under each draw."""
        return self._scaled(np.sqrt(self._per_draw(statistics.variance)))

    @cached_property
    def mean(self) -> np.ndarray:
        return self._restored(self._moments[0])

    @cached_property
    def epistemic_std(self) -> np.ndarray:
        """The doubt about the function: the standard deviation of `draws`."""
        return self._scaled(np.sqrt(self._moments[1]))

    @cached_property
    def aleatoric_std(self) -> np.ndarray:
        """The noise: the root of the likelihood's mean variance."""
        return self._scaled(np.sqrt(self._moments[2]))

    @cached_property
    def std(self) -> np.ndarray:
        """Of a new observation. Its square is the sum of the squares of the two parts."""
        return np.hypot(self.epistemic_std, self.aleatoric_std)

    def interval(self, level: float = 0.9, noise: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The central interval of a new observation, or with `noise=False` of the function itself."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level}.")
        if noise and self.is_classification:
            raise ModelError("Classes have no interval. Use `probs`, or `noise=False` for that of the probabilities.")
        levels = np.array([1 - level, 1 + level]) / 2

        def quantiles(mixture: Mixture, _: int) -> np.ndarray:
            return mixture.quantiles(levels) if noise else np.quantile(mixture.each(statistics.mean), levels, axis=0)

        low, high = self._restored(self._gather(quantiles, axis=1))
        return low, high

    def covariance(self) -> np.ndarray:
        """(..., row, row): the covariance of the function between rows, for each output."""
        draws = np.moveaxis(self.draws.reshape(self._draws, *self.draws.shape[2:]), (0, 1), (-1, -2))
        centred = draws - draws.mean(-1, keepdims=True, dtype=np.float64)
        return centred @ centred.swapaxes(-1, -2) / self._draws

    @cached_property
    def sites(self) -> dict[str, np.ndarray]:
        """{name: (chain, draw, ...)}: the model's `deterministic` sites on these rows, on the model's own scale."""
        starts = range(0, self._rows, self._chunk)
        chunks = [self._predictor.map(self._model, _run, (self._graph, "sites"), self._inputs(i)) for i in starts]
        other = (
            self._graph if self._model.coupling else self._model.predictive_graph(pad(self._inputs(0), self._chunk + 1))
        )
        found = {}
        for name, values in chunks[0].items():
            changed = np.flatnonzero(np.subtract(values.shape[1:], other.outputs["sites"][name].aval.shape)) + 1
            if len(changed) > 1:
                raise ModelError(f"Site {name!r} has more than one axis of rows, so it cannot be computed in chunks.")
            for axis in changed:
                values = np.concatenate([chunk[name] for chunk in chunks], axis)
                values = values.take(np.arange(self._rows * values.shape[axis] // (len(chunks) * self._chunk)), axis)
            found[name] = values.reshape(*self._predictor.shape, *values.shape[1:])
        return found

    @cached_property
    def class_draws(self) -> np.ndarray:
        """(chain, draw, row, class): the class probabilities under each draw, also for a Bernoulli."""
        self._require_classes("class_draws")
        return self._per_draw(statistics.class_probabilities)

    @cached_property
    def probs(self) -> np.ndarray:
        """(row, class): the mean class probabilities, also for a Bernoulli."""
        self._require_classes("probs")
        return self._gather(lambda mixture, _: mixture.average(statistics.class_probabilities))

    @cached_property
    def entropy(self) -> np.ndarray:
        """(row,): that of `probs`, in nats."""
        return special.entr(self.probs).sum(-1)

    @cached_property
    def mutual_information(self) -> np.ndarray:
        """(row,): the part of `entropy` that comes from doubt about the function."""
        self._require_classes("mutual_information")
        expected = self._gather(lambda mixture, _: mixture.average(statistics.entropy))
        return np.maximum(self.entropy - expected, 0)

    def log_prob(self, y: Any) -> np.ndarray:
        """(row,): the log of the mean density over draws. NaN targets are left out; a row with no other gives NaN."""
        return self._log_density(y, lambda terms: special.logsumexp(terms, 0) - math.log(self._draws))

    def log_prob_draws(self, y: Any) -> np.ndarray:
        """(chain, draw, row): the log density under each draw."""
        return self._log_density(y, lambda terms: terms).reshape(*self._predictor.shape, self._rows)

    def cdf(self, y: Any) -> np.ndarray:
        """(row, ...): the probability that a new observation is at most `y`."""
        targets = self._targets(y)
        found = self._gather(lambda mixture, start: mixture.cdf(self._rows_of(targets, start)))
        return np.where(np.isnan(targets).reshape(found.shape), np.nan, found)

    def sample(self, seed: int = 0) -> np.ndarray:
        """(chain, draw, row, ...): one new observation from each draw."""
        rng = np.random.default_rng(seed)
        found = self._gather(lambda mixture, _: mixture.sample(rng), axis=1)
        return self._restored(found.reshape(*self._predictor.shape, *found.shape[1:]))

    def __repr__(self) -> str:
        return f"<Prediction of {self._rows} rows from {self._draws} draws>"

    def _chunk_rows(self) -> int:
        probe = self._model.probe
        outputs = sum(leaf.aval.size for leaf in jax.tree.leaves(probe.outputs["distribution"])) * self._draws
        activations = max((var.aval.size for var in probe.consumers if X in probe.sources(var)), default=1)
        most = max(16, _CHUNK_SIZE * probe.rows // max(outputs, activations))
        return padded_count(-(-self._rows // -(-self._rows // most)))

    def _rows_of(self, data: Any, start: int) -> Any:
        return pad(take(data, slice(start, start + self._chunk)), self._chunk)

    def _inputs(self, start: int) -> Inputs:
        return self._traced.inputs(self._rows_of(self._x, start))

    def _targets(self, y: Any) -> np.ndarray:
        """`y` on the model's scale and in the observed site's shape."""
        given, wanted = as_targets(y, self._rows), (self._rows, *self._model.target_shape)
        if [n for n in given.shape if n != 1] != [n for n in wanted if n != 1]:
            raise DataError(f"y has shape {given.shape}, but the predictions have shape {wanted}.")
        if self.is_classification:
            classes = 2 if is_bernoulli(self._kind) else jax.tree.leaves(self._kind)[0].aval.shape[-1]
            if (wrong := ~np.isin(given, np.arange(classes)) & ~np.isnan(given)).any():
                raise DataError(f"y holds {given[wrong][0]:g} at {position(wrong)}; the labels are 0 to {classes - 1}.")
        return self._traced.targets(given.reshape(wanted).astype(float)).reshape(self._rows, *self._model.site_shape)

    def _mixtures(self) -> Iterator[tuple[Mixture, int]]:
        """Each chunk, and its first row."""
        for start in range(0, self._rows, self._chunk):
            components = self._kept.get(start)
            if components is None:
                components = self._predictor.map(self._model, _run, (self._graph, "distribution"), self._inputs(start))
            if self._rows <= _KEPT_CHUNKS * self._chunk:
                self._kept[start] = components
            yield Mixture(components, (self._chunk, *self._model.site_shape), self._model.numerics), start

    def _gather(
        self, statistic: Callable[[Mixture, int], np.ndarray], axis: int = 0, per_row: bool = False
    ) -> np.ndarray:
        """Join a statistic of each chunk along its axis of rows, and give each row a target's shape."""
        whole = None
        for mixture, start in self._mixtures():
            part = statistic(mixture, start)
            if whole is None:
                whole = np.empty((*part.shape[:axis], self._rows, *part.shape[axis + 1 :]), part.dtype)
            whole.swapaxes(0, axis)[start : start + self._chunk] = part.swapaxes(0, axis)[: self._rows - start]
        assert whole is not None
        if per_row:
            return whole
        classes = whole.shape[axis + 1 + len(self._model.site_shape) :]
        return whole.reshape(*whole.shape[: axis + 1], *self._model.target_shape, *classes)

    def _per_draw(self, statistic: Callable[..., jax.Array]) -> np.ndarray:
        found = self._gather(lambda mixture, _: mixture.each(statistic), axis=1)
        return found.reshape(*self._predictor.shape, *found.shape[1:])

    @cached_property
    def _moments(self) -> np.ndarray:
        return self._gather(lambda mixture, _: mixture.moments(), axis=1)

    def _restored(self, values: np.ndarray) -> np.ndarray:
        if self._traced.scaling.target is None:
            return values
        return np.reshape(self._units.shift, self._model.target_shape) + self._scaled(values)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        if self._traced.scaling.target is None:
            return values
        return np.reshape(self._units.scale, self._model.target_shape) * values

    def _log_density(self, y: Any, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        targets = self._targets(y)

        def of_chunk(mixture: Mixture, start: int) -> np.ndarray:
            return np.atleast_2d(reduce(mixture.each(statistics.log_density, self._rows_of(targets, start))))

        found = self._gather(of_chunk, axis=1, per_row=True)
        known = ~np.isnan(targets).reshape(self._rows, -1)
        log_jacobian = (known * np.log(np.ravel(self._units.scale))).sum(1)
        found -= np.where(known.any(1), log_jacobian, np.nan).astype(found.dtype)
        return found[0] if len(found) == 1 else found

    def _require_classes(self, name: str) -> None:
        if not self.is_classification:
            raise ModelError(
                f"`{name}` needs a Bernoulli or Categorical likelihood, not a {type(self._kind).__name__}."
            )


def _run(draw: Predictor, model: Model, graph: Graph, output: str, x: Inputs) -> Any:
    return draw.run(model, graph, x, output)
