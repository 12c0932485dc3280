"""The check that a recording computes torch's own values and gradients, on other weights and rows than it saw."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.extend.core import take_current_trace
from pyro.distributions.util import scale_and_mask
from torch.distributions import constraints

from bnnppl.errors import ModelError
from bnnppl.program.execution import Message
from bnnppl.program.graph import Graph
from bnnppl.program.numerics import compiled
from bnnppl.program.pyro.expression import evaluate, working_dtype
from bnnppl.program.pyro.recording import Recording
from bnnppl.program.pyro.running import Run, is_label

_DISAGREES = (
    "Lowered to JAX, the model gives another {} than torch does. It may pass values outside torch's operations, keep "
    "state between calls, or define its own backward pass."
)


class CheckedRun(Run):
    def check(self, recording: Recording, function: Callable[..., Any], x: Any, y: Any) -> None:
        self.rng = np.random.default_rng(1)
        self.free: dict[str, torch.Tensor] = {}  # what gradients are taken with respect to
        self.weights: dict[str, torch.Tensor] = {}  # the same on the model's scale
        self.targets: dict[str, torch.Tensor] = {}  # where the other sites' densities are compared
        self.values: dict[str, torch.Tensor] = {}  # of observed and deterministic sites
        self.terms: dict[str, torch.Tensor] = {}
        data = _as_numpy((x, y))
        self.run(function, x, y)
        if {statement.name for statement in recording.statements} != {*self.weights, *self.targets, *self.values}:
            raise ModelError(_DISAGREES.format("set of sites"))

        inputs = {"data": data, "weights": _as_numpy(self.weights), "targets": _as_numpy(self.targets)}
        with take_current_trace():  # this is called while JAX traces the model
            graph = Graph(partial(_in_jax, recording), inputs)
            gradients, (terms, values) = jax.device_get(_evaluate(graph, inputs))
        for name, value in _as_numpy(self.values).items():
            _compare(values[name], value, 1e-3, f"value of site {name!r}")
        for name, term in _as_numpy(self.terms).items():
            rounding = 1e-5 * np.abs(inputs["targets"].get(name, 0)).max(initial=0)
            _compare(terms[name], term, 1e-3, f"log density of site {name!r}", rounding)
        self._compare_gradients(gradients)

    def on_param(self, name: str, value: torch.Tensor, constraint: Any) -> None:
        self.free[name] = self.weights[name] = value

    def on_sample(self, site: Message) -> None:
        name, fn, value = site["name"], site["fn"], site["value"]
        if value is not None:
            self.values[name] = value
            if site["infer"].get("_deterministic"):
                return
        if value is None and not fn.support.is_discrete:
            transform, self.free[name] = self.free_value(fn)
            point = self.weights[name] = transform(self.free[name].requires_grad_()).clone()
        else:
            point = value if value is not None and value.requires_grad else self._target(name, fn)
        site["value"] = point if value is None else value
        self.terms[name] = scale_and_mask(fn.log_prob(point), site["scale"], site["mask"])

    def _target(self, name: str, fn: Any) -> torch.Tensor:
        """A value that `fn` can take. The user's own targets may be missing or invalid, which is reported later."""
        try:
            target = fn.sample()
        except NotImplementedError, RuntimeError:
            target = self.placeholder(fn)
        if getattr(fn.support, "base_constraint", fn.support) is constraints.real and not is_label(fn):
            target = 1.5 * target  # so that a residual is not lost in the rounding of a large mean
        self.targets[name] = target
        return target

    def _compare_gradients(self, in_jax: dict[str, np.ndarray]) -> None:
        """Before the constraints: off its support, the libraries may extend a density differently."""

        def gradients(parts: list[torch.Tensor]) -> list[np.ndarray]:
            free = list(self.free.values())
            total = sum(part.sum() for part in [*parts, *(0 * value for value in free)])
            return _as_numpy(torch.autograd.grad(total, free, retain_graph=True))

        if not self.free:
            return
        with torch.enable_grad():
            ours = gradients([value * torch.tensor(in_jax[name]) for name, value in self.weights.items()])
            theirs = gradients(list(self.terms.values()))
        rounding = 1e-5 * max(_largest(gradient) for gradient in theirs)
        for name, a, b in zip(self.free, ours, theirs, strict=True):
            _compare(a, b, 2e-2, f"gradient for site {name!r}", rounding)


def _in_jax(recording: Recording, inputs: dict[str, Any]) -> Any:
    def total(weights: dict[str, Any]) -> Any:
        known, terms, values = recording.bind(*inputs["data"]), {}, {}
        for site in recording.statements:
            if site.kind in ("param", "latent"):
                known[site.value] = {**inputs["targets"], **weights}[site.name]
            else:
                values[site.name] = evaluate(site.value, known)
            if site.distribution is not None:
                point = inputs["targets"].get(site.name, evaluate(site.value, known))
                density = evaluate(site.density, known) if site.density else None
                term = evaluate(site.distribution, known).log_prob(point) if density is None else density
                terms[site.name] = term * evaluate(site.scale, known)
        return sum((jnp.sum(term) for term in terms.values()), jnp.zeros(())), (terms, values)

    return jax.grad(total, has_aux=True)(inputs["weights"])


@compiled(static=0, quick=True)
def _evaluate(graph: Graph, inputs: dict[str, Any]) -> Any:
    return graph.evaluate(graph.outputs, graph.bind(inputs))


def _compare(ours: np.ndarray, theirs: np.ndarray, tolerance: float, what: str, rounding: float = 0.0) -> None:
    """Wherever torch's result is finite, relative to its largest entry."""
    ours, theirs = np.broadcast_arrays(np.asarray(ours, float), np.asarray(theirs, float))
    finite = np.isfinite(theirs)
    if not (np.abs(ours[finite] - theirs[finite]) <= tolerance * (_largest(theirs) + 0.1) + rounding).all():
        raise ModelError(_DISAGREES.format(what))


def _largest(array: np.ndarray) -> float:
    return np.abs(array[np.isfinite(array)]).max(initial=0)


def _as_numpy(tree: Any) -> Any:
    arrays = jax.tree.map(lambda tensor: tensor.numpy(force=True), tree)
    return jax.tree.map(lambda array: array.astype(working_dtype(array.dtype)), arrays)
