"""A predictor as a file holds it, and back.

Fitted distributions are stored as they are, with their draws' seeds. Anything else that puts weights through the model
is stored as the values of its sites, which are then ArviZ's group "posterior" too.
"""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bnnppl.errors import ModelError
from bnnppl.methods.trained.dropout import DropoutDraws, DropoutMasks
from bnnppl.methods.trained.linearised import LinearisedDraws
from bnnppl.methods.trained.mode import PointDraws
from bnnppl.methods.trained.swag import SwagDraws
from bnnppl.methods.variational.guide import GuideDraws
from bnnppl.methods.variational.matrix_normal import MatrixNormalDraws
from bnnppl.posterior import GaussianDraws, MomentDraws, Posterior, Predictor, SiteDraws, WeightDraws
from bnnppl.program import Model
from bnnppl.program.placement import find_placement
from bnnppl.storage.records import Dropout

_SHOWN_WEIGHTS = 2**22  # of a distribution's draws, no more numbers are written out for ArviZ

# The distributions, and the flat weights and `param` sites at the centre of each.
_CENTRES: dict[type, Any] = {
    GaussianDraws: lambda fit: np.concatenate([fit.loc, fit.params]),
    MatrixNormalDraws: lambda fit: np.concatenate([fit.loc, fit.params]),
    MomentDraws: lambda fit: np.concatenate([fit.point, fit.params]),
    SwagDraws: lambda fit: fit.mean[0],
    DropoutDraws: lambda fit: fit.vector,
    LinearisedDraws: lambda fit: fit.mode,
}


def is_distribution(predictor: Predictor) -> bool:
    return type(predictor) in _CENTRES


def centre_of(distribution: Predictor) -> Predictor:
    return PointDraws(np.asarray(_CENTRES[type(distribution)](distribution))[None, None])


def stored_draws(posterior: Posterior) -> tuple[Any, dict[str, np.ndarray]]:
    """What to store of the predictor, and the samples to show to ArviZ."""
    fit = posterior.predictor
    if posterior.traced is None:
        return fit, fit.draws
    model = posterior.traced.model
    if is_distribution(fit):
        first = replace(fit, draws=fit.draws[:, : max(1, _SHOWN_WEIGHTS // model.size)])
        shown = replace(posterior, predictor=first).samples if fit.has_weights else {}
        if not isinstance(fit, DropoutDraws):
            return fit, shown
        layers = {layer.index: layer.shape for layer in fit.dropout.layers}
        return Dropout(fit.draws, fit.vector, fit.dropout.rate, layers), shown
    if not fit.has_weights or type(fit).run is not Predictor.run:
        raise ModelError(
            f"A {type(fit).__name__} predicts by code of its own, which a file cannot hold. Only draws of weights, "
            "and bnnppl's own predictors, can be saved."
        )
    own, shared = {}, {}
    if isinstance(fit, WeightDraws | GuideDraws) or not model.param_shapes:
        shared = _leaves(posterior.params)
    elif isinstance(fit, SiteDraws):
        own, shared = _leaves({n: fit.draws[n] for n in model.param_shapes if n in fit.draws}), _leaves(fit.params)
    else:  # as in an ensemble, each draw may have its own
        own = _leaves(jax.tree.map(lambda a: a.reshape(*fit.shape, *a.shape[1:]), fit.map(model, _params, ())))
    return SiteDraws({**posterior.samples, **own}, shared), posterior.samples


def restored_draws(stored: Any, model: Model) -> Predictor:
    if isinstance(stored, SiteDraws):
        return SiteDraws(_trees(stored.draws, model), _trees(stored.params, model))
    if not isinstance(stored, Dropout):
        return stored
    layers = tuple(layer for layer in model.layers if stored.layers.get(layer.index) == layer.shape)
    if len(layers) != len(stored.layers):
        raise ModelError("The model does not have the layers whose inputs were dropped in the fit.")
    dropout = DropoutMasks(stored.rate, layers)
    return DropoutDraws(stored.seeds, stored.vector, dropout, find_placement(model, convolutions=True))


def _params(draw: Predictor, model: Model) -> dict[str, Any]:
    values = draw.values(model)
    return {name: values[name] for name in model.param_shapes}


def _leaves(params: dict[str, Any]) -> dict[str, list[np.ndarray]]:
    """A `param` site may be any pytree, such as a module. Its structure comes from the model again."""
    return {name: [np.asarray(leaf) for leaf in jax.tree.leaves(tree)] for name, tree in params.items()}


def _trees(values: dict[str, Any], model: Model) -> dict[str, Any]:
    return {
        name: jax.tree.unflatten(jax.tree.structure(model.value_shapes[name]), jax.tree.leaves(value))
        for name, value in values.items()
    }
