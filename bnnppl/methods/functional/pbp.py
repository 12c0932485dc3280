"""Probabilistic backpropagation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from bnnppl.methods.functional.functions import constant_noise, observed
from bnnppl.methods.functional.relu_network import ReluNetwork, find_network, first_inputs
from bnnppl.methods.method import Method, Result
from bnnppl.posterior import Findings, MomentDraws
from bnnppl.posterior.moments import propagate
from bnnppl.program import Program
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import take
from bnnppl.runner import Runner, Tick
from bnnppl.runner.progress import progress_bar

_PASSES = 40
_MOST_UPDATES = 500_000  # by default; large tables get fewer passes, down to a quarter
_LONGEST_MOVE = 0.5  # of a setting after one pass, on its unconstrained scale
_INFORMED = 0.1  # the data's share in a weight's precision from which that weight has a say in its prior's scale
_TOLERANCE = 0.04  # a smaller gain, in nats a row and pass, is none


@dataclass(frozen=True, kw_only=True)
class PBP(Method):
    """Assumed density filtering for ReLU regression networks (Hernández-Lobato and Adams, 2015).

    Each weight has an independent Gaussian N(m, v), which starts as the model's prior. Means and variances are passed
    through the network to give a row's evidence Z = N(y; mean, variance + noise²), and moment matching then sets
    m += v ∂log Z/∂m and v -= v² ((∂log Z/∂m)² - 2 ∂log Z/∂v). Every pass counts the data again.

    After each pass, the noise and the priors' scales move towards their most probable values under the model's own
    priors, which stand in for the paper's Gamma priors. The noise explains the errors of all the passes, the k-th with
    weight k: the last pass alone would have it collapse onto the training error. Predictions come from the moments.

    Args:
        passes: Over the data. None takes 40, or as few as 10 on large tables.
    """

    name = "pbp"
    may_fuse = False
    refit_defaults: ClassVar[Mapping[str, Any]] = {"passes": 4}

    passes: int | None = None
    draws: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_count("passes")

    def run(self, program: Program, runner: Runner) -> Result:
        start, rows, rng = runner.start, int(program.rows), runner.rng()
        given = start.given if runner.earlier is None else runner.earlier.weights
        point = start.centre if given is None else np.where(np.isnan(given[0]), start.centre, given[0])
        network = find_network(program, point)
        passes = self.passes or int(np.clip(_MOST_UPDATES // rows, _PASSES // 4, _PASSES))
        longest_move = _LONGEST_MOVE * np.maximum(start.prior_spread, 1)

        x, y, weight = jax.device_get((first_inputs(program), *observed(program, point)))
        weight = weight * (np.arange(len(y)) < rows)[:, None]
        prior = jax.device_get(_prior(network, program, point))
        means = _first_means(network, prior, given, runner.rng())
        state = _State(
            means, prior.variances, prior.noise, x, y, weight, np.arange(len(y)), np.zeros(()), np.zeros(y.shape[1])
        )
        quiet, trace, errors = replace(runner, seed=int(rng.integers(2**63)), progress=False), [], []
        with progress_bar(f"{runner.label} filtering".strip(), passes, runner.progress) as report:
            for done in range(1, passes + 1):
                state = _one_pass(program, quiet, state)
                trace.append(state.log_evidence)
                errors.append(state.errors)
                if not network.placement.placed.all():
                    mean_errors = np.average(errors, 0, np.arange(1, done + 1))
                    point, prior, state = _revised(network, program, point, prior, state, mean_errors, longest_move)
                report(1)

        moves = [(m - m0) / np.where(s, s, 1) for m, m0, s in zip(state.means, prior.means, prior.spreads, strict=True)]
        point = (prior.loc + prior.scale * network.flatten(moves)).astype(start.centre.dtype)
        seeds, params = MomentDraws.seeds(runner.rng(), self.draws), np.asarray(program.params)
        predictor = MomentDraws(seeds, tuple(state.means), tuple(state.variances), point, params)
        notes = [
            f"PBP starts from the model's priors on {', '.join(network.sites)}, and counts the data once in each of "
            f"its {passes} passes. It predicts by moments, so there are no `samples`."
        ]
        if settings := [name for name in program.sites if name not in network.sites]:
            notes.append(f"Held at the most probable value under the model's own prior: {', '.join(settings)}.")
        objective = np.array(trace, float)
        return Result(predictor, "general", _findings(objective / rows), objective=objective, notes=tuple(notes))


class _Prior(NamedTuple):
    """Given the settings."""

    loc: Any  # flat
    scale: Any
    means: list[Any]  # by layer
    spreads: list[Any]  # signed
    variances: list[Any]
    noise: Any


class _State(NamedTuple):
    means: list[Any]
    variances: list[Any]
    noise: Any
    x: Any
    y: Any
    weight: Any  # of each target's term; 0 if it is masked
    order: Any  # of the rows in this pass
    log_evidence: Any  # summed over this pass, of each row just before its update
    errors: Any  # (outputs,): the sum over this pass of E (y - f)², given each row's own target


@dataclass(frozen=True)
class _Filter:
    def step(self, program: Program, state: _State, tick: Tick) -> _State:
        row = state.order[tick.index]
        y, weight = state.y[row], state.weight[row]

        def log_evidence(means: list[Any], variances: list[Any]) -> tuple[jax.Array, jax.Array]:
            """log ∫ N(f; mean, variance) N(y; f, noise²)^weight df."""
            (mean,), (variance,), _, _ = propagate(means, variances, state.x[row][None])
            kept = 1 / (1 + weight * variance / state.noise**2)  # of the variance and of the error, once y is known
            terms = weight * (kept * ((y - mean) / state.noise) ** 2 + jnp.log(2 * math.pi * state.noise**2))
            return jnp.sum(jnp.log(kept) - terms) / 2, weight * kept * (kept * (y - mean) ** 2 + variance)

        (value, errors), slopes = jax.value_and_grad(log_evidence, (0, 1), has_aux=True)(state.means, state.variances)
        means, variances = [], []
        for m, v, by_mean, by_variance in zip(state.means, state.variances, *slopes, strict=True):
            mean, variance = m + v * by_mean, v - v**2 * (by_mean**2 - 2 * by_variance)
            is_valid = (variance > 0) & jnp.isfinite(mean + variance)
            means.append(jnp.where(is_valid, mean, m))
            variances.append(jnp.where(is_valid, variance, v))
        return state._replace(
            means=means, variances=variances, log_evidence=state.log_evidence + value, errors=state.errors + errors
        )

    def record(self, program: Program, state: _State) -> jax.Array:
        return state.noise


def _one_pass(program: Program, runner: Runner, state: _State) -> _State:
    rows, order = int(program.rows), np.arange(len(state.y))
    runner.rng().shuffle(order[:rows])
    state = state._replace(order=order, log_evidence=np.zeros(()), errors=np.zeros_like(state.errors))
    return take(runner.run(program, _Filter(), take(state, None), rows, phase="")[0], 0)


def _prior_of(network: ReluNetwork, program: Program, point: jax.Array) -> _Prior:
    loc, scale = network.prior(program, point)
    means, spreads = network.layers(program, loc, scale)
    return _Prior(loc, scale, means, spreads, [spread**2 for spread in spreads], constant_noise(program, point))


_prior = compiled(static=0, quick=True)(_prior_of)


def _first_means(
    network: ReluNetwork, prior: _Prior, given: np.ndarray | None, rng: np.random.Generator
) -> list[np.ndarray]:
    """The prior's, moved a little so that hidden units differ; or the `given` start."""
    jostle = len(prior.means) > 1
    means = [
        mean + jostle * spread * rng.standard_normal(mean.shape) / math.sqrt(len(mean))
        for mean, spread in zip(prior.means, prior.spreads, strict=True)
    ]
    if given is not None:
        moves = (given[0] - prior.loc) / np.where(prior.scale, prior.scale, 1)
        for (index, part), positions in network.placement.index.items():
            rows = np.s_[:-1] if part == "weight" else -1
            wanted = prior.means[index][rows] + prior.spreads[index][rows] * moves[positions]
            means[index][rows] = np.where(np.isnan(wanted), means[index][rows], wanted)
    return means


