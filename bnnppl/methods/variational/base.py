"""What the methods that fit a Gaussian to the weights share: their settings, their step lengths and their findings."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.methods.method import Method, Result
from bnnppl.methods.training import MAX_STEPS, AdamObjective, Objective, Schedule, Trained, Update, train
from bnnppl.methods.variational.collapse import examine_scales, real_weights
from bnnppl.posterior import Findings
from bnnppl.program import Program, Start
from bnnppl.pytree import pytree
from bnnppl.runner import Runner, Tick

RELATIVE_STEP = 0.02  # Adam's step, as a share of a weight's size
_WARMUP = 1000


class Parameters(NamedTuple):
    """What Adam moves, to fit independent Gaussians over the weights."""

    loc: Any
    log_scale: Any
    params: Any  # None unless they are learned


class Reached(NamedTuple):
    """What a warm refit goes on from."""

    parameters: Any
    kept: Any  # whatever else the method must not choose anew


@dataclass(frozen=True, kw_only=True)
class Variational(Method):
    """A Gaussian q over the unconstrained weights, fitted to the ELBO, E_q log p(y | w) - KL(q ‖ prior).

    Args:
        steps: None runs until the ELBO has levelled off.
        batch_size: None takes 128 rows, or all of them if they are few or affect each other.
        step_size: A number is cut as the ELBO levels off; a function of the step, such as an Optax schedule, is
            followed as it is and needs `steps`.
        warmup: The steps over which the KL's weight rises to 1, so that units can fit the data before they are
            pruned. None takes 1,000, or a fifth of `steps` if that is fewer.
        likelihood_temperature: The weight of the KL against the likelihood.
    """

    optimises_params = True
    prunes_units: ClassVar[bool] = True  # so `diagnose` looks for signal that is left in the residuals
    refit_defaults: ClassVar[Mapping[str, Any]] = {"steps": 300, "warmup": 0}

    steps: int | None = None
    batch_size: int | None = None
    step_size: float | Schedule | None = None
    warmup: int | None = None
    draws: int = 1000
    temperature: float = 1.0
    likelihood_temperature: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("warmup", (self.warmup or 0) < (self.steps or math.inf), "less than steps")

    @property
    def warmup_steps(self) -> int:
        return min(_WARMUP, (self.steps or MAX_STEPS) // 5) if self.warmup is None else self.warmup

    def optimise(
        self,
        program: Program,
        runner: Runner,
        objective: Objective | Update,
        first: Any,
        batch_size: int | None,
        default_step: float = RELATIVE_STEP,
    ) -> Trained:
        """From the parameters `first`; or, in a warm refit, from the earlier result's `state`."""
        (trained,) = train(
            program,
            runner,
            objective,
            [first if runner.earlier is None else runner.earlier.state.parameters],
            step_size=self.step_size or default_step,
            steps=self.steps,
            warmup=self.warmup_steps,
            batch_size=batch_size,
        )
        return trained

    def result(
        self, program: Program, runner: Runner, trained: Trained, predictor: Any, path: str, kept: Any = None
    ) -> Result:
        """`predictor` has each weight's mean and standard deviation as `loc` and `scale`."""
        run = trained.findings("ELBO")
        scales = examine_scales(program, runner.start, predictor.loc, predictor.scale)
        trace = -trained.losses
        checks = {"ELBO": final_level(trace), **run.checks, **scales.checks}
        findings = Findings(checks, run.faults, run.warnings + scales.warnings)
        return Result(predictor, path, findings, objective=trace, state=Reached(trained.parameters, kept))


@pytree
class Sizes:
    """How large each weight is. Steps in proportion to that suit data on any scale."""

    centre: Any  # of the prior
    spread: Any  # of a random start
    is_real: Any  # the other weights are logarithms or logits, which have no units

    @classmethod
    def of(cls, program: Program, start: Start) -> Self:
        return cls(start.centre, start.spread, real_weights(program))

    def stride(self, loc: jax.Array, decay: Any) -> jax.Array:
        return jnp.where(self.is_real, decay * (self.spread + jnp.abs(loc - self.centre)), gentle(decay))


class NegativeElbo(AdamObjective, ABC):
    """Its gradient has the KL weighted for the warm-up. Subclasses are pytrees."""

    warmup: int

    @abstractmethod
    def terms(self, program: Program, parameters: Any, tick: Tick) -> tuple[jax.Array, jax.Array]:
        """Estimates of the expected log-likelihood and of the KL."""

    def gradient(self, program: Program, parameters: Any, tick: Tick) -> tuple[jax.Array, Any]:
        """`parameters.params` holds the `param` sites, or None unless they are learned."""

        def loss(parameters: Any) -> tuple[jax.Array, jax.Array]:
            current = program if parameters.params is None else program.with_params(parameters.params)
            fit, divergence = self.terms(current, parameters, tick)
            return kl_share(tick, self.warmup) * divergence - fit, divergence - fit

        gradient, value = jax.grad(loss, has_aux=True)(parameters)
        return value, gradient


def kl_share(tick: Tick, warmup: int) -> Any:
    return jnp.minimum((tick.index + 1) / warmup, 1) if warmup else 1


def gentle(decay: Any) -> jax.Array:
    """Badly scaled data takes many cuts, which must not freeze what has no units."""
    return jnp.maximum(decay, 0.1)


def final_level(trace: np.ndarray) -> float:
    """The mean of the last tenth of the steps that were finite."""
    finite = trace[np.isfinite(trace)]
    return float(finite[-math.ceil(len(finite) / 10) :].mean())


def params_to_learn(program: Program) -> np.ndarray | None:
    """The `param` sites, flat, or None if they are held."""
    return np.asarray(program.params) if program.learns_params else None


def fitted_params(program: Program, learned: np.ndarray | None) -> np.ndarray:
    return np.asarray(program.params) if learned is None else learned


def params_stride(params: jax.Array | None, decay: jax.Array) -> Any:
    return None if params is None else 0.3 * decay + jnp.sqrt(decay) * jnp.abs(params)
