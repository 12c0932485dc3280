"""What NUTS and HMC share: the leapfrog integrator, warm-up, and the checks of a Hamiltonian run."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.errors import InferenceError
from bnnppl.methods.mcmc.adaptation import Tuning, start_tuning, tune
from bnnppl.methods.sampler import Chains, Sampler
from bnnppl.posterior import Findings
from bnnppl.program import Program
from bnnppl.program.numerics import QUICK_COMPILE
from bnnppl.runner import Runner, Tick

MAX_ENERGY_ERROR = 1000.0  # beyond this, a trajectory has diverged
_DIVERGENT_SHARE = 0.02  # more divergent transitions than this bias the draws
_LOW_BFMI = 0.3


class Point(NamedTuple):
    """A point in phase space. The potential is minus the log density."""

    weights: jax.Array
    momentum: jax.Array
    potential: jax.Array
    gradient: jax.Array


class Transition(NamedTuple):
    """Under ArviZ's names."""

    energy: jax.Array
    acceptance_rate: jax.Array
    diverging: jax.Array
    n_steps: jax.Array
    reached_max_treedepth: jax.Array


class State(NamedTuple):
    point: Point
    tuning: Tuning
    iteration: jax.Array
    typical_steps: jax.Array  # a running mean of the leapfrog steps in a transition, frozen after warm-up
    last: Transition
    divergences: jax.Array  # since warm-up, thinned draws included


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
        kernel = replace(self, chains=1, draws=1, thin=1)  # settings that need no compiled code of their own
        firsts = [jax.device_get(_start(program, w, self.step_size)) for w in runner.starting_points(self.chains)]
        states = jax.tree.map(lambda *leaves: np.stack(leaves), *firsts)
        if not (np.isfinite(states.point.potential).all() and np.isfinite(states.point.gradient).all()):
            raise InferenceError(
                "The log density or its gradient is not finite at the start. Check that scales are positive, and "
                "look for a log, root or exp of unscaled values; or give a valid start with `init=`."
            )
        states, _ = runner.run(program, kernel, states, self.warmup, phase="warm-up")
        return Chains(kernel, states, self.thin)

    def step(self, program: Program, state: State, tick: Tick) -> State:
        momentum_key, move_key = jax.random.split(tick.key)
        momentum = jax.random.normal(momentum_key, state.point.weights.shape) / jnp.sqrt(state.tuning.inverse_mass)
        point, last = self.move(program, state._replace(point=state.point._replace(momentum=momentum)), move_key)
        last = Transition(*(new.astype(old.dtype) for new, old in zip(last, state.last, strict=True)))
        state = state._replace(point=point, last=last)

        def adapt(state: State) -> State:
            shortfall = None if self.step_size else self.target_acceptance - last.acceptance_rate
            tuning = tune(state.tuning, state.iteration, self.warmup, shortfall, point.weights, point.gradient)
            return state._replace(tuning=tuning, typical_steps=0.8 * state.typical_steps + 0.2 * last.n_steps)

        def count(state: State) -> State:
            return state._replace(divergences=state.divergences + last.diverging)

        state = jax.lax.cond(state.iteration < self.warmup, adapt, count, state) if self.warmup else count(state)
        return state._replace(iteration=state.iteration + 1)

    def record(self, program: Program, state: State) -> dict[str, Any]:
        point = state.point
        return {
            "weights": point.weights,
            "lp": -point.potential,
            "step_size": state.tuning.step_size,
            **state.last._asdict(),
        }

    def examine(self, program: Program, chains: Chains, stats: dict[str, np.ndarray]) -> Findings:
        divergences = int(chains.states.divergences.sum())
        divergent_share = divergences / np.sum(chains.states.iteration - self.warmup)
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
        diverged = (
            f"{divergences} transitions diverged ({divergent_share:.1%}), so part of the posterior may be missed. "
            "Try `target_acceptance=0.95`, or write hierarchical priors non-centred.",
        )
        hints = []
        # Rounding disturbs the Metropolis test once it nears 0.1 in the energy, or a step nears the weights' spacing.
        point, tuning = chains.states.point, chains.states.tuning
        strides = tuning.step_size[:, None] * np.sqrt(tuning.inverse_mass) / np.spacing(np.abs(point.weights))
        if program.model.numerics.dtype == "float32" and (
            np.spacing(np.abs(point.potential)).max() > 0.05 or strides.min() < 100
        ):
            hints.append("The steps are near the limit of float32. Rescale the data, or fit with dtype='float64'.")
        if saturated > 0.5:
            hints.append(
                f"{saturated:.0%} of trajectories were cut at the step limit: the posterior is ill-conditioned. Longer "
                "runs help; so may standardised data, or dtype='float64' if the step size has collapsed."
            )
        if bfmi < _LOW_BFMI:
            hints.append(f"E-BFMI is {bfmi:.2f}, so the energy mixes slowly. Write hierarchical priors non-centred.")
        if divergent_share > _DIVERGENT_SHARE:
            return Findings(checks, faults=diverged, hints=tuple(hints))
        return Findings(checks, warnings=diverged if divergences else (), hints=tuple(hints))


@partial(jax.jit, static_argnums=2, compiler_options=QUICK_COMPILE)
def _start(program: Program, weights: jax.Array, step_size: float | None) -> State:
    point = Point(weights, jnp.zeros_like(weights), *potential_and_gradient(program, weights))
    zero, false = jnp.zeros((), jnp.int32), jnp.array(False)
    last = Transition(point.potential, jnp.zeros(()), false, zero, false)
    return State(point, start_tuning(weights, step_size), zero, jnp.ones(()), last, zero)
