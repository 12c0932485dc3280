"""Cyclical stochastic-gradient MCMC: large steps to find a mode, then ever smaller ones to sample it."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bnnppl.methods.method import Result
from bnnppl.methods.sampler import Chains
from bnnppl.methods.sgmcmc.kernel import Langevin, State
from bnnppl.methods.sgmcmc.sampler import StochasticGradient
from bnnppl.methods.sgmcmc.schedules import PEAK, Cyclical
from bnnppl.methods.sgmcmc.sghmc import SGHMC
from bnnppl.methods.sgmcmc.sgld import SGLD
from bnnppl.program import Program
from bnnppl.runner import Interrupted, Runner


@dataclass(frozen=True, kw_only=True)
class _InCycles(StochasticGradient):
    peak = PEAK

    schedule: str = "cyclical"
    draws_per_cycle: int = 10
    exploration: float = 0.5
    exploration_noise: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_count("draws_per_cycle")
        self.require("exploration", 0 <= self.exploration < 1, "at least 0 and below 1")

    def _require_schedule(self) -> None:
        self.require("schedule", self.schedule == "cyclical", "'cyclical'")
        self.require("step_size", not callable(self.step_size), "a number or None")

    def _thin_and_schedule(self, spacing: int) -> tuple[int, Cyclical]:
        thin = self.thin or spacing
        sampling = thin * self.draws_per_cycle
        exploring = round(sampling * self.exploration / (1 - self.exploration))
        return thin, Cyclical(exploring, sampling, self.exploration_noise)

    def _sample(self, program: Program, runner: Any, chains: Chains, draws: int, earlier: Any) -> Result:
        return super()._sample(program, _Stages(runner), chains, draws, earlier)  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True)
class CyclicalSGLD(_InCycles, SGLD):
    """`SGLD` whose step falls along a cosine from its peak to zero, again and again (Zhang et al. 2020).

    Each cycle first explores, with steps too large to be accurate, and then samples.

    Args:
        step_size: The peak. None: three times what `SGLD` would find, so that the draws are as accurate as its are.
        draws_per_cycle: Kept `thin` steps apart in the sampling stage. More `draws` mean more cycles.
        exploration: The share of each cycle that comes before the sampling stage.
        exploration_noise: False makes that stage an optimiser, as in the paper. Directions that take longer than
            a cycle to mix are then sampled too cold.
    """

    name = "cyclical-sgld"


@dataclass(frozen=True, kw_only=True)
class CyclicalSGHMC(_InCycles, SGHMC):
    """`SGHMC` in the cycles of `CyclicalSGLD`, whose cosine applies to h². The friction falls with h.

    Args:
        step_size: The peak of h. None: √3 times what `SGHMC` would find.
        momentum: At the peak.
    """

    name = "cyclical-sghmc"


@dataclass(frozen=True)
class _Stages:
    """Stands in for the runner. `steps` counts the sampling stages alone, and only they are recorded."""

    runner: Runner

    def run(
        self, program: Program, kernel: Langevin, states: State, steps: int, *, phase: str, thin: int, batch_size: Any
    ) -> tuple[State, Any]:
        schedule, kept = kernel.schedule, []
        assert isinstance(schedule, Cyclical)

        def run(length: int, label: str, every: int | None) -> tuple[State, Any]:
            return self.runner.run(program, kernel, states, length, phase=label, thin=every, batch_size=batch_size)

        while steps:
            count = int(states.iteration[0])
            cycle, position = divmod(count, schedule.period)
            is_exploring = position < schedule.exploring
            length = schedule.exploring - position if is_exploring else min(steps, schedule.period - position)
            label = f"cycle {cycle + 1}, {'exploring' if is_exploring else phase}"
            try:
                states, records = run(length, label, length + 1 if is_exploring else thin)
            except Interrupted as stopped:
                # The chains have stopped at different points, and must go on from the same one.
                kept.append(stopped.records)
                count += thin * stopped.records["weights"].shape[1]
                states = stopped.states._replace(iteration=np.full_like(states.iteration, count))
                raise Interrupted(states, _joined(kept)) from None
            kept.append(records)
            steps -= 0 if is_exploring else length
        return states, _joined(kept)


def _joined(records: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *records)
