"""A fitted posterior as a guide for NumPyro's or Pyro's own tools."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bnnppl.errors import ModelError
from bnnppl.posterior.predictors import GaussianDraws
from bnnppl.program.guides import gaussian_guide, model_in_users_units

if TYPE_CHECKING:
    from bnnppl.posterior.posterior import Posterior


def model_and_guide(posterior: Posterior) -> tuple[Callable[..., Any], Callable[..., Any]]:
    fit, traced = posterior.predictor, posterior.traced
    if not isinstance(fit, GaussianDraws) or traced is None:
        what = "given samples" if posterior.method is None else f"a fit by {type(posterior.method).__name__}"
        raise ModelError(
            f"Only independent Gaussians, as MeanField, VOGN and IVON fit them, become a guide; {what} cannot."
        )
    model = model_in_users_units(traced, posterior.params)
    return model, gaussian_guide(traced.model, model, fit.loc, fit.scale, posterior.params)


def guide_alone(posterior: Posterior) -> Callable[..., Any]:
    _, guide = model_and_guide(posterior)
    if posterior.traced is not None and posterior.traced.scaling.inputs is not None:
        raise ModelError(
            "This fit standardised its data, so its guide would be wrong for the model on raw data. Use "
            "`model, guide = posterior.model_and_guide()`, which both work in your units."
        )
    return guide
