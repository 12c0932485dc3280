"""Monte Carlo dropout."""

from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp

from bnnppl.errors import ModelError
from bnnppl.methods.method import Result
from bnnppl.methods.trained.mode import Training, default_draws, values_at
from bnnppl.posterior import SeededDraws
from bnnppl.program import Layer, LayerCall, Model, Program
from bnnppl.program.fused import masked_sum
from bnnppl.program.graph import KEY, Graph, X
from bnnppl.program.layers import find_layers, run_through
from bnnppl.program.placement import Placement, find_placement
from bnnppl.program.rows import Inputs
from bnnppl.pytree import pytree, static
from bnnppl.runner import Runner, Tick


@dataclass(frozen=True, kw_only=True)
class MCDropout(Training):
    """Training and predicting with each layer's inputs dropped at random (Gal and Ghahramani, 2016).

    The model stays as it is: dropout is applied to the layers that were discovered, and the prior is the weight decay.
    A convolution loses whole channels. In training each row has its own mask; a draw is one mask for all rows.

    Args:
        rate: The probability of dropping an input. Those that are kept are divided by 1 - rate.
        inputs: Whether the data's own columns are dropped too. None does so only if there is no hidden layer.
        draws: None takes 1,000, or 100 for a large or convolutional network. The other settings are `Training`'s.
    """

    name = "mc-dropout"
    may_fuse = False

    rate: float = 0.05
    inputs: bool | None = None
    draws: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("rate", isinstance(self.rate, Real) and 0 < self.rate < 1, "between 0 and 1")

    def run(self, program: Program, runner: Runner) -> Result:
        dropout = DropoutMasks(float(self.rate), self._layers(program.model))
        modes = self.find_modes(program, runner, log_likelihood=dropout)
        seeds = DropoutDraws.seeds(runner.rng(), default_draws(program.model, self.draws))
        predictor = DropoutDraws(seeds, modes.vectors[0], dropout, find_placement(program.model, convolutions=True))
        shapes = ", ".join("×".join(map(str, layer.shape)) for layer in dropout.layers)
        note = f"Dropout at rate {self.rate:g} before the layers {shapes}."
        return Result(predictor, "general", modes.findings, objective=modes.trace, notes=(note,))

    def _layers(self, model: Model) -> tuple[Layer, ...]:
        uses = [use for use in find_layers(model.probe) if use.layer.replaceable]
        of_layers = {name for layer in model.layers for name in layer.sites}
        hidden = [use for use in uses if model.probe.sources(use.before.variable) & of_layers]
        chosen = uses if self.inputs or (self.inputs is None and not hidden) else hidden
        if not chosen:
            raise ModelError(
                "MCDropout found no layer to drop inputs from. It needs a matrix product or convolution of weights "
                "with rows, outside any loop" + (", after the first: set inputs=True." if uses else ".")
            )
        return tuple(use.layer for use in chosen)


@dataclass(frozen=True)
class DropoutMasks:
    rate: float
    layers: tuple[Layer, ...]

    def __call__(self, program: Program, weights: jax.Array, tick: Tick) -> jax.Array:
        """The log-likelihood, with a mask for each row."""

        def rule(call: LayerCall) -> jax.Array:
            inputs = call.inputs
            if (number := self.number(call.layer)) is not None:
                shape = (len(inputs), *(1,) * (inputs.ndim - 2), inputs.shape[-1])
                is_kept = tick.normal(shape, number) > NormalDist().inv_cdf(self.rate)
                inputs = inputs * is_kept / (1 - self.rate)
            return call.product(inputs, call.weight) + call.bias

        batch = program.data if tick.batch is None else tick.batch
        return batch.factor * masked_sum(program.row_log_likelihood(weights, batch, rule), batch.mask)

    def number(self, layer: Layer) -> int | None:
        """Its place in `layers`, if it has one."""
        return next((number for number, own in enumerate(self.layers) if own.index == layer.index), None)

    def mask(self, key: jax.Array, number: int) -> jax.Array:
        """What one draw multiplies a layer's effective weight by."""
        shape = (self.layers[number].shape[-2], 1)
        return jax.random.bernoulli(jax.random.fold_in(key, number), 1 - self.rate, shape) / (1 - self.rate)


@pytree
class DropoutDraws(SeededDraws):
    """A draw is the trained weights with some rows of each layer's matrix set to zero."""

    vector: Any
    dropout: DropoutMasks = static()
    placement: Placement = static()

    def values(self, model: Model) -> dict[str, Any]:
        """The masks show in the latent sites that fill a layer's weight, and in no others."""
        vector = jnp.asarray(self.vector)
        for number, layer in enumerate(self.dropout.layers):
            if (index := self.placement.index.get((layer.index, "weight"))) is not None:
                vector = vector.at[index].multiply(self.dropout.mask(self.key, number))
        return values_at(model, vector)

    def run(self, model: Model, graph: Graph, x: Inputs, output: str) -> Any:
        # A layer that feeds only `deterministic` sites was never trained, and shifts the indices of those after it.
        before = graph.operations_between((), graph.outputs["distribution"])
        used = [use.layer.index for use in find_layers(graph) if any(op is use.product.op for op in before)]
        fitted = dict(zip(used, model.layers, strict=True))

        def rule(call: LayerCall) -> jax.Array:
            number = self.dropout.number(fitted[call.layer.index]) if call.layer.index in fitted else None
            weight = call.weight if number is None else call.weight * self.dropout.mask(self.key, number)
            return call.product(call.inputs, weight) + call.bias

        known = graph.bind({**values_at(model, self.vector), X: x, KEY: jax.random.key(0)})
        run_through(graph, rule, known)
        return graph.evaluate(graph.outputs[output], known)
