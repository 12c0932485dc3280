"""What NUTS and HMC share: the leapfrog integrator, warm-up, and the checks of a Hamiltonian run."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.methods.mcmc import adaptation
from bnnppl.methods.mcmc.adaptation import Moments, Search
from bnnppl.methods.mcmc.checks import divergence_findings, precision_hints
from bnnppl.methods.method import require_finite_start
from bnnppl.methods.sampler import Chains, Sampler
from bnnppl.posterior import Findings
from bnnppl.program import Program
from bnnppl.program.numerics import compiled
from bnnppl.runner import Runner, Tick

MAX_ENERGY_ERROR = 1000.0  # beyond this, a trajectory has diverged
_LOW_BFMI = 0.3


class Point(NamedTuple):
    """A point in phase space. The potential is minus the log density."""

    weights: Any
    momentum: Any
    potential: Any
    gradient: Any


class Transition(NamedTuple):
    """Under ArviZ's names."""

    energy: Any
    acceptance_rate: Any
    diverging: Any
    n_steps: Any
    reached_max_treedepth: Any


class State(NamedTuple):
    point: Point
    inverse_mass: Any
    search: Search
    moments: Moments
    is_warming_up: Any
    typical_steps: Any  # a running mean of the leapfrog steps in a transition, frozen after warm-up
    last: Transition
    divergences: Any  # since warm-up, thinned draws included


def potential_and_gradient(program: Program, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.value_and_grad(lambda w: -program.log_density(w))(weights)


def kinetic_energy(inverse_mass: jax.Array, momentum: jax.Array) -> jax.Array:
    return 0.5 * jnp.sum(inverse_mass * momentum**2)


def leapfrog(program: Program, steps: jax.Array, step_size: jax.Array, inverse_mass: jax.Array, point: Point) -> Point:
    """`steps` leapfrog steps, with the half kicks between them joined."""
    drift = step_size * inverse_mass

    def step(_: jax.Array, point: Point) -> Point:
        momentum = point.momentum - step_size * point.gradient
        weights = point.weights + drift * momentum
        return Point(weights, momentum, *potential_and_gradient(program, weights))

    def half_kick(point: Point, sign: int) -> Point:
        return point._replace(momentum=point.momentum + sign * step_size / 2 * point.gradient)

    return half_kick(jax.lax.fori_loop(0, steps, step, half_kick(Point(*point), 1)), -1)


@dataclass(frozen=True, kw_only=True)
class Hamiltonian(Sampler):
    """A sampler that draws a momentum and follows a trajectory. It is its own kernel."""

    exact_products = True

    warmup: int = 500
    thin: int = 1
    step_size: float | None = None
    target_acceptance: float = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("step_size", not callable(self.step_size), "a number or None")
        self.require("target_acceptance", 0 < self.target_acceptance < 1, "between 0 and 1")

    @abstractmethod
    def move(self, program: Program, state: State, key: jax.Array) -> tuple[Point, Transition]:
        """One transition from `state.point`, which has a fresh momentum."""

    def warm_up(self, program: Program, runner: Runner) -> Chains:
        kernel = replace(self, chains=1, warmup=0, draws=1, thin=1)  # settings that need no compiled code of their own
        state, windows = self._start(program, runner.starting_points(self.chains)), adaptation.windows(self.warmup)
        for number, length in enumerate(windows, 1):
            state, _ = runner.run(program, kernel, state, length, phase=f"warm-up {number}/{len(windows)}")
            if number < len(windows):
                state = state._replace(
                    inverse_mass=adaptation.inverse_mass(state.moments.squares, state.inverse_mass),
                    search=state.search._replace(turns=np.zeros_like(state.search.turns)),
                )
            state = state._replace(moments=adaptation.no_moments(state.point.weights))
        return Chains(kernel, state._replace(is_warming_up=np.zeros(self.chains, bool)), self.thin)

    def _start(self, program: Program, weights: np.ndarray) -> State:
        potential, gradient = map(np.stack, zip(*(_evaluate(program, point) for point in weights), strict=True))
        require_finite_start(np.isfinite(potential).all() and np.isfinite(gradient).all())
        zeros, counts, no = np.zeros_like(potential), np.zeros(len(weights), np.int32), np.zeros(len(weights), bool)
        return State(
            point=Point(weights, np.zeros_like(weights), potential, gradient),
            inverse_mass=np.ones_like(weights),
            search=Search(zeros + (self.step_size or adaptation.FIRST_STEP_SIZE), zeros, zeros),
            moments=adaptation.no_moments(weights),
            is_warming_up=~no,
            typical_steps=zeros + 1,
            last=Transition(potential, zeros, no, counts, no),
            divergences=counts,
        )

    def step(self, program: Program, state: State, tick: Tick) -> State:
        momentum_key, move_key = jax.random.split(tick.key)
        momentum = jax.random.normal(momentum_key, state.point.weights.shape) / jnp.sqrt(state.inverse_mass)
        point, last = self.move(program, state._replace(point=state.point._replace(momentum=momentum)), move_key)
        last = Transition(*(new.astype(old.dtype) for new, old in zip(last, state.last, strict=True)))
        if self.step_size is None:
            excess = jnp.where(state.is_warming_up, self.target_acceptance - last.acceptance_rate, 0)
            state = state._replace(search=adaptation.search(state.search, excess))
        return state._replace(
            point=point,
            moments=adaptation.observe(state.moments, point.weights, point.gradient),
            typical_steps=state.typical_steps + 0.2 * state.is_warming_up * (last.n_steps - state.typical_steps),
            last=last,
            divergences=state.divergences + (last.diverging & ~state.is_warming_up),
        )

    def record(self, program: Program, state: State) -> dict[str, Any]:
        point = state.point
        return {
            "weights": point.weights,
            "lp": -point.potential,
            "step_size": state.search.step_size,
            **state.last._asdict(),
        }

    def examine(self, program: Program, chains: Chains, stats: dict[str, np.ndarray]) -> Findings:
        state = chains.states
        divergences = int(state.divergences.sum())
        saturated = float(stats["reached_max_treedepth"].mean())
        energy = stats["energy"].astype(float)
        with np.errstate(all="ignore"):
            bfmi = float(np.min(np.sum(np.diff(energy) ** 2, 1) / (energy.shape[1] * energy.var(1))))
        checks = {
            "divergences": divergences,
            "share at the step limit": saturated,
            "E-BFMI": bfmi,
            "acceptance rate": float(stats["acceptance_rate"].mean()),
            "steps per draw": float(stats["n_steps"].mean()),
        }
        point, strides = state.point, state.search.step_size[:, None] * np.sqrt(state.inverse_mass)
        hints = precision_hints(point.weights, point.potential, strides)
        if saturated > 0.5:
            hints.append(
                f"{saturated:.0%} of trajectories were cut at the step limit: the posterior is ill-conditioned. Longer "
                "runs help; so may standardised data, or dtype='float64' if the step size has collapsed."
            )
        if bfmi < _LOW_BFMI:
            hints.append(f"E-BFMI is {bfmi:.2f}, so the energy mixes slowly. Write hierarchical priors non-centred.")
        found = divergence_findings(divergences, state.moments.seen.sum(), "`target_acceptance=0.95`")
        return replace(found, checks=checks, hints=tuple(hints))


_evaluate = compiled(quick=True)(potential_and_gradient)
