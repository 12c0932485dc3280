"""Guides: a user's own as a graph that draws flat weights, and a fitted Gaussian as one in the model's language."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import init_to_value
from numpyro.infer.autoguide import AutoGuide
from numpyro.primitives import Messenger

from bnnppl.errors import ModelError
from bnnppl.program.build import Traced, is_pyro_program
from bnnppl.program.execution import Message, Trace, execute, is_real, placeholder
from bnnppl.program.graph import KEY, Graph, X, Y
from bnnppl.program.model import PARAMS, Model, blaming_the_model, flatten
from bnnppl.program.numerics import run_once
from bnnppl.program.program import Program
from bnnppl.program.rows import Inputs, take
from bnnppl.program.scaling import Affine, Scaling
from bnnppl.program.sites import transform_of

GUIDE = "<guide>"

Moments = Mapping[str, tuple[np.ndarray, np.ndarray]]  # each site's unconstrained mean and standard deviation


@dataclass(frozen=True)
class TracedGuide:
    """`graph` leads from a KEY, the GUIDE's parameters and the model's PARAMS to flat "weights" and their "log_q"."""

    graph: Graph
    parameters: dict[str, Any]  # unconstrained, as the guide initialises them


def is_autoguide_class(guide: Any) -> bool:
    return isinstance(guide.func if isinstance(guide, partial) else guide, type)


def trace_guide(guide: Callable[..., Any], program: Program, start: np.ndarray, seed: int) -> TracedGuide:
    """Trace `guide(x, y)` on all the rows. The class of an autoguide is built on the model, to begin at `start`."""
    model = program.model
    x, y = take(jax.device_get((program.data.x, program.data.y)), slice(int(program.rows)))
    with blaming_the_model("The guide fails on this data"):
        if is_autoguide_class(guide):
            guide = _built(guide, model, run_once(Program.constrain, program, start))
        guide = _ready(guide, x, y, seed)

        def initial(key: jax.Array, x: Inputs, y: Any) -> dict[str, Any]:
            trace = execute(guide, x, y, key, lambda site: None)
            own = {n: site for n, site in trace.items() if site["type"] == "param" and n not in model.param_shapes}
            return {name: jax.tree.map(transform_of(site).inv, site["value"]) for name, site in own.items()}

        parameters = run_once(lambda x, y: initial(jax.random.key(seed), x, y), x, y)
        parameters = jax.tree.map(lambda leaf: leaf.astype(model.numerics.dtype), parameters)
        inputs = {GUIDE: parameters, PARAMS: program.params, KEY: jax.eval_shape(jax.random.key, 0), X: x, Y: y}
        graph = Graph(partial(_draw, guide, model), inputs)
        graph.freeze({X: x, Y: y})
    return TracedGuide(graph, parameters)


def _built(kind: Callable[..., Any], model: Model, values: dict[str, Any]) -> Callable[..., Any]:
    """Autoguides start at uniform(-2, 2) or at the prior's median, and both can stall a network."""
    function, start = model.function, init_to_value(values={name: values[name] for name in model.sites})
    if _is_written_in_pyro(kind.func if isinstance(kind, partial) else kind):
        from bnnppl.program.pyro.guides import for_autoguide

        function, start = for_autoguide(function, {name: values[name] for name in model.sites})
    takes_start = "init_loc_fn" in inspect.signature(kind).parameters.keys() - getattr(kind, "keywords", {}).keys()
    return kind(function, init_loc_fn=start) if takes_start else kind(function)


def _is_written_in_pyro(kind: Any) -> bool:
    return any(base.__module__.startswith("pyro.") for base in kind.__mro__)


def _ready(guide: Callable[..., Any], x: Inputs, y: np.ndarray, seed: int) -> Callable[..., Any]:
    """The guide as a NumPyro program that can be traced.

    An autoguide examines its model on its first call, and keeps what it finds. On real arrays, that compiles hundreds
    of operations one by one, so each trace gets a copy of its own. Any other callable may hide an autoguide.
    """
    if is_pyro_program(guide, x, y):
        from bnnppl.program.pyro.guides import lowered_guide

        return lowered_guide(guide, x, y, seed)

    def called_once(guide: Callable[..., Any], x: Inputs, y: Any) -> Callable[..., Any]:
        with handlers.block(), handlers.seed(rng_seed=seed):
            guide(x, y)
        return guide

    if not isinstance(guide, AutoGuide):
        return called_once(guide, *jax.device_put((x, y)))
    return lambda x, y: called_once(deepcopy(guide, {id(guide.model): guide.model}), x, y)(x, y)


