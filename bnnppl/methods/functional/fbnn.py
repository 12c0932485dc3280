"""Functional variational Bayesian neural networks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import jax
import numpy as np
import numpyro.distributions as dist

from bnnppl import gp
from bnnppl.errors import ModelError
from bnnppl.gp.regression import TUNING_ROWS
from bnnppl.methods.functional.functional_elbo import LOSS_UNIT, NegativeFunctionalElbo
from bnnppl.methods.functional.functions import class_count, filled_in, function_sites, noisy_values, observed
from bnnppl.methods.functional.imitation import Imitation, Imitator
from bnnppl.methods.functional.measurement import Box
from bnnppl.methods.functional.pilot import Pilot
from bnnppl.methods.functional.process import GaussianProcess, ImplicitProcess
from bnnppl.methods.method import Result
from bnnppl.methods.training import Trained
from bnnppl.methods.variational.base import (
    Parameters,
    Reached,
    Variational,
    final_level,
    fitted_params,
    params_to_learn,
)
from bnnppl.posterior import Findings, GaussianDraws
from bnnppl.program import Model, Program, Scaling, Start
from bnnppl.program.rows import Inputs, padded_count, take
from bnnppl.runner import Runner

_INITIAL_SCALE = 0.03  # of a typical move
_MOST_ARD_COLUMNS = 50
_PILOT_ROWS = 512  # of the data, and as many of the box
_LEAST_JITTER = 0.003  # of the targets' spread
_FAR = 0.5  # from GP regression, in standard deviations of the targets


@dataclass(frozen=True, kw_only=True)
class FBNN(Variational):
    """Variational inference with a prior over functions in place of the weights' priors (Sun et al., 2019).

    Independent Gaussians over the weights give a distribution q over functions. Each step measures KL(q ‖ prior) on a
    batch and some random inputs, with q's score from the spectral Stein gradient estimator. The function is the
    likelihood's location, logits or log rate. The settings not listed here are those of `MeanField`.

    Args:
        prior: A kernel from `bp.gp`, whose missing hyperparameters are fitted by the marginal likelihood; by default
            `RBF()`. Or a JAX function `(key, x)` that gives one random function's values at `x`. In the user's units.
        domain: `(low, high)` of the random inputs, in the user's units: where the prior holds. By default the box of
            the training inputs, widened to twice its volume.
        batch_size: The training rows in a measurement set.
        random_inputs: How many join the batch in a measurement set.
        functions: How many are drawn in a step. None takes half as many again as a measurement set has rows.
        jitter: The noise added to function values in the KL, as a share of the data's noise.
    """

    name = "fbnn"
    may_fuse = False
    uses_weight_priors = False
    refit_defaults: ClassVar[Mapping[str, Any]] = {"steps": 100, "warmup": 0}

    prior: gp.Kernel | Callable[[jax.Array, Any], jax.Array] | None = None
    domain: Any = None
    batch_size: int = 20
    random_inputs: int = 12
    functions: int | None = None
    jitter: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        is_prior = self.prior is None or (callable(self.prior) and not isinstance(self.prior, type))
        self.require("prior", is_prior, "a kernel such as bp.gp.RBF(), or a function (key, x)")
        self.require_count("random_inputs")
        least = self.batch_size + self.random_inputs + 3
        is_enough = self.functions is None or (isinstance(self.functions, Integral) and self.functions >= least)
        self.require("functions", is_enough, f"a whole number from batch_size + random_inputs + 3 = {least} up")
        self.require_positive("jitter")

    @property
    def other_target(self) -> str:
        prior = "a GP prior" if self._sampler is None else "an implicit prior over functions"
        return ", ".join(filter(None, [prior, super().other_target]))

    def run(self, program: Program, runner: Runner) -> Result:
        program.require_independent_rows()
        if program.has_batch_norm:
            raise ModelError("FBNN's measurement points would enter the statistics of a batch norm. Use layer norm.")
        model, start, rows, rng = program.model, runner.start, int(program.rows), runner.rng()
        sites, batch_size = function_sites(model), min(self.batch_size, program.planned_rows)
        measured = batch_size + self.random_inputs
        x, y, counted = take(jax.device_get((program.data.x, *observed(program, start.centre))), slice(rows))
        box = Box.around(x) if self.domain is None else Box.given(self.domain, x, runner.scaling)

        some = rng.permutation(np.flatnonzero(counted.all(1)))[:TUNING_ROWS]
        if is_sparse := not len(some):  # as in a bandit, where each row shows one arm
            some = rng.permutation(np.flatnonzero(counted.any(1)))[:TUNING_ROWS]
            y = filled_in(x, y, counted, some)
        values = noisy_values(model, y[some])
        # Fitting a kernel compiles code for its number of rows, so a warm refit takes as many as the first fit.
        tuned = len(some) if runner.earlier is None else min(len(some), padded_count(runner.earlier.state.kept))
        process, words = self._process(
            model, take(x, some[:tuned]), values[:tuned], measured, runner.scaling, same_size=is_sparse
        )
        pool = box.added_to(take(x, np.resize(some, _PILOT_ROWS)), rng.random((_PILOT_ROWS, box.columns)))
        pilot = Pilot.of(process.moments(pool, rng), values, pooled=is_sparse)
        imitation = Imitator.of(program, pool, pilot.mean, pilot.spread, rng).imitate(runner)

        reach, warmup = _reach(model, start, sites, imitation), self.warmup_steps
        is_normal = isinstance(model.probe.outputs["distribution"], dist.Normal)
        elbo = NegativeFunctionalElbo(
            process=process,
            box=box,
            jitter=np.maximum(self.jitter * pilot.noise, _LEAST_JITTER * pilot.spread),
            kl_weight=pilot.kl_weight(int(counted.mean() * rows) if is_sparse else rows, batch_size),
            least_noise=pilot.least_noise(rows, batch_size) if is_normal else None,
            reach=reach,
            sites=tuple(sites),
            random_inputs=self.random_inputs,
            functions=self.functions or max(measured * 3 // 2, measured + 8),
            warmup=warmup,
        )
        first = Parameters(imitation.weights, np.log(_INITIAL_SCALE * reach), params_to_learn(program))
        trained = self.optimise(program, runner, elbo, first, batch_size)

        loc, log_scale, learned = trained.parameters
        params = fitted_params(program, learned)
        predictor = GaussianDraws(GaussianDraws.seeds(runner.rng(), self.draws), loc, np.exp(log_scale), params)
        # The corners of a default box lie far from all the data, and nobody has asked for a close match there.
        judged = np.arange(2 * _PILOT_ROWS) % (_PILOT_ROWS if self.domain is None else 2 * _PILOT_ROWS)
        fitted = program.with_params(jax.device_put(params))
        distance = Imitator.of(fitted, take(pool, judged), pilot.mean[judged], pilot.spread, rng).assess(loc).error
        trace = -LOSS_UNIT * trained.losses
        findings = _findings(trained, trace, elbo.kl_weight, distance if model.is_real_valued else None, pilot)
        notes = [f"{words} takes the place of the priors of {', '.join(sites)}."]
        if is_normal and model.probe.sources(model.probe.outputs["distribution"].scale):
            notes.append("The noise is kept from falling far below the prior's own error on rows that are left out.")
        state = Reached(trained.parameters, tuned)
        return Result(predictor, "general", findings, objective=trace, notes=tuple(notes), state=state)

    @property
    def _sampler(self) -> Callable[..., Any] | None:
        return None if isinstance(self.prior, gp.Kernel) else self.prior

    def _process(
        self, model: Model, x: Inputs, values: np.ndarray, measured: int, units: Scaling, same_size: bool
    ) -> tuple[Any, str]:
        """The prior in the model's units, and in words."""
        if self._sampler is not None:
            sizes = [measured, 2 * _PILOT_ROWS]
            return ImplicitProcess.traced(self._sampler, model, x, sizes, units), "The implicit prior over functions"
        has_few_columns = sum(part[0].size for part in jax.tree.leaves(x)) <= _MOST_ARD_COLUMNS
        kernel = self.prior if isinstance(self.prior, gp.Kernel) else gp.RBF(ard=has_few_columns)
        process, kernel = GaussianProcess.fitted(kernel, x, values, units, same_size or class_count(model) is not None)
        return process, f"A GP with the kernel {kernel}"


def _reach(model: Model, start: Start, sites: list[str], imitation: Imitation) -> np.ndarray:
    """A typical move of each weight: its own size, unless such moves of all the weights would upset the function."""
    size = start.spread + np.abs(imitation.weights - start.centre)
    for site in model.sites.values():
        if site.name not in sites and not site.is_real:  # a logarithm or a logit, which has no units
            size[site.span] = 1
    return size / np.maximum(size * imitation.sensitivity * math.sqrt(model.size), 1)


def _findings(trained: Trained, trace: np.ndarray, kl_weight: float, distance: float | None, pilot: Pilot) -> Findings:
    run = trained.findings("functional ELBO")
    checks, warnings = {"functional ELBO": final_level(trace), **run.checks, "KL weight": kl_weight}, list(run.warnings)
    if distance is not None:
        checks["distance from GP regression"] = distance
        if distance > max(_FAR, 2 * np.max(pilot.error / pilot.spread)):
            warnings.append(
                f"The network's mean is {distance:.2g} standard deviations of the targets away from GP regression with "
                "the same prior, so it may be unable to follow that prior. Try a wider network or a smaller `domain`."
            )
    return Findings(checks, run.faults, tuple(warnings))
