"""Training to a mode of the weights' posterior, with the hyperparameters where the evidence puts them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.methods.method import Method
from bnnppl.methods.trained.evidence import Anchor, anchor_at, count_determined, retuned
from bnnppl.methods.trained.gauss_newton import output_count
from bnnppl.methods.trained.precision import Form, PriorProbe, Tuning
from bnnppl.methods.trained.roles import find_roles
from bnnppl.methods.training import AdamObjective, Schedule, Trained, default_batch_size, train
from bnnppl.posterior import Findings, Predictor
from bnnppl.program import Model, Program
from bnnppl.pytree import pytree, static
from bnnppl.runner import Runner, Tick, one_blas_thread

LogLikelihood = Callable[[Program, jax.Array, Tick], jax.Array]

_STEP_SIZE = 0.02
_WARMUP = 500  # steps over which the prior comes in, so that units can fit the data before they are pruned
_STAGE = 500  # steps between two looks at the evidence
_MOST_STAGES, _MOST_RUNS = 12, 3
_SETTLED, _NEAR = 0.05, 0.25  # changes in the logarithm of a hyperparameter over a stage, and over a full run
_PARAM_SPREAD = 0.1


@pytree
class PointDraws(Predictor):
    """`draws` is vectors of flat weights followed by flat `param` sites, (1, draw, length)."""

    def values(self, model: Model) -> dict[str, Any]:
        return values_at(model, self.draws)


def values_at(model: Model, vector: Any) -> dict[str, Any]:
    return model.constrain(vector[: model.size], vector[model.size :])


def default_draws(model: Model, wanted: int | None) -> int:
    """1,000; or 100 for a large or convolutional network, where predicting would take longer than fitting."""
    return wanted or (100 if model.is_costly else 1000)


def _plain(program: Program, weights: jax.Array, tick: Tick) -> jax.Array:
    return program.log_likelihood(weights, tick.batch)


@pytree
class _Energy(AdamObjective):
    """The negative log density, and the anchor of the hyperparameters."""

    centre: Any
    spread: Any
    is_real: Any
    is_hyper: Any
    moves: Any
    warmup: Any
    anchor: Anchor | None
    tuning: Tuning | None
    log_likelihood: LogLikelihood = static()

    def gradient(self, program: Program, parameters: jax.Array, tick: Tick) -> tuple[jax.Array, jax.Array]:
        def loss(vector: jax.Array) -> tuple[jax.Array, jax.Array]:
            weights, current = vector[: program.size], program.with_params(vector[program.size :])
            fit = self.log_likelihood(current, weights, tick)
            if self.tuning is not None:
                fit, weights = fit / self.tuning.noise**2, self.tuning.as_untuned(weights, self.centre[: program.size])
            if self.anchor is not None:
                fit -= self.anchor(vector)
            prior = current.log_prior(weights)
            return -fit - jnp.minimum((tick.index + 1) / (self.warmup + 1), 1) * prior, -fit - prior

        gradient, value = jax.grad(loss, has_aux=True)(parameters)
        return value, gradient

    def strides(self, parameters: jax.Array, decay: jax.Array) -> jax.Array:
        """In proportion to each weight's own size. Cuts must not freeze the hyperparameters, which follow them."""
        size = jnp.where(self.is_real, self.spread + jnp.abs(parameters - self.centre), 1)
        return self.moves * size * jnp.where(self.is_hyper, jnp.maximum(decay, 0.1), decay)


@dataclass(frozen=True)
class Modes:
    vectors: np.ndarray  # (members, length)
    tuning: Tuning | None
    findings: Findings
    trace: np.ndarray | None  # the log density at each step, averaged over the members
    path: str


