"""Bayesian neural networks as probabilistic programs: sample them, approximate them, and see the gap."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

from bnnppl.errors import DataError, InferenceError, ModelError

if TYPE_CHECKING:
    from bnnppl import bandits, evaluate, gp, metrics, nn, numpyro, plot, priors  # noqa: F401
    from bnnppl.estimators import BNNClassifier, BNNRegressor  # noqa: F401
    from bnnppl.evaluate import Comparison, compare, compare_models  # noqa: F401
    from bnnppl.fitting import fit, prior_predictive  # noqa: F401
    from bnnppl.methods import *  # noqa: F403
    from bnnppl.posterior import Diagnosis, Posterior, Prediction  # noqa: F401
    from bnnppl.program import standardized  # noqa: F401
    from bnnppl.storage import load  # noqa: F401

__all__ = ["DataError", "InferenceError", "ModelError"]

# Names load on first use, so that the command line answers before JAX is imported.
_SUBPACKAGES = ("bandits", "evaluate", "gp", "metrics", "nn", "numpyro", "plot", "priors")
_HOMES = {
    "BNNClassifier": "estimators",
    "BNNRegressor": "estimators",
    "Comparison": "evaluate",
    "compare": "evaluate",
    "compare_models": "evaluate",
    "fit": "fitting",
    "prior_predictive": "fitting",
    "Diagnosis": "posterior",
    "Posterior": "posterior",
    "Prediction": "posterior",
    "standardized": "program",
    "load": "storage",
}


def _imported(name: str) -> Any:
    """Importing leaves little garbage, and looking for it would take a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return import_module(f"bnnppl.{name}")
    finally:
        if was_enabled:
            gc.enable()


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return _imported(name)
    if name in _HOMES:
        return getattr(_imported(_HOMES[name]), name)
    if name[0].isupper() and hasattr(methods := _imported("methods"), name):
        return getattr(methods, name)
    raise AttributeError(f"module 'bnnppl' has no attribute {name!r}")


def __dir__() -> list[str]:
    methods = [name for name in dir(_imported("methods")) if name[0].isupper()]
    return sorted([*__all__, *_SUBPACKAGES, *_HOMES, *methods])
