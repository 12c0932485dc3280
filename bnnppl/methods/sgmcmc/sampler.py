"""What stochastic-gradient samplers share: their settings, the length of a default run, and their checks."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal, get_args

import jax
import numpy as np

from bnnppl.errors import InferenceError
from bnnppl.methods.sampler import Chains, Sampler
from bnnppl.methods.sgmcmc.geometry import Mass
from bnnppl.methods.sgmcmc.kernel import Langevin
from bnnppl.methods.sgmcmc.temperatures import hottest, judge_temperatures
from bnnppl.methods.sgmcmc.tuning import MIN_WARMUP
from bnnppl.posterior import Findings
from bnnppl.program import Program
from bnnppl.runner import Runner

GradientNoise = Literal["zero", "diagonal"]

_DRAWS = 250
_FAILED_SHARE = 0.01  # more undone or divergent steps than this bias the draws
_BLOWN_UP = 1e4  # times the target temperature


@dataclass(frozen=True, kw_only=True)
class StochasticGradient(Sampler):
    """A sampler that follows Langevin dynamics on minibatches. `SGHMC` describes the settings."""

    draws: int = _DRAWS
    warmup: int | None = None
    thin: int | None = None
    batch_size: int | None = None
    step_size: float | None = None
    mass: Mass = "diagonal"
    gradient_noise: GradientNoise = "zero"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("step_size", not callable(self.step_size), "a number or None")
        for setting, choices in (("mass", get_args(Mass)), ("gradient_noise", get_args(GradientNoise))):
            self.require(setting, getattr(self, setting) in choices, f"one of {', '.join(map(repr, choices))}")
        if self.warmup is not None and (self.step_size is None or self.mass != "identity" or self.corrects_noise):
            self.require("warmup", self.warmup >= MIN_WARMUP, f"at least {MIN_WARMUP} steps when anything is tuned")

    @property
    def corrects_noise(self) -> bool:
        return self.gradient_noise == "diagonal"

    @abstractmethod
    def kernel(self, warmup: int, batch_size: int | None, batches: float) -> Langevin:
        """The kernel for `warmup` steps of warm-up, and epochs of `batches` batches."""

    def warm_up(self, program: Program, runner: Runner) -> Chains:
        program.require_independent_rows()
        rows = int(program.rows)
        used = min(rows, self.batch_size or int(np.clip(math.ceil(rows / 5), 32, 512)))
        batch_size = used if used < rows else None
        steps = _default_steps(program.size, rows, used)
        warmup = steps // 3 if self.warmup is None else self.warmup

        kernel, rng = self.kernel(warmup, batch_size, rows / used), runner.rng()
        firsts = [kernel.start(program, w, runner.start.spread, rng) for w in runner.starting_points(self.chains)]
        states = jax.tree.map(lambda *leaves: np.stack(leaves), *firsts)
        states, _ = runner.run(program, kernel, states, warmup, phase="warm-up", batch_size=batch_size)
        if warmup and states.undone[:, 0].max() == warmup:
            raise InferenceError(
                "The log density or its gradient is not finite at the start. Check that scales are positive, and "
                "look for a log, root or exp of unscaled values; or give a valid start with `init=`."
            )
        return Chains(kernel, states, self.thin or steps // _DRAWS, batch_size)

    def examine(self, program: Program, chains: Chains, stats: dict[str, np.ndarray]) -> Findings:
        steps, step_size = stats["step_size"].shape[1] * chains.thin, float(stats["step_size"].mean())
        (undone_in_warmup, undone), diverged = chains.states.undone.T, chains.states.divergences
        remedy = f"Try a `step_size` below {step_size:.3g}" + ", or None to have it found" * bool(self.step_size)
        if undone.max() > steps / 2 or hottest(program, stats) > _BLOWN_UP:
            raise InferenceError(f"{self.name} blew up. {remedy}.")

        temperatures = judge_temperatures(program, stats)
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
            "batch size": str(chains.batch_size or int(program.rows)),
            "steps per draw": str(chains.thin),
            "divergences": int(diverged.sum()),
            "non-finite steps": int(undone.sum()),
            "non-finite steps in warm-up": int(undone_in_warmup.sum()),
            **temperatures.checks,
        }
        hint = "A larger `batch_size` allows longer steps, and a larger `thin` gives a longer run in the same memory."
        return Findings(checks, tuple(faults), tuple(warnings), (hint,))


def _default_steps(size: int, rows: int, batch_size: int) -> int:
    """A chain's steps after warm-up: seconds' worth for a small network, and at least 50 epochs for any."""
    work = size * (batch_size + 100)  # moving a weight costs about as much as 100 rows of its gradient
    return int(max(np.clip(5e9 / work, 7_500, 40_000), 50 * rows / batch_size))