def _revised(
    network: ReluNetwork,
    program: Program,
    point: np.ndarray,
    prior: _Prior,
    state: _State,
    errors: np.ndarray,
    longest_move: np.ndarray,
) -> tuple[np.ndarray, _Prior, _State]:
    """Move the settings, and exchange the old prior for the new one in each weight's Gaussian.

    What the data has said of a weight is its Gaussian divided by its prior: exp(-precision · w² / 2 + pull · w).
    """
    precisions, pulls = [], []
    for m, v, m0, v0 in zip(state.means, state.variances, prior.means, prior.variances, strict=True):
        is_informed = v < (1 - _INFORMED) * v0
        v, v0 = np.where(is_informed, v, np.inf), np.where(is_informed, v0, np.inf)
        precisions.append(1 / v - 1 / v0)
        pulls.append(m / v - m0 / v0)
    free, arguments = ~network.placement.placed, jax.device_put((state.weight.sum(0), errors, precisions, pulls))

    def at(settings: np.ndarray) -> np.ndarray:
        moved = point.copy()
        moved[free] = settings
        return moved

    def loss(settings: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = jax.device_get(_cost_of_settings(network, program, at(settings), *arguments))
        return float(value), gradient[free].astype(float)

    bounds = scipy.optimize.Bounds((point - longest_move)[free], (point + longest_move)[free])
    found = scipy.optimize.minimize(
        loss, point[free], jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 10}
    )
    point = at(found.x) if np.isfinite(found.fun) else point
    new = jax.device_get(_prior(network, program, point))
    means, variances = [], []
    for m, v, precision, pull, m0, v0, old in zip(
        state.means, state.variances, precisions, pulls, new.means, new.variances, prior.variances, strict=True
    ):
        variances.append(np.where(precision > 0, v0 / (1 + precision * v0), v * v0 / np.where(old, old, 1)))
        means.append(np.where(precision > 0, (m0 + pull * v0) / (1 + precision * v0), m))
    return point, new, state._replace(means=means, variances=variances, noise=new.noise)


