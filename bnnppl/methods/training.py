"""The optimisation loop of every method that trains rather than samples.

Steps run in rounds of compiled code. Between rounds the host reads the losses: when they level off it cuts the step
size, and it stops when a cut no longer helps. Adaptive optimisers jitter about an optimum, so the result is the mean
of the last iterates (Polyak and Juditsky, 1992).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bnnppl.methods.method import BATCH_SIZE, require_finite_start
from bnnppl.posterior import Findings
from bnnppl.program import Program
from bnnppl.program.numerics import compiled
from bnnppl.pytree import pytree
from bnnppl.runner import Runner, Tick, keep_if_finite
from bnnppl.runner.progress import progress_bar

Schedule = Callable[[jax.Array], jax.Array]

MAX_STEPS = 100_000  # of a run that is to stop by itself
_ROUND = 250  # steps
_LARGE = 4096  # weights
_CUT = 0.3  # what a cut multiplies the step size by
_LEAST_CUTS = 3
_LONGEST_SPAN = 6  # rounds over which a gain is measured; a slower creep is not waited for
_TOLERANCE = 1e-3  # a gain of fewer nats a row than this is none
_STEADY_SHARE = 0.6  # of a run of given length; the rest has its cuts spread over it
_FAILED_SHARE = 0.05  # more steps undone than this bias the result


class Objective(Protocol):
    """What to minimise, and how: a pytree, so that runs which differ only in its arrays share compiled code."""

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """From gradients to the uphill direction, with no step size. Its state may be started afresh between rounds."""

    def gradient(self, program: Program, parameters: Any, tick: Tick) -> tuple[jax.Array, Any]:
        """The loss, in nats over all the data, and what to hand to the optimiser. `tick.index` counts all steps."""

    def strides(self, parameters: Any, decay: jax.Array) -> Any:
        """Each parameter's multiple of the step size, once cuts have brought `decay` down from 1. Often `decay`."""


class AdamObjective:
    """Minimised by Adam."""

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(b2=0.99, eps=1e-15)


class Update(ABC):
    """An objective that takes its own steps, where they are not an optimiser's. Subclasses are pytrees."""

    @abstractmethod
    def fresh_memory(self, parameters: Any) -> Any:
        """What the steps remember beside the parameters. It may be started afresh between rounds."""

    @abstractmethod
    def step(
        self, program: Program, parameters: Any, memory: Any, tick: Tick, step_size: jax.Array, decay: jax.Array
    ) -> tuple[jax.Array, Any, Any]:
        """The loss, and the new parameters and memory. A loss that is not finite undoes the step."""


@dataclass(frozen=True, eq=False)
class Trained:
    """One member's result."""

    parameters: Any
    losses: np.ndarray  # of each step; NaN where it was undone
    levelled_off: bool

    def findings(self, name: str) -> Findings:
        """How the optimisation of the objective called `name` went."""
        steps, undone = len(self.losses), int(np.isnan(self.losses).sum())
        faults: list[str] = []
        warnings: list[str] = []
        if not self.levelled_off:
            faults.append(
                f"The {name} had not levelled off after {steps} steps. Raise `steps`, or standardise the data."
            )
        if undone:
            (faults if undone > _FAILED_SHARE * steps else warnings).append(
                f"{undone} of {steps} steps were not finite and were undone. Try a smaller `step_size`, and look for "
                "a log, root or exp of unscaled values."
            )
        return Findings({"steps": steps, "steps undone": undone}, tuple(faults), tuple(warnings))


def default_batch_size(program: Program, wanted: int | None, default: int = BATCH_SIZE) -> int | None:
    """The user's batch size, or else `default`; None, for all the rows, if they are few or cannot be separated."""
    rows = program.planned_rows
    if wanted is not None:
        return wanted if wanted < rows else None
    return None if program.model.coupling or rows <= 2 * default else default


