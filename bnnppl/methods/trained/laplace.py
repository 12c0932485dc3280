"""The Laplace approximation, with the linearised predictive."""

import math
from dataclasses import dataclass, replace
from typing import get_args

import jax
import numpy as np

from bnnppl.errors import ModelError
from bnnppl.methods.method import Result
from bnnppl.methods.trained.gauss_newton import output_count
from bnnppl.methods.trained.linearised import LinearisedDraws
from bnnppl.methods.trained.mode import Training, default_draws
from bnnppl.methods.trained.precision import MOST_DENSE, Form, Precision, PriorProbe, Tuning, find_precision
from bnnppl.methods.trained.roles import find_roles
from bnnppl.program import Program
from bnnppl.program.layers import find_layers
from bnnppl.program.numerics import compiled
from bnnppl.runner import Runner

_NEWTON_STEPS = 3


@dataclass(frozen=True, kw_only=True)
class Laplace(Training):
    """A Gaussian about the mode, whose precision P is the Gauss-Newton matrix plus the prior's (MacKay, 1992).

    It predicts with the network linearised at the mode (Immer et al., 2021), since these weights passed through the
    network itself would underfit. So the posterior has no `samples`. The "log marginal likelihood" among its
    `diagnose().checks` is log p(y, mode) + ½ d log 2π - ½ log det P, given the hyperparameters as `MAP` fits them.

    Args:
        curvature: "kronecker" (Ritter et al., 2018) has two factors for each dense or convolutional layer;
            "diagonal"; or "full", for at most 5,000 weights.
        last_layer: Cover only the output layer, and hold the others at the mode.
        tune: Rescale each site's prior, and a Normal likelihood's noise if the model fixes it, by the evidence.
        train: False takes the sites given with `init` as the mode, and trains only the others.
        draws: None takes 1,000, or 100 for a large or convolutional network. The other settings are `Training`'s.
    """

    name = "laplace"

    curvature: Form = "kronecker"
    last_layer: bool = False
    tune: bool = False
    train: bool = True
    draws: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("curvature", self.curvature in get_args(Form), "'kronecker', 'diagonal' or 'full'")

    @property
    def other_target(self) -> str | None:
        return "prior and noise tuned by the evidence" if self.tune else None

    def run(self, program: Program, runner: Runner) -> Result:
        if program.has_batch_norm:
            raise ModelError(
                "Laplace needs a mode, but the weights before a batch norm can shrink towards zero with no change in "
                "the fit, and each row's Jacobian depends on its batch. Use SWAG or VOGN, or leave the norm out."
            )
        covered = self._covered(program)
        if not self.train and runner.start.given is None:
            raise ModelError("Laplace(train=False) needs trained weights. Pass them, or a fit by MAP, as `init=`.")
        form: Form = "kronecker" if self.last_layer and self.curvature == "full" else self.curvature  # for all layers
        modes = self.find_modes(program, runner, keeps_given=not self.train, tune=form if self.tune else None)
        mode, tuning, probe = modes.vectors[0], modes.tuning, PriorProbe.of(program, runner.start)

        def precision_at(vector: np.ndarray) -> Precision:
            rows = np.arange(int(program.rows))
            return find_precision(program, probe, vector, tuning, self.curvature, covered, rows)

        precision = precision_at(mode)
        if self.train and len(program.layers) <= 1 and self.curvature != "diagonal" and program.augmentation is None:
            mode = _polished(program, probe, mode, tuning, precision)
            precision = precision_at(mode)

        sites = frozenset(name for name, site in program.sites.items() if covered[site.span].any())
        evidence = _log_evidence(program, probe, mode, tuning, precision, sites)
        if (units := runner.scaling.target) is not None:
            evidence -= float(precision.sums.terms * np.mean(np.log(units.scale)))
        checks = {
            **modes.findings.checks,
            "effective number of weights": float(precision.determined(program.size).sum()),
            "log marginal likelihood": evidence,
        }
        if tuning is not None:
            checks |= {
                f"factor on the prior of {n}": float(tuning.prior[program.sites[n].start]) for n in sorted(sites)
            }
            checks["factor on the noise"] = float(tuning.noise)

        blocks = jax.tree.map(
            lambda array: array.astype(np.int32 if array.dtype.kind == "i" else mode.dtype),
            [solved.block for solved in precision.solved],
        )
        seeds = LinearisedDraws.seeds(runner.rng(), default_draws(program.model, self.draws))
        noise_factor = tuning.noise if tuning is not None and tuning.noise != 1 else None
        predictor = LinearisedDraws(seeds, mode, blocks, noise_factor, sites)
        return Result(predictor, modes.path, replace(modes.findings, checks=checks), objective=modes.trace)

    def _covered(self, program: Program) -> np.ndarray:
        """(size,): the weights that the Gaussian is over."""
        covered = find_roles(program.model).is_weight[: program.size].copy()
        if self.last_layer:
            last = _last_sites(program)
            for name, site in program.sites.items():
                covered[site.span] &= name in last
        if not (covered.any() and output_count(program.model)):
            where = "a last layer" if self.last_layer else "the function of x"
            raise ModelError(f"Laplace found no latent weights in {where}, so there is nothing to approximate.")
        if self.curvature == "full" and covered.sum() > MOST_DENSE:
            raise ModelError(
                f"Full curvature is limited to {MOST_DENSE:,} weights, but there are {covered.sum():,}. "
                "Use curvature='kronecker', or last_layer=True."
            )
        return covered


