"""What stochastic-gradient samplers share: their settings, the length of a default run, and their checks."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, get_args

import jax
import numpy as np

from bnnppl.errors import InferenceError
from bnnppl.methods.method import require_finite_start
from bnnppl.methods.sampler import Chains, Sampler
from bnnppl.methods.sgmcmc.geometry import Mass
from bnnppl.methods.sgmcmc.kernel import Langevin, WarmUp
from bnnppl.methods.sgmcmc.schedules import Decaying, Given, Schedule
from bnnppl.methods.sgmcmc.temperatures import hottest, judge_temperatures
from bnnppl.methods.sgmcmc.tuning import MIN_WARMUP, Plan
from bnnppl.methods.start import optimised_starts
from bnnppl.posterior import Findings
from bnnppl.program import Program
from bnnppl.runner import Runner

GradientNoise = Literal["zero", "diagonal"]

_DRAWS = 250
_DECAY_DRAWS = 100
_DESCENT_STEPS = 1_500
_FAILED_SHARE = 0.01  # more undone or divergent steps than this bias the draws
_BLOWN_UP = 1e4  # times the target temperature, or times 1 in a cold run, where batch noise alone can be that much


@dataclass(frozen=True, kw_only=True)
class StochasticGradient(Sampler):
    """A sampler that follows Langevin dynamics on minibatches. `SGHMC` describes the settings."""

    step_power: ClassVar[int] = 1  # `step_size` is the integrator's step to this power
    peak: ClassVar[float] = 1.0  # the schedule's largest factor on the step that warm-up ends with
    refit_defaults: ClassVar[Mapping[str, Any]] = {
        "chains": 2,
        "warmup": 500,
        "draws": 20,
        "thin": 15,
        "batch_size": 64,
    }

    draws: int = _DRAWS
    warmup: int | None = None
    thin: int | None = None
    batch_size: int | None = None
    step_size: float | Callable[[jax.Array], Any] | None = None
    schedule: str = "constant"
    mass: Mass = "diagonal"
    gradient_noise: GradientNoise = "zero"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_schedule()
        self._require_among("mass", get_args(Mass))
        self._require_among("gradient_noise", get_args(GradientNoise))
        if self.warmup is not None and (self.step_size is None or self.mass != "identity" or self._corrects_noise):
            self.require("warmup", self.warmup >= MIN_WARMUP, f"at least {MIN_WARMUP} steps when anything is tuned")

    @property
    @abstractmethod
    def friction(self) -> float | None:
        """The share of the momentum that a step loses, at the schedule's peak. None to find it."""

    def kernel(self, program: Program) -> tuple[Langevin, int]:
        """The kernel that samples, whose `plan` is for `WarmUp`, and its steps between draws."""
        program.require_independent_rows()
        rows = program.planned_rows
        largest = 128 if program.model.has_convolutions else 512
        used = min(rows, self.batch_size or int(np.clip(math.ceil(rows / 5), 32, largest)))
        steps = _default_steps(program, used)
        thin, schedule = self._thin_and_schedule(steps // _DRAWS)

        step_size, friction = None, self.friction
        if self.step_size is not None and not callable(self.step_size):
            step_size = self.step_size ** (1 / self.step_power) / self.peak
        if friction is not None and friction < 1:
            friction /= self.peak
        warmup = steps // 3 if self.warmup is None else self.warmup
        is_augmented = program.augmentation is not None
        plan = Plan(warmup, self.mass, rows / used, self._corrects_noise, step_size, friction, is_augmented)
        if program.grows and used < rows:
            plan = plan._replace(batch_of_growing_rows=used)
        return Langevin(plan, schedule, used if used < rows else None, self.step_power, self.step_size is None), thin

    def warm_up(self, program: Program, runner: Runner) -> Chains:
        (kernel, thin), rng = self.kernel(program), runner.rng()
        if descent := self._descent_steps(program, runner):
            starts = optimised_starts(program, runner, self.chains, descent, kernel.batch_size)
        else:
            starts = runner.starting_points(self.chains)
        if self.warmup is not None:
            kernel = replace(kernel, plan=kernel.plan._replace(steps=self.warmup - descent))
        tuner, steps = WarmUp(kernel.plan), kernel.plan.steps
        firsts = [tuner.start(program, runner.start, weights, rng) for weights in starts]
        states = jax.tree.map(lambda *leaves: np.stack(leaves), *firsts)
        if runner.earlier is not None:
            geometry = runner.earlier.state.states.tuning.geometry
            states = states._replace(tuning=states.tuning._replace(geometry=geometry))
        if steps:
            runner.prepare(program, kernel, states, kernel.batch_size)
            states, _ = runner.run(program, tuner, states, steps, phase="warm-up", batch_size=kernel.batch_size)
            require_finite_start(states.tuning.undone.max() < steps)
        return Chains(kernel, states, thin, kernel.batch_size)

    def examine(self, program: Program, chains: Chains, stats: dict[str, np.ndarray]) -> Findings:
        states = chains.states
        steps, undone, diverged = states.iteration.max(), states.undone, states.divergences
        step_size = float(np.mean((self.peak * states.tuning.step_size) ** self.step_power))
        if callable(self.step_size):
            step_size = float(stats["step_size"].max())
        remedy = f"Try a `step_size` below {step_size:.3g}" + ", or None to have it found" * bool(self.step_size)
        if undone.max() > steps / 2 or hottest(program, stats) * min(program.temperature, 1) > _BLOWN_UP:
            raise InferenceError(f"{self.name} blew up. {remedy}.")

        temperatures = judge_temperatures(program, stats, has_momentum=self.friction != 1)
        faults, warnings = list(temperatures.faults), list[str]()
        for counts, what in (
            (undone, "were not finite and were undone"),
            (diverged, "diverged and were reined in, as happens where a learned scale comes near zero"),
        ):
            if share := counts.mean() / steps:
                found = faults if share > _FAILED_SHARE else warnings
                found.append(f"{counts.sum()} steps ({100 * share:.2g}%) {what}. {remedy}.")
        checks = {
            "step size": step_size,
            **({} if self.friction == 1 else {"momentum": float(1 - self.peak * states.tuning.friction.mean())}),
            "batch size": str(chains.batch_size or int(program.rows)),
            "steps per draw": str(chains.thin),
            "divergences": int(diverged.sum()),
            "non-finite steps": int(undone.sum()),
            "non-finite steps in warm-up": int(states.tuning.undone.sum()),
            **temperatures.checks,
        }
        hint = "A larger `batch_size` allows longer steps, and a larger `thin` gives a longer run in the same memory."
        return Findings(checks, tuple(faults), tuple(warnings), (hint,))

    def _descent_steps(self, program: Program, runner: Runner) -> int:
        """Of Adam, before tuning. The steps that gradient noise allows would take too long to train a large network."""
        given = runner.start.given
        has_start = runner.earlier is not None or (given is not None and not np.isnan(given).any())
        if has_start or self.step_size is not None or not program.model.is_costly:
            return 0
        if self.warmup is None:
            return _DESCENT_STEPS
        return min(_DESCENT_STEPS, 2 * self.warmup // 3, self.warmup - MIN_WARMUP)

    @property
    def _corrects_noise(self) -> bool:
        return self.gradient_noise == "diagonal"

    def _require_among(self, setting: str, choices: tuple[str, ...]) -> None:
        self.require(setting, getattr(self, setting) in choices, f"one of {', '.join(map(repr, choices))}")

    def _require_schedule(self) -> None:
        if callable(self.step_size):
            self.require("schedule", self.schedule == "constant", "left alone when `step_size` is itself a schedule")
        self.require("schedule", not callable(self.schedule), "a name (give a function as `step_size`)")
        self._require_among("schedule", ("constant", "decaying"))

    def _thin_and_schedule(self, spacing: int) -> tuple[int, Schedule]:
        """`spacing` is the steps that a default run spends on each draw."""
        thin = self.thin or spacing
        if callable(self.step_size):
            return thin, Given(self.step_size, self.step_power)
        return thin, Decaying(_DECAY_DRAWS * thin) if self.schedule == "decaying" else Schedule()


def _default_steps(program: Program, batch_size: int) -> int:
    """A chain's steps after warm-up: seconds' worth for a small network, and at least 50 epochs, or 5 on images."""
    rows = program.planned_rows
    if program.model.has_convolutions:  # a filter's weights are used at every position, so steps are dear
        return int(max(2_500, 5 * rows / batch_size))
    work = program.size * (batch_size + 100)  # moving a weight costs about as much as 100 rows of its gradient
    longest = np.clip(150 * rows, 40_000, 150_000)  # rows narrow the posterior, and so shorten the step
    return int(max(np.clip(1.5e10 / work, 7_500, longest), 50 * rows / batch_size))
