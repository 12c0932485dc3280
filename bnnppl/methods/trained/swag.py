"""SWAG: a Gaussian fitted to the iterates of stochastic gradient descent."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.errors import InferenceError
from bnnppl.methods.method import Result
from bnnppl.methods.trained.mode import Training, default_draws, values_at
from bnnppl.methods.trained.precision import PriorProbe, prior_precision
from bnnppl.posterior import Findings, SeededDraws
from bnnppl.program import Model, Program
from bnnppl.pytree import pytree
from bnnppl.runner import Runner, Tick, keep_if_finite

_TRIAL = 200  # steps
_MOST_TRIALS = 12
_RISE = 3  # the loss may lie this many nats above the mode's for each √row: about what a posterior's draws do


@dataclass(frozen=True, kw_only=True)
class SWAG(Training):
    """Stochastic weight averaging with a Gaussian (Maddox et al., 2019).

    From a mode, SGD runs on at a constant step size. Draws have the mean of its snapshots, and the covariance
    ½ diag(variance) + ½ D Dᵀ / (rank - 1), where D holds the last deviations from the running mean. Sites given with
    `init` are the start as they are; any others are first trained as by `MAP`. Hyperparameters stay at the start.

    Each weight's step is divided by its Fisher information plus its prior precision, so that no scale has to be known.

    Args:
        members: More than one gives an equal mixture, from separate starts (MultiSWAG; Wilson and Izmailov, 2020).
        rank: How many deviations are kept. 0 gives the diagonal alone, with the whole variance.
        snapshots: How many iterates are collected.
        thin: The steps between two of them.
        batch_size: For SGD, None takes a 64th of the rows, from 4 to 128: small batches spread it at a stable step.
        sgd_step_size: None starts from 2 · batch size / rows (Mandt et al., 2017), and is cut until SGD stays near the
            mode.
        draws: None takes 1,000, or 100 for a large or convolutional network. The other settings are `Training`'s.
    """

    name = "swag"

    members: int = 1
    rank: int = 20
    snapshots: int = 100
    thin: int = 50
    sgd_step_size: float | None = None
    draws: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_count("members")
        self.require_count("snapshots", 2)
        is_rank = isinstance(self.rank, Integral) and (self.rank == 0 or 2 <= self.rank <= self.snapshots)
        self.require("rank", is_rank, "0, or a whole number from 2 up to snapshots")
        self.require_positive("sgd_step_size")

    def run(self, program: Program, runner: Runner) -> Result:
        program.require_independent_rows()
        rows = int(program.rows)
        least = 32 if program.has_batch_norm else 4  # a few rows give it wild statistics
        planned = program.planned_rows
        batch_size = max(1, min(self.batch_size or int(np.clip(planned // 64, least, 128)), planned // 2))
        modes = self.find_modes(program, runner, self.members, keeps_given=True)
        walk = _Walk(program, runner, modes.vectors, batch_size)
        step_size = self.sgd_step_size or min(2 * batch_size / rows, 1)
        for _ in range(_MOST_TRIALS):
            if self.sgd_step_size or walk.stays_near(walk.run(step_size, _TRIAL, 2)[1]):
                snapshots, rises = walk.run(step_size, self.snapshots * self.thin, self.thin)
                if self.sgd_step_size or walk.stays_near(rises, margin=2):
                    break
            step_size /= 2.5
        else:
            raise InferenceError("SGD left the mode at every step size tried. Standardise the data, or try Laplace.")
        if not np.isfinite(rises).all() or np.median(rises) > 10 * max(walk.allowed, rows):
            raise InferenceError("SGD diverged. Lower `sgd_step_size`, or leave it as None.")

        seeds = SwagDraws.seeds(runner.rng(), default_draws(program.model, self.draws))
        seeds[0, :, 0] = np.arange(seeds.shape[1])  # so that the members take turns
        mean, scale, deviations = map(np.stack, zip(*(summarise(own, self.rank) for own in snapshots), strict=True))
        run = modes.findings
        checks = {**run.checks, "SGD step size": step_size, "rise in the loss": float(rises.mean())}
        findings = Findings(checks, run.faults + walk.faults(rises), run.warnings)
        trace = modes.trace if modes.trace is not None else -rises.mean(0)
        return Result(SwagDraws(seeds, mean, scale, deviations), program.path(batch_size), findings, objective=trace)


def summarise(snapshots: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From (snapshot, size): the mean, and the diagonal and low-rank roots of the covariance."""
    moves = snapshots - snapshots[0]
    running = np.cumsum(moves, 0) / np.arange(1, len(moves) + 1, dtype=moves.dtype)[:, None]
    deviations = (moves - running)[len(moves) - rank :] / math.sqrt(2 * max(rank - 1, 1))
    return snapshots[0] + running[-1], moves.std(0) / math.sqrt(2 if rank else 1), deviations