@dataclass(frozen=True, kw_only=True)
class Training(Method):
    """The settings of the climb to a mode, which the methods of this family share.

    Args:
        steps: None runs until the log density has levelled off. Hyperparameters are found in short stages beforehand.
        batch_size: None takes 128 rows, or all of them if they are few or affect each other.
        step_size: Adam's, relative to each weight's own size. A number is cut as the log density levels off; a
            function of the step, such as an Optax schedule, is followed as it is and needs `steps`.
    """

    optimises_params = True

    steps: int | None = None
    batch_size: int | None = None
    step_size: float | Schedule | None = None

    def find_modes(
        self,
        program: Program,
        runner: Runner,
        members: int = 1,
        *,
        log_likelihood: LogLikelihood = _plain,
        keeps_given: bool = False,
        tune: Form | None = None,
    ) -> Modes:
        """Train `members` networks.

        `keeps_given` holds the sites of `init` still. `tune` fits a `Tuning` too, by that form of the evidence.
        """
        search = _Search(self, program, runner, members, log_likelihood, keeps_given, tune)
        if search.uses_evidence:
            search.find_hyperparameters()
        return search.finish()


class _Search:
    """One member finds the hyperparameters in short stages. All members are then trained with those scales."""

    def __init__(
        self,
        settings: Training,
        program: Program,
        runner: Runner,
        members: int,
        log_likelihood: LogLikelihood,
        keeps_given: bool,
        tune: Form | None,
    ) -> None:
        self.settings, self.program, self.runner, self.tune = settings, program, runner, tune
        start, roles, params = runner.start, find_roles(program.model), np.asarray(program.params)
        self.roles, self.probe = roles, PriorProbe.of(program, start)
        self.batch_size = default_batch_size(program, settings.batch_size)
        self.vectors = np.hstack([_starts(runner, members, self.probe.is_weight), np.tile(params, (members, 1))])

        is_given = np.zeros(program.size, bool) if start.given is None else ~np.isnan(start.given[0])
        self.is_fresh = not is_given[self.probe.is_weight].any()
        is_held = np.append(is_given, np.full(params.size, is_given.all())) & keeps_given
        self.moves = ~is_held & (roles.is_latent | program.learns_params)
        has_weights = roles.is_weight.any() and output_count(program.model) > 0
        self.uses_evidence = has_weights and (tune is not None or (roles.is_hyper & self.moves).any())

        dtype, index = self.vectors.dtype, np.flatnonzero(roles.is_hyper)
        first = Anchor(index.astype(np.int32), self.vectors[0, index], *np.outer([0, 1], np.ones(len(index))))
        spread = np.append(start.spread, np.where(roles.is_hyper[program.size :], 1, _PARAM_SPREAD))
        self.energy = _Energy(
            np.append(start.centre, np.zeros_like(params)),
            spread,
            roles.is_real,
            roles.is_hyper,
            self.moves,
            np.zeros(()),
            first if self.uses_evidence and len(index) else None,
            Tuning(np.ones(program.size, dtype), np.ones((), dtype)) if tune else None,
            log_likelihood,
        )
        self.traces: list[np.ndarray] = []
        self.checks: dict[str, float] = {}

    def find_hyperparameters(self) -> None:
        steps = min(_STAGE, self.settings.steps or _STAGE)
        step_size = _STEP_SIZE if callable(self.settings.step_size) else self.settings.step_size or _STEP_SIZE
        for stage in range(_MOST_STAGES):
            if stage or self.is_fresh:
                moves = self.moves if stage else self.moves & ~self.roles.is_scale
                self._train(1, moves, step_size, steps, warmup=0 if stage else steps - 1, is_stage=True)
            if self._review() < _SETTLED and stage > 1:
                break
        self.vectors[1:, self.roles.is_hyper] = self.vectors[0, self.roles.is_hyper]

    def finish(self) -> Modes:
        steps, members = self.settings.steps, len(self.vectors)
        moves = self.moves & ~(self.roles.is_scale & self.uses_evidence)
        warmup = min(_WARMUP, (steps or 5 * _WARMUP) // 5) * (self.is_fresh and (members > 1 or not self.uses_evidence))
        trained: list[Trained] = []
        for _ in range(_MOST_RUNS if steps is None else 1):
            trained = self._train(members, moves, self.settings.step_size or _STEP_SIZE, steps, warmup)
            tuning, warmup = self.energy.tuning, 0
            if not (self.uses_evidence and self._drift() > _NEAR):
                break
            self._review()
        trace = np.concatenate(self.traces) if self.traces else None
        return Modes(self.vectors, tuning, self._findings(trained), trace, self.program.path(self.batch_size))

    def _train(
        self, members: int, moves: np.ndarray, step_size: Any, steps: int | None, warmup: int, is_stage: bool = False
    ) -> list[Trained]:
        if not moves.any():
            return []
        runner = replace(self.runner, seed=int(self.runner.rng().integers(2**63)), progress=False) if is_stage else None
        trained = train(
            self.program,
            runner or self.runner,
            replace(self.energy, moves=moves, warmup=np.asarray(warmup, float)),
            list(self.vectors[:members].copy()),
            step_size=step_size,
            steps=steps,
            warmup=warmup,
            batch_size=self.batch_size,
        )
        self.vectors[:members, moves] = np.stack([member.parameters for member in trained])[:, moves]
        longest = max(len(member.losses) for member in trained)
        padded = [np.pad(a.losses, (0, longest - len(a.losses)), "median", stat_length=100) for a in trained]
        self.traces.append(-np.mean(padded, 0))
        return trained

    def _drift(self) -> float:
        """How far the hyperparameters are from their anchor: the noise, or the scales on the whole."""
        anchor = self.energy.anchor
        if anchor is None:
            return 0.0
        moves, is_noise = np.abs(self.vectors[0, anchor.index] - anchor.at), self.roles.is_noise[anchor.index]
        weights = anchor.stiffness * ~is_noise
        return float(max(np.max(moves * is_noise * (anchor.stiffness > 0)), weights @ moves / (weights.sum() + 1e-9)))

    def _review(self) -> float:
        """Renew the anchor and the tuning at the first member. Returns how much they changed."""
        program, vector, old, change = self.program, self.vectors[0].copy(), self.energy.tuning, self._drift()
        with one_blas_thread():
            determined, sums = count_determined(program, self.probe, vector, old, self.tune)
        self.checks["effective number of weights"] = float(determined.sum())
        if self.energy.anchor is not None:
            self.energy = replace(self.energy, anchor=anchor_at(program, self.probe, vector, determined, sums.terms))
        if old is not None:
            tunes_noise = not (self.roles.is_noise & self.moves).any()
            new = retuned(program, self.probe, vector, old, determined, sums, tunes_noise)
            self.energy = replace(self.energy, tuning=new)
            of_prior = determined[: program.size] @ np.abs(np.log(new.prior / old.prior)) / (determined.sum() + 1e-9)
            change = max(change, 5 * of_prior, 5 * abs(np.log(new.noise / old.noise)))
        return change

    def _findings(self, trained: list[Trained]) -> Findings:
        if not trained:
            return Findings({"steps": 0, **self.checks})
        found = [member.findings("log density") for member in trained]
        last = self.traces[-1][np.isfinite(self.traces[-1])]
        checks = {
            "log density": float(last[-max(1, len(last) // 10) :].mean()),
            "steps": sum(map(len, self.traces)),
            "steps undone": sum(float(member.checks["steps undone"]) for member in found),
        }
        faults = tuple(dict.fromkeys(fault for member in found for fault in member.faults))
        warnings = tuple(dict.fromkeys(warning for member in found for warning in member.warnings))
        return Findings({**checks, **self.checks}, faults, warnings)


def _starts(runner: Runner, members: int, is_weight: np.ndarray) -> np.ndarray:
    """Members that would share a given start are moved apart, or they might end as one."""
    points, given = runner.starting_points(members), runner.start.given
    if given is not None and members > len(given):
        extra = points[len(given) :]
        extra += 0.5 * runner.start.spread * (is_weight & ~np.isnan(given[0])) * runner.rng().normal(size=extra.shape)
    return points
