"""Variational inference with the user's own guide."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bnnppl.errors import ModelError
from bnnppl.methods.method import Result
from bnnppl.methods.training import default_batch_size
from bnnppl.methods.variational.base import NegativeElbo, Variational, fitted_params, params_stride, params_to_learn
from bnnppl.posterior import SeededDraws
from bnnppl.program import Model, Program
from bnnppl.program.graph import KEY, Graph
from bnnppl.program.guides import GUIDE, is_autoguide_class, trace_guide
from bnnppl.program.model import PARAMS
from bnnppl.pytree import pytree, static
from bnnppl.runner import Runner, Tick

_UNIT = 0.3  # the size of a parameter that is near zero
_MOMENT_DRAWS = 64


@dataclass(frozen=True, kw_only=True)
class Guide(Variational):
    """A NumPyro or Pyro guide, fitted by Adam to the ELBO with one reparameterised draw in each step.

    The fitted values stay with the posterior: the guide's own parameters and Pyro's store are left as they were.

    Args, beside those of `Variational`:
        guide: A program `(x, y=None)`, an autoguide, or an autoguide's class (or a `functools.partial` of one), which
            is built on the model and starts where the other methods do.
        step_size: Relative to each parameter's own size.
    """

    name = "guide"

    guide: Callable[..., Any] = field(kw_only=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("guide", callable(self.guide), "a callable (x, y=None), an autoguide or its class")

    def run(self, program: Program, runner: Runner) -> Result:
        if runner.start.given is not None and not is_autoguide_class(self.guide):
            raise ModelError("This guide sets its own start, so `init=` would be ignored. Pass an autoguide's class.")
        if runner.earlier is None:
            guide = trace_guide(self.guide, program, runner.starting_points(1)[0], int(runner.rng().integers(2**31)))
        else:
            guide = runner.earlier.state.kept
        batch_size = default_batch_size(program, self.batch_size)
        first = _Parameters(guide.parameters, params_to_learn(program))
        trained = self.optimise(program, runner, _GuideElbo(guide.graph, self.warmup_steps), first, batch_size)
        parameters, learned = trained.parameters
        rng = runner.rng()
        few = GuideDraws(GuideDraws.seeds(rng, _MOMENT_DRAWS), parameters, fitted_params(program, learned), guide.graph)
        weights = few.map(program.model, GuideDraws.weights, ())
        predictor = replace(few, draws=few.seeds(rng, self.draws), loc=weights.mean(0), scale=weights.std(0))
        return self.result(program, runner, trained, predictor, program.path(batch_size), kept=guide)


@pytree
class GuideDraws(SeededDraws):
    """A draw is one run of the guide."""

    parameters: Any
    params: Any
    graph: Graph = static()
    loc: Any = None  # each weight's mean and standard deviation, from a few draws
    scale: Any = None

    def weights(self, model: Model) -> jax.Array:
        return self.graph("weights", {GUIDE: self.parameters, PARAMS: self.params, KEY: self.key})

    def values(self, model: Model) -> dict[str, Any]:
        return model.constrain(self.weights(model), self.params)


class _Parameters(NamedTuple):
    guide: Any
    params: Any  # None unless they are learned


@pytree
class _GuideElbo(NegativeElbo):
    graph: Graph = static()
    warmup: int = static()

    def terms(self, program: Program, parameters: _Parameters, tick: Tick) -> tuple[jax.Array, jax.Array]:
        known = self.graph.bind({GUIDE: parameters.guide, PARAMS: program.params, KEY: tick.key})
        draw = self.graph.evaluate(self.graph.outputs, known)
        fit = program.log_likelihood(draw["weights"], tick.batch)
        fit /= program.temperature * program.likelihood_temperature
        return fit, draw["log_q"] - program.log_prior(draw["weights"]) / program.temperature

    def strides(self, parameters: _Parameters, decay: jax.Array) -> _Parameters:
        own = jax.tree.map(lambda parameter: decay * (_UNIT + jnp.abs(parameter)), parameters.guide)
        return _Parameters(own, params_stride(parameters.params, decay))