@pytree
class SwagDraws(SeededDraws):
    """An equal mixture of Gaussians, each diagonal plus low-rank."""

    mean: Any  # (members, length)
    scale: Any
    deviations: Any  # (members, rank, length)

    def values(self, model: Model) -> dict[str, Any]:
        member, (_, rank, length) = self.draws[0] % len(self.mean), self.deviations.shape
        mean, scale, deviations = (jnp.asarray(array)[member] for array in (self.mean, self.scale, self.deviations))
        noise = jax.random.normal(self.key, (length + rank,), mean.dtype)
        return values_at(model, mean + scale * noise[:length] + noise[length:] @ deviations)


class _State(NamedTuple):
    vector: Any
    mode: Any
    step_sizes: Any
    squares: Any  # the sum of squared gradients
    loss: Any  # on the last step's batch
    rows: Any  # of that batch
    key: Any  # and of its augmentation


@dataclass(frozen=True)
class _Descent:
    def step(self, program: Program, state: _State, tick: Tick) -> _State:
        # With replacement: the errors of an epoch's batches cancel, and it is they that spread the iterates.
        rows = jax.random.randint(tick.key, state.rows.shape, 0, program.rows).astype(state.rows.dtype)
        state = state._replace(rows=rows, key=jax.random.key_data(tick.key))
        loss, gradient = jax.value_and_grad(_loss)(state.vector, program, state)
        vector = keep_if_finite(loss + gradient @ gradient, state.vector - state.step_sizes * gradient, state.vector)
        return state._replace(vector=vector, squares=state.squares + gradient**2, loss=loss)

    def record(self, program: Program, state: _State) -> tuple[jax.Array, jax.Array]:
        """The iterate, and the rise of the loss over the mode's on the same batch."""
        return state.vector, state.loss - _loss(state.mode, program, state)


def _loss(vector: jax.Array, program: Program, state: _State) -> jax.Array:
    batch = program.augmented(program.batch(state.rows), jax.random.wrap_key_data(state.key, impl="threefry2x32"))
    return -program.with_params(vector[program.size :]).log_density(vector[: program.size], batch)


class _Walk:
    """Preconditioned SGD from each of some modes."""

    def __init__(self, program: Program, runner: Runner, modes: np.ndarray, batch_size: int) -> None:
        self.program, self.runner, self.modes, self.batch_size = program, runner, modes, batch_size
        probe, size, rows = PriorProbe.of(program, runner.start), program.size, int(program.rows)
        self.preconditioner = np.zeros_like(modes)
        fisher = self._advance(0.0, _TRIAL, None)[0].squares[:, :size] * batch_size / (rows * _TRIAL)
        precision = fisher + np.stack([prior_precision(program, probe, mode, None).diagonal for mode in modes])
        self.preconditioner[:, :size] = probe.is_weight / precision
        self.allowed = min(float((probe.is_weight * fisher / precision).sum(1).mean()) / 2 + 2, _RISE * math.sqrt(rows))

    def run(self, step_size: float, steps: int, thin: int) -> tuple[np.ndarray, np.ndarray]:
        """Snapshots (member, snapshot, length), and how far the loss of each lies above its mode's."""
        return self._advance(step_size, steps, thin)[1]

    def stays_near(self, rises: np.ndarray, margin: float = 1) -> bool:
        if not np.isfinite(rises).all():
            return False
        late = rises[:, rises.shape[1] // 2 :].astype(float)
        spread = np.subtract(*np.quantile(late, [0.75, 0.25]))
        return bool(
            late.mean(1).max() <= margin * self.allowed + min(2 * spread / math.sqrt(late.shape[1]), 3 * self.allowed)
        )

    def faults(self, rises: np.ndarray) -> tuple[str, ...]:
        early, late = np.array_split(rises.mean(0).astype(float), 2)
        if early.mean() - late.mean() > self.allowed + 3 * np.diff(rises.mean(0)).std() / math.sqrt(len(late)):
            return ("The loss was still falling during SGD, so the start was no mode. Start from a fit by MAP.",)
        return ()

    def _advance(self, step_size: float, steps: int, thin: int | None) -> tuple[_State, Any]:
        modes, members = self.modes, len(self.modes)
        last = np.zeros(members), np.zeros((members, self.batch_size), np.int32), np.zeros((members, 2), np.uint32)
        states = _State(modes, modes, step_size * self.preconditioner, np.zeros_like(modes), *last)
        return self.runner.run(self.program, _Descent(), states, steps, phase="SGD", thin=thin)