def _draw(guide: Callable[..., Any], model: Model, inputs: dict[str, Any]) -> dict[str, jax.Array]:
    at_zero = model.constrain(jnp.zeros(model.size), inputs[PARAMS])
    shared = {name: at_zero[name] for name in model.param_shapes}

    def parameter(site: Message) -> Any:
        name = site["name"]
        if site["type"] != "param":
            return None
        return shared[name] if name in shared else jax.tree.map(transform_of(site), inputs[GUIDE][name])

    trace = execute(guide, inputs[X], inputs[Y], inputs[KEY], parameter)
    _check_against(model, trace)
    log_q = sum(jnp.sum(site["fn"].log_prob(site["value"])) for site in trace.values() if site["type"] == "sample")
    free, log_jacobians = {}, []

    def unconstrain(site: Message) -> Any:
        """Inside the model, since a support may depend on the sites before it."""
        name = site["name"]
        if site["type"] == "param":
            return jax.tree.map(lambda leaf: leaf, shared[name])
        if name == model.observed:
            return placeholder(site)
        value, transform = trace[name]["value"], transform_of(site)
        free[name] = transform.inv(value)
        log_jacobians.append(jnp.sum(transform.log_abs_det_jacobian(free[name], value)))
        return value

    execute(model.function, inputs[X], inputs[Y], inputs[KEY], unconstrain)
    return {"weights": flatten([free[name] for name in model.sites]), "log_q": jnp.asarray(log_q + sum(log_jacobians))}


def _check_against(model: Model, trace: Trace) -> None:
    drawn = {name: site for name, site in trace.items() if site["type"] == "sample" and not site["is_observed"]}
    if model.observed in trace:
        raise ModelError(
            f"The guide has the model's observed site {model.observed!r}. It must sample the latents only."
        )
    for name, site in model.sites.items():
        if name not in drawn:
            raise ModelError(f"The guide does not sample the model's site {name!r}.")
        if (shape := jnp.shape(drawn[name]["value"])) != site.shape:
            raise ModelError(f"Site {name!r} has shape {site.shape} in the model, but {shape} in the guide.")
    for name, message in drawn.items():
        if not message["fn"].has_rsample:
            raise ModelError(f"The guide's site {name!r} is not reparameterised, so its draws have no gradient.")


def gaussian_guide(
    model: Model, function: Callable[..., Any], loc: np.ndarray, scale: np.ndarray, params: Mapping[str, Any]
) -> Callable[..., Any]:
    """Independent Gaussians over the unconstrained weights, as a guide for `function` in its own language.

    The guide runs the model as far as its last latent site, with each prior swapped for its Gaussian. So it has the
    model's own plates and event shapes, and supports that depend on earlier sites.
    """
    sites = model.sites.items()
    moments = {name: (loc[s.span].reshape(s.free_shape), scale[s.span].reshape(s.free_shape)) for name, s in sites}
    if _is_lowered(model):
        from bnnppl.program.pyro.guides import GaussianGuide

        return GaussianGuide(function, moments, params)

    def guide(x: Any, y: Any = None) -> None:
        with suppress(Finished), _Swap(moments, params):
            function(x, y)

    return guide


def model_in_users_units(traced: Traced, params: Mapping[str, Any]) -> Callable[..., Any]:
    """The model as it was fitted: it standardises `x`, and observes `y` in the target's units."""
    model, scaling = traced.model, replace(traced.scaling, in_model=False)
    if (target := scaling.target) is not None:
        target = Affine(*(np.reshape(part, model.site_shape) for part in (target.shift, target.scale)))
    if _is_lowered(model):
        from bnnppl.program.pyro.guides import in_users_units

        return in_users_units(traced.function, model.observed, Scaling(scaling.inputs, target))

    def fitted(x: Any, y: Any = None) -> None:
        with handlers.substitute(data=dict(params)), _Restore(model.observed, target):
            traced.function(scaling.scale_inputs(x), y)

    return fitted


def _is_lowered(model: Model) -> bool:
    return type(model.function).__module__.startswith("bnnppl.program.pyro")


class Finished(BaseException):
    """Stops a model once its guide has all the sites. Not an `Exception`, which the model might catch."""


class _Swap(Messenger):
    def __init__(self, moments: Moments, params: Mapping[str, Any]) -> None:
        super().__init__()
        self.moments, self.missing = moments, {*moments, *params}

    def process_message(self, msg: Message) -> None:
        if not self.missing:
            raise Finished
        if msg["type"] in ("sample", "param") and msg["name"] in self.missing:
            self.missing.remove(msg["name"])
            if msg["type"] == "sample":
                msg["fn"], msg["scale"] = self._gaussian(msg), None
        elif msg["type"] in ("sample", "deterministic"):
            msg["stop"], msg["value"] = True, placeholder(msg) if msg["value"] is None else msg["value"]

    def _gaussian(self, site: Message) -> Any:
        prior, (loc, scale) = site["fn"], self.moments[site["name"]]
        site["kwargs"]["sample_shape"] = ()  # the moments have those axes already
        normal = dist.Normal(loc, scale).to_event(len(transform_of(site).inverse_shape(prior.event_shape)))
        return normal if is_real(prior.support) else dist.TransformedDistribution(normal, transform_of(site))


class _Restore(Messenger):
    def __init__(self, observed: str, target: Affine | None) -> None:
        super().__init__()
        self.observed, self.target = observed, target

    def process_message(self, msg: Message) -> None:
        if self.target is not None and msg["type"] == "sample" and msg["name"] == self.observed:
            affine = dist.transforms.AffineTransform(self.target.shift, self.target.scale)
            msg["fn"] = dist.TransformedDistribution(msg["fn"], affine)
