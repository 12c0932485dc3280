"""The Pyro half of `bnnppl.program.guides`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer.autoguide import init_to_value
from pyro.poutine.messenger import Messenger
from torch.distributions import biject_to, constraints, transform_to

from bnnppl.errors import ModelError
from bnnppl.program.execution import Message
from bnnppl.program.guides import Finished, Moments
from bnnppl.program.pyro.lowered import Lowered
from bnnppl.program.pyro.running import as_tensor, isolated
from bnnppl.program.rows import Inputs
from bnnppl.program.scaling import Affine, Scaling


def for_autoguide(model: Callable[..., Any], start: Mapping[str, np.ndarray]) -> tuple[Callable[..., Any], Any]:
    """The Pyro program behind `model`, and the `init_loc_fn` that begins at `start`."""
    if not isinstance(model, Lowered):
        raise ModelError("The autoguide is Pyro's, but the model is written in NumPyro. Use `numpyro.infer.autoguide`.")
    return model.function, init_to_value(values=_tensors(dict(start)))


def lowered_guide(guide: Callable[..., Any], x: Inputs, y: np.ndarray, seed: int) -> Lowered:
    """An autoguide makes its parameters on its first call, which cannot be recorded."""
    with isolated(seed):
        guide(*_tensors((x, y)))
    return Lowered(guide, x, y, seed)


def in_users_units(model: Callable[..., Any], observed: str, scaling: Scaling) -> Callable[..., Any]:
    if scaling.inputs is None:
        return model

    def scaled(part: torch.Tensor, affine: Affine | None) -> torch.Tensor:
        return part if affine is None else Affine(*_tensors((affine.shift, affine.scale))).remove(part)

    def fitted(x: Any, y: Any = None) -> None:
        with _Restore(observed, scaling.target):
            model(jax.tree.map(scaled, x, scaling.inputs), y)

    return fitted


@dataclass(frozen=True, eq=False, repr=False)
class GaussianGuide:
    """Pyro keeps `param` sites in its store and in modules, so a call sets them there, as Pyro's own SVI does."""

    model: Callable[..., Any]
    moments: Moments
    params: Mapping[str, Any]

    def __call__(self, x: Any, y: Any = None) -> None:
        with suppress(Finished), _Swap(self.moments, self.params):
            self.model(x, y)


class _Swap(Messenger):
    def __init__(self, moments: Moments, params: Mapping[str, Any]) -> None:
        super().__init__()
        self.moments, self.params, self.missing = moments, params, {*moments, *params}

    def _pyro_sample(self, msg: Message) -> None:
        if not self.missing:
            raise Finished
        if msg["name"] in self.moments:
            self.missing.discard(msg["name"])
            msg["kwargs"].pop("sample_shape", None)  # the moments have those axes already
            msg.update(fn=self._gaussian(msg["name"], msg["fn"]), args=(), scale=1.0, mask=None)
        elif not pyro.poutine.util.site_is_subsample(msg):
            msg["stop"] = True

    def _pyro_post_param(self, msg: Message) -> None:
        name, given = msg["name"], msg["args"][1] if len(msg["args"]) > 1 else None
        if name not in self.params:
            return
        self.missing.discard(name)
        transform = transform_to(pyro.get_param_store()._constraints.get(name, constraints.real))
        holders: list[Any] = [msg["value"].unconstrained(), *[given] * isinstance(given, torch.nn.Parameter)]
        for free in holders:
            free.data.copy_(transform.inv(torch.tensor(self.params[name])))
        msg["value"] = transform(holders[0])

    def _gaussian(self, name: str, prior: Any) -> Any:
        transform = biject_to(prior.support)
        normal = dist.Normal(*_tensors(self.moments[name])).to_event(len(transform.inverse_shape(prior.event_shape)))
        is_real = getattr(prior.support, "base_constraint", prior.support) is constraints.real
        return normal if is_real else dist.TransformedDistribution(normal, [transform.with_cache(1)])


class _Restore(Messenger):
    def __init__(self, observed: str, target: Affine | None) -> None:
        super().__init__()
        self.observed, self.target = observed, target

    def _pyro_sample(self, msg: Message) -> None:
        if self.target is not None and msg["name"] == self.observed:
            affine = dist.transforms.AffineTransform(*_tensors((self.target.shift, self.target.scale)))
            msg["fn"] = dist.TransformedDistribution(msg["fn"], [affine])


def _tensors(tree: Any) -> Any:
    return jax.tree.map(lambda array: as_tensor(np.array(array), torch.get_default_dtype()), tree)
