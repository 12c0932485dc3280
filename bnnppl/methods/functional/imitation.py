"""Starting weights whose function imitates a given one.

Gradient descent from small weights learns a wave of many periods very slowly, or takes it for noise. Gauss-Newton
steps learn it at once, if the first layer's units are steep enough and bend at points spread over the inputs.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve

from bnnppl.methods.functional.functions import function_at, unlabelled
from bnnppl.program import LayerCall, Program
from bnnppl.program.numerics import compiled
from bnnppl.program.placement import Placement, find_placement
from bnnppl.program.rows import Inputs, take
from bnnppl.runner import Runner, Tick

_STEEPNESS = (5.0, 15.0, 45.0)  # tried in turn: the standard deviation of a first-layer unit's input
_CLOSE = 0.04  # an error, as a share of the function's spread, that needs no steeper start
_BETTER = 0.7  # a steeper start must cut the error to this share
_EQUATIONS = 128  # solved in a step
_MOST_STEPS = 300
_WORK = 2e6  # steps × weights; networks that would get under a tenth of the steps are left as they start
_PROBES = 16


class Imitation(NamedTuple):
    weights: np.ndarray
    error: float  # root mean square, as a share of the function's spread
    sensitivity: np.ndarray  # of the function to each weight, in the same terms


@dataclass(frozen=True, eq=False)
class Imitator:
    """The function to imitate has `values`, (rows, outputs), at `x`."""

    program: Program
    x: Inputs
    values: np.ndarray
    spread: np.ndarray  # of each output
    signs: np.ndarray  # random probes of the Jacobian

    @classmethod
    def of(cls, program: Program, x: Inputs, values: np.ndarray, spread: np.ndarray, rng: np.random.Generator) -> Self:
        order = rng.permutation(len(values))
        return cls(program, take(x, order), values[order], spread, rng.choice([-1.0, 1.0], (_PROBES, *values.shape)))

    def imitate(self, runner: Runner) -> Imitation:
        """From the gentlest start that comes close. A start from the user or an earlier fit is kept as it is."""
        start, steps = runner.starting_points(1)[0], min(int(_WORK / self.program.size), _MOST_STEPS)
        if runner.start.given is not None or runner.earlier is not None or 10 * steps < _MOST_STEPS:
            return self.assess(start)
        best = self._solve(runner, start, steps)
        for steepness in _STEEPNESS:
            if best.error < _CLOSE or (steeper := _steeper(self.program, start, self.x, steepness)) is None:
                break
            if (found := self._solve(runner, steeper, steps)).error < _BETTER * best.error:
                best = found
        return best

    def assess(self, weights: np.ndarray) -> Imitation:
        error, sensitivity = jax.device_get(
            _assess(self.program, weights, self.x, self.values, self.spread, self.signs)
        )
        return Imitation(weights, float(np.nan_to_num(error, nan=np.inf)), np.nan_to_num(sensitivity))

    def _solve(self, runner: Runner, weights: np.ndarray, steps: int) -> Imitation:
        state = _State(weights, np.ones(()), self.x, self.values, self.spread, runner.start.spread)
        stacked = jax.tree.map(lambda leaf: leaf[None], state)
        end, _ = runner.run(self.program, _LevenbergMarquardt(steps), stacked, steps, phase="starting")
        return self.assess(end.weights[0])


class _State(NamedTuple):
    weights: Any
    damping: Any
    x: Inputs
    values: Any
    spread: Any  # of each output
    metric: Any  # a typical move of each weight


@dataclass(frozen=True)
class _LevenbergMarquardt:
    """Each step solves the linearised equations of a few rows, with more damping towards the end."""

    steps: int

    def step(self, program: Program, state: _State, tick: Tick) -> _State:
        rows = max(_EQUATIONS // len(state.spread), 1)
        index = (tick.index * rows + jnp.arange(rows)) % len(state.values)
        x, values = take(state.x, index), state.values[index]

        def residuals(weights: jax.Array) -> jax.Array:
            return jnp.ravel((values - function_at(program, weights, x)) / state.spread)

        def of_row(weights: jax.Array, row: Inputs) -> jax.Array:
            return function_at(program, weights, take(row, None))[0] / state.spread

        jacobian = jax.vmap(partial(jax.jacrev(of_row), state.weights))(x).reshape(values.size, -1) * state.metric
        gram, before = jacobian @ jacobian.T, residuals(state.weights)
        gram += state.damping * jnp.diag(gram).mean() * jnp.eye(len(gram))
        weights = state.weights + state.metric * (cho_solve(cho_factor(gram), before) @ jacobian)
        is_better = jnp.sum(residuals(weights) ** 2) < jnp.sum(before**2)
        least = 1e-3 * 100 ** ((tick.index / self.steps) ** 4)
        damping = jnp.clip(state.damping * jnp.where(is_better, 0.7, 3), least, 100)
        return state._replace(weights=jnp.where(is_better, weights, state.weights), damping=damping)

    def record(self, program: Program, state: _State) -> jax.Array:
        return state.damping


@compiled()
def _assess(program: Program, weights: jax.Array, x: Inputs, values: Any, spread: Any, signs: Any) -> Any:
    errors, pull_back = jax.vjp(lambda weights: (function_at(program, weights, x) - values) / spread, weights)
    squares = jax.lax.map(lambda sign: pull_back(sign)[0] ** 2, signs)
    return jnp.sqrt(jnp.mean(errors**2)), jnp.sqrt(squares.mean(0) / errors.size)


def _steeper(program: Program, weights: np.ndarray, x: Inputs, steepness: float) -> np.ndarray | None:
    """With the first layer's units bending at evenly spread inputs (Nguyen and Widrow, 1990), if it is a plain one."""
    placement = find_placement(program.model)
    if len(program.layers) < 2 or not {(0, "weight"), (0, "bias")} <= placement.index.keys():
        return None
    inputs, weight, bias, coefficients = jax.device_get(_first_layer(placement, program, weights, x))
    spread = (inputs @ weight).std(0)
    steep = weight * steepness / np.where(spread > 0, spread, steepness)
    evenly = (np.arange(len(bias)) + 0.5) / len(bias)
    along = inputs @ steep
    bends = along.min(0) + np.ptp(along, axis=0) * np.where(steep[0] > 0, evenly, 1 - evenly)
    moved = weights.copy()
    for part, change in (((0, "weight"), steep - weight), ((0, "bias"), -bends - bias)):
        moved[placement.index[part]] += change / coefficients[part]  # type: ignore[index]
    return moved


@compiled(static=0, quick=True)
def _first_layer(placement: Placement, program: Program, weights: jax.Array, x: Inputs) -> Any:
    calls = []

    def watch(call: LayerCall) -> jax.Array:
        calls.append(call)
        return call.product(call.inputs, call.weight) + call.bias

    program.likelihood(weights, unlabelled(program, x), watch)
    return (
        calls[0].inputs,
        calls[0].weight,
        calls[0].bias,
        placement.to_layers(program, weights, jnp.ones_like(weights)),
    )
