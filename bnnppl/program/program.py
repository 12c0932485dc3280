"""`Program`: a model with its data, as pure JAX functions of one flat vector. It is all that a method sees."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from jax.extend.core import Var

from bnnppl.errors import ModelError
from bnnppl.program.augmentation import Augmentation
from bnnppl.program.batch_statistics import holding, reference_rows, statistics_in
from bnnppl.program.chunks import chunk_length, sum_in_chunks
from bnnppl.program.fused import FusedPath, masked_sum
from bnnppl.program.graph import Graph, X, Y
from bnnppl.program.layers import Layer, Rule, find_layers, run_through
from bnnppl.program.layout import Layout
from bnnppl.program.model import PARAMS, WEIGHTS, Model
from bnnppl.program.rows import Inputs, count, take
from bnnppl.program.sites import Site
from bnnppl.pytree import pytree, static


@pytree
class Batch:
    """Some rows, and what turns their log-likelihood into an estimate of all the data's."""

    x: Inputs
    y: jax.Array
    mask: jax.Array | None = None  # false on padding
    factor: jax.Array | float = 1.0  # N / B
    packed: dict[str, Any] | None = None  # the same rows laid out for the fused kernel, where that was done ahead
    statistics: dict[str, jax.Array] | None = None  # for batch norms to use in the place of these rows' own


