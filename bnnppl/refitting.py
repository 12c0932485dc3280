"""`Refitter`: one model fitted again and again as rows arrive, each time from where the last fit ended."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bnnppl.errors import DataError
from bnnppl.fitting import model_notes, run_method, trace_to_fit, with_result
from bnnppl.methods import Method, Result, resolve
from bnnppl.nn.settings import whole
from bnnppl.posterior import Posterior, Predictor, SeededDraws
from bnnppl.program import Model, Numerics, Scaling, Traced, build_program
from bnnppl.program.graph import KEY, Graph, X, Y
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import Inputs, as_inputs, as_targets, column_names, count, fingerprint, in_order
from bnnppl.runner import Earlier, Runner, one_blas_thread

_FIRST_RUNS = 3  # short runs in a row, which make up for the first fit's random start
_FULL_BATCH_ROOM = 1024  # rows; every step of such a method pays for all of them
_MINIBATCH_ROOM, _MOST_NUMBERS = 2**15, 2**22  # rows, and the numbers in them
_GROWTH = 4
_MOST_DRAWS = 8  # of a fitted distribution, from which the next fit may start


class Refitter:
    """Fits for a loop that gathers data, such as active learning, Bayesian optimisation or a bandit.

    Call `fit` with all the rows so far. The model is traced once, the rows are padded to a fixed capacity, and each
    run starts where the last one ended. So only the first call compiles, and the runs are short.

    The prior is traced on the first call's rows, and a `bnnppl.nn` network takes its number of classes from them. A
    model that asks for standardised data is standardised anew by each call's rows.

    Args:
        method: Its settings apply to each fit. Those at their defaults give way to its shorter `refit_defaults`.
        capacity: The rows to make room for. More rows than that multiply it by four, and compile once more. None
            takes 1,024 for a full-batch method, and up to 32,768 for a minibatch one, whose steps do not pay for it.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        method: str | Method = "sghmc",
        *,
        capacity: int | None = None,
        seed: int = 0,
        dtype: Any = "float32",
    ) -> None:
        self.model, self.method = model, resolve(method).for_refits()
        self.capacity = None if capacity is None else whole("capacity", capacity, least=1)
        self.posterior: Posterior | None = None  # the latest
        self._numerics = Numerics(np.dtype(dtype).name, self.method.exact_products)
        self._seed, self._runs = whole("seed", seed, least=0), 0
        self._earlier: Earlier | None = None
        self._unconstraining: tuple[Graph, Inputs, np.ndarray] | None = None  # and the rows that it takes

    def fit(self, x: Any, y: Any) -> Posterior:
        """The posterior given these rows. If this raises an error, the next call starts from the last good fit."""
        began, last = time.perf_counter(), self.posterior
        x = in_order(x, None if last is None else last.columns)
        columns = column_names(x) if last is None else last.columns
        x = jax.tree.map(np.array, as_inputs(x))  # the posterior keeps its own copy
        y = as_targets(y, count(x))
        traced, capacity = self._traced(x, y), self._room_for(x, y)
        unfitted, counted = build_program(traced, x, y, capacity)
        observed = np.array(y) if counted.all() else np.where(counted, y, np.nan)
        unconstraining = self._unconstraining or _unconstraining(traced, x, y)

        earlier, runs = self._earlier, self._runs + (_FIRST_RUNS if last is None else 1)
        for run in range(self._runs, runs):
            seed = int(np.random.default_rng([self._seed, run]).integers(2**63))
            runner = Runner(traced.start, seed, self.method.name, scaling=traced.scaling, earlier=earlier)
            with one_blas_thread():
                result, program = run_method(self.method, unfitted, runner, learns_params=True)
            if result.interrupted:
                raise KeyboardInterrupt  # it is the caller's loop that the user wants to stop
            weights, params = _end_points(traced, result, unconstraining)
            earlier, traced = (
                Earlier(weights, result.state),
                replace(traced, start=replace(traced.start, params=params)),
            )

        notes = (*model_notes(traced, learns_params=True), *result.notes, "A short run, started from an earlier fit.")
        posterior = Posterior(
            self.model,
            result.predictor,
            traced,
            x,
            observed,
            fingerprint(x, y),
            columns,
            self.method,
            notes=notes,
            other_target=self.method.other_target,
        )
        self.posterior = with_result(posterior, result, program, runner, time.perf_counter() - began)
        self._earlier, self._runs, self.capacity, self._unconstraining = earlier, runs, capacity, unconstraining
        return self.posterior

    def standardisation(self, first: Scaling, x: Inputs, y: np.ndarray) -> Scaling:
        """What `first` standardised, by these rows. Images keep their first scaling, which is part of the model."""
        if first.inputs is None:
            return first
        if first.in_model or getattr(self.model, "takes_images", False):
            return replace(first, target=first.target and Scaling.of(y, y).target)
        return Scaling.of(x, None if first.target is None else y)

    def _traced(self, x: Inputs, y: np.ndarray) -> Traced:
        if self.posterior is None:
            traced = trace_to_fit(self.model, x, y, self._numerics, None, self._seed)
        else:
            assert self.posterior.traced is not None
            assert self.posterior.y is not None
            traced, wanted = self.posterior.traced, self.posterior.y.shape[1:]
            traced.model.check_inputs(x)
            if y.shape[1:] != wanted:
                raise DataError(f"A row of y has shape {y.shape[1:]}, but the earlier rows have shape {wanted}.")
        return replace(traced, scaling=self.standardisation(traced.scaling, x, y))

    def _room_for(self, x: Inputs, y: np.ndarray) -> int:
        capacity = self.capacity or _FULL_BATCH_ROOM
        if self.capacity is None and hasattr(self.method, "batch_size"):
            numbers = sum(part[0].size for part in jax.tree.leaves((x, y)))
            capacity = int(np.clip(_MOST_NUMBERS // numbers, _FULL_BATCH_ROOM, _MINIBATCH_ROOM))
        while capacity < len(y):
            capacity *= _GROWTH
        return capacity


def _unconstraining(traced: Traced, x: Inputs, y: np.ndarray) -> tuple[Graph, Inputs, np.ndarray]:
    rows = traced.inputs(x), traced.targets(y)
    return traced.model.unconstraining_graph(traced.model.value_shapes, *rows), *rows


def _end_points(traced: Traced, result: Result, unconstraining: tuple[Graph, Inputs, np.ndarray]) -> Any:
    """Flat weights, (points, size), and flat `param` sites: each chain's last, each member's, or a few draws."""
    predictor, start, (chains, draws) = result.predictor, traced.start, result.predictor.shape
    ends = range(draws - 1, chains * draws, draws) if result.is_mcmc else range(chains * draws)
    ends = ends[:_MOST_DRAWS] if isinstance(predictor, SeededDraws) else ends
    with traced.model.numerics.applied():
        flat = jax.device_get([_flat(traced.model, *unconstraining, predictor.select(end)) for end in ends])
    weights, params = np.stack([point["weights"] for point in flat]), flat[0]["params"]
    # A scale may have underflowed to the edge of its support, from where there is no way back.
    return np.where(np.isfinite(weights), weights, start.centre), np.where(np.isfinite(params), params, start.params)


@compiled(static=(0, 1), quick=True)
def _flat(model: Model, graph: Graph, x: Inputs, y: jax.Array, draw: Predictor) -> dict[str, jax.Array]:
    return graph.evaluate(graph.outputs, graph.bind({**draw.values(model), X: x, Y: y, KEY: jax.random.key(0)}))
