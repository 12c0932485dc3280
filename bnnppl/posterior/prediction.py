"""The predictive distribution at some inputs: a mixture with one component per draw."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import jax
import numpy as np
from scipy import special

from bnnppl.errors import DataError, ModelError
from bnnppl.posterior import statistics
from bnnppl.posterior.forward import Forward
from bnnppl.posterior.mixture import Mixture
from bnnppl.posterior.predictors import Predictor
from bnnppl.program import Traced
from bnnppl.program.graph import X
from bnnppl.program.observation import is_bernoulli, is_classifier
from bnnppl.program.rows import Inputs, as_targets, count, pad, padded_count, position, take
from bnnppl.program.scaling import Affine

# Rows are taken in chunks, so that neither all draws' outputs nor one draw's activations exceed this many numbers.
_CHUNK_SIZE = 2**23
# Outputs that stay in the cache are faster, as long as the rows repay the work that is done once for each draw.
_CACHED_SIZE, _ENOUGH_ROWS = 2**21, 1024
_KEPT_SIZE = 2**26  # up to this many outputs are kept rather than computed again for each statistic
_MOST_THREADS = 8  # each holds a chunk


class Prediction:
    """Everything is computed when first asked for, in chunks of rows, and comes as NumPy arrays in the target's units.

    Outputs too many to keep go through the network again for each statistic. But `interval` brings `mean` and the
    standard deviations with it, so ask for it first.

    Below, `(row, ...)` is the shape of the targets, with a last axis of classes for a Categorical.
    """

    def __init__(self, traced: Traced, predictor: Predictor, x: Inputs) -> None:
        self._traced, self._model, self._predictor = traced, traced.model, predictor
        self._model.check_inputs(x)
        self._x, self._rows = jax.tree.map(np.array, x), count(x)  # a copy: the caller may reuse its array
        self._draws = math.prod(predictor.shape)
        self._units = traced.scaling.target or Affine()
        self._kept: dict[int, Mixture] = {}
        self._chunk = self._rows if self._model.coupling else self._chunk_rows()
        self._forward = Forward.fastest(self._model, predictor, self._inputs(0), self._rows)
        self._kind = self._forward.graph.outputs["distribution"]

    @property
    def is_classification(self) -> bool:
        """Whether the likelihood is a Bernoulli or a Categorical."""
        return is_classifier(self._kind)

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
        """(row, ...): the predictive mean, which is the mean of `draws`."""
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

        def with_moments(mixture: Mixture, _: int) -> tuple[np.ndarray, np.ndarray]:
            moments = mixture.moments()
            return mixture.quantiles(levels, moments), moments

        if noise:
            bounds, self._moments = self._gather(with_moments, axis=1)
        else:
            bounds = self._gather(lambda mixture, _: np.quantile(mixture.each(statistics.mean), levels, 0), axis=1)
        low, high = self._restored(bounds)
        return low, high

    def covariance(self) -> np.ndarray:
        """(..., row, row): the covariance of the function between rows, for each output."""
        draws = np.moveaxis(self.draws.reshape(self._draws, *self.draws.shape[2:]), (0, 1), (-1, -2))
        centred = draws - draws.mean(-1, keepdims=True, dtype=np.float64)
        return centred @ centred.swapaxes(-1, -2) / self._draws

    @cached_property
    def sites(self) -> dict[str, np.ndarray]:
        """{name: (chain, draw, ...)}: the model's `deterministic` sites on these rows, on the model's own scale."""
        chunks = [self._forward.sites(self._predictor, self._inputs(i)) for i in range(0, self._rows, self._chunk)]
        other = self._model.predictive_graph(pad(self._inputs(0), self._chunk + (not self._model.coupling)))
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
        return self._class_averages[0]

    @cached_property
    def entropy(self) -> np.ndarray:
        """(row,): that of `probs`, in nats."""
        return special.entr(self.probs).sum(-1)

    @cached_property
    def mutual_information(self) -> np.ndarray:
        """(row,): the part of `entropy` that comes from doubt about the function."""
        self._require_classes("mutual_information")
        return np.maximum(self.entropy - self._class_averages[1], 0)

    def log_prob(self, y: Any) -> np.ndarray:
        """(row,): the log of the mean density over draws. NaN targets are left out; a row with no other gives NaN."""
        return self._log_density(y, Mixture.log_average)

    def log_prob_draws(self, y: Any) -> np.ndarray:
        """(chain, draw, row): the log density under each draw."""
        return self._log_density(y, Mixture.each).reshape(*self._predictor.shape, self._rows)

    def cdf(self, y: Any) -> np.ndarray:
        """(row, ...): the probability that a new observation is at most `y`."""
        targets = self._targets(y)
        found = self._gather(lambda mixture, start: mixture.cdf(self._rows_of(targets, start)))
        return np.where(np.isnan(targets).reshape(found.shape), np.nan, found)

    def sample(self, seed: int = 0) -> np.ndarray:
        """(chain, draw, row, ...): one new observation from each draw."""
        found = self._gather(lambda mixture, start: mixture.sample(np.random.default_rng([seed, start])), axis=1)
        return self._restored(found.reshape(*self._predictor.shape, *found.shape[1:]))

    def __repr__(self) -> str:
        return f"<Prediction of {self._rows} rows from {self._draws} draws>"

    @cached_property
    def _outputs(self) -> int:
        """About how many numbers all the draws give for one row."""
        probe = self._model.probe
        return (
            self._draws * sum(leaf.aval.size for leaf in jax.tree.leaves(probe.outputs["distribution"])) // probe.rows
        )

    def _chunk_rows(self) -> int:
        probe = self._model.probe
        activations = max((var.aval.size for var in probe.consumers if X in probe.sources(var)), default=1)
        widest = max(self._outputs, activations // probe.rows, 1)
        most = max(16, min(_CHUNK_SIZE // widest, max(_CACHED_SIZE // widest, _ENOUGH_ROWS)))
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

    def _mixture(self, start: int) -> Mixture:
        """Of the chunk from this row on."""
        if start in self._kept:
            return self._kept[start]
        components = self._forward.distributions(self._predictor, self._inputs(start))
        mixture = Mixture(components, (self._chunk, *self._model.site_shape), self._model.numerics)
        if self._rows * self._outputs <= _KEPT_SIZE:
            self._kept[start] = mixture
        return mixture

    def _gather(self, statistic: Callable[[Mixture, int], Any], axis: int = 0, per_row: bool = False) -> Any:
        """Join each chunk's statistic, a pytree, along its axis of rows, and give each row a target's shape."""

        def fill(start: int, parts: Any) -> None:
            for whole, part in zip(jax.tree.leaves(wholes), jax.tree.leaves(parts), strict=True):
                whole.swapaxes(0, axis)[start : start + self._chunk] = part.swapaxes(0, axis)[: self._rows - start]

        def shaped(whole: np.ndarray) -> np.ndarray:
            classes = whole.shape[axis + 1 + len(self._model.site_shape) :]
            return whole.reshape(*whole.shape[: axis + 1], *self._model.target_shape, *classes)

        first = statistic(self._mixture(0), 0)  # on this thread, since it may trace the model
        wholes = jax.tree.map(lambda a: np.empty((*a.shape[:axis], self._rows, *a.shape[axis + 1 :]), a.dtype), first)
        fill(0, first)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            starts = range(self._chunk, self._rows, self._chunk)
            list(pool.map(lambda start: fill(start, statistic(self._mixture(start), start)), starts))
        return wholes if per_row else jax.tree.map(shaped, wholes)

    def _per_draw(self, statistic: Callable[..., jax.Array]) -> np.ndarray:
        found = self._gather(lambda mixture, _: mixture.each(statistic), axis=1)
        return found.reshape(*self._predictor.shape, *found.shape[1:])

    @cached_property
    def _moments(self) -> np.ndarray:
        return self._gather(lambda mixture, _: mixture.moments(), axis=1)

    @cached_property
    def _class_averages(self) -> list[np.ndarray]:
        wanted = statistics.class_probabilities, statistics.entropy
        return self._gather(lambda mixture, _: [mixture.average(statistic) for statistic in wanted])

    def _restored(self, values: np.ndarray) -> np.ndarray:
        if self._traced.scaling.target is None:
            return values
        return np.reshape(self._units.shift, self._model.target_shape) + self._scaled(values)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        if self._traced.scaling.target is None:
            return values
        return np.reshape(self._units.scale, self._model.target_shape) * values

    def _log_density(self, y: Any, over_draws: Callable[..., np.ndarray]) -> np.ndarray:
        targets = self._targets(y)

        def of_chunk(mixture: Mixture, start: int) -> np.ndarray:
            return np.atleast_2d(over_draws(mixture, statistics.log_density, self._rows_of(targets, start)))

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