@pytree
class Program:
    """The density over unconstrained weights: `(prior · likelihood^(1/likelihood_temperature))^(1/temperature)`.

    It is a pytree whose leaves are the data, so pass it to compiled code as an argument. `weights` is always one
    flat vector of length `size`. Wherever `batch` is None, all the rows are meant.
    """

    model: Model = static()
    fused: FusedPath | None = static()
    data: Batch  # every row, padded at the end; or, if they are split, at the end of each shard
    rows: jax.Array  # how many of them are real
    params: jax.Array  # the `param` sites, flat and unconstrained
    learns_params: bool = static(default=False)  # whether the method is to optimise `params`, or leave them be
    temperature: float = static(default=1.0)
    likelihood_temperature: float = static(default=1.0)
    augmentation: Augmentation | None = None
    grows: bool = static(default=False)  # whether later fits will have more rows in the same padded arrays
    layout: Layout = static(default=Layout())
    shard_rows: tuple[int, ...] = static(default=())  # the real rows in each shard, if they are split across devices

    @property
    def planned_rows(self) -> int:
        """The count on which to base a batch size or any other shape, so that more rows need no new compiled code."""
        return count(self.data.x) if self.grows else int(self.rows)

    @property
    def size(self) -> int:
        return self.model.size

    @property
    def sites(self) -> dict[str, Site]:
        return self.model.sites

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.model.layers

    @property
    def has_own_prior(self) -> bool:
        """False in sequential learning, where an earlier posterior has taken its place."""
        return True

    @property
    def has_batch_norm(self) -> bool:
        """If so, a row's term depends on the rest of its batch, and `data` has no padding."""
        return bool(statistics_in(self.model.probe))

    def with_params(self, params: jax.Array) -> Self:
        return replace(self, params=params)

    def constrain(self, weights: jax.Array) -> dict[str, Any]:
        """The value of every latent and `param` site."""
        return self.model.constrain(weights, self.params)

    def log_prior(self, weights: jax.Array) -> jax.Array:
        """Including `factor` terms and the Jacobians of constrained sites."""
        return self._of_prior("log_prior", weights)

    def prior_terms(self, weights: jax.Array) -> dict[str, jax.Array]:
        """The summands of `log_prior`, by site."""
        return self._of_prior("terms", weights)

    def priors(self, weights: jax.Array) -> dict[str, Any]:
        """Each latent site's NumPyro distribution given the sites before it. Sites under a `scale` are left out."""
        return self._of_prior("priors", weights)

    def log_likelihood(self, weights: jax.Array, batch: Batch | None = None) -> jax.Array:
        """The log-likelihood of all the data, or a batch's unbiased estimate of it.

        This takes the fused path where it can, which has first derivatives in reverse mode only. Rows whose
        activations would be large go through in chunks, and so does their gradient.
        """
        batch = self.data if batch is None else batch
        return batch.factor * self.sum_over_shards(_log_likelihood, weights, batch)

    def sum_over_shards(self, total: Callable[[Self, jax.Array, Batch], Any], weights: jax.Array, batch: Batch) -> Any:
        """`total(self, weights, batch)`, which must be a sum over the rows. Each device then takes its own share."""
        if not self.shard_rows or count(batch.x) % len(self.shard_rows):
            return total(self, weights, batch)

        def of_shard(rows: Any, program: Self, weights: jax.Array, factor: Any) -> Any:
            x, y, mask, packed = rows
            return total(program, weights, Batch(x, y, mask, factor, take(packed, 0)))

        rows, alone = (batch.x, batch.y, batch.mask, batch.packed), replace(self, data=None, shard_rows=())  # type: ignore[arg-type]
        return self.layout.sum("rows", of_shard, rows, alone, weights, batch.factor)

    def log_density(self, weights: jax.Array, batch: Batch | None = None) -> jax.Array:
        """The unnormalised log density that methods aim at, temperatures included."""
        log_likelihood = self.log_likelihood(weights, batch) / self.likelihood_temperature
        return (self.log_prior(weights) + log_likelihood) / self.temperature

    def row_log_likelihood(self, weights: jax.Array, batch: Batch, through: Rule | None = None) -> jax.Array:
        """One term per row, in plain JAX: any derivative works. `through` computes the layers in the model's place.

        Neither `batch.mask` nor `batch.factor` is applied.
        """
        return self._evaluate("terms", weights, batch, through)

    def likelihood(self, weights: jax.Array, batch: Batch, through: Rule | None = None) -> Any:
        """The observed site's NumPyro distribution on a batch."""
        return self._evaluate("distribution", weights, batch, through)

    def layer_parameters(self, weights: jax.Array) -> dict[int, tuple[jax.Array, jax.Array]]:
        """The effective weight and bias of each replaceable layer, by the layer's index."""
        graph = self.model.probe
        known = graph.bind(self.constrain(weights))
        return {use.layer.index: use.parameters(graph, known) for use in find_layers(graph) if use.layer.replaceable}

    def batch(self, index: jax.Array) -> Batch:
        """The rows at `index`, which must be below `rows`."""
        self.require_independent_rows()
        if self.has_batch_norm and len(index) < 2:
            raise ModelError("Batch norm takes its statistics over a batch, so `batch_size` must be 2 or more.")
        if self.shard_rows:  # past the padding of the shards before
            padding = count(self.data.x) // len(self.shard_rows) - np.array(self.shard_rows)
            index = index + (padding * (index[:, None] >= np.cumsum(self.shard_rows))).sum(1)
        return Batch(take(self.data.x, index), self.data.y[index], factor=self.rows / len(index))

    def batch_by_shard(self, index: jax.Array) -> Batch:
        """Like `batch`, but no row leaves its device: each shard looks up an equal share of `index` in its own rows.

        The entries range over the rows of the longest shard, and a shorter one masks those that it lacks. So the
        estimate is unbiased, however unequal they are.
        """
        if not self.shard_rows:
            return self.batch(index)

        def look_up(shard: Any) -> Any:
            x, y, rows, index = shard
            return *take((x, y), index % rows), index < rows

        x, y, mask = self.layout.map("rows", look_up, (self.data.x, self.data.y, np.array(self.shard_rows), index))
        return Batch(x, y, mask, factor=max(self.shard_rows) / (len(index) // len(self.shard_rows)))

    def augmented(self, batch: Batch | None, key: jax.Array) -> Any:
        """`batch` after the user's `augment`, or as it is if there is none. The runner does this to a step's batch."""
        if self.augmentation is None:
            return batch
        batch = self.data if batch is None else batch
        return replace(batch, x=self.augmentation(key, batch.x), packed=None)

    def statistics(self, weights: jax.Array, batch: Batch | None = None) -> dict[str, jax.Array]:
        """Those of any batch norms on `batch`, or on the fitted rows. As `Batch.statistics`, they separate the rows."""
        if not self.has_batch_norm:
            return {}
        if batch is None:
            batch = Batch(*take((self.data.x, self.data.y), reference_rows(self.model.probe, len(self.data.y))))
        graph, known = _bind(self.model, self.constrain(weights), batch)
        return graph.evaluate(statistics_in(graph), known)

    def require_independent_rows(self) -> None:
        if self.model.coupling:
            raise ModelError(
                f"This method works on minibatches, but the model's rows cannot be separated: {self.model.coupling}. "
                "Use a full-batch method such as NUTS."
            )

    def path(self, batch_size: int | None = None) -> str:
        """How `log_likelihood` runs on batches of this size: "fused" or "general"."""
        rows = -(-(batch_size or count(self.data.x)) // self.layout.size("rows"))
        x, y = jax.tree.map(
            lambda part: jax.ShapeDtypeStruct((rows, *part.shape[1:]), part.dtype), (self.data.x, self.data.y)
        )
        return "fused" if self.fused and self.fused.suits(self.model.likelihood_graph(x, y)) else "general"

    def _of_prior(self, output: str, weights: jax.Array) -> Any:
        return self.model.prior(output, {WEIGHTS: weights, PARAMS: self.params})

    def _evaluate(self, output: str, weights: jax.Array, batch: Batch, through: Rule | None) -> Any:
        graph, known = _bind(self.model, self.constrain(weights), batch)
        if through is not None:
            run_through(graph, through, known)
        return graph.evaluate(graph.outputs[output], known)


def _bind(model: Model, values: dict[str, Any], batch: Batch) -> tuple[Graph, dict[Var, Any]]:
    graph = holding(model.likelihood_graph(batch.x, batch.y), batch.statistics)
    return graph, graph.bind({**values, X: batch.x, Y: batch.y})


def _log_likelihood(program: Program, weights: jax.Array, batch: Batch) -> jax.Array:
    """Without the batch's factor."""
    model, values = program.model, program.constrain(weights)
    is_whole = model.coupling or program.has_batch_norm or batch.packed
    length = None if is_whole else chunk_length(model.probe, count(batch.x))
    if length is None:
        return _total(model, program.fused, values, batch)
    total = partial(_total_of_chunk, model, program.fused)
    return sum_in_chunks(total, length, values, (batch.x, batch.y, batch.mask))


def _total(model: Model, fused: FusedPath | None, values: dict[str, Any], batch: Batch) -> jax.Array:
    """The sum of the batch's log-likelihood terms, given the value of every site."""
    graph, known = _bind(model, values, batch)
    if fused is None or not fused.suits(graph):
        return masked_sum(graph.evaluate(graph.outputs["terms"], known), batch.mask)
    return fused.log_likelihood(graph, known, batch.packed or fused.pack(graph, known, batch.mask), batch.mask)


def _total_of_chunk(
    model: Model, fused: FusedPath | None, values: dict[str, Any], rows: Any, counted: jax.Array
) -> jax.Array:
    x, y, mask = rows
    return _total(model, fused, values, Batch(x, y, counted if mask is None else counted & mask))