def train(
    program: Program,
    runner: Runner,
    objective: Objective | Update,
    starts: list[Any],
    *,
    step_size: float | Schedule,
    steps: int | None = None,
    warmup: int = 0,
    batch_size: int | None = None,
) -> list[Trained]:
    """Minimise `objective` from each of `starts`, on all cores, each member stopping in its own time.

    Args:
        step_size: A number, which is cut as the loss levels off; or a function of the step, which is followed as it is.
        steps: How many to take. None stops when the loss has levelled off, or after `MAX_STEPS`.
        warmup: The steps during which the objective still changes, so that the loss is not judged.
    """
    if callable(step_size) and steps is None:
        raise ValueError("A schedule of step sizes needs `steps`, the length of the run.")
    kernel = _Descent(step_size if callable(step_size) else None)
    rate = np.asarray(1.0 if callable(step_size) else step_size, float)
    update = objective if isinstance(objective, Update) else _Optimised(objective)
    memory = jax.device_get(_fresh_memory(update, starts[0]))
    # Where steps are dear, a gain must be worth those of all the members.
    rows, may_cut = int(program.rows), not callable(step_size)
    tolerance = _TOLERANCE * max(rows, 100) * (len(starts) if program.model.has_convolutions else 1)
    members = [_Member(start, memory, rows, tolerance, warmup, steps, may_cut) for start in starts]
    limit, done = steps or warmup + MAX_STEPS, 0
    least_rounds = 20 if runner.earlier is None else 5  # a warm refit is short, and each round has its overhead
    rounds = replace(runner, seed=int(runner.rng().integers(2**63)), progress=False)
    with progress_bar(f"{runner.label} training".strip(), members[0].expected_steps(), runner.progress) as report:
        while done < limit and (active := [member for member in members if not member.has_stopped]):
            length = min(_ROUND, -(-limit // least_rounds), limit - done)
            states = [member.state(update, rate, done) for member in active]
            stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *states)
            ends, losses = rounds.run(program, kernel, stacked, length, phase="", thin=1, batch_size=batch_size)
            for i, member in enumerate(active):
                member.review(jax.tree.map(lambda leaf, i=i: leaf[i], ends), losses[i], memory)
            done += length
            report(length, min(limit, max(member.expected_steps() for member in active)))
    return [member.result() for member in members]


@pytree
class _Optimised(Update):
    objective: Objective

    def fresh_memory(self, parameters: Any) -> Any:
        return self.objective.optimizer.init(parameters)

    def step(
        self, program: Program, parameters: Any, memory: Any, tick: Tick, step_size: jax.Array, decay: jax.Array
    ) -> tuple[jax.Array, Any, Any]:
        loss, gradient = self.objective.gradient(program, parameters, tick)
        if program.size > _LARGE:  # or XLA would compute it anew for each array of the optimiser's
            gradient = jax.lax.optimization_barrier(gradient)
        direction, memory = self.objective.optimizer.update(gradient, memory, parameters)
        strides = jax.tree.broadcast(self.objective.strides(parameters, decay), parameters)
        parameters = jax.tree.map(lambda p, s, d: p - step_size * s * d, parameters, strides, direction)
        squares = sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradient))
        return jnp.where(jnp.isfinite(squares), loss, jnp.nan), parameters, memory


class _State(NamedTuple):
    update: Update
    step_size: Any
    decay: Any
    first_step: Any  # of this round
    parameters: Any
    memory: Any  # the optimiser's
    mean: Any  # of the parameters over this round
    loss: Any


@dataclass(frozen=True)
class _Descent:
    schedule: Schedule | None

    def step(self, program: Program, state: _State, tick: Tick) -> _State:
        step = state.first_step + tick.index
        step_size = state.step_size if self.schedule is None else self.schedule(step)
        old = (state.parameters, state.memory)
        loss, *new = state.update.step(program, *old, replace(tick, index=step), step_size, state.decay)
        parameters, memory = keep_if_finite(loss, tuple(new), old)
        mean = jax.tree.map(lambda m, p: m + (p - m) / (tick.index + 1), state.mean, parameters)
        loss = jnp.where(jnp.isfinite(loss), loss, jnp.nan)
        return state._replace(parameters=parameters, memory=memory, mean=mean, loss=loss)

    def record(self, program: Program, state: _State) -> jax.Array:
        return state.loss


@compiled(quick=True)
def _fresh_memory(update: Update, parameters: Any) -> Any:
    return update.fresh_memory(parameters)


