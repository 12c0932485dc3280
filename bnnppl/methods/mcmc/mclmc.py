"""Microcanonical Langevin Monte Carlo, with and without the Metropolis test."""

import math
from dataclasses import dataclass, replace

import jax
import numpy as np

from bnnppl.methods.mcmc import adaptation
from bnnppl.methods.mcmc.adaptation import Search
from bnnppl.methods.mcmc.checks import divergence_findings, precision_hints
from bnnppl.methods.mcmc.hamiltonian import MAX_ENERGY_ERROR
from bnnppl.methods.mcmc.isokinetic import Particle, dimension
from bnnppl.methods.mcmc.microcanonical import TOLERATED, Microcanonical, Plan, State, Tally
from bnnppl.methods.method import require_finite_start
from bnnppl.methods.sampler import Chains, Sampler
from bnnppl.methods.start import optimised_starts
from bnnppl.posterior import Findings
from bnnppl.program import Program
from bnnppl.runner import Runner

_KERNEL = Microcanonical()
_WINDOW_ENDS = (0.05, 0.1, 0.2, 0.4, 0.75, 1.0)  # as shares of the warm-up
_TESTED_WINDOWS = 2  # the last ones; before them, an adjusted chain finds its way faster without the test
_STEPS = 32  # in a trajectory without the test, at most and on average
_LEAST_TRAJECTORIES = 4  # of those to a draw of the warm-up, whose first windows understate the posterior's radius
_ENERGY_ERROR = 1e-3
_BIASED = 5  # times that error can shrink the sd of the stiffest direction by 5% or more