@compiled(static=0)
def _cost_of_settings(
    network: ReluNetwork, program: Program, point: jax.Array, counts: Any, errors: Any, precisions: Any, pulls: Any
) -> tuple[jax.Array, jax.Array]:
    """Minus the log of their own prior, of the errors' likelihood, and of the evidence for the weights' prior."""

    def cost(point: jax.Array) -> jax.Array:
        prior = _prior_of(network, program, point)
        total = -jnp.sum(counts * jnp.log(prior.noise) + errors / (2 * prior.noise**2))
        for precision, pull, m0, v0 in zip(precisions, pulls, prior.means, prior.variances, strict=True):
            gap = pull / jnp.where(precision > 0, precision, 1) - m0
            total -= jnp.sum(precision * gap**2 / (1 + precision * v0) + jnp.log1p(precision * v0)) / 2
        return -total - sum(term for name, term in program.prior_terms(point).items() if name not in network.sites)

    return jax.value_and_grad(cost)(point)


def _findings(trace: np.ndarray) -> Findings:
    """`trace` holds each pass's mean log evidence of a row."""
    checks = {"log evidence a row": float(trace[-1]), "passes": len(trace)}
    if (span := len(trace) // 4) == 0:
        return Findings(checks, (f"{len(trace)} passes are too few to judge. Raise `passes`.",))
    gain = float(trace[-1] - trace[-1 - span]) / span
    fault = (
        f"The log evidence was still changing by {gain:.2g} a row with each pass, after {len(trace)} passes. Raise "
        "`passes`, or standardise the data."
    )
    return Findings({**checks, "gain a pass": gain}, () if abs(gain) <= _TOLERANCE else (fault,))