@dataclass
class _Member:
    """One run as the host sees it. A stage is the rounds between two cuts of the step size."""

    parameters: Any
    memory: Any
    rows: int
    tolerance: float  # the least gain that counts, in nats
    warmup: int
    steps: int | None
    may_cut: bool
    cuts: int = 0
    losses: list[np.ndarray] = field(default_factory=list)
    stage: list[float] = field(default_factory=list)  # the mean loss of each round
    last_level: float = np.inf  # where the loss levelled off in the stage before
    mean: Any = None  # of the parameters over the last `averaged` rounds
    averaged: int = 0
    levelled_off: bool = False

    @property
    def has_stopped(self) -> bool:
        return self.levelled_off and self.steps is None

    def expected_steps(self) -> int:
        """A guess at the run's length: this stage goes on for half as long again, and each one to come is short."""
        done = sum(map(len, self.losses))
        if self.steps is not None or self.levelled_off:
            return self.steps or done
        rounds = max(4 - len(self.stage), 1 + len(self.stage) // 2) + 6 * max(_LEAST_CUTS - self.cuts, 0)
        return max(done, self.warmup) + rounds * _ROUND

    def state(self, update: Update, step_size: np.ndarray, done: int) -> _State:
        decay, loss = np.asarray(_CUT**self.cuts), np.zeros(())
        return _State(update, step_size, decay, np.int32(done), self.parameters, self.memory, self.parameters, loss)

    def review(self, end: _State, losses: np.ndarray, fresh_memory: Any) -> None:
        """Take in a round, and decide how the next one goes."""
        self.losses.append(losses)
        finite, done = losses[np.isfinite(losses)].astype(float), sum(map(len, self.losses))
        require_finite_start(len(finite) > 0 or self.mean is not None)
        if 2 * len(finite) < len(losses):  # stuck where nothing is finite: go back a round, with smaller steps
            self.mean = self.parameters
            self._cut(fresh_memory)
            return
        # Gradients from far up the slope would hold an adaptive optimiser back long after they have shrunk.
        half = -(-len(finite) // 2)
        is_steep = np.median(finite[:half]) - np.median(finite[-half:]) > self.rows
        self.parameters, self.memory = end.parameters, fresh_memory if is_steep else end.memory
        if done > self.warmup:
            self.stage.append(float(finite.mean()))
        is_level = self.may_cut and self._judge()
        self.averaged = self.averaged + 1 if is_level or self.levelled_off else 1
        earlier = self.mean if self.averaged > 1 else end.mean
        self.mean = jax.tree.map(lambda old, new: old + (new - old) / self.averaged, earlier, end.mean)
        if self.may_cut and not self.levelled_off and (is_level or self.cuts < self._cuts_due(done)):
            self._cut(fresh_memory)

    def result(self) -> Trained:
        losses = np.concatenate(self.losses)
        return Trained(self.mean, losses, self.levelled_off or (self.steps is not None and self._ended_flat(losses)))

    def _ended_flat(self, losses: np.ndarray) -> bool:
        """Whether a run of given length gained no more than noise in its last tenth, and not just for forced cuts."""
        finite = losses[np.isfinite(losses)].astype(float)
        span = len(finite) // 10
        if span < 2 or (self.may_cut and np.isinf(self.last_level)):
            return False
        error = np.diff(finite[-2 * span :]).std() / np.sqrt(span)
        return bool(finite[-2 * span : -span].mean() - finite[-span:].mean() <= self.tolerance + 2 * error)

    def _judge(self) -> bool:
        """Whether the latest rounds of this stage were no better than as many before them."""
        span = min(max(2, len(self.stage) // 3), _LONGEST_SPAN)
        if len(self.stage) < 2 * span:
            return False
        before, level = np.mean(self.stage[-2 * span : -span]), float(np.mean(self.stage[-span:]))
        if before - level > self.tolerance:
            return False
        self.levelled_off |= self.cuts >= _LEAST_CUTS and self.last_level - level <= self.tolerance
        self.last_level = level
        return True

    def _cuts_due(self, done: int) -> float:
        return 0 if self.steps is None else _LEAST_CUTS * (done / self.steps - _STEADY_SHARE) / (1 - _STEADY_SHARE)

    def _cut(self, fresh_memory: Any) -> None:
        self.cuts, self.stage, self.memory, self.averaged = self.cuts + 1, [], fresh_memory, 0