@dataclass(frozen=True, kw_only=True)
class MCLMC(Sampler):
    """Microcanonical Langevin Monte Carlo (Robnik et al. 2023): the fastest way to a network's posterior.

    A particle of constant speed is steered by the gradient, and its direction is slowly refreshed. There is no
    Metropolis test, so the step size leaves a small bias, which the energy error bounds and `diagnose` checks.
    Draws are about one radius of the posterior apart, sqrt(Σ Var θ) in the adapted metric.

    Args:
        warmup: The length of the tuning, in draws. It follows a short descent by Adam.
        thin: Multiplies the distance between draws.
        step_size: In the adapted metric. None adapts it to `energy_error` or to `target_acceptance`.
        adjusted: Add the Metropolis test (Robnik et al. 2025). The draws are then exact, and cost more.
        energy_error: The mean square error wanted of a step, over the root of the number of weights. The papers divide
            by the number itself, but a network's error gathers in its few stiffest directions.
        target_acceptance: Of the Metropolis test.
        max_steps: The limit on the mean number of steps between draws, before thinning. A step takes two gradients.
        pool_metric: False gives each chain a metric of its own, which suits chains that settle in different modes.
        keep_tuning: Go on adapting the step size after the warm-up, ever more slowly. Short chains that are still
            moving into stiffer regions then waste no work on refining.
    """

    name = "mclmc"
    exact_products = True

    warmup: int = 150
    draws: int = 1000
    thin: int = 1
    step_size: float | None = None
    adjusted: bool = False
    energy_error: float = _ENERGY_ERROR
    target_acceptance: float = 0.9
    max_steps: int = 512
    pool_metric: bool = True
    keep_tuning: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("step_size", not callable(self.step_size), "a number or None")
        self.require_positive("energy_error")
        self.require("target_acceptance", 0 < self.target_acceptance < 1, "between 0 and 1")
        self.require_count("max_steps")
        is_fixed = self.adjusted or self.step_size is not None
        self.require("keep_tuning", not (self.keep_tuning and is_fixed), "False with `adjusted` or a `step_size`")

    def warm_up(self, program: Program, runner: Runner) -> Chains:
        state = self._start(program, runner)
        windows = [int(n) for n in np.diff(np.ceil(self.warmup * np.array([0, *_WINDOW_ENDS]))) if n]
        for number, draws in enumerate(windows, 1):
            state = self._planned(state, windows_left=len(windows) - number + 1)
            count = self._trajectories_per_draw(state, least=_LEAST_TRAJECTORIES)
            state, _ = runner.run(program, _KERNEL, state, draws * count, phase=f"warm-up {number}/{len(windows)}")
            state = _cleared(_with_new_metric(state, self.pool_metric) if number < len(windows) else state)
        state = self._planned(state, windows_left=0)
        return Chains(_KERNEL, state, self.thin * self._trajectories_per_draw(state))

    def examine(self, program: Program, chains: Chains, stats: dict[str, np.ndarray]) -> Findings:
        state = chains.states
        seen = np.maximum(state.moments.seen, 1)
        means = Tally(*(total / seen for total in state.totals))
        divergences, error = int(state.totals.diverged.sum()), float(means.square_error.max() / program.size**0.5)
        checks = {"divergences": divergences, "steps per draw": float(means.steps.mean() * chains.thin)}
        if self.adjusted:
            checks["acceptance rate"] = float(means.acceptance.mean())
        else:
            checks |= {"energy error": error, "share refined": float(means.refined.mean())}

        tighter = "a higher `target_acceptance`" if self.adjusted else "a smaller `energy_error`"
        remedy = "`step_size=None`" if self.step_size else tighter
        found = divergence_findings(divergences, seen.sum(), remedy)
        step_size, plan = state.search.step_size, state.plan
        strides = step_size[:, None] * plan.scales / program.size**0.5
        hints = precision_hints(state.particle.weights, state.particle.potential, strides)
        if np.median(plan.radius / step_size) > 2 * self.max_steps:
            hints.append("The posterior is ill-conditioned, so draws are close together. Raise `thin`.")
        faults = found.faults
        if not self.adjusted and error > _BIASED * _ENERGY_ERROR:
            faults += (
                f"The steps are long enough to bias the draws: their energy error is {error:.2g} (at most "
                f"{_BIASED * _ENERGY_ERROR:g} wanted). Try {remedy}, or `adjusted=True`.",
            )
        return replace(found, checks=checks, faults=faults, hints=tuple(hints))

    def _start(self, program: Program, runner: Runner) -> State:
        dtype = runner.start.centre.dtype
        zeros, root = np.zeros(self.chains, dtype), program.size**0.5
        plan = Plan(
            scales=np.tile(runner.start.spread, (self.chains, 1)),
            radius=zeros + root,
            max_steps=zeros + min(_STEPS, self.max_steps),
            wanted_error=zeros + self.energy_error * root,
            tolerated=zeros + TOLERATED,
            wanted_acceptance=zeros,
            is_tuning=np.ones(self.chains, bool),
        )
        origin, still = (np.zeros((self.chains, size), dtype) for size in (program.size, dimension(program.size)))
        particle, nothing = Particle(origin, still, zeros, origin), Tally(*[zeros] * 5)
        state = State(
            particle, plan, Search(zeros, zeros, zeros), adaptation.no_moments(origin), zeros, nothing, nothing
        )
        runner.prepare(program, _KERNEL, state)
        weights = optimised_starts(program, runner, self.chains)
        velocity = runner.rng().standard_normal(still.shape, dtype)
        state = state._replace(particle=particle._replace(weights=weights, velocity=velocity))
        # Steps of size zero find the potential and the gradient, with no more code to compile.
        state, _ = runner.run(program, _KERNEL, state, 1, phase="start")
        require_finite_start(not state.last.diverged.any())
        return _cleared(state._replace(search=Search(zeros + adaptation.FIRST_STEP_SIZE, zeros, zeros)))

    def _planned(self, state: State, windows_left: int) -> State:
        """The early windows are alike for all settings: they find the posterior and its metric fastest."""
        plan, search, zeros = state.plan, state.search, np.zeros_like(state.energy_error)
        if self.adjusted and windows_left <= _TESTED_WINDOWS:
            plan = plan._replace(max_steps=zeros + self.max_steps, wanted_acceptance=zeros + self.target_acceptance)
        if self.step_size and windows_left <= 1:  # it is kept to, unless it blows up
            plan = plan._replace(tolerated=MAX_ENERGY_ERROR / plan.wanted_error)
            search = search._replace(step_size=zeros + self.step_size)
        is_tuning = self.keep_tuning or windows_left > (1 if self.step_size else 0)
        return state._replace(plan=plan._replace(is_tuning=np.full(self.chains, is_tuning)), search=search)

    def _trajectories_per_draw(self, state: State, least: int = 1) -> int:
        if state.plan.wanted_acceptance.any():
            return 1
        steps = np.median(state.plan.radius / state.search.step_size)
        return max(least, math.ceil(min(steps, self.max_steps) / _STEPS))


def _with_new_metric(state: State, is_pooled: bool) -> State:
    """Learn the scales and the radius from a window's moments."""
    plan, search = state.plan, state.search
    variances = state.moments.squares.astype(float) / state.moments.seen[0]
    if is_pooled:
        variances = np.median(variances, axis=0, keepdims=True)
    of_weights, of_forces = variances.swapaxes(0, 1)
    scales = np.sqrt(adaptation.inverse_mass(variances, plan.scales.astype(float) ** 2))
    with np.errstate(all="ignore"):
        radius = np.sqrt(np.sum(of_weights / scales**2, axis=1))
        # The step keeps its size relative to the forces.
        change = np.sqrt(np.vecdot(plan.scales**2, of_forces) / np.vecdot(scales**2, of_forces))
    if not all(np.isfinite(value).all() and value.all() for value in (radius, change)):
        return state
    return state._replace(
        plan=plan._replace(scales=scales, radius=radius),
        search=search._replace(step_size=change * search.step_size, turns=np.minimum(search.turns, 4)),
    )


def _cleared(state: State) -> State:
    moments, totals = jax.tree.map(np.zeros_like, (state.moments, state.totals))
    return state._replace(moments=moments, totals=totals)
