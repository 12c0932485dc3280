"""Playing a problem to the end, and counting the regret."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bnnppl.bandits.baselines import EpsilonGreedyAgent, LinearAgent, NeuralLinearAgent, UniformAgent
from bnnppl.bandits.problems import Problem
from bnnppl.bandits.sampling import Agent
from bnnppl.errors import DataError, ModelError
from bnnppl.methods import Method
from bnnppl.nn.settings import whole
from bnnppl.runner.progress import progress_bar
from bnnppl.text import number, plain

_STEPS = 2000


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One game. The arrays have an entry for each step."""

    problem: str
    name: str  # of the agent
    actions: np.ndarray
    rewards: np.ndarray  # as received
    regret: np.ndarray  # cumulative: the best arm's expected reward, less that of the arm played
    uniform_regret: np.ndarray  # what uniform play would expect, in the same contexts
    seconds: float
    agent: Any = None  # as it ended

    @property
    def relative_regret(self) -> float:
        """The final regret as a share of uniform play's."""
        return float(self.regret[-1] / self.uniform_regret[-1]) if self.uniform_regret[-1] else 0.0

    def __repr__(self) -> str:
        return (
            f"<{plain(self.name)} on {plain(self.problem)}: regret {number(self.regret[-1])} after "
            f"{len(self.regret):,} steps, {self.relative_regret:.1%} of uniform play's>"
        )


def play(problem: Problem, agent: Any, steps: int = _STEPS, *, seed: int = 0, progress: bool = True) -> Run:
    """Let any object with `act(context)` and `update(context, arm, reward)` play. `seed` alone fixes the rounds."""
    began, steps, arms = time.perf_counter(), whole("steps", steps, least=1), _arms_of(problem)
    if getattr(agent, "arms", arms) != arms:
        raise ModelError(f"The agent has {agent.arms} arms, but the problem has {arms}.")
    contexts, rewards, means = problem.rounds(steps, np.random.default_rng([whole("seed", seed, least=0), 1]))
    if len(contexts) != steps or not np.shape(rewards) == np.shape(means) == (steps, arms):
        raise DataError(f"The problem must give {steps} contexts, and rewards and means of shape {(steps, arms)}.")
    name, actions = getattr(agent, "name", type(agent).__name__), np.zeros(steps, int)
    with progress_bar(plain(f"{name} on {problem.name}"), steps, progress) as report:
        for step, context in enumerate(contexts):
            if (arm := agent.act(context)) not in range(arms):
                raise ModelError(f"The agent played {arm!r}, but the arms are 0 to {arms - 1}.")
            actions[step] = arm
            agent.update(context, actions[step], rewards[step, actions[step]])
            report(1)
    played, best = (np.arange(steps), actions), means.max(1)
    regret, uniform_regret = np.cumsum(best - means[played]), np.cumsum(best - means.mean(1))
    return Run(problem.name, name, actions, rewards[played], regret, uniform_regret, time.perf_counter() - began, agent)


def thompson(
    problem: Problem,
    method: str | Method = "sghmc",
    steps: int = _STEPS,
    *,
    model: Callable[..., Any] | None = None,
    seed: int = 0,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Thompson sampling with `method`, refitted warm as the rewards come. `model` and `settings` are `Agent`'s."""
    return _game(Agent, problem, steps, seed, progress, model=model, method=method, **_with_room(steps, settings))


def uniform(problem: Problem, steps: int = _STEPS, *, seed: int = 0, progress: bool = True) -> Run:
    """Play at random."""
    return _game(UniformAgent, problem, steps, seed, progress)


def linear(problem: Problem, steps: int = _STEPS, *, seed: int = 0, progress: bool = True, **settings: Any) -> Run:
    """Play with a `LinearAgent` of these `settings`."""
    return _game(LinearAgent, problem, steps, seed, progress, **settings)


def epsilon_greedy(
    problem: Problem, steps: int = _STEPS, *, seed: int = 0, progress: bool = True, **settings: Any
) -> Run:
    """Play with an `EpsilonGreedyAgent` of these `settings`, such as `epsilon`."""
    return _game(EpsilonGreedyAgent, problem, steps, seed, progress, **_with_room(steps, settings))


def neural_linear(
    problem: Problem, steps: int = _STEPS, *, seed: int = 0, progress: bool = True, **settings: Any
) -> Run:
    """Play with a `NeuralLinearAgent` of these `settings`."""
    return _game(NeuralLinearAgent, problem, steps, seed, progress, **_with_room(steps, settings))


def _game(kind: Callable[..., Any], problem: Problem, steps: int, seed: int, progress: bool, **settings: Any) -> Run:
    return play(problem, kind(_arms_of(problem), seed=seed, **settings), steps, seed=seed, progress=progress)


def _with_room(steps: int, settings: dict[str, Any]) -> dict[str, Any]:
    return {"capacity": whole("steps", steps, least=1), **settings}


def _arms_of(problem: Problem) -> int:
    if not isinstance(problem, Problem):
        raise ModelError(f"The problem must be one such as bp.bandits.wheel(), not a {type(problem).__name__}.")
    return problem.arms