def _last_sites(program: Program) -> set[str]:
    """Those of the layers that feed no other, such as a head for the mean and one for the noise."""
    graph = program.model.probe
    uses = [use for use in find_layers(graph) if use.layer.replaceable]
    feeding = graph.operations_between((), [use.before.variable for use in uses])
    heads = [use.layer for use in uses if not any(op is use.product.op for op in feeding)]
    return {name for layer in heads for name in layer.sites | layer.bias_sites}


def _polished(
    program: Program, probe: PriorProbe, mode: np.ndarray, tuning: Tuning | None, precision: Precision
) -> np.ndarray:
    """Newton's steps, while they help. With no hidden layer they take Adam's answer to the mode itself."""
    best, lowest, vector = mode, math.inf, mode
    for _ in range(_NEWTON_STEPS + 1):
        gradient = np.asarray(_gradient(program, probe, vector, tuning), float)
        step = np.zeros(len(mode))
        for solved in precision.solved:
            step[solved.block.index] = solved.block.solve(gradient[solved.block.index])
        if not step @ gradient < lowest:
            break
        best, lowest, vector = vector, float(step @ gradient), (vector + step).astype(mode.dtype)
    return best


def _log_evidence(
    program: Program,
    probe: PriorProbe,
    mode: np.ndarray,
    tuning: Tuning | None,
    precision: Precision,
    sites: frozenset[str],
) -> float:
    sums = precision.sums
    terms = jax.device_get(_prior_terms(program, probe, mode, tuning))
    total = sums.log_likelihood + sum(
        float(v) for name, v in terms.items() if name in sites or name not in program.sites
    )
    for solved in precision.solved:
        total += 0.5 * (solved.block.index.size * math.log(2 * math.pi) - solved.log_determinant)
        total -= 0 if tuning is None else np.log(tuning.prior[solved.block.index]).sum()
    if tuning is not None:
        total += 0.5 * sums.misfit * (1 - float(tuning.noise) ** -2) - sums.terms * math.log(tuning.noise)
    return float(total)


@compiled(quick=True)
def _prior_terms(program: Program, probe: PriorProbe, vector: jax.Array, tuning: Tuning | None) -> dict[str, jax.Array]:
    weights = vector[: program.size]
    weights = weights if tuning is None else tuning.as_untuned(weights, probe.centre)
    return program.with_params(vector[program.size :]).prior_terms(weights)


@compiled()
def _gradient(program: Program, probe: PriorProbe, vector: jax.Array, tuning: Tuning | None) -> jax.Array:
    def log_density(vector: jax.Array) -> jax.Array:
        weights, current = vector[: program.size], program.with_params(vector[program.size :])
        if tuning is None:
            return current.log_density(weights)
        prior = current.log_prior(tuning.as_untuned(weights, probe.centre))
        return prior + current.log_likelihood(weights) / tuning.noise**2

    return jax.grad(log_density)(vector)
